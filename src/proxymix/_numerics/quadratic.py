"""Blockwise kernels for the exponents of Gaussian components, and for moments about their means.

An exponent is log_peak − ‖L⁻¹(x − μ)‖² / 2.

`ExpandedKernel` converts a block of points once to the features (1, z, z zᵀ), z = x − centre; the
exponents of all components are then one matrix product, and their moments another. It is
faster for many components in few dimensions, but suffers cancellation for a component that is many
standard deviations from the centre. `DiagonalKernel` does the same for packed matrices, with the
features (z, z²). `CentredKernel` subtracts each mean first, and is always accurate.

A kernel computes in its `dtype`. float32 requires standardised points.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, override

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import blas

from proxymix._numerics import linalg
from proxymix._utils.types import Floats, Ints

# These constants are empirical; check changes with benchmarks/kernels.py.
_BLOCK_BYTES = 2**21  # The working memory of one block, which should stay in cache.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 128, 8192
_UFUNC_BUFFER_SIZE = 256
_MIN_EXPANDED_WORK = 2**14  # Below this n·k·d, setting up the expansion costs more than it saves.
_MAX_EXPANDED_DIM = 48
_MAX_FLOAT32_FAR_FRACTION = 0.2  # With more components than this not expanded, float64 is faster.
# Limits on `_compute_amplification`, a. The error is eps × a² if expanded, and eps × a if centred.
_MAX_EXPANDED_AMPLIFICATION, _MAX_FLOAT32_AMPLIFICATION = 1e3, 300.0
_MAX_WEIGHTED_AMPLIFICATION = 30.0  # On a × √weight, to be expanded in float32.
_BLAS_ROUTINES: dict[int, Any] = {
    8: (blas.dtrmm, blas.dgemv, blas.dsyrk),
    4: (blas.strmm, blas.sgemv, blas.ssyrk),
}

MIN_TRIANGULAR_DIM = 32
"""From this dimension, a triangular BLAS call per component beats one batched product."""

MIN_RESPONSIBILITY = 1e-20
"""A term below this fraction of the largest cannot change a float64 sum, and is skipped."""


type Kernel = CentredKernel | ExpandedKernel | DiagonalKernel
type Moments = tuple[Floats, Floats, Floats]
"""Σ w (k,), Σ w (x − μ) (k, d) and Σ w (x − μ)(x − μ)ᵀ (k, d, d), packed if the factors are."""


class _ScratchBuffer:
    """Memory that is reused for every block, as page faults cost as much as the arithmetic."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.floats: Floats = np.empty(0, dtype)

    def get_view(self, *shape: int) -> Floats:
        size = math.prod(shape)
        if size > len(self.floats):
            self.floats = np.empty(size, self.floats.dtype)
        return self.floats[:size].reshape(shape)


class CentredKernel:
    """The kernel for log peaks (k,), means (k, d) and inverse factors (k, d, d) at any scale."""

    def __init__(
        self, log_peaks: Floats, means: Floats, inverse_factors: Floats, dtype: DTypeLike = float
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.log_peaks = log_peaks.astype(dtype, copy=False)
        self.means = means.astype(dtype, copy=False)
        self.inverse_factors = inverse_factors.astype(dtype, copy=False)
        self.scratch = _ScratchBuffer(dtype)
        self.is_packed = linalg.is_packed(inverse_factors)
        self.triangular = means.shape[1] >= MIN_TRIANGULAR_DIM and not self.is_packed
        self.floats_per_point = sum(means.shape) if self.triangular else 2 * means.size

    def make_block(self, x: Floats) -> Floats:
        """Convert points (n, d) to a block: unchanged, or offsets (k, d, n) and a workspace."""
        if self.triangular:
            return np.ascontiguousarray(x, dtype=self.dtype)
        block = self.scratch.get_view(2, *self.means.shape, len(x))
        columns = x.T if x.strides[0] == x.itemsize else np.ascontiguousarray(x.T)
        np.subtract(columns, self.means[:, :, None], out=block[0])
        return block

    def compute_exponents(self, block: Floats) -> Floats:
        """Return the exponents (k, n) of a block from `make_block`."""
        exponents = self._compute_squared_distances(block)
        exponents *= -0.5
        exponents += self.log_peaks[:, None]
        return exponents

    def _compute_squared_distances(self, block: Floats) -> Floats:
        if not self.triangular:
            if self.is_packed:
                whitened = np.multiply(self.inverse_factors.mT, block[0], out=block[1])
            else:
                whitened = np.matmul(self.inverse_factors, block[0], out=block[1])
            return np.asarray(np.einsum("kdn,kdn->kn", whitened, whitened))
        distances = np.empty((len(self.means), len(block)), self.dtype)
        trmm = _BLAS_ROUTINES[self.dtype.itemsize][0]
        for row, mean, inverse in zip(distances, self.means, self.inverse_factors, strict=True):
            offsets = np.subtract(block, mean, out=self.scratch.get_view(*block.shape))
            whitened = trmm(1.0, inverse.T, offsets.T, trans_a=1, overwrite_b=1).T
            np.vecdot(whitened, whitened, out=row)
        return distances

    def sum_moments(self, blocks: Iterable[tuple[Floats, Floats]]) -> Moments:
        """Return the moments, summed over blocks and their weights (k, n)."""
        moments = self.make_zero_moments()
        for block, weights in blocks:
            self.add_moments(moments, block, weights)
        return moments

    def make_zero_moments(self) -> Moments:
        """Return the moments of no points."""
        size, dim = self.means.shape
        return (
            np.zeros(size),
            np.zeros((size, dim)),
            np.zeros((size, *self.inverse_factors.shape[1:])),
        )

    def add_moments(self, moments: Moments, block: Floats, weights: Floats) -> None:
        """Add those of one block to `moments`, in place."""
        mass, first, second = moments
        mass += weights.sum(axis=1)
        if not self.triangular:
            offsets, workspace = block
            first += (offsets @ weights[:, :, None])[:, :, 0]
            weighted = np.multiply(offsets, weights[:, None, :], out=workspace)
            second += (
                np.vecdot(weighted, offsets)[:, None] if self.is_packed else weighted @ offsets.mT
            )
            return
        _, gemv, syrk = _BLAS_ROUTINES[self.dtype.itemsize]
        for k, (mean, row_weights) in enumerate(zip(self.means, weights, strict=True)):
            threshold = MIN_RESPONSIBILITY * np.abs(row_weights).max()
            for sign in (1.0, -1.0):
                rows = np.flatnonzero(sign * row_weights > threshold)
                if len(rows):
                    sqrt_weights = np.sqrt(sign * row_weights[rows])
                    points = block if len(rows) == len(block) else block[rows]
                    offsets = self.scratch.get_view(*points.shape)
                    np.subtract(points, mean, out=offsets)
                    offsets *= sqrt_weights[:, None]
                    first[k] += gemv(sign, offsets.T, sqrt_weights)
                    upper = syrk(sign, offsets.T)
                    second[k] += upper
                    np.fill_diagonal(upper, 0.0)
                    second[k] += upper.T


class _FeatureKernel(ABC):
    """A kernel whose exponents are linear in features of z = x − `centre`.

    It delegates the components `far` to a `CentredKernel`.
    """

    coefficients: Floats
    centred_block: Floats

    def __init__(
        self,
        log_peaks: Floats,
        means: Floats,
        inverse_factors: Floats,
        centre: Floats,
        far: Ints,
        dtype: DTypeLike,
    ) -> None:
        self.dtype, self.far = np.dtype(dtype), far
        self.centre = centre.astype(dtype, copy=False)[:, None]
        self.offsets = means - self.centre.T
        self.scratch, self.exponents = _ScratchBuffer(dtype), _ScratchBuffer(dtype)
        whitened = linalg.multiply(inverse_factors, self.offsets[:, :, None])
        constants = log_peaks[:, None] - np.vecdot(whitened, whitened, axis=1) / 2
        terms = [constants, *self.compute_coefficients(inverse_factors, whitened)]
        self.coefficients = np.concatenate(terms, axis=1, dtype=self.dtype)
        self.floats_per_point = sum(self.coefficients.shape)
        if len(far):
            self.centred = CentredKernel(log_peaks[far], means[far], inverse_factors[far], dtype)
            self.floats_per_point += self.centred.floats_per_point

    @abstractmethod
    def compute_coefficients(self, inverse_factors: Floats, whitened: Floats) -> list[Floats]:
        """Return the linear and the quadratic coefficients, given `whitened` offsets (k, d, 1)."""

    @abstractmethod
    def compute_features(self, x: Floats) -> Floats:
        """Return the features (m, n) of points (n, d): 1, z, and then the products."""

    @abstractmethod
    def centre_products(self, products: Floats, first: Floats, shifted_first: Floats) -> Floats:
        """Return the second moments about the means, from the sums of `products` (k, m − d − 1).

        `first` (k, d) is about the centre, and `shifted_first` about the means.
        """

    def make_block(self, x: Floats) -> Floats:
        """Convert points (n, d) to features (m, n)."""
        if len(self.far):
            self.centred_block = self.centred.make_block(x)
        return self.compute_features(x)

    def compute_exponents(self, block: Floats) -> Floats:
        """Return the exponents (k, n) of the last block from `make_block`."""
        exponents = self.exponents.get_view(len(self.offsets), block.shape[1])
        np.matmul(self.coefficients, block, out=exponents)
        if len(self.far):
            exponents[self.far] = self.centred.compute_exponents(self.centred_block)
        return exponents

    def sum_moments(self, blocks: Iterable[tuple[Floats, Floats]]) -> Moments:
        """Return the moments, summed over blocks and their weights (k, n)."""
        sums = np.zeros(self.coefficients.shape)
        far_moments = self.centred.make_zero_moments() if len(self.far) else None
        for block, weights in blocks:
            sums += weights @ block.T
            if far_moments:
                self.centred.add_moments(far_moments, self.centred_block, weights[self.far])
        dim = len(self.centre)
        first = sums[:, 1 : dim + 1] - sums[:, :1] * self.offsets
        second = self.centre_products(sums[:, dim + 1 :], sums[:, 1 : dim + 1], first)
        if far_moments:
            _, first[self.far], second[self.far] = far_moments
        return sums[:, 0], first, second


class ExpandedKernel(_FeatureKernel):
    """The kernel on the features 1, z and the upper triangle of z zᵀ."""

    @override
    def compute_coefficients(self, inverse_factors: Floats, whitened: Floats) -> list[Floats]:
        rows, columns, multiples, _ = _get_product_indices(len(self.centre))
        precisions = inverse_factors.mT @ inverse_factors
        return [(whitened.mT @ inverse_factors)[:, 0], precisions[:, rows, columns] * multiples]

    @override
    def compute_features(self, x: Floats) -> Floats:
        n, dim = x.shape
        block = self.scratch.get_view(self.coefficients.shape[1], n)
        block[0], start = 1.0, dim + 1
        z = np.subtract(x.T, self.centre, out=block[1:start])
        for i in range(dim):
            np.multiply(z[i], z[i:], out=block[start : start + dim - i])
            start += dim - i
        return block

    @override
    def centre_products(self, products: Floats, first: Floats, shifted_first: Floats) -> Floats:
        cross = self.offsets[:, :, None] * ((first + shifted_first) / 2)[:, None]
        second = products.take(_get_product_indices(len(self.centre))[3], axis=1)
        return np.asarray(second - (cross + cross.mT))


class DiagonalKernel(_FeatureKernel):
    """The kernel for packed factors, on the features 1, z and z²."""

    @override
    def compute_coefficients(self, inverse_factors: Floats, whitened: Floats) -> list[Floats]:
        inverses = linalg.diagonal(inverse_factors)
        return [whitened[:, :, 0] * inverses, np.square(inverses) / -2]

    @override
    def compute_features(self, x: Floats) -> Floats:
        n, dim = x.shape
        if dim >= MIN_TRIANGULAR_DIM:  # Long rows are slow to transpose.
            block = self.scratch.get_view(n, 2 * dim + 1).T
        else:
            block = self.scratch.get_view(2 * dim + 1, n)
        block[0] = 1.0
        np.square(np.subtract(x.T, self.centre, out=block[1 : dim + 1]), out=block[dim + 1 :])
        return block

    @override
    def centre_products(self, products: Floats, first: Floats, shifted_first: Floats) -> Floats:
        return np.asarray(products - self.offsets * (first + shifted_first))[:, None]


def select_kernel(
    log_peaks: Floats, means: Floats, factors: Floats, inverse_factors: Floats, n: int
) -> Kernel:
    """Return the fastest accurate kernel for `n` points, in double precision."""
    (size, dim), is_packed = means.shape, linalg.is_packed(factors)
    if n * size * dim >= _MIN_EXPANDED_WORK and (is_packed or _is_expansion_faster(size, dim)):
        centre = np.sort(means, axis=0)[size // 2]
        amplification = _compute_amplification(means - centre, factors, inverse_factors)
        far = np.flatnonzero(amplification > _MAX_EXPANDED_AMPLIFICATION)
        if is_packed or _is_expansion_faster(size - len(far), dim):
            expanded = DiagonalKernel if is_packed else ExpandedKernel
            return expanded(log_peaks, means, inverse_factors, centre, far, float)
    return CentredKernel(log_peaks, means, inverse_factors)


def select_float32_kernel(
    log_peaks: Floats, weights: Floats, means: Floats, factors: Floats, inverse_factors: Floats
) -> Callable[[], Kernel] | None:
    """Return a factory of kernels for standardised points; None if float64 is needed, or faster.

    A component's rounding error enters the log-likelihood in proportion to its weight, so a light
    component may be expanded further from the centre.
    """
    (size, dim), is_packed = means.shape, linalg.is_packed(factors)
    amplification = _compute_amplification(means, factors, inverse_factors)
    if not amplification.max() < _MAX_FLOAT32_AMPLIFICATION:
        return None
    if not (is_packed or _is_expansion_faster(size, dim)):
        return partial(CentredKernel, log_peaks, means, inverse_factors, np.float32)
    (far,) = (amplification * np.sqrt(weights) > _MAX_WEIGHTED_AMPLIFICATION).nonzero()
    if len(far) > _MAX_FLOAT32_FAR_FRACTION * size:
        return None
    expanded = DiagonalKernel if is_packed else ExpandedKernel
    return partial(expanded, log_peaks, means, inverse_factors, np.zeros(dim), far, np.float32)


def _compute_amplification(offsets: Floats, factors: Floats, inverse_factors: Floats) -> Floats:
    """Bound the terms of each component's whitening product, in standard deviations, (k,)."""
    if linalg.is_packed(factors):
        return np.asarray(np.abs(offsets * linalg.diagonal(inverse_factors)).max(axis=1) + 1)
    extents = np.abs(offsets) + np.sqrt(np.vecdot(factors, factors))
    terms = np.matvec(np.abs(inverse_factors), extents)
    return np.asarray(np.sqrt(np.vecdot(terms, terms)))


def iter_blocks(kernel: Kernel, x: Floats) -> Iterator[tuple[slice, Floats]]:
    """Yield slices of the rows of `x` that fit in cache, each with its block from `make_block`.

    A block, and the exponents computed from it, are valid only until the next is yielded.
    """
    n_rows = _BLOCK_BYTES // (kernel.floats_per_point * kernel.dtype.itemsize)
    n_rows = min(max(n_rows, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
    for start in range(0, len(x), n_rows):
        rows = slice(start, start + n_rows)
        yield rows, kernel.make_block(x[rows])


def compute_moments(means: Floats, x: Floats, weights: Floats) -> Moments:
    """Return the moments of `x` (n, d) about `means` (k, d), for `weights` (k, n)."""
    kernel = CentredKernel(np.empty(0), means, np.empty((0, x.shape[1], x.shape[1])))
    blocks = ((block, weights[:, rows]) for rows, block in iter_blocks(kernel, x))
    with kernel_context():
        return kernel.sum_moments(blocks)


@contextmanager
def kernel_context() -> Iterator[None]:
    """Set NumPy's error state and buffer size for a pass over blocks.

    Overflow is expected at distant points. With the default buffer size NumPy copies the operands
    of a broadcast whose rows are shorter than the buffer, which doubles the cost.
    """
    with np.errstate(all="ignore"):
        np.setbufsize(_UFUNC_BUFFER_SIZE)
        yield


def _is_expansion_faster(size: int, dim: int) -> bool:
    """Return True if `size` components amortise the cost of computing the features."""
    return dim <= _MAX_EXPANDED_DIM and size >= 1 + dim / 4


@cache
def _get_product_indices(dim: int) -> tuple[Ints, Ints, Floats, Ints]:
    """Return each product's row, column and multiple of the precision, and each entry's product."""
    rows, columns = np.triu_indices(dim)
    products = np.empty((dim, dim), np.intp)
    products[rows, columns] = products[columns, rows] = np.arange(len(rows))
    return rows, columns, np.where(rows == columns, -0.5, -1.0), products
