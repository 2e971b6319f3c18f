"""A prior with one univariate distribution per coordinate."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from proxymix._numerics.bounds import MAX_COORDINATE, Box
from proxymix._numerics.qmc import UNIFORM_MARGIN, sample_sobol
from proxymix._numerics.truncated_normal import TruncatedNormal
from proxymix._target.discrete import (
    DiscreteBlock,
    DiscreteMarginal,
    EnumeratedBlock,
    select_enumerated,
)
from proxymix._target.marginal import Marginal
from proxymix._target.prior import Prior
from proxymix._target.quantile_table import QuantileTable
from proxymix._utils.types import Floats

MIN_RELATIVE_MASS = 1e-10  # A smaller difference of two probabilities has under six correct digits.
# Finite-difference steps: about eps^(1/3) of the interquartile range, and small beside a bound.
RELATIVE_STEP, MAX_STEP_TO_BOUND = 1e-5, 1e-3


class IndependentPrior(Prior):
    """A product of marginals, each renormalised within its bounds.

    All uniform coordinates form one block, all normal ones another, and the rest a block for each
    distribution and interval, so that the cost of a call hardly grows with the dimension.

    Attributes:
        enumerated: For each discrete coordinate with few values, the lower edge, the value and the
            upper edge of each of its cells, (n, 3).
        resolution: (dim,), the spacing of the values of each other discrete coordinate, and else 0.
    """

    def __init__(self, marginals: Sequence[Marginal | DiscreteMarginal], box: Box) -> None:
        self.box = box
        discrete = {j: m for j, m in enumerate(marginals) if isinstance(m, DiscreteMarginal)}
        enumerated = {
            j: EnumeratedBlock(discrete[j], box.low[j], box.high[j])
            for j in select_enumerated(discrete, box)
        }
        self.enumerated = {j: block.list_cells() for j, block in enumerated.items()}
        self.resolution = np.zeros(len(marginals))
        for j in discrete.keys() - enumerated.keys():
            self.resolution[j] = discrete[j].grid.spacing
        groups: dict[object, list[int]] = defaultdict(list)
        for j, marginal in enumerate(marginals):
            interval = () if marginal.key in ("uniform", "normal") else (box.low[j], box.high[j])
            if j not in enumerated:
                groups[marginal.key, interval].append(j)
        self._blocks = [
            (
                np.array(dims),
                _make_block([marginals[j] for j in dims], box.low[dims], box.high[dims]),
            )
            for dims in groups.values()
        ]
        self._blocks += [(np.array([j]), block) for j, block in enumerated.items()]

    def logpdf_inside(self, x: Floats) -> Floats:
        total = np.zeros(len(x))
        with np.errstate(all="ignore"):
            for dims, block in self._blocks:
                total += block.logpdf(x if len(self._blocks) == 1 else x.take(dims, axis=1))
        return np.where(total < np.inf, total, -np.inf)  # a pole that underflow has reached

    def add_jitter(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Return a copy of `x` with each discrete coordinate drawn afresh within its cell."""
        jittered = x.copy()
        for dims, block in self._blocks:
            if isinstance(block, DiscreteBlock):
                jittered[:, dims] = block.add_jitter(x[:, dims], rng.random((len(x), len(dims))))
        return jittered

    def compute_log_jitter(self, x: Floats) -> Floats:
        """Return the log-density, (n,), of the discrete coordinates' positions in their cells."""
        total = np.zeros(len(x))
        for dims, block in self._blocks:
            if isinstance(block, DiscreteBlock):
                total += block.compute_log_jitter(x[:, dims])
        return total

    def gradient(self, x: Floats) -> Floats:
        return self._apply_by_block("gradient", x)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.map_from_uniform(sample_sobol(n, len(self.box.low), rng))

    def map_from_uniform(self, u: Floats) -> Floats:
        """Return each coordinate's quantile at `u`, (n, dim) in [0, 1], strictly inside the box."""
        x = self._apply_by_block("map_from_uniform", u.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN))
        return self._clip(x)

    def map_to_uniform(self, x: Floats) -> Floats:
        """Return each coordinate's CDF at `x`, (n, dim), strictly between 0 and 1."""
        u = self._apply_by_block("map_to_uniform", self._clip(x))
        return u.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN)

    def _clip(self, x: Floats) -> Floats:
        return self.box.clip_to_interior(x.clip(-MAX_COORDINATE, MAX_COORDINATE))

    def _apply_by_block(self, method: str, values: Floats) -> Floats:
        results = np.empty(values.shape)
        with np.errstate(all="ignore"):
            for dims, block in self._blocks:
                results[:, dims] = getattr(block, method)(values.take(dims, axis=1))
        return results


def _make_block(
    marginals: list[Any], low: Floats, high: Floats
) -> _UniformBlock | _NormalBlock | _GenericBlock | DiscreteBlock:
    if isinstance(marginals[0], DiscreteMarginal):
        return DiscreteBlock(marginals[0], low[0], high[0])
    if marginals[0].key == "uniform":
        return _UniformBlock(low, high)
    if marginals[0].key == "normal":
        return _NormalBlock(marginals, low, high)
    return _GenericBlock(marginals[0], low[0], high[0])


class _UniformBlock:
    def __init__(self, low: Floats, high: Floats) -> None:
        self._low, self._width = low, high - low
        self._log_density = -np.log(self._width).sum()

    def logpdf(self, x: Floats) -> Floats:
        return np.full(len(x), self._log_density)

    def gradient(self, x: Floats) -> Floats:
        return np.zeros_like(x)

    def map_from_uniform(self, u: Floats) -> Floats:
        return self._low + self._width * u

    def map_to_uniform(self, x: Floats) -> Floats:
        return (x - self._low) / self._width


class _NormalBlock:
    """An interval in the upper tail is reflected into the lower one, where the CDF is accurate."""

    def __init__(self, marginals: list[Marginal], low: Floats, high: Floats) -> None:
        self._mean = np.array([marginal.loc for marginal in marginals])
        sd = np.array([marginal.scale for marginal in marginals])
        self._is_reflected = low - self._mean > self._mean - high
        self._scale = np.where(self._is_reflected, -sd, sd)
        self._normal = TruncatedNormal(*np.sort(([low, high] - self._mean) / self._scale, axis=0))
        log_mass, log_below = self._normal.log_mass, self._normal.log_below
        for j in np.flatnonzero(~(log_mass > log_below + np.log(MIN_RELATIVE_MASS))):
            raise _make_negligible_mass_error(low[j], high[j])
        self._log_normalizer = (np.log(sd * np.sqrt(2 * np.pi)) + log_mass).sum()

    def logpdf(self, x: Floats) -> Floats:
        z = x - self._mean
        z /= self._scale
        values: Floats = -0.5 * np.einsum("ij,ij->i", z, z) - self._log_normalizer
        return values

    def gradient(self, x: Floats) -> Floats:
        gradient: Floats = (self._mean - x) / self._scale / self._scale
        return gradient

    def map_from_uniform(self, u: Floats) -> Floats:
        x: Floats = self._mean + self._scale * self._normal.map_from_uniform(self._reflect(u))
        return x

    def map_to_uniform(self, x: Floats) -> Floats:
        log_cdf, log_mass = log_ndtr((x - self._mean) / self._scale), self._normal.log_mass
        return self._reflect(np.exp(log_cdf - log_mass) - np.exp(self._normal.log_below - log_mass))

    def _reflect(self, u: Floats) -> Floats:
        return np.where(self._is_reflected, 1 - u, u)


class _GenericBlock:
    """Coordinates that share one distribution and one interval."""

    def __init__(self, marginal: Marginal, low: float, high: float) -> None:
        self._marginal, self._low, self._high = marginal, low, high
        self._cdf, self._quantile = marginal.cdf, marginal.ppf
        limits = np.array([low, high])
        is_truncated, ends = limits != marginal.support, np.array([0.0, 1.0])
        if is_truncated[0] and marginal.cdf(limits[:1]) > 0.5:  # Only `sf` resolves the upper tail.
            self._cdf, self._quantile, ends = marginal.sf, marginal.isf, 1 - ends
        if is_truncated.any():
            ends[is_truncated] = self._cdf(limits[is_truncated])
        self._offset, self._signed_mass = ends[0], ends[1] - ends[0]
        if not abs(self._signed_mass) > MIN_RELATIVE_MASS * ends.min():
            raise _make_negligible_mass_error(low, high)

    def logpdf(self, x: Floats) -> Floats:
        log_mass = x.shape[1] * np.log(abs(self._signed_mass))
        values: Floats = self._marginal.logpdf(x).sum(axis=1) - log_mass
        return values

    def gradient(self, x: Floats) -> Floats:
        """Use central differences, on a step that shrinks near a bound, where a pole may lie."""
        distance = np.minimum(x - self._low, self._high - x)
        step = np.minimum(RELATIVE_STEP * np.ptp(self._quartiles), MAX_STEP_TO_BOUND * distance)
        min_step = np.spacing(np.abs(x))
        step = np.maximum(step, min_step)
        lower = np.where(x - step > self._low, x - step, x)
        upper = np.where(x + step < self._high, x + step, x)
        return (self._marginal.logpdf(upper) - self._marginal.logpdf(lower)) / (upper - lower)

    def map_from_uniform(self, u: Floats) -> Floats:
        return self._table.map_from_uniform(u) if self._table else self._compute_quantile(u)

    def map_to_uniform(self, x: Floats) -> Floats:
        u = self._table.map_to_uniform(x) if self._table else self._compute_cdf(x)
        return np.where(np.isnan(u), x > self._quartiles[1], u)  # Some CDFs overflow in the tails.

    def _compute_quantile(self, u: Floats) -> Floats:
        return self._quantile(self._offset + self._signed_mass * u)

    def _compute_cdf(self, x: Floats) -> Floats:
        u: Floats = (self._cdf(x) - self._offset) / self._signed_mass
        return u

    @cached_property
    def _table(self) -> QuantileTable | None:
        if self._marginal.has_closed_form_ppf:
            return None
        return QuantileTable(self._compute_cdf, self._compute_quantile)

    @cached_property
    def _quartiles(self) -> Floats:
        return self.map_from_uniform(np.array([0.25, 0.5, 0.75]))


def _make_negligible_mass_error(low: float, high: float) -> ValueError:
    return ValueError(
        f"`bounds` ({low}, {high}) contain too little of their prior to renormalise it; "
        "widen them, or use a uniform prior there."
    )
