"""A local search on the marginal density of the hyperparameters."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from proxymix._hierarchy.variational import Gaussians, VariationalProblem
from proxymix._mode_search.bfgs import BFGSState, maximize_bfgs
from proxymix._mode_search.objective import Objective, SearchDomain
from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/hierarchy.py.
VALUE_TOLERANCE, GRADIENT_TOLERANCE = 1e-2, 1e-3  # KL divergences of the last Newton step
MAX_SEARCH_STEPS = 40
MAX_RUN_COUNT, MAX_FINAL_GRADIENT = 3, 0.5  # BFGS restarts if it stalls at a larger slope per sd


def ascend_marginal(
    problem: VariationalProblem, start: Gaussians, scales: Floats, reference: float = -np.inf
) -> Iterator[tuple[Gaussians, Floats]]:
    """Yield the conditional Gaussian, and the marginal's curvature, after each step of BFGS.

    Args:
        start: One Gaussian, which need not be fitted.
        scales: The longest useful step of each coordinate, (dim,).
        reference: The highest known marginal log-density. Far below it, the fits are rougher.
    """
    is_fixed = problem.forest.is_fixed
    best = problem.fit(start, VALUE_TOLERANCE, reference)
    sds = best.factors[0, is_fixed, 0]

    def evaluate(points: Floats) -> Floats:
        nonlocal best
        means = best.means.copy()
        means[:, is_fixed] = points
        trial = problem.fit(replace(best, means=means), VALUE_TOLERANCE, reference)
        best = trial if trial.log_masses[0] > best.log_masses[0] else best
        return trial.log_masses

    def differentiate(_: Floats) -> Floats:
        """Return the gradient at the best point, which is where BFGS needs it."""
        nonlocal best
        refined = problem.fit(best, GRADIENT_TOLERANCE, reference)
        best = refined if refined.log_masses[0] > -np.inf else best
        return best.gradients[:, is_fixed] / sds

    box, curvature = Box.unbounded(len(sds)), np.diag(sds**-2)
    domain = SearchDomain(box, best.means[0, is_fixed], scales[is_fixed], box)
    objective = Objective(domain, evaluate, differentiate)
    yield best, curvature
    for _ in range(MAX_RUN_COUNT * (best.log_masses[0] > -np.inf)):
        state = BFGSState.from_points(best.means[:, is_fixed], best.log_masses, curvature)
        for _ in islice(maximize_bfgs(objective, state), MAX_SEARCH_STEPS):
            yield best, state.curvatures[0]
        if np.linalg.norm(differentiate(state.x) * sds) < MAX_FINAL_GRADIENT:
            return
