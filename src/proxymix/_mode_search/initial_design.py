"""The first samples from the prior, or from a substitute for it, and the domain that they span."""

from dataclasses import dataclass

import numpy as np

from proxymix._estimators.sample_history import Batch, SampleHistory
from proxymix._evaluation.budget import BudgetedEvaluator
from proxymix._mode_search.objective import MIN_LOG_DENSITY, SearchDomain
from proxymix._mode_search.registry import ModeRegistry
from proxymix._numerics.bounds import Box
from proxymix._target import IndependentPrior, Prior, Target
from proxymix._target.prior_parsing import parse_prior
from proxymix._utils.exceptions import TargetError
from proxymix._utils.types import Floats, Mask

EXTREME_QUANTILE = (
    1e-15  # of the prior, beyond which the target is evaluated only if it leads there
)
PENALTY_THRESHOLD = -1e7  # a constant log-likelihood below this is taken to mean −inf
UNBOUNDED_SCALE, MAX_MODE_SIZE = 1e40, 1e36
# All empirical.
MIN_USABLE_POINTS, MAX_DESIGN_GROWTH, DESIGN_BUDGET_FRACTION = 8, 16, 0.5
SYMMETRY_TEST_COUNT = 3
MODE_WIDTHS = 10.0  # the extent of the search around the first mode, where there is no prior
LOCATION_BUDGET_FRACTION, LOCATION_BATCHES, LOCATION_BATCH_SIZE = 0.3, 60, 32


@dataclass(frozen=True, eq=False)
class Design:
    """Samples x (n, dim) from `prior`, log f there, and which of them a search can start from."""

    prior: Prior
    x: Floats
    log_f: Floats
    is_usable: Mask

    def to_history(self) -> SampleHistory:
        return SampleHistory.from_batch(Batch(self.prior.logpdf, len(self.x)), self.x, self.log_f)

    def get_best(self) -> tuple[Floats, Floats]:
        """Return the highest usable sample, (1, dim), and log f there, (1,)."""
        best = np.argmax(np.where(self.is_usable, self.log_f, -np.inf), keepdims=True)
        return self.x[best], self.log_f[best]

    def get_test_points(self, mode: Floats) -> Floats:
        """Return `mode` and the highest samples, at which to test a symmetry."""
        return np.vstack([mode, self.x[np.argsort(-self.log_f)[:SYMMETRY_TEST_COUNT]]])


def sample_initial_design(
    evaluator: BudgetedEvaluator, size: int, rng: np.random.Generator
) -> tuple[Design, ModeRegistry]:
    """Return at least `size` samples, enlarged until some are usable, and the initial registry."""
    target, located = evaluator.target, None
    if needs_location(target):
        located = _locate_first_mode(evaluator.with_budget_fraction(LOCATION_BUDGET_FRACTION), rng)
    prior = target.prior or make_search_prior(target, located)
    x = prior.sample(size, rng)
    log_f, limited = evaluator(x), evaluator.with_budget_fraction(DESIGN_BUDGET_FRACTION)
    while True:
        is_usable = find_usable(target, x, log_f)
        required = MIN_USABLE_POINTS if len(x) < MAX_DESIGN_GROWTH * size else 1
        if (
            len(target.start)
            or located
            or is_usable.sum() >= required
            or limited.n_remaining < size
        ):
            break
        more = prior.sample(min(len(x), limited.n_remaining), rng)
        x, log_f = np.concatenate([x, more]), np.concatenate([log_f, evaluator(more)])
    registry = ModeRegistry(make_domain(target, x), located.modes if located else ())
    return Design(prior, x, log_f, is_usable), registry


def needs_location(target: Target) -> bool:
    """Return whether the target has neither a prior nor finite bounds to sample from."""
    return target.prior is None and bool(np.isinf(target.high - target.low).any())


def make_domain(target: Target, x: Floats) -> SearchDomain:
    """Return the domain that the prior's samples x (n, dim) span."""
    centre, scale = measure_spread(x)
    limits = target.box
    if target.prior:
        levels = np.outer([EXTREME_QUANTILE, 1 - EXTREME_QUANTILE], np.ones(target.dim))
        low, high = make_independent_prior(target, x).map_from_uniform(levels)
        low = np.where(target.low == -np.inf, low, target.low)
        limits = Box(low, np.where(target.high == np.inf, high, target.high), target.periodic)
    resolution = target.prior.resolution if isinstance(target.prior, IndependentPrior) else 0.0
    domain = SearchDomain(target.box, centre, scale, limits, resolution)
    return domain.with_limits_around((x + centre) / 2)


def measure_spread(x: Floats) -> tuple[Floats, Floats]:
    """Return the median of x (n, dim), and half the length of its central 68% interval."""
    low, centre, high = np.quantile(x, [0.16, 0.5, 0.84], axis=0)
    min_spread = 1e3 * np.spacing(np.abs(centre))
    return centre, np.maximum((high - low) / 2, min_spread)


def make_independent_prior(target: Target, x: Floats) -> IndependentPrior:
    """Return the target's prior if it is independent, or else one with the spread of x (n, dim)."""
    if isinstance(target.prior, IndependentPrior):
        return target.prior
    return _make_uniform_or_normal(target.box, *measure_spread(x))


def make_no_finite_density_error(n_calls: int) -> TargetError:
    return TargetError(
        f"No usable point was found in {n_calls} calls: the log-density was -inf, or one huge "
        "negative constant, at all of them. Check the function, narrow the prior or the bounds, "
        "or pass a point where it is finite as `start`."
    )


def find_usable(target: Target, x: Floats, log_f: Floats) -> Mask:
    """Return which rows of x have a finite `log_f` that is not one huge negative constant."""
    is_finite = log_f > -np.inf
    log_likelihood = log_f - target.prior.logpdf(x) if target.prior else log_f
    lowest = log_likelihood[is_finite].min(initial=0.0)
    is_penalty = np.abs(log_likelihood - lowest) <= 4 * np.spacing(-lowest)
    has_penalty = lowest < PENALTY_THRESHOLD and is_penalty.sum() > 1
    return is_finite & ~is_penalty if has_penalty else is_finite


def _choose_origin(target: Target) -> Floats:
    """Return the first `start`, or else zero, moved well inside the bounds."""
    low, high = target.low, target.high
    low_margin, high_margin = ((1e-3 * np.abs(bound)).clip(min=1) for bound in (low, high))
    inside = np.nan_to_num((low + low_margin).clip(min=0.0))
    inside = np.fmin(inside, high - high_margin)
    origin = np.where(high - low < np.inf, (low + high) / 2, inside)
    return target.start[0] if len(target.start) else origin


def find_finite_point(
    evaluator: BudgetedEvaluator, rng: np.random.Generator
) -> tuple[Floats, float, SearchDomain]:
    """Return a point, its finite log f, and a domain around it, without the help of a prior."""
    target = evaluator.target
    origin, widths = _choose_origin(target), target.high - target.low
    x = target.start[: max(evaluator.n_remaining // 4, 1)] if len(target.start) else origin[None]
    log_f = evaluator(x)
    for attempt in range(LOCATION_BATCHES):  # at the scales 1, 3, 1/3, 9, 1/9, ...
        size = min(LOCATION_BATCH_SIZE, evaluator.n_remaining // 4)
        if log_f.max() > MIN_LOG_DENSITY or size < 2:
            break
        scale = np.where(widths < np.inf, widths / 3, 3.0 ** ((-1) ** attempt * (attempt // 2)))
        x = origin + scale * rng.standard_normal((size, target.dim))
        log_f = evaluator(x)
    if not log_f.max() > MIN_LOG_DENSITY:
        raise make_no_finite_density_error(evaluator.n_used)
    best, scale = x[log_f.argmax()], np.minimum(widths / 3, UNBOUNDED_SCALE)
    return best, float(log_f.max()), SearchDomain(target.box, best, scale, target.box)


def _locate_first_mode(evaluator: BudgetedEvaluator, rng: np.random.Generator) -> ModeRegistry:
    """Find the position and the scale of a target that has neither a prior nor finite bounds."""
    x, value, domain = find_finite_point(evaluator, rng)
    registry = ModeRegistry(domain).search_from(x[None], np.array([value]), evaluator)
    if np.abs([registry.modes[0].x, *registry.modes[0].cov_factor]).max() > MAX_MODE_SIZE:
        raise TargetError(
            "The log-density does not fall off within 1e36 in some direction, so it seems that its "
            "integral is not finite. Give the target `bounds`, a proper prior, or larger units."
        )
    return registry


def make_search_prior(target: Target, located: ModeRegistry | None) -> Prior:
    """Return a prior that spans the origin and `MODE_WIDTHS` around the mode, if unbounded."""
    centre = scale = target.high - target.low
    if located:
        mode, origin = located.modes[0], located.domain.centre
        if not len(target.start):
            bound = np.where(target.low > -np.inf, target.low, target.high)
            origin = np.where(np.isfinite(bound), bound, origin)
        centre, widths = (mode.x + origin) / 2, np.linalg.norm(mode.cov_factor, axis=1)
        scale = np.hypot(MODE_WIDTHS * widths, 1.5 * (mode.x - origin))
    return _make_uniform_or_normal(target.box, centre, scale)


def _make_uniform_or_normal(box: Box, centre: Floats, scale: Floats) -> IndependentPrior:
    from scipy import stats

    marginals = [
        stats.uniform(low, high - low) if high - low < np.inf else stats.norm(mean, sd)
        for low, high, mean, sd in zip(box.low, box.high, centre, scale, strict=True)
    ]
    prior = parse_prior(marginals, None).restrict_to(box)
    assert isinstance(prior, IndependentPrior)
    return prior
