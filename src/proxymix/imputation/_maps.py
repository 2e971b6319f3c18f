"""The candidate maps of one column, and their posterior probabilities.

A family removes a set of bounds, by a log or a logit, and then a skew q, by the normal score of a
log-gamma distribution of shape 1 / q². With a log, it makes the generalized gamma distribution
normal (Prentice, 1974), which includes the log-normal (q = 0), the Weibull (q = 1) and the gamma.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, polygamma

from proxymix._numerics.weights import logsumexp, normalize_log_weights, resample_systematic
from proxymix._transformed.logistic_beta import MAX_SHAPE, get_affine_coefficients
from proxymix._transformed.map_selection import LOG_MARGIN
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats
from proxymix.imputation._support import Support

IDENTITY = CoordinateMap()

# All empirical; check changes with benchmarks/imputation.py.
_MAX_BOUND_DISTANCE = 8.0  # In standard deviations. A more distant bound is left out of the map.
_MAX_SKEW, _SKEW_STEP = 3.0, 0.25
_MIN_TAIL_INDEX = 4.0  # Moments below this order exist, so the variance of a mean is stable.
_SKEW_NODES = np.linspace(-2.4, 2.4, 7)  # In standard errors.
_SKEW_PRIOR_DENSITY = 1 / 3  # Relative to the prior probability of q = 0.
_IDENTITY_PRIOR = 3.0  # Relative to a log or a logit.
_THRESHOLD_GAPS = 0.02, 0.1, 0.4  # Below the minimum, relative to its distance from the median.


@dataclass(frozen=True)
class MapFamily:
    """The map `base`, whose values have `mean` and `sd`, followed by a skew in `skew_range`."""

    base: CoordinateMap
    mean: float
    sd: float
    skew_range: tuple[float, float]

    @classmethod
    def from_bounds(cls, values: Floats, low: float, high: float) -> MapFamily:
        """Return the family for the observed `values` (n,), strictly between the bounds."""
        if math.isinf(low) and math.isinf(high):
            base = IDENTITY
        else:
            distance = float(np.minimum(values - low, high - values).max())
            base = CoordinateMap(low, high, LOG_MARGIN * distance)
        y = base.forward(values)[0]
        # On a half line, a skew towards infinity gives a tail index of 1 / (|q| sd(log x)).
        limit = _MAX_SKEW
        if math.isinf(low) != math.isinf(high):
            limit = min(base.margin / y.std() / _MIN_TAIL_INDEX, _MAX_SKEW)
        skew_range = (-limit, _MAX_SKEW) if math.isinf(high) else (-_MAX_SKEW, limit)
        return cls(base, float(y.mean()), float(y.std()), skew_range)

    def make_map(self, skew: float) -> CoordinateMap:
        """Return the map for a distribution with this `skew`, and the family's mean and sd."""
        if not skew:
            return (
                replace(self.base, location=self.mean, scale=self.sd)
                if self.base.is_bounded
                else IDENTITY
            )
        shape = 1 / (skew**2 + 1 / MAX_SHAPE)
        a, b = (shape, MAX_SHAPE) if skew > 0 else (MAX_SHAPE, shape)
        offset, slope = get_affine_coefficients(a, b, heavy_tails=False)
        unit = self.sd / math.sqrt(polygamma(1, [a, b]).sum())
        location = self.mean - unit * (digamma(a) - digamma(b) - offset)
        return replace(
            self.base, location=float(location), scale=float(unit * slope), shapes=(a, b)
        )


class MapPosterior(NamedTuple):
    """Candidate `maps` with their `probabilities`, and the mode of the most probable family."""

    best: CoordinateMap
    maps: list[CoordinateMap]
    probabilities: Floats

    def sample(self, count: int, rng: np.random.Generator) -> list[CoordinateMap]:
        """Draw `count` maps by systematic resampling, in random order."""
        indices = rng.permutation(resample_systematic(self.probabilities, count, rng))
        return [self.maps[index] for index in indices]


def list_families(values: Floats, support: Support) -> list[MapFamily]:
    """Return the families for the observed `values` (n,). A distant bound is left out."""
    low, high = support.padded_bounds
    max_distance = _MAX_BOUND_DISTANCE * values.std()
    if values.min() - low > max_distance:
        low = -math.inf
    if high - values.max() > max_distance:
        high = math.inf
    certain_high = math.inf if support.high.is_inferred else high
    above, below = support.padded_censored
    bounds = [
        *dict.fromkeys([(low, high), (low, certain_high)]),
        *((end, certain_high) for end in _estimate_lower_bounds(values, low, above)),
        *((low, -end) for end in _estimate_lower_bounds(-values, -high, -below)),
    ]
    return [MapFamily.from_bounds(values, *pair) for pair in bounds]


def _estimate_lower_bounds(values: Floats, known: float, censored_above: float) -> list[float]:
    """Return candidate thresholds for `values` that are skewed towards their censored tail.

    Without a nearby bound, a map cannot give a tail heavier than an exponential. No missing value
    lies below the observed ones, so the threshold restricts no draw.
    """
    smallest, median = values.min(), np.median(values)
    spread = median - smallest
    if (
        censored_above < values.max()
        or values.mean() <= median
        or not 0 < spread < smallest - known
    ):
        return []
    return [float(smallest - gap * spread) for gap in _THRESHOLD_GAPS]


def compute_map_posterior(
    families: list[MapFamily], compute_log_likelihood: Callable[[CoordinateMap], float]
) -> MapPosterior:
    """Weigh the identity, and each family without a skew and with one."""
    score = cache(compute_log_likelihood)
    groups = [([IDENTITY], np.array([math.log(_IDENTITY_PRIOR) + score(IDENTITY)]))]
    for family in families:
        groups += _compute_family_weights(family, score)
    maps, log_weights = max(groups, key=lambda group: float(logsumexp(group[1])))
    return MapPosterior(
        maps[log_weights.argmax()],
        [each for maps, _ in groups for each in maps],
        normalize_log_weights(np.concatenate([log_weights for _, log_weights in groups])),
    )


def _compute_family_weights(
    family: MapFamily, score: Callable[[CoordinateMap], float]
) -> Iterator[tuple[list[CoordinateMap], Floats]]:
    """Yield maps and their log weights: without a skew, and with one by Laplace's approximation."""
    if (unskewed := family.make_map(0.0)).is_bounded:
        yield [unskewed], np.array([score(unskewed)])
    mode, maximum, se = _maximize_skew(lambda q: score(family.make_map(q)), *family.skew_range)
    skews = mode + se * _SKEW_NODES
    is_inside = (family.skew_range[0] <= skews) & (skews <= family.skew_range[1])
    log_prior = math.log(_SKEW_PRIOR_DENSITY * (skews[1] - skews[0]))
    maps = [family.make_map(skew) for skew in skews[is_inside].tolist()]
    yield maps, log_prior + maximum - _SKEW_NODES[is_inside] ** 2 / 2


def _maximize_skew(
    score: Callable[[float], float], low: float, high: float
) -> tuple[float, float, float]:
    """Return the argument of the maximum in [`low`, `high`], the maximum, and the standard error.

    The search ascends a fixed grid, whose splines are cached, and interpolates the last 3 points.
    """
    centre, offsets = 0.0, (-_SKEW_STEP, 0.0, _SKEW_STEP)
    while True:
        left, middle, right = (score(centre + offset) for offset in offsets)
        next_centre = centre + math.copysign(_SKEW_STEP, right - left)
        if middle >= max(left, right) or not low < next_centre < high:
            break
        centre = next_centre
    gradient = (right - left) / (2 * _SKEW_STEP)
    curvature = max((2 * middle - left - right) / _SKEW_STEP**2, 1.0)
    mode = min(max(centre + gradient / curvature, low), high)
    step = mode - centre
    return mode, middle + step * (gradient - curvature * step / 2), curvature**-0.5
