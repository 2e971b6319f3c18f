"""The global search: space-filling designs and xNES supply the starts of local searches."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, OutOfEvaluationsError
from proxymix._numerics.qmc import sample_sobol
from proxymix._optimization.local_search import Minimum
from proxymix._optimization.objective import CubeObjective, ObjectiveEvaluator, reflect_into_cube
from proxymix._optimization.registry import MAX_DESIGN_SIZE, MinimumRegistry
from proxymix._optimization.result import Optima, make_laplace_mixture
from proxymix._optimization.xnes import run_xnes
from proxymix._target import Target
from proxymix._target.target import Bounds
from proxymix._utils.exceptions import FitWarning, TargetError, warn
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import check_count

# All empirical; check changes with benchmarks/optima.py.
_MAX_DIM = 50
_DEFAULT_EVALS_PER_DIM, _MIN_EVALS_PER_DIM = 2500, 10
_DESIGN_SIZE_PER_DIM = 32  # In the first round.
_XNES_BUDGET_FRACTION, _LOG_SCALE_BUDGET_FRACTION = 0.7, 0.6  # Of the remaining evaluations.
_LOG_SCALE_RANGE = 1e-16  # A log-scale search reaches at least this close to a bound.
_LOG10_NEIGHBOURHOOD_SDS = -2.5, -1  # In the unit cube.
_TEMPERATURE_DIVISOR = 50


def optima(
    objective: Callable[[Any], Any],
    bounds: Bounds,
    *,
    max_evals: int | None = None,
    vectorized: bool = False,
    rng: Seed | None = None,
) -> Optima:
    """Find the global minimum of a function on a box, and the other low local minima.

    Rounds of doubling size evaluate a Sobol design and run an evolution strategy. A local search
    starts from each point that is lower than its neighbours and not in a known minimum's basin.

    Args:
        objective: Takes one point, (dim,), and returns a number, or +inf if it is infeasible. It
            is called only strictly inside the bounds.
        bounds: A finite (low, high) for each of at most 50 coordinates.
        max_evals: The budget, nearly all of which is used. The default is 2,500 per dimension.
        vectorized: Whether `objective` takes points (n, dim) and returns (n,).
        rng: A seed or a NumPy `Generator`.

    Returns:
        The minima, the best first, and a Gaussian mixture over them.

    Raises:
        ValueError: If `bounds` is not finite, or `max_evals` is below 10 per dimension.
        TargetError: If `objective` returns NaN or −inf, or is +inf at every point tried.

    >>> optima(lambda x: (x[0] ** 2 - 1) ** 2 + x[0] / 10, [(-2, 2)], rng=0).points.round(3)
    array([[-1.012],
           [ 0.987]])
    """
    from tqdm import tqdm

    target = _make_target(objective, bounds, vectorized)
    dim, evaluator = target.dim, ObjectiveEvaluator(target)
    max_evals = _DEFAULT_EVALS_PER_DIM * dim if max_evals is None else max_evals
    max_evals = check_count(max_evals, _MIN_EVALS_PER_DIM * dim, "max_evals")
    budget = BudgetedEvaluator(evaluator, max_evals, tqdm(disable=True), nullcontext)
    f = CubeObjective(evaluator, budget, target.box, *np.full((2, dim), np.nan))
    reserve = min(40 * dim + 2 * dim**2, max_evals // 2)  # For a last local search. Empirical.
    registry = MinimumRegistry(f.with_budget_fraction(1 - reserve / max_evals))
    with suppress(OutOfEvaluationsError):
        _search_globally(registry, np.random.default_rng(rng))
    registry.f = f
    with suppress(OutOfEvaluationsError):
        registry.refine_best()
    return _make_result(registry)


def _make_target(objective: Callable[[Any], Any], bounds: Bounds, vectorized: bool) -> Target:
    if not callable(objective):
        raise TypeError(f"`objective` must be a function, not {type(objective).__name__}.")
    is_list = not (bounds is None or isinstance(bounds, Mapping))
    target = Target(objective, bounds=bounds, vectorized=vectorized) if is_list else None
    if target is None or not np.isfinite(target.high - target.low).all():
        raise ValueError("`bounds` must list a finite (low, high) for every coordinate.")
    check_count(target.dim, 1, "len(bounds)", _MAX_DIM)
    return target


def _search_globally(registry: MinimumRegistry, rng: np.random.Generator) -> None:
    """Run rounds of doubling size until the budget is exhausted."""
    f, budget = registry.f, registry.f.budget
    design_size, population = _DESIGN_SIZE_PER_DIM * f.dim, 8 + 4 * f.dim
    searched_axes = np.zeros(f.dim, dtype=bool)
    while budget.n_remaining > 0:
        points = sample_sobol(min(design_size, budget.n_remaining // 2 + 1), f.dim, rng)
        registry.add_design(points, 2 * design_size)
        xnes_budget = _XNES_BUDGET_FRACTION * budget.n_remaining
        xnes_budget = min(population * (20 + 5 * f.dim), xnes_budget)
        registry.refine_candidates(*run_xnes(f, population, xnes_budget, rng), 2 * design_size)
        if registry.minima:
            n = min(design_size // 2, budget.n_remaining // 2 + 1)
            points = _sample_near_minima(registry, n, rng)
            registry.refine_candidates(points, f(points), design_size)
            registry.search_near_bounds()
        for minimum in sorted(registry.minima, key=lambda minimum: minimum.value):
            log_axes = ~np.isnan(minimum.objective.log_origins)
            if f.is_linear and (log_axes & ~searched_axes).any():
                searched_axes |= log_axes
                _search_on_log_scale(registry, minimum, rng)
        design_size = min(2 * design_size, MAX_DESIGN_SIZE)
        population = min(2 * population, MAX_DESIGN_SIZE)


def _search_on_log_scale(
    registry: MinimumRegistry, minimum: Minimum, rng: np.random.Generator
) -> None:
    """Repeat the search on the log scale of `minimum`, whose neighbours a linear design misses."""
    f, origins = registry.f, minimum.objective.log_origins
    fractions = np.square((minimum.x - origins) / f.widths).clip(max=_LOG_SCALE_RANGE)
    log_scaled = f.with_log_scale(origins, fractions * f.widths)
    log_registry = MinimumRegistry(log_scaled.with_budget_fraction(_LOG_SCALE_BUDGET_FRACTION))
    with suppress(OutOfEvaluationsError):
        _search_globally(log_registry, rng)
    for log_minimum in sorted(log_registry.minima, key=lambda minimum: minimum.value):
        registry.add(log_minimum)


def _sample_near_minima(registry: MinimumRegistry, n: int, rng: np.random.Generator) -> Floats:
    """Sample at many scales around the best minima, whose close neighbours a design misses."""
    ranked = registry.points[np.argsort([minimum.value for minimum in registry.minima])]
    centres = ranked[(len(ranked) * rng.random(n) ** 2).astype(int)]
    sds = 10 ** rng.uniform(*_LOG10_NEIGHBOURHOOD_SDS, (n, 1))
    return reflect_into_cube(centres + sds * rng.normal(size=centres.shape))


def _make_result(registry: MinimumRegistry) -> Optima:
    f, evaluator, n_evals = registry.f, registry.f.evaluator, registry.f.budget.n_used
    if np.isinf(evaluator.best_value):
        raise TargetError(
            f"`objective` was infinite at all {n_evals} points tried; narrow the `bounds`."
        )
    minima = sorted(registry.minima, key=lambda minimum: minimum.value)
    converged = not registry.has_unrefined_best()
    if not converged:
        warn("No local search from the best point finished; raise `max_evals`.", FitWarning)
        x, zeros = evaluator.best_x, np.zeros((f.dim, f.dim))
        minima.insert(0, Minimum(f, f.to_cube(x), x, evaluator.best_value, zeros[0], zeros))
    temperature = registry.value_scale / _TEMPERATURE_DIVISOR
    mixture = make_laplace_mixture(minima, temperature)
    values = np.array([minimum.value for minimum in minima])
    values.flags.writeable = False
    return Optima(mixture.means, values, mixture, temperature, n_evals, converged)
