"""A discrete prior as a density, which spreads each value's probability over the value's cell.

The likelihood gets the value whose cell contains the coordinate, so the integral over the
coordinate is the sum over the values.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from proxymix._numerics.bounds import Box
from proxymix._target.layout import MAX_INTEGER, Grid
from proxymix._utils.types import Floats

# The table of the CDF has each of this many cells beside the median and each end, and then groups
# that grow by its reciprocal. The midpoint rule then has a relative error of about 1e-7.
EXACT_CELL_COUNT = 1024
MAX_LOST_MASS = 1e-3  # beyond `MAX_INTEGER`; a tenth of the default `tol`
# The combinations of values that are searched one by one. Indicators get more, as no smooth density
# approximates their steps. Empirical; check changes with benchmarks/discrete.py.
MAX_COMBINATIONS, MAX_INDICATOR_COMBINATIONS, MAX_INDICATOR_VALUES = 64, 256, 3
PEAK_HALF_WIDTH = 3.5  # standard deviations to the nearer edge; 0.05% of a normal lies beyond


@dataclass(frozen=True, eq=False)
class DiscreteMarginal:
    """The prior of one discrete coordinate, in terms of the indices of its `grid`.

    Attributes:
        label: The name of the prior in messages.
        logpmf: Takes indices from `first` to `last`, which may be infinite.
    """

    label: str
    grid: Grid
    logpmf: Callable[[Floats], Floats]
    first: float
    last: float
    median: float

    @property
    def key(self) -> DiscreteMarginal:
        """A value that only identical distributions share, as for a `Marginal`."""
        return self

    @property
    def support(self) -> tuple[float, float]:
        """The outer edges of the cells."""
        low, high = self.grid.get_edges(np.array([self.first, self.last + 1]))
        return float(low), float(high)

    def find_index_range(self, low: float, high: float) -> Floats:
        """Return the indices of the first and the last cell between two edges."""
        ends = np.array([low, high]).clip(-MAX_INTEGER, MAX_INTEGER)
        margins = [0.5, -0.5] if self.grid.values is None else np.spacing(abs(ends)) * [1, -1]
        return self.grid.find_indices(ends + margins)

    def align_bounds(self, bounds: Floats) -> Floats:
        """Return the outer edges of the cells whose values lie within `bounds`, inclusive."""
        indices = self.grid.find_indices(bounds).clip(self.first, self.last)
        low, high = self.grid.get_values(indices)
        indices += [low < bounds[0], high <= bounds[1]]
        if not indices[0] < indices[1]:
            raise ValueError(
                f"`bounds` {tuple(bounds.tolist())} contain no value of {self.label}; widen them."
            )
        return self.grid.get_edges(indices)


def is_discrete(distribution: Any) -> bool:
    """Return whether `distribution` is a discrete SciPy distribution, of either style."""
    family = type(getattr(distribution, "dist", distribution))
    return bool(
        {"rv_discrete", "DiscreteDistribution"} & {each.__name__ for each in family.__mro__}
    )


def parse_discrete(distribution: Any, label: str) -> DiscreteMarginal:
    """Validate a user's discrete distribution, which messages call `label`."""
    family = getattr(distribution, "dist", distribution)
    if family is distribution and getattr(family, "shapes", None):
        raise TypeError(f"{label} lacks its parameters; give them, as in stats.poisson(3).")
    support = np.array(distribution.support(), dtype=float)
    if support.size != 2:
        raise ValueError(f"{label} has array parameters; give one distribution per coordinate.")
    if not support[0] <= support[1]:
        raise ValueError(f"{label} has parameters that SciPy rejects; check their ranges.")
    offset, unshifted = _remove_offset(distribution)
    if len(values := getattr(family, "xk", ())) > 1:
        with np.errstate(divide="ignore"):
            table = np.log(family.pk)
        grid, last = Grid(values=np.asarray(values, dtype=float) + offset), len(values) - 1
        return DiscreteMarginal(label, grid, lambda k: table[k.astype(int)], 0, last, last // 2)
    if len(values):
        return DiscreteMarginal(label, Grid(support[0]), np.zeros_like, 0, 0, 0)
    first, last = np.ravel(unshifted.support()).astype(float)
    median = np.ravel(unshifted.median())[0]
    return DiscreteMarginal(label, Grid(offset), unshifted.logpmf, first, last, median)


def _remove_offset(distribution: Any) -> tuple[float, Any]:
    """Return a frozen distribution's `loc`, and the distribution without it.

    SciPy subtracts `loc` from each value, and gives no probability to one that this rounds.
    """
    if not hasattr(distribution, "dist"):
        return 0.0, distribution
    family, shapes = distribution.dist, dict(distribution.kwds)
    offset = shapes.pop("loc", sum(distribution.args[family.numargs :]))
    return float(offset), family(*distribution.args[: family.numargs], **shapes)


class DiscreteBlock:
    """Coordinates that share one discrete distribution and one interval between edges of cells.

    Only the probability mass function is used, as SciPy sums it from the start for each point of
    some CDFs.
    """

    def __init__(self, marginal: DiscreteMarginal, low: float, high: float) -> None:
        self._marginal, grid = marginal, marginal.grid
        self._first, self._last = marginal.find_index_range(low, high)
        knots = _list_knots(self._first, self._last, marginal.median)
        midpoints = (knots[:-1] + knots[1:] - 1) / 2
        with np.errstate(all="ignore"):
            log_pmf = [marginal.logpmf(round_(midpoints)) for round_ in (np.floor, np.ceil)]
            log_masses = np.fmax(np.logaddexp(*log_pmf) + np.log(np.diff(knots) / 2), -np.inf)
        log_cdf = np.logaddexp.accumulate(log_masses)
        is_truncated = (low, high) != marginal.support
        if log_cdf[-1] == -np.inf:
            raise ValueError(f"`bounds` contain no value of {marginal.label}; widen them.")
        if not is_truncated and not abs(log_cdf[-1]) < MAX_LOST_MASS:
            raise ValueError(
                f"The probabilities of {marginal.label} sum to {np.exp(log_cdf[-1]):.4g} within "
                f"±{MAX_INTEGER:.1e}, expected 1. Pass finite `bounds`, which renormalise them."
            )
        self._log_mass = log_cdf[-1] if is_truncated else 0.0
        self._edges, self._cdf = grid.get_edges(knots), np.r_[0, np.exp(log_cdf - log_cdf[-1])]

    def logpdf(self, x: Floats) -> Floats:
        log_pmf = self._marginal.logpmf(self._find_indices(x)) - self._log_mass
        log_pmf = np.where(np.abs(x) < MAX_INTEGER, log_pmf, -np.inf).sum(axis=1)
        return np.asarray(log_pmf + self.compute_log_jitter(x))

    def compute_log_jitter(self, x: Floats) -> Floats:
        """Return the log-density, (n,), of the positions of `x`, (n, m), within their cells."""
        low, _, high = self._find_cells(x)
        return np.asarray(-np.log(high - low).sum(axis=1))

    def gradient(self, x: Floats) -> Floats:
        return np.zeros_like(x)

    def add_jitter(self, x: Floats, u: Floats) -> Floats:
        """Return the points at the quantiles `u` within the cells of `x`."""
        low, _, high = self._find_cells(x)
        return np.minimum(low + u * (high - low), np.nextafter(high, low))

    def map_from_uniform(self, u: Floats) -> Floats:
        return np.interp(u, self._cdf, self._edges)

    def map_to_uniform(self, x: Floats) -> Floats:
        return np.interp(x, self._edges, self._cdf)

    def _find_indices(self, x: Floats) -> Floats:
        return self._marginal.grid.find_indices(x).clip(self._first, self._last)

    def _find_cells(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        return self._marginal.grid.get_cells(self._find_indices(x))


class EnumeratedBlock(DiscreteBlock):
    """The same with a narrow normal density around each value, truncated to its cell.

    Each value then has a smooth mode of its own, which one Gaussian component can match.
    """

    def list_cells(self) -> Floats:
        """Return the lower edge, value and upper edge, (n, 3), of each cell that has mass."""
        indices = np.arange(self._first, self._last + 1)
        return np.transpose(self._marginal.grid.get_cells(indices[np.diff(self._cdf) > 0]))

    def compute_log_jitter(self, x: Floats) -> Floats:
        values, sds, _, masses = self._find_peaks(x)
        log_kernels = -(((x - values) / sds) ** 2) / 2
        return np.asarray((log_kernels - np.log(np.sqrt(2 * np.pi) * sds * masses)).sum(axis=1))

    def gradient(self, x: Floats) -> Floats:
        values, sds, _, _ = self._find_peaks(x)
        return (values - x) / sds**2

    def add_jitter(self, x: Floats, u: Floats) -> Floats:
        (low, _, high), (values, sds, below, masses) = self._find_cells(x), self._find_peaks(x)
        return np.clip(values + sds * ndtri(below + masses * u), low, np.nextafter(high, low))

    def map_from_uniform(self, u: Floats) -> Floats:
        x = super().map_from_uniform(u)
        low, _, high = self._find_cells(x)
        return self.add_jitter(x, (x - low) / (high - low))

    def map_to_uniform(self, x: Floats) -> Floats:
        (low, _, high), (values, sds, below, masses) = self._find_cells(x), self._find_peaks(x)
        fractions = (ndtr((x - values) / sds) - below) / masses
        return super().map_to_uniform(low + fractions * (high - low))

    def _find_peaks(self, x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return each normal's mean and sd, and its probabilities below the cell and inside it."""
        low, values, high = self._find_cells(x)
        sds = np.minimum(values - low, high - values) / PEAK_HALF_WIDTH
        below = ndtr((low - values) / sds)
        return values, sds, below, ndtr((high - values) / sds) - below


def select_enumerated(marginals: Mapping[int, DiscreteMarginal], box: Box) -> list[int]:
    """Return the coordinates with the fewest values, as many as have few enough combinations."""
    counts = {
        j: np.ptp(marginal.find_index_range(box.low[j], box.high[j])) + 1
        for j, marginal in marginals.items()
    }
    order = sorted(counts, key=counts.__getitem__)
    sizes = np.array([counts[j] for j in order])
    limits = np.where(sizes <= MAX_INDICATOR_VALUES, MAX_INDICATOR_COMBINATIONS, MAX_COMBINATIONS)
    return order[: np.count_nonzero(np.log2(sizes).cumsum() <= np.log2(limits))]


def _list_knots(first: float, last: float, median: float) -> Floats:
    """Return the first index of each group of cells, and then `last` + 1."""
    growth_count = EXACT_CELL_COUNT * np.log(max((last - first) / EXACT_CELL_COUNT, 1))
    far = EXACT_CELL_COUNT * np.exp(np.arange(growth_count + 1) / EXACT_CELL_COUNT)
    distances = np.r_[np.arange(EXACT_CELL_COUNT), far.round()]
    origins = [each for each in (first, median, last + 1) if abs(each) < MAX_INTEGER / 2]
    knots = np.add.outer(origins, np.r_[-distances, distances])
    return np.unique(np.r_[first, knots.ravel(), last + 1].clip(first, last + 1))
