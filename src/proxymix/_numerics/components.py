"""The unvalidated parameters of a Gaussian mixture, with its log-density and sampling."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv, ndtri

from proxymix._numerics import linalg, quadratic
from proxymix._numerics.gaussian import TAIL_DF, normal_logpdf, student_logpdf
from proxymix._numerics.qmc import UNIFORM_MARGIN
from proxymix._utils.types import Floats, Ints

_MIN_LOG_RESPONSIBILITY = math.log(quadratic.MIN_RESPONSIBILITY)
_SAFE_EXPONENT = 150.0  # Terms above exp(−150) are far from underflow, and need no shift.
_FLOAT32_MIN_LOG = np.float32(-25.0)  # exp(−25) is far below the float32 epsilon.


@dataclass(frozen=True, eq=False)
class Components:
    """Weights (k,), means (k, d) and lower Cholesky factors (k, d, d) of the covariances.

    Nothing is validated or copied. Points are (n, d). Where a method takes `tail`, that fraction of
    the mass goes to Student t copies of the components, with the same locations and scales.

    EM with diagonal covariances packs the factors as (k, 1, d); see `linalg`. The other matrices
    are then packed too. Code outside `_em` expects the result of `unpack`.
    """

    weights: Floats
    means: Floats
    factors: Floats

    @classmethod
    def from_covariances(cls, weights: Floats, means: Floats, covariances: Floats) -> Components:
        """Factorise `covariances`; raise `LinAlgError` if one is not positive definite."""
        factors = linalg.cholesky(covariances)
        return cls(weights, means, factors).with_cached(covariances=covariances)

    @classmethod
    def from_log_weights(cls, log_weights: Floats, means: Floats, factors: Floats) -> Components:
        """Keep `log_weights`, so that a weight that underflows can be recovered by an update."""
        return cls(np.exp(log_weights), means, factors).with_cached(log_weights=log_weights)

    def with_cached(self, **properties: Floats) -> Components:
        """Set cached properties of new components to values that are already computed."""
        vars(self).update(properties)
        return self

    def take(self, index: Ints) -> Components:
        """Return the components at `index`, without renormalising their weights."""
        return Components(self.weights[index], self.means[index], self.factors[index]).with_cached(
            log_weights=self.log_weights[index], covariances=self.covariances[index]
        )

    def pack(self) -> Components:
        """Return the components without correlations, and with packed matrices."""
        if self.is_packed:
            return self
        return Components(self.weights, self.means, np.sqrt(self.variances)[:, None])

    def unpack(self) -> Components:
        """Return the same components, with matrices (k, d, d)."""
        if self.factors.shape[1] == self.dim:
            return self
        return Components(self.weights, self.means, linalg.unpack(self.factors)).with_cached(
            covariances=linalg.unpack(self.covariances)
        )

    @property
    def is_packed(self) -> bool:
        """Whether the matrices are stored as their diagonals, (k, 1, d)."""
        return linalg.is_packed(self.factors)

    @property
    def size(self) -> int:
        """The number of components, k."""
        return len(self.weights)

    @property
    def dim(self) -> int:
        """The number of coordinates, d."""
        return int(self.means.shape[1])

    @cached_property
    def log_weights(self) -> Floats:
        """(k,)."""
        with np.errstate(divide="ignore"):
            return np.log(self.weights)

    @cached_property
    def covariances(self) -> Floats:
        """(k, d, d)."""
        return np.square(self.factors) if self.is_packed else linalg.to_covariance(self.factors)

    @cached_property
    def variances(self) -> Floats:
        """The diagonals of the covariances, (k, d)."""
        if self.is_packed:
            return linalg.diagonal(self.covariances)
        return np.asarray(np.vecdot(self.factors, self.factors))

    @cached_property
    def inverse_factors(self) -> Floats:
        """(k, d, d), lower triangular."""
        return linalg.invert_lower(self.factors)

    @cached_property
    def precisions(self) -> Floats:
        """The inverses of the covariances, (k, d, d)."""
        inverses = self.inverse_factors
        return np.square(inverses) if self.is_packed else linalg.to_covariance(inverses.mT)

    @cached_property
    def log_dets(self) -> Floats:
        """The log determinant of each factor, (k,)."""
        return linalg.log_det(self.factors)

    @cached_property
    def log_peaks(self) -> Floats:
        """log(weight × density) of each component at its own mean, (k,)."""
        return self.log_weights + normal_logpdf(0.0, self.log_dets, self.dim)

    @cached_property
    def _packed_if_diagonal(self) -> Components | None:
        is_diagonal = not self.is_packed and np.count_nonzero(self.factors) == self.means.size
        return (
            Components(self.weights, self.means, linalg.pack(self.factors)) if is_diagonal else None
        )

    def make_kernel(self, log_peaks: Floats, n: int) -> quadratic.Kernel:
        """Return the fastest kernel for `log_peaks` (k,) − squared distance / 2 at `n` points."""
        g = self._packed_if_diagonal or self
        return quadratic.select_kernel(log_peaks, g.means, g.factors, g.inverse_factors, n)

    def squared_distances(self, x: Floats) -> Floats:
        """Return the squared Mahalanobis distance from each component to each point, (k, n)."""
        return 2 * np.abs(self._compute_exponents(np.zeros(self.size), x))

    def log_terms(self, x: Floats) -> Floats:
        """Return log(weight × density) of each component at each point, (k, n)."""
        return self._compute_exponents(self.log_peaks, x)

    def logpdf(self, x: Floats, tail: float = 0.0) -> Floats:
        """Return the mixture's log-density, (n,)."""
        max_log_peak = self.log_peaks.max()
        log_peaks = np.zeros(self.size) if tail else self.log_peaks - max_log_peak
        kernel = self.make_kernel(log_peaks, len(x))
        log_density = np.empty(len(x))
        with quadratic.kernel_context():
            for rows, block in quadratic.iter_blocks(kernel, x):
                terms = kernel.compute_exponents(block)
                if tail:
                    terms = self._add_tail_terms(terms, tail, max_log_peak)
                log_density[rows] = exponentiate_in_place(terms)[1] + max_log_peak
        return _replace_overflow(log_density, x)

    def map_from_uniform(self, u: Floats, tail: float = 0.0) -> Floats:
        """Map uniform points `u` (n, d + 2) to samples (n, d).

        The first column selects the component and whether it is a Student t, the last gives a
        Student t sample's radius, and the others give the standard normal deviates.
        """
        u = np.clip(u, UNIFORM_MARGIN, 1 - UNIFORM_MARGIN)
        cumulative = np.cumsum(np.concatenate([(1 - tail) * self.weights, tail * self.weights]))
        categories = np.searchsorted(cumulative / cumulative[-1], u[:, 0], side="right")
        deviates = ndtri(u[:, 1:-1])
        heavy = np.flatnonzero(categories >= self.size)
        chi_squares = 2 * gammaincinv(TAIL_DF / 2, u[heavy, -1:])
        deviates[heavy] *= np.sqrt(TAIL_DF / chi_squares)
        return self.map_from_normal(categories % self.size, deviates)

    def map_from_normal(self, labels: Ints, deviates: Floats) -> Floats:
        """Return μₖ + Lₖ z for each row z of `deviates` (n, d), with k from `labels` (n,)."""
        points = np.empty_like(deviates)
        order = np.argsort(labels.astype(np.min_scalar_type(self.size)), kind="stable")
        counts = np.bincount(labels)
        ends = np.cumsum(counts)
        for k in np.flatnonzero(counts):
            rows = order[ends[k] - counts[k] : ends[k]]
            points[rows] = deviates.take(rows, axis=0) @ self.factors[k].T + self.means[k]
        return points

    def _compute_exponents(self, log_peaks: Floats, x: Floats) -> Floats:
        kernel, exponents = self.make_kernel(log_peaks, len(x)), np.empty((self.size, len(x)))
        with quadratic.kernel_context():
            for rows, block in quadratic.iter_blocks(kernel, x):
                exponents[:, rows] = kernel.compute_exponents(block)
        return _replace_overflow(exponents, x)

    def _add_tail_terms(self, exponents: Floats, tail: float, shift: float) -> Floats:
        """Return log terms (2k, n), minus `shift`: the normal components, then the Student t."""
        heavy_log_dets = self.log_dets - self.log_weights - math.log(tail) + shift
        heavy = student_logpdf(-2 * exponents, heavy_log_dets[:, None], self.dim)
        exponents += (self.log_peaks + np.log1p(-tail) - shift)[:, None]
        return np.concatenate([exponents, heavy])


def exponentiate_in_place(terms: Floats) -> tuple[Floats, Floats]:
    """Overwrite each column of `terms` (k, n), C-ordered and ≤ 0, with a multiple of its exp.

    Return the sums (n,) of the new columns, and the logsumexp (n,) of the old. The exponential
    dominates the cost in low dimensions, so it is skipped for negligible terms.
    """
    is_float32 = terms.itemsize == 4
    if terms.min() > (2 * _FLOAT32_MIN_LOG if is_float32 else -_SAFE_EXPONENT):
        totals = np.exp(terms, out=terms).sum(axis=0)
        return totals, np.log(totals)
    maxima = terms.max(axis=0)
    terms -= maxima
    if is_float32:  # The exponential is cheap, but very slow on underflow.
        np.exp(terms.clip(_FLOAT32_MIN_LOG, 0.0, out=terms), out=terms)
        terms -= np.exp(_FLOAT32_MIN_LOG)
    else:
        flat = terms.reshape(-1)
        significant = np.flatnonzero(flat > _MIN_LOG_RESPONSIBILITY)
        values = np.exp(flat.take(significant))
        flat.fill(0.0)
        flat[significant] = values
    totals = terms.sum(axis=0)
    return totals, np.log(totals) + maxima


def _replace_overflow(logs: Floats, x: Floats) -> Floats:
    """Set `logs` (..., n) to −∞ where the squared distance of a point in `x` overflowed."""
    valid = logs < np.inf
    if not valid.all():
        logs[~valid & ~np.isnan(x).any(axis=1)] = -np.inf
    return logs
