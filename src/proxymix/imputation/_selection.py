"""The distribution of a normal value z given that it is missing, under a selection model.

Both models work with the standard score u = (z − mean) / sd. `compute_moments` takes means
(k, p, r) and sds (k, p, 1), and returns log P(missing), and the mean and variance of u given that z
is missing. `sample` takes component labels, means and sds of one shape, and draws u.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._numerics.truncated_normal import TruncatedNormal
from proxymix._numerics.weights import normalize_log_weights
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats, Ints

_MAX_Z = 1e4  # standard deviations; beyond this, rounding error dominates the truncated moments

# The trapezoidal rule in u. Its relative error is about 1e-4 if the link's argument changes by
# `_MAX_LINK_STEP` between nodes, and falls exponentially with a smaller step.
_NODE_RANGE, _MAX_LINK_STEP, _MIN_NODES, _MAX_NODES = 7.0, 1.5, 25, 201
_LINK_RANGE = 40.0  # Beyond ± this argument, either link is 0 or 1 in floating point.


@dataclass(frozen=True)
class IntervalSelection:
    """A value is missing if it lies between `low` and `high`."""

    low: float
    high: float

    def compute_moments(self, means: Floats, sds: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the log mass, mean and variance of the truncated normal."""
        low, high = self._standardize_limits(means, sds)
        log_masses = TruncatedNormal(low, high).log_mass
        pdf_low, pdf_high = (np.exp(normal_logpdf(z**2, log_masses, 1)) for z in (low, high))
        shifts = pdf_low - pdf_high
        return log_masses, shifts, np.clip(1 + low * pdf_low - high * pdf_high - shifts**2, 0, 1)

    def sample(self, labels: Ints, means: Floats, sds: Floats, rng: np.random.Generator) -> Floats:
        """Draw from the truncated normal."""
        truncated = TruncatedNormal(*self._standardize_limits(means, sds))
        return truncated.map_from_uniform(1 - rng.random(labels.shape))

    def compute_log_observed(self, z: Floats) -> Floats:
        """Return log P(observed | z), (1, n), for observed values `z` (n,)."""
        return np.zeros((1, len(z)))

    def _standardize_limits(self, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
        low, high = (self.low - means) / sds, (self.high - means) / sds
        return low.clip(-2 * _MAX_Z, _MAX_Z), high.clip(-_MAX_Z, 2 * _MAX_Z)


@dataclass(frozen=True, eq=False)
class LinkSelection:
    """A value y is missing with probability link(`slope` × y − threshold); z = `coordinate_map`(y).

    `thresholds` (b, k) has one for each component of b mixtures, and is constant in each mixture.
    """

    log_link: Callable[[Floats], Floats]
    slope: float
    coordinate_map: CoordinateMap
    thresholds: Floats

    @classmethod
    def from_rates(
        cls,
        log_link: Callable[[Floats], Floats],
        slope: float,
        coordinate_map: CoordinateMap,
        marginal: Components,
        rates: Floats,
    ) -> LinkSelection:
        """Solve for the missing `rates` (b,) of b mixtures of z, concatenated in `marginal`."""
        from scipy.optimize import brentq  # Slow to import.

        def find_threshold(weights: Floats, scores: Floats, rate: float) -> float:
            def compute_excess(threshold: float) -> float:
                return float(weights @ np.exp(log_link(scores - threshold))) / weights.sum() - rate

            low, high = scores.min() - _LINK_RANGE, scores.max() + _LINK_RANGE
            return float(brentq(compute_excess, low, high, maxiter=2000))

        nodes = _make_grid(_MAX_NODES)
        scores = slope * coordinate_map.inverse(marginal.means + marginal.factors[:, 0] * nodes)
        weights = marginal.weights[:, None] * np.exp(-(nodes**2) / 2)
        rows = weights.reshape(len(rates), -1), scores.reshape(len(rates), -1), rates
        thresholds = np.array(list(map(find_threshold, *rows, strict=True)))
        repeated = np.repeat(thresholds[:, None], marginal.size // len(rates), axis=1)
        return cls(log_link, slope, coordinate_map, repeated)

    def compute_moments(self, means: Floats, sds: Floats) -> tuple[Floats, Floats, Floats]:
        """Integrate over u by the trapezoidal rule."""
        nodes, labels = self._make_nodes(sds), np.arange(len(means))[:, None, None]
        log_weights = self._compute_log_weights(labels, means, sds, nodes)
        log_maxima = log_weights.max(axis=0)
        weights = np.exp(log_weights - log_maxima).reshape(len(nodes), -1)
        totals, first, second = (nodes.ravel() ** [[0], [1], [2]] @ weights).reshape(
            3, *means.shape
        )
        shifts, spacing = first / totals, nodes[1] - nodes[0]
        log_probabilities = log_maxima + np.log(totals * (spacing / math.sqrt(2 * math.pi)))
        return log_probabilities, shifts, (second / totals - shifts**2).clip(min=0.0)

    def sample(self, labels: Ints, means: Floats, sds: Floats, rng: np.random.Generator) -> Floats:
        """Select one node of a randomly shifted rule, which is exact to the rule's error."""
        nodes = self._make_nodes(sds)
        nodes = nodes + (nodes[1] - nodes[0]) * rng.uniform(-0.5, 0.5, labels.shape)
        weights = normalize_log_weights(self._compute_log_weights(labels, means, sds, nodes))
        selected = (weights[:-1].cumsum(axis=0) < rng.random(labels.shape)).sum(axis=0)
        return np.asarray(np.take_along_axis(nodes, selected[None], axis=0)[0])

    def compute_log_observed(self, z: Floats) -> Floats:
        """Return log P(observed | z), (b, n), for values `z` (n,)."""
        return self.log_link(self.thresholds[:, :1] - self.slope * self.coordinate_map.inverse(z))

    def compute_log_odds(self, z: Floats) -> Floats:
        """Return the log odds of being missing, (b, n), for values `z` (n,)."""
        margins = self.slope * self.coordinate_map.inverse(z) - self.thresholds[:, :1]
        return self.log_link(margins) - self.log_link(-margins)

    @cached_property
    def _steepness(self) -> float:
        """The largest derivative in z of the link's argument, where the link is one half."""
        if not self.slope:
            return 0.0
        log_derivatives = self.coordinate_map.forward(self.thresholds[:, 0] / self.slope)[1]
        is_inside = np.isfinite(log_derivatives)
        return abs(self.slope) * float(np.exp(-log_derivatives).max(where=is_inside, initial=0))

    def _make_nodes(self, sds: Floats) -> Floats:
        """Return nodes (j, 1, 1, 1) that resolve the link."""
        count = 2 * _NODE_RANGE * self._steepness * float(sds.max()) / _MAX_LINK_STEP
        return _make_grid(math.ceil(min(max(count, _MIN_NODES), _MAX_NODES)))[:, None, None, None]

    def _compute_log_weights(
        self, labels: Ints, means: Floats, sds: Floats, nodes: Floats
    ) -> Floats:
        y = self.coordinate_map.inverse(means + sds * nodes)
        return self.log_link(self.slope * y - self.thresholds.ravel()[labels]) - nodes**2 / 2


@cache
def _make_grid(count: int) -> Floats:
    return np.linspace(-_NODE_RANGE, _NODE_RANGE, count)


type SelectionModel = IntervalSelection | LinkSelection
