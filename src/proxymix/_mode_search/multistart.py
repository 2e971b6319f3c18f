"""Local searches from the most suspicious design points, until they stop finding new modes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, OutOfEvaluationsError
from proxymix._mode_search.initial_design import Design
from proxymix._mode_search.laplace import LaplaceApproximation, take_newton_step
from proxymix._mode_search.objective import Objective
from proxymix._mode_search.registry import SAME_OPTIMUM_TOLERANCE, ModeRegistry
from proxymix._mode_search.start_ranking import StartRanker
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/modes.py. Failed searches allowed in a row:
MIN_STARTS, STARTS_PER_MODE, MAX_STARTS = 8, 32, 70
DEFAULT_DESIGN_SIZE = 512  # prior samples at search=0.01
SECOND_DESIGN_COST = 10  # evaluations that must remain for each of its points
MAX_BATCH_STARTS = 16
SEARCH_COST = 12  # times dim + 2: the evaluations of one search, with its tests
NEW_MODE_CREDIT = 2.5  # searches that a new part of a ridge earns back
NEWTON_DIMS = range(2, 41)  # in more, Hessians cost too much
AXIS_OFFSETS = np.array([-12.0, -6.0, 6.0, 12.0])  # conditional standard deviations
MIN_LOG_EXCESS, MAX_DEFICIT, MAX_NEIGHBOUR_STARTS = 8, 10, 4  # nats, nats, count
MAX_LATTICE_MODES = 16
# With more than any of these, the target is rugged:
MAX_MINOR_OPTIMA, MAX_UNEQUAL_MODES, MAX_PLATEAUS, MAX_MODES = 6, 12, 3, 32
EQUAL_MAXIMA_TOLERANCE = 1.0  # nats


def run_multistart(
    registry: ModeRegistry,
    design: Design,
    evaluator: BudgetedEvaluator,
    steps: MultistartSteps,
    rng: np.random.Generator,
) -> Iterator[ModeRegistry]:
    """Yield the registry after each batch of searches. Stop early if the target is rugged.

    A target with unequal modes is likely to have more, so it gets a second, larger design.
    """
    x, values = design.x[design.is_usable], design.log_f[design.is_usable]
    for registry in _search_design(registry, x, values, len(x), evaluator, steps, rng):  # noqa: B020
        yield registry
    size = int(min(steps.second_design_factor * len(x), evaluator.n_remaining / SECOND_DESIGN_COST))
    maxima = [mode.log_density for mode in _get_distinct_modes(registry)]
    if size > len(x) and np.ptp(maxima) > 2 * SAME_OPTIMUM_TOLERANCE and is_enumerable(registry):
        more = design.prior.sample(size, rng)
        more_values = evaluator(more)
        is_usable = more_values >= values.min()
        yield from _search_design(
            registry, more[is_usable], more_values[is_usable], len(x), evaluator, steps, rng
        )


def _search_design(
    registry: ModeRegistry,
    x: Floats,
    values: Floats,
    effort: int,
    evaluator: BudgetedEvaluator,
    steps: MultistartSteps,
    rng: np.random.Generator,
) -> Iterator[ModeRegistry]:
    ranker = steps.make_ranker(x, values, Objective(registry.domain, evaluator))
    is_unused = np.ones(len(x), dtype=bool)
    n_explored, n_searches, n_failed = 0, 0, 0.0  # The last two count from the latest new mode.
    while is_enumerable(registry):
        known, distinct = set(registry.modes), _get_distinct_modes(registry)
        n_owed = _compute_max_failed_starts(registry, effort) - n_failed
        if n_explored < len(distinct):
            n_explored, registry = len(distinct), steps.search_near_modes(registry, evaluator, rng)
        elif n_searches >= MIN_STARTS and n_owed <= 0:
            return
        else:
            affordable = evaluator.n_remaining // (SEARCH_COST * (x.shape[1] + 2))
            n_starts = min(int(np.clip(n_owed / 2, MIN_STARTS, MAX_BATCH_STARTS)), affordable)
            if n_starts < 1:
                raise OutOfEvaluationsError
            n_tested = min(len(x) * (0.2 if n_explored == 1 else 0.5), evaluator.n_remaining / 12)
            n_tested = int(n_tested) + min(n_starts, MIN_STARTS)
            if not len(rows := ranker.select_starts(registry, is_unused, n_tested, n_starts)):
                return
            registry, cost = _search_batch(registry, x[rows], values[rows], evaluator, steps)
            is_unused[rows], n_searches, n_failed = False, n_searches + len(rows), n_failed + cost
        if set(_get_distinct_modes(registry)) & set(registry.major_modes) - known:
            n_searches, n_failed = 0, 0.0
        yield registry


def is_enumerable(registry: ModeRegistry) -> bool:
    """Return whether there are few enough local maxima for local searches to find them all."""
    modes = _get_distinct_modes(registry)
    n_plateaus = sum(mode.on_ridge for mode in modes)
    has_few = len(modes) <= MAX_UNEQUAL_MODES and n_plateaus <= MAX_PLATEAUS
    has_few_minor = count_minor_optima(registry) <= MAX_MINOR_OPTIMA
    return (
        (has_few or has_equal_maxima(registry))
        and has_few_minor
        and len(registry.modes) <= MAX_MODES
    )


def count_minor_optima(registry: ModeRegistry) -> int:
    """Return the number of local maxima that are too low to have mass."""
    minor_modes = set(_get_distinct_modes(registry)) - set(registry.major_modes)
    return len(registry.negligible_optima) + len(minor_modes)


def has_equal_maxima(registry: ModeRegistry) -> bool:
    """Return whether all the local searches ended at the same value of log f."""
    spread = np.ptp([*registry.log_densities[:, 0], *registry.negligible_optima])
    return bool(spread < EQUAL_MAXIMA_TOLERANCE)


def _search_batch(
    registry: ModeRegistry,
    x: Floats,
    values: Floats,
    evaluator: BudgetedEvaluator,
    steps: MultistartSteps,
) -> tuple[ModeRegistry, float]:
    """Search from x, and from Newton steps from a third of it. Also return the cost in searches."""
    (n_starts, dim), objective = x.shape, registry.make_objective(evaluator)
    if dim in NEWTON_DIMS:
        curvatures, rows = registry.major_modes[0].curvature.diagonal(), range(-(-n_starts // 3))
        results = [steps.take_newton_step(objective, x[i], values[i], curvatures) for i in rows]
        ends, end_values = map(np.array, zip(*results, strict=True))
        is_higher = end_values > values[: len(ends)]
        x, values = np.vstack([x, ends[is_higher]]), np.concatenate([values, end_values[is_higher]])
    n_used, result = evaluator.n_used, registry.search_from(x, values, evaluator)
    cost = max(n_starts, (evaluator.n_used - n_used) / (SEARCH_COST * (dim + 2)))
    return result, cost - NEW_MODE_CREDIT * len(set(result.major_modes) - set(registry.modes))


def _get_distinct_modes(registry: ModeRegistry) -> list[LaplaceApproximation]:
    """Return the modes, with one representing all those on level ridges of one value."""
    ridges = [mode.log_density for mode in registry.modes if mode.on_ridge]
    distinct: dict[object, LaplaceApproximation] = {}
    for mode in registry.modes:
        levels = (each for each in ridges if abs(each - mode.log_density) < SAME_OPTIMUM_TOLERANCE)
        distinct.setdefault(next(levels, mode), mode)
    return list(distinct.values())


def _compute_max_failed_starts(registry: ModeRegistry, design_size: int) -> float:
    """Return how many searches in a row may find nothing.

    Beside one mode, a point in another's basin nearly always ranks among the first few. Beside
    several, each masks some of the criteria, and it may rank sixtieth.
    """
    n_starts = MIN_STARTS + STARTS_PER_MODE * (len(_get_distinct_modes(registry)) - 1)
    return min(n_starts, MAX_STARTS) * math.sqrt(max(design_size / DEFAULT_DESIGN_SIZE, 1))


def search_near_modes(
    registry: ModeRegistry, evaluator: BudgetedEvaluator, rng: np.random.Generator
) -> ModeRegistry:
    """Search from likely positions of modes whose basins may be too small for the design.

    Those are along the axes through a single mode, and at the fourth corner of any three modes.
    """
    modes = np.array([mode.x for mode in registry.major_modes[::-1]])
    x = modes[:0]
    if len(registry.modes) == 1:
        widths = np.diag(registry.heaviest.curvature.diagonal() ** -0.5)
        x = modes[0] + (AXIS_OFFSETS[:, None, None] * widths).reshape(-1, len(widths))
    elif len(modes) > 2:
        indices = range(min(len(modes), MAX_LATTICE_MODES))
        triples = [(a, b, c) for a, b, c in permutations(indices, 3) if a < b]
        a, b, c = rng.permutation(triples)[: 12 + 6 * len(modes)].T
        x = modes[a] + modes[b] - modes[c]
    x, highest = registry.domain.clip_to_limits(x), registry.log_densities.max()
    predicted = (registry.log_densities - registry.predict_deficits(x)).max(axis=0)
    is_far = predicted < highest - MIN_LOG_EXCESS
    x, predicted = x[is_far], predicted[is_far]
    values = Objective(registry.domain, evaluator)(x)
    rows = np.flatnonzero((values > highest - MAX_DEFICIT) & (values > predicted + MIN_LOG_EXCESS))
    rows = rows[np.argsort(-values[rows])][:MAX_NEIGHBOUR_STARTS]
    return registry.search_from(x[rows], values[rows], evaluator) if len(rows) else registry


@dataclass(frozen=True)
class MultistartSteps:
    """The functions that `run_multistart` calls. Each has the signature of its default."""

    make_ranker: Callable[..., StartRanker] = StartRanker
    take_newton_step: Callable[..., tuple[Floats, float]] = take_newton_step
    search_near_modes: Callable[..., ModeRegistry] = search_near_modes
    second_design_factor: float = 7
