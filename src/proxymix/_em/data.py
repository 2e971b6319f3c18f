"""The weighted data sets that EM runs on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Literal

import numpy as np

from proxymix._em.steps import (
    SufficientStatistics,
    compute_expected_log_likelihood,
    compute_sufficient_statistics,
    sum_statistics,
)
from proxymix._numerics import quadratic
from proxymix._numerics.components import Components
from proxymix._numerics.weights import effective_sample_size
from proxymix._utils.threads import threaded_map
from proxymix._utils.types import Floats, Ints

# Size of the chunks of a threaded pass. Empirical; check with `benchmarks.samples cores`.
_FLOPS_PER_CHUNK, _MIN_CHUNK_ROWS, _MAX_CHUNKS = 5 * 10**7, 12_000, 16
# Values in a float32 copy: fewer gain no speed (empirical), and more take over 128 MiB.
_MIN_FLOAT32_SIZE, _MAX_FLOAT32_SIZE = 2**12, 2**25
_MAX_FLOAT32_Z_SCORE = 1e4  # Beyond it, float32 resolves less than 0.001 sd.
_CONVERSION_BLOCK_SIZE = 2**16  # Values converted at once; they fit in the cache.
_SCALE_SAMPLE_ROWS = 256  # Rows that give a rough mean and sd.


@dataclass(frozen=True, eq=False)
class Dataset:
    """Points `x` (n, d), which may be memory-mapped, and their `weights` (n,), or None for ones.

    The weights sum to the effective number of independent rows.
    """

    x: Floats
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def dim(self) -> int:
        """The number of columns."""
        return int(self.x.shape[1])

    @cached_property
    def counts(self) -> Floats:
        """The weights (n,), with ones for None."""
        return np.broadcast_to(1.0, len(self)) if self.weights is None else self.weights

    @cached_property
    def total_weight(self) -> float:
        """The sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def has_counts(self) -> bool:
        """Whether the weights are integers, and so count repeated rows."""
        return self.weights is None or not (self.weights % 1).any()

    @property
    def incomplete_fraction(self) -> float:
        """The weighted fraction of the rows that have a missing value."""
        return 0.0

    def run_e_step(self, components: Components) -> tuple[SufficientStatistics, float]:
        """Return the statistics, and the entropy −Σ w r log r of the responsibilities."""
        statistics = self.compute_statistics(components)
        expected = compute_expected_log_likelihood(components, statistics)
        max_entropy = self.total_weight * math.log(components.size)
        return statistics, min(max(statistics.log_likelihood - expected, 0.0), max_entropy)

    def compute_statistics(self, components: Components) -> SufficientStatistics:
        """Run the E-step without computing the entropy."""
        return self._sum_chunks(
            self.x, components, partial(compute_sufficient_statistics, components)
        )

    def _sum_chunks(
        self,
        x: Floats,
        components: Components,
        compute_statistics: Callable[[Floats, Floats | None], SufficientStatistics],
    ) -> SufficientStatistics:
        """The chunks do not depend on the number of threads, so neither does their sum."""

        def process_chunk(rows: slice) -> SufficientStatistics:
            return compute_statistics(x[rows], None if self.weights is None else self.weights[rows])

        flops = len(x) * components.size * (self.dim + 6) * (components.factors.shape[1] + 6)
        n_chunks = min(flops // _FLOPS_PER_CHUNK, len(x) // _MIN_CHUNK_ROWS, _MAX_CHUNKS) // 2 * 2
        if n_chunks < 2:
            return process_chunk(slice(None))
        length = math.ceil(len(x) / n_chunks)
        chunks = [slice(i * length, (i + 1) * length) for i in range(n_chunks)]
        return reduce(add, threaded_map(process_chunk, chunks))

    def to_float32(self) -> Dataset:
        """Return the same data, with E-steps in single precision where that is safe and faster."""
        is_faster = _MIN_FLOAT32_SIZE <= self.x.size <= _MAX_FLOAT32_SIZE
        return Float32Data(self.x, self.weights) if is_faster and type(self) is Dataset else self

    def sample_completion(self, components: Components, rng: np.random.Generator) -> Dataset:
        """Return the data, with any missing value drawn from `components` given its row."""
        return self

    def subsample(self, n: int, rng: np.random.Generator) -> Dataset:
        """Draw a stratified sample of at most `n` rows, which includes all the heaviest ones."""
        if n >= len(self):
            return self
        if self.weights is None:
            index = ((np.arange(n) + rng.random(n)) * (len(self) / n)).astype(np.intp)
            return type(self)(np.asarray(self.x[index], dtype=float))
        index, weights = sample_weighted_rows(self.weights, n, rng)
        ess = effective_sample_size(weights) if self.total_weight < len(self) else n
        weights *= min(ess, self.total_weight) / weights.sum()
        return type(self)(np.asarray(self.x[index], dtype=float), weights)


def sample_weighted_rows(weights: Floats, n: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return at most `n` distinct indices, and new weights that give unbiased weighted sums."""
    threshold = _find_inclusion_threshold(weights, n)
    is_heavy = weights >= threshold
    edges = np.cumsum(np.where(is_heavy, 0.0, weights / threshold))
    n_strata = n - np.count_nonzero(is_heavy)
    positions = np.arange(n_strata) + rng.random(n_strata)
    light = np.searchsorted(edges, positions[positions < edges[-1]], "right")
    index, counts = np.unique(np.r_[np.flatnonzero(is_heavy), light], return_counts=True)
    return index, counts * np.maximum(weights[index], threshold)


def _find_inclusion_threshold(weights: Floats, n: int) -> float:
    """Solve Σ min(1, w / c) = `n` for c, within 5% (Fearnhead and Clifford, 2003)."""
    threshold = float(weights.sum()) / n
    while np.minimum(weights / threshold, 1.0).sum() < 0.95 * n:
        smaller = weights[weights < threshold]
        threshold = float(smaller.sum()) / (n - len(weights) + len(smaller))
    return threshold


class Float32Data(Dataset):
    """A data set whose E-step runs on a standardized copy in single precision.

    The statistics have about six digits, so the last step of a fit should use the original.
    """

    @cached_property
    def _standardized(self) -> tuple[Floats, Floats, Floats] | None:
        """The centre (d,), the scales (d,) and the copy (n, d); None if a z-score is too large."""
        sample = self.x[:: 1 + len(self) // _SCALE_SAMPLE_ROWS].astype(float)
        centre, sds = sample.mean(axis=0), sample.std(axis=0)
        scales = np.where(sds > 0, sds, 1.0)
        order: Literal["C", "F"] = "C" if self.dim >= quadratic.MIN_TRIANGULAR_DIM else "F"
        z: Any = np.empty(self.x.shape, np.float32, order=order)
        length = max(_CONVERSION_BLOCK_SIZE // self.dim, 1)
        with quadratic.kernel_context():
            for start in range(0, len(z), length):
                rows = slice(start, start + length)
                offsets: Floats = np.subtract(self.x[rows], centre, order=order)
                np.multiply(offsets, 1 / scales, out=z[rows])
        return (centre, scales, z) if max(-z.min(), z.max()) < _MAX_FLOAT32_Z_SCORE else None

    def compute_statistics(self, components: Components) -> SufficientStatistics:
        """Run the E-step, in double precision if `components` are too narrow for single."""
        if self._standardized is None:
            return super().compute_statistics(components)
        g, (centre, scales, z) = components, self._standardized
        row_scales, offset = scales if g.is_packed else scales[:, None], g.log_peaks.max()
        make_kernel = quadratic.select_float32_kernel(
            g.log_peaks - offset,
            g.weights,
            (g.means - centre) / scales,
            g.factors / row_scales,
            g.inverse_factors * scales,
        )
        if make_kernel is None:
            return super().compute_statistics(g)
        sums = self._sum_chunks(z, g, lambda *chunk: sum_statistics(make_kernel(), offset, *chunk))
        return replace(sums, first=sums.first * scales, second=sums.second * (row_scales * scales))
