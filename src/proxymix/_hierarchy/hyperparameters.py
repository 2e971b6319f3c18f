"""The choice of the hyperparameters among the hubs of the graph."""

import numpy as np

from proxymix._hierarchy.forest import Forest
from proxymix._hierarchy.graph import find_hubs
from proxymix._hierarchy.variational import Gaussians, VariationalProblem
from proxymix._utils.types import Floats, Ints, Mask

# All empirical; check changes with benchmarks/hierarchy.py.
MAX_HYPERPARAMETER_COUNT = 8
MIN_NONLINEARITY = 0.02  # the variance of the log weights that a hyperparameter must remove
ROUGH_TOLERANCE = 0.3  # the KL divergence of the last Newton step
MIN_SKEW = 1e-3  # smaller third derivatives rank equally


def select_hyperparameters(
    joint: VariationalProblem, start: Gaussians, adjacency: Mask, rng: np.random.Generator
) -> tuple[VariationalProblem, Gaussians]:
    """Fix one hub after another, until the other coordinates are nearly Gaussian given them.

    Scales are fixed. Means and regression coefficients, which only shift the others, are not.
    """
    problem, candidates = joint, np.flatnonzero(find_hubs(adjacency))
    gaussian = problem.fit(start, ROUGH_TOLERANCE)
    for count in range(MAX_HYPERPARAMETER_COUNT):
        scores = _measure_nonlinearity(problem, gaussian, candidates, rng)
        is_kept = scores >= (MIN_NONLINEARITY if count else min(MIN_NONLINEARITY, scores.max()))
        if not len(candidates := candidates[is_kept]):
            break
        skews = _measure_skews(problem, gaussian, candidates)
        best = (scores[is_kept] * (skews + MIN_SKEW) ** 2).argmax()
        is_fixed, sds = (
            problem.forest.is_fixed.copy(),
            problem.forest.get_diagonal(gaussian.factors),
        )
        is_fixed[candidates[best]] = True
        problem = VariationalProblem(joint.density, Forest.from_graph(adjacency, is_fixed))
        start = Gaussians.from_factors(gaussian.means, sds[..., None] * problem.forest.identity)
        gaussian = problem.fit(start, ROUGH_TOLERANCE)
        if not len(candidates := np.delete(candidates, best)):
            break
    return problem, gaussian


def _measure_nonlinearity(
    problem: VariationalProblem, gaussian: Gaussians, candidates: Ints, rng: np.random.Generator
) -> Floats:
    """Return the variance of log f that arises as each candidate changes the others' Hessian.

    That is half the squared change per sd, estimated with one random vector (Hutchinson 1989).
    """
    forest, factors, is_free = problem.forest, gaussian.factors, ~problem.forest.is_fixed
    axes = forest.multiply_transposed(factors, np.eye(len(is_free))[candidates])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    origins, probe = np.vstack([0 * is_free, axes]), rng.choice([-1, 1], len(is_free)) * is_free
    offsets = forest.multiply(factors, np.vstack([origins, origins + probe]))
    gradients = problem.differentiate((gaussian.means + offsets)[None], factors)[1][0]
    products = gradients[len(origins) :] - gradients[: len(origins)]
    changes = (products[1:] - products[0]) * is_free
    changes -= np.vecdot(changes, axes)[:, None] * axes
    return np.asarray(np.nan_to_num(np.square(changes).sum(axis=1) / 2))


def _measure_skews(problem: VariationalProblem, gaussian: Gaussians, candidates: Ints) -> Floats:
    """Return |third derivative| of log f in each candidate alone, per conditional sd.

    A scale and a mean whose precision it sets are both nonlinear, but only the scale is skewed.
    """
    forest, identity = problem.forest, np.eye(gaussian.means.shape[1])
    columns = forest.multiply(forest.invert(gaussian.factors), identity[candidates])
    steps = identity[candidates] / np.linalg.norm(columns, axis=1, keepdims=True)
    values = problem.density(gaussian.means + np.multiply.outer([-1, -0.5, 0.5, 1], steps))
    return np.asarray(np.nan_to_num(np.abs([-4, 8, -8, 4] @ values)))
