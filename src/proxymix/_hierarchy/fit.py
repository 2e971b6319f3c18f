"""The test for a hierarchical posterior, and the fit of its proposal component.

Given a few hyperparameters h, the other coordinates, the *effects*, are nearly Gaussian and
sparsely coupled, as in INLA (Rue, Martino and Chopin 2009). Their Gaussian approximation is fitted
at some values of h, the *nodes*, and interpolated. Its mass approximates the marginal density of h.
"""

from collections.abc import Iterator

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._hierarchy.component import HierarchicalComponent
from proxymix._hierarchy.density import UnconstrainedDensity
from proxymix._hierarchy.forest import Forest
from proxymix._hierarchy.graph import InteractionTest, find_hubs
from proxymix._hierarchy.hyperparameters import select_hyperparameters
from proxymix._hierarchy.nodes import NODE_TOLERANCE, select_nodes
from proxymix._hierarchy.search import ascend_marginal
from proxymix._hierarchy.unimodality import ModeSearch
from proxymix._hierarchy.variational import Gaussians, VariationalProblem
from proxymix._mode_search.initial_design import Design, measure_spread
from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with benchmarks/hierarchy.py and benchmarks/modes.py.
MAX_HEIGHT, MAX_HEIGHT_FRACTION = 64, 0.6  # of the forest; the second is relative to the dimension
MAX_SELECTION_COUNT, MAX_SELECTION_DEFICIT = 3, 10.0  # a selection further below the mode is redone
MIN_BOUND_DISTANCE = 5.0  # standard deviations
MAX_STRICT_DIM = 16  # up to it, any sign of another mode is left to the general searches
DESIGN_STRIDE = 6  # the structure is tested at one of so many design points


def fit_hierarchy(
    evaluator: BudgetedEvaluator,
    design: Design,
    limits: Box,
    starts: Floats,
    rng: np.random.Generator,
) -> Iterator[HierarchicalComponent]:
    """Yield a component if the target is hierarchical and the searches from all starts agree.

    Args:
        limits: The box in which log f is evaluated.
        starts: The user's points, (n, dim), which are searched from as those of `design` are.
    """
    density = UnconstrainedDensity.from_samples(evaluator, design.x, limits)
    centre, spread = measure_spread(density.unconstrain(design.x))
    points = density.unconstrain(np.vstack([starts, design.x[design.log_f.argmax()]]))
    test = InteractionTest.at_best_point(density, np.vstack([centre, points]), spread, rng)
    if not test.has_independent_pair():
        return
    adjacency, dim = test.find_graph(), len(centre)
    if not (is_hub := find_hubs(adjacency)).any():
        return
    forest = Forest.from_graph(adjacency, np.zeros(dim, dtype=bool))
    if forest.height > min(MAX_HEIGHT, MAX_HEIGHT_FRACTION * dim):
        return
    rows = np.argsort(-design.log_f)[: design.is_usable.sum() : DESIGN_STRIDE]
    y, log_jacobians = density.bijector.forward(design.x[rows])
    values, leaves = design.log_f[rows] - log_jacobians, forest.leaves
    if not test.holds_at(y.T, values, leaves):
        return
    # Where the hubs do not affect the last leaves, another mode may dominate.
    inner = np.setdiff1d(np.arange(dim), leaves)
    is_coupled = test.is_coupled_at(y.T, values, inner, leaves[len(leaves) // 2 :])
    if dim <= MAX_STRICT_DIM and not is_coupled.all():
        return
    evaluator.show_progress("fitting the hierarchy")
    joint, start = VariationalProblem(density, forest), test.point[None]
    problem, mode, curvature = _find_mode(joint, adjacency, start, test.steps[None], spread, rng)
    if mode.log_masses[0] == -np.inf:
        return
    problem, mode = _remove_distant_bounds(problem, mode)
    if not (
        problem.has_converged(mode)[0] and (result := select_nodes(problem, mode, curvature, rng))
    ):
        return
    search = ModeSearch(problem, forest, result, spread)
    if search.is_unimodal(
        design, starts, design.x[rows[~is_coupled]], np.where(is_hub, adjacency.sum(axis=1), 0.0)
    ):
        bijector = problem.density.bijector
        yield HierarchicalComponent(bijector, result.marginal, result.conditional, result.log_mass)


def _find_mode(
    joint: VariationalProblem,
    adjacency: Mask,
    point: Floats,
    sds: Floats,
    scales: Floats,
    rng: np.random.Generator,
) -> tuple[VariationalProblem, Gaussians, Floats]:
    """Return the conditional problem, its solution at the marginal mode, and the curvature."""
    for _ in range(MAX_SELECTION_COUNT):
        start = Gaussians.from_factors(point, sds[..., None] * joint.forest.identity)
        problem, start = select_hyperparameters(joint, start, adjacency, rng)
        *_, (mode, curvature) = ascend_marginal(problem, start, scales)
        if not mode.log_masses[0] > start.log_masses[0] + MAX_SELECTION_DEFICIT:
            break
        point, sds = mode.means, problem.forest.get_diagonal(mode.factors)
    return problem, mode, curvature


def _remove_distant_bounds(
    problem: VariationalProblem, gaussian: Gaussians
) -> tuple[VariationalProblem, Gaussians]:
    """Undo the logit of each effect that is far from both its bounds, and refit.

    The interval then stands for a flat prior, and the logit would bend the linear dependence of an
    effect on its mean.
    """
    density = problem.density
    x, box = density.constrain(gaussian.means), density.bijector.box
    slopes = density.differentiate_inverse(x)[0][0]
    margins = MIN_BOUND_DISTANCE * slopes * np.linalg.norm(gaussian.factors[0], axis=1)
    is_distant = np.minimum(x[0] - box.low, box.high - x[0]) > margins
    is_distant &= np.isfinite(box.high - box.low) & ~problem.forest.is_fixed
    problem = VariationalProblem(density.without_transforms(is_distant), problem.forest)
    factors = gaussian.factors * np.where(is_distant, slopes, 1.0)[:, None]
    start = Gaussians.from_factors(problem.density.unconstrain(x), factors)
    return problem, problem.fit(start, NODE_TOLERANCE)
