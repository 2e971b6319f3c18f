"""Factorisations of covariances. Every function broadcasts, and is scale invariant.

A *root* of a covariance S is any matrix square root B with B Bᵀ = S. Its *factor* is the Cholesky
factor: the lower triangular root with a positive diagonal.

Where a function takes square matrices (..., d, d), diagonal ones may be *packed* as (..., 1, d).
The result is then packed too, and costs O(d).
"""

from functools import cache, lru_cache

import numpy as np
from scipy.linalg.lapack import dtrtri

from proxymix._utils.types import Floats

EPS = float(np.finfo(float).eps)
TINY = 1e-300  # Added to a divisor, or the argument of a log, that may be zero.

# Multiples of dim × EPS that count as rounding error. Empirical.
_EIGENVALUE_TOLERANCE, _RANK_TOLERANCE = 16, 64
_MIN_DTRTRI_DIM = 8  # Below this, one batched inverse beats a LAPACK call per matrix. Empirical.
_MIN_SUBSTITUTION_BATCH = 8  # Matrices per dimension from which substitution is faster. Empirical.


def is_packed(matrices: Floats) -> bool:
    """Return True if the square `matrices` are stored as their diagonals, (..., 1, d)."""
    return bool(matrices.shape[-2] == 1)


def pack(matrices: Floats) -> Floats:
    """Return the diagonals of `matrices` as packed matrices (..., 1, d)."""
    return diagonal(matrices)[..., None, :]


def unpack(matrices: Floats) -> Floats:
    """Return `matrices`, packed or not, with shape (..., d, d)."""
    if not is_packed(matrices):
        return matrices
    dim = matrices.shape[-1]
    flat = np.zeros((*matrices.shape[:-2], dim * dim))
    flat[..., :: dim + 1] = diagonal(matrices)
    return flat.reshape(*matrices.shape[:-2], dim, dim)


def diagonal(matrices: Floats) -> Floats:
    """Return the diagonals (..., d) of `matrices` (..., d, d)."""
    return matrices[..., 0, :] if is_packed(matrices) else matrices.diagonal(0, -2, -1)


def get_identity(like: Floats) -> Floats:
    """Return a read-only identity matrix, which is packed if the matrices `like` are."""
    return _make_identity(*like.shape[-2:])


@lru_cache(maxsize=8)
def _make_identity(n_rows: int, dim: int) -> Floats:
    return np.broadcast_to(np.eye(dim) if n_rows == dim else 1.0, (n_rows, dim))


def multiply(matrices: Floats, columns: Floats) -> Floats:
    """Return the products of square `matrices` (..., d, d) and `columns` (..., d, n)."""
    return matrices.mT * columns if is_packed(matrices) else matrices @ columns


def transform_covariances(matrices: Floats, covariances: Floats) -> Floats:
    """Return A S Aᵀ for square `matrices` A, and `covariances` S that are packed if A is."""
    if is_packed(matrices):
        return np.asarray(matrices * covariances * matrices)
    return np.asarray(matrices @ covariances @ matrices.mT)


def to_covariance(roots: Floats) -> Floats:
    """Return the covariances B Bᵀ of `roots` B (..., d, m)."""
    covariances: Floats = roots @ roots.mT
    return covariances


def log_det(factors: Floats) -> Floats:
    """Return the log determinants of `factors`, which are half those of their covariances."""
    total: Floats = np.log(diagonal(factors)).sum(axis=-1)
    return total


def cholesky(covariances: Floats) -> Floats:
    """Return the factors of `covariances`; raise `LinAlgError` if one is not positive definite."""
    if not is_packed(covariances):
        return np.asarray(np.linalg.cholesky(covariances), dtype=float)
    if (covariances <= 0).any():
        raise np.linalg.LinAlgError("A variance is not positive")
    return np.sqrt(covariances, dtype=float)


def is_positive_definite(covariances: Floats) -> bool:
    """Return True if all of the symmetric matrices are positive definite."""
    try:
        cholesky(covariances)
    except np.linalg.LinAlgError:
        return False
    return True


def jittered_cholesky(covariances: Floats, variances: Floats | None = None) -> Floats:
    """Return the factors of finite symmetric matrices, with jitter where it is needed.

    A matrix that is not positive definite gets the smallest sufficient multiple of `variances`
    (..., d) added to its diagonal. They default to that diagonal, which must then be positive.
    """
    try:
        return cholesky(covariances)
    except np.linalg.LinAlgError:
        scales = np.sqrt(diagonal(covariances) if variances is None else variances)[..., None]
    dim = covariances.shape[-1]
    if is_packed(covariances):
        return np.sqrt(np.maximum(covariances, _EIGENVALUE_TOLERANCE * EPS * scales.mT**2))
    scaled = covariances / scales / scales.mT
    eigenvalues = np.linalg.eigvalsh(scaled)
    margin = _EIGENVALUE_TOLERANCE * dim * EPS * np.maximum(np.abs(eigenvalues).max(axis=-1), 1.0)
    jitter = np.maximum(margin - eigenvalues[..., 0], 0.0)
    return scales * cholesky(scaled + jitter[..., None, None] * np.eye(dim))


def factor_semidefinite(covariance: Floats) -> Floats:
    """Return a root (d, d) of a possibly singular covariance; raise `LinAlgError` if indefinite."""
    variances = diagonal(covariance)
    scales = np.sqrt(np.abs(variances))[:, None]
    divisors = np.where(scales > 0, scales, 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / divisors / divisors.T)
    tolerance = _EIGENVALUE_TOLERANCE * len(covariance) * EPS * eigenvalues[-1]
    if eigenvalues[0] < -tolerance or covariance[variances <= 0].any():
        raise np.linalg.LinAlgError("The matrix is not positive semidefinite")
    eigenvalues = np.where(eigenvalues > tolerance, eigenvalues, 0.0)
    root: Floats = scales * eigenvectors * np.sqrt(eigenvalues)
    return root


def triangularise(roots: Floats) -> Floats:
    """Return factors (..., d, d) from `roots` (..., d, m), m ≥ d, by QR, forming no covariance."""
    dim = roots.shape[-2]
    packed = np.linalg.qr(roots.mT, mode="raw")[0][..., :dim]  # Reflectors fill the upper triangle.
    signs = np.copysign(_make_lower_ones(dim), diagonal(packed)[..., None, :])
    return np.asarray(packed * signs + 0.0)  # The sum turns −0 into 0.


@cache
def _make_lower_ones(dim: int) -> Floats:
    return np.tri(dim)


def has_full_rank(roots: Floats) -> bool:
    """Return True if the rows of every root (..., d, m) are numerically independent."""
    dim, width = roots.shape[-2:]
    if width < dim:
        return False
    row_norms = np.linalg.norm(roots, axis=-1)
    return bool((diagonal(triangularise(roots)) > _RANK_TOLERANCE * width * EPS * row_norms).all())


def concatenate_factors(left: Floats, right: Floats) -> Floats:
    """Return a root of the sum of two covariances, given a root of each."""
    leading = np.broadcast(left[..., :1], right[..., :1]).shape[:-1]
    joined = np.empty((*leading, left.shape[-1] + right.shape[-1]))
    joined[..., : left.shape[-1]] = left
    joined[..., left.shape[-1] :] = right
    return joined


def invert_lower(factors: Floats) -> Floats:
    """Return the inverses of lower triangular `factors`."""
    dim = factors.shape[-1]
    if is_packed(factors):
        return 1 / factors
    if factors.size > _MIN_SUBSTITUTION_BATCH * dim**3:
        return _invert_by_substitution(factors)
    if dim < _MIN_DTRTRI_DIM:  # LU never pivots an upper triangular matrix.
        return np.asarray(np.linalg.inv(factors.mT).mT, dtype=float)
    inverses = [dtrtri(factor.T)[0].T for factor in factors.reshape(-1, dim, dim)]
    return np.reshape(inverses, factors.shape)


def _invert_by_substitution(factors: Floats) -> Floats:
    """Run forward substitution on all the `factors` at once, with the batch on the last axis."""
    dim = factors.shape[-1]
    lower = np.ascontiguousarray(factors.reshape(-1, dim, dim).transpose(1, 2, 0))
    inverses = np.zeros(lower.shape)
    for i in range(dim):
        inverses[i, i] = 1 / lower[i, i]
        inverses[i, :i] = np.einsum("jb,jcb->cb", lower[i, :i], inverses[:i, :i]) * -inverses[i, i]
    return np.ascontiguousarray(inverses.transpose(2, 0, 1)).reshape(factors.shape)


def squared_mahalanobis(factors: Floats, vectors: Floats) -> Floats:
    """Return ‖L⁻¹ v‖², (...), for `factors` L (..., d, d) and `vectors` v (..., d)."""
    whitened = matvec(invert_lower(factors), vectors)
    return np.asarray(np.vecdot(whitened, whitened))


def matvec(matrices: Floats, vectors: Floats) -> Floats:
    """Return the products (..., m) of `matrices` (..., m, d) and `vectors` (..., d)."""
    product: Floats = np.einsum("...ij,...j->...i", matrices, vectors)
    return product
