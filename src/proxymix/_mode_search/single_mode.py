"""The search for one mode in as few evaluations as possible."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from proxymix._evaluation.budget import BudgetedEvaluator, run_within_budget
from proxymix._mode_search.initial_design import (
    Design,
    find_finite_point,
    find_usable,
    make_domain,
    make_no_finite_density_error,
    make_search_prior,
    measure_spread,
    needs_location,
)
from proxymix._mode_search.laplace import LaplaceApproximation, measure_curvatures
from proxymix._mode_search.objective import Objective, SearchDomain
from proxymix._mode_search.registry import ModeRegistry
from proxymix._mode_search.trust_region import EvaluatedPoints, search_by_trust_region
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.bounds import Box
from proxymix._utils.types import Floats, Mask

# All empirical; check changes with benchmarks/budget.py.
DESIGN_SIZE, PRIOR_SAMPLE_COUNT, MAX_START_FRACTION = 2, 512, 0.2
RESERVED_EVALS = DESIGN_SIZE + 2  # for the design, its centre and one start
FIRST_STEP = 0.08  # of the prior's scale
MAX_UNIFORM_DISTANCE = 0.05  # of a range, between the quartiles of a prior and a uniform one
UNKNOWN_SCALE_FACTOR = 1e3  # without a prior, a scale is this many conditional widths


@dataclass(frozen=True, eq=False)
class SingleMode:
    """The result of a search, with all its points x (n, dim) and log f there.

    Attributes:
        laplace: In the coordinates of the search, which lie in `search_box`.
        unconstrained: Which of them are logs or logits of the target's.
    """

    laplace: LaplaceApproximation
    search_box: Box
    unconstrained: Mask
    x: Floats
    log_f: Floats
    design: Design
    domain: SearchDomain


def find_single_mode(
    evaluator: BudgetedEvaluator, starts: Floats, rng: np.random.Generator
) -> SingleMode:
    """Search from the highest of `starts` (n, dim), the prior's median and a few of its samples."""
    target = evaluator.target
    located = _measure_first_point(evaluator, rng) if needs_location(target) else None
    prior = target.prior or make_search_prior(target, located)
    samples = prior.sample(PRIOR_SAMPLE_COUNT, rng)
    domain = make_domain(target, samples)
    starts = starts[: int(MAX_START_FRACTION * evaluator.n_remaining)]
    starts = np.vstack([starts, located.heaviest.x if located else domain.centre])
    x = np.vstack([starts, samples[:DESIGN_SIZE]])
    log_f = evaluator(x)
    while not (is_usable := find_usable(target, x, log_f)).any():
        if evaluator.n_remaining < DESIGN_SIZE:
            raise make_no_finite_density_error(evaluator.n_used)
        x = np.vstack([x, prior.sample(DESIGN_SIZE, rng)])
        log_f = np.concatenate([log_f, evaluator(x[-DESIGN_SIZE:])])
    design = Design(prior, x[len(starts) :], log_f[len(starts) :], is_usable[len(starts) :])

    unconstrained = _choose_unconstrained(target.box, samples)
    bijector = replace(
        Bijector.centred_on(target.box, x[log_f.argmax()]), unconstrained=unconstrained
    )
    search_domain = _map_domain(domain, bijector, samples)
    steps = FIRST_STEP * search_domain.scale
    if located:
        scale = np.where(
            np.isinf(target.high - target.low) & ~unconstrained, UNKNOWN_SCALE_FACTOR, 1
        )
        search_domain = replace(search_domain, scale=scale * search_domain.scale)

    def evaluate(y: Floats) -> Floats:
        x = target.wrap(bijector.inverse(y.T))
        return np.asarray(evaluator(x) - np.nan_to_num(bijector.forward(x)[1]))

    y, log_jacobian = bijector.forward(x)
    points = EvaluatedPoints(Objective(search_domain, evaluate), y.T, log_f - log_jacobian)
    initial = LaplaceApproximation.from_widths(*points.get_highest(), steps)
    laplace = run_within_budget(search_by_trust_region(points, steps, rng), initial)[0]
    x = target.wrap(bijector.inverse(points.x.T))
    log_f = np.fmax(points.values + bijector.forward(x)[1], -np.inf)
    return SingleMode(laplace, search_domain.box, unconstrained, x, log_f, design, domain)


def _measure_first_point(evaluator: BudgetedEvaluator, rng: np.random.Generator) -> ModeRegistry:
    """Return a point and the conditional widths there, for a target that gives no hint of them."""
    x, value, domain = find_finite_point(evaluator, rng)
    limited = replace(evaluator, limit=evaluator.limit - RESERVED_EVALS)

    def measure_widths() -> Iterator[Floats]:
        yield measure_curvatures(Objective(domain, limited), x, value, None) ** -0.5

    initial = np.minimum(np.abs(x).clip(min=1.0), domain.scale)
    widths = run_within_budget(measure_widths(), initial)[0]
    return ModeRegistry(domain, (LaplaceApproximation.from_widths(x, value, widths),))


def _choose_unconstrained(box: Box, samples: Floats) -> Mask:
    """Return which coordinates have a bound and a prior that is not uniform, as scales do."""
    levels = np.array([0.25, 0.5, 0.75])
    positions = (np.quantile(samples, levels, axis=0) - box.low) / (box.high - box.low)
    is_uniform = (np.abs(positions - levels[:, None]) < MAX_UNIFORM_DISTANCE).all(axis=0)
    return np.asarray((np.isfinite(box.low) | np.isfinite(box.high)) & ~is_uniform & ~box.periodic)


def _map_domain(domain: SearchDomain, bijector: Bijector, samples: Floats) -> SearchDomain:
    """Return the domain in the coordinates of `bijector`, scaled by the prior's `samples`."""
    box, is_mapped = domain.box, bijector.unconstrained
    low, high = np.where(is_mapped, -np.inf, box.low), np.where(is_mapped, np.inf, box.high)
    mapped = Box(low, high, box.periodic)
    return SearchDomain(mapped, *measure_spread(bijector.forward(samples)[0].T), mapped)
