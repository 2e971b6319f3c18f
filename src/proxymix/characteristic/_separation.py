"""Blind source separation: fits of X = A S + normal noise, with independent sources S."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eig

from proxymix._mixture import GaussianMixture
from proxymix._numerics import linalg
from proxymix._numerics.finite_difference import extrapolate_hessians
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import as_direction, as_points, check_sample_count
from proxymix.characteristic._directions import sample_frequencies
from proxymix.characteristic._distance import kolmogorov_bounds
from proxymix.characteristic._fitter import (
    DEFAULT_TOL,
    PROBE_RADII,
    check_fit_arguments,
    fit_projections,
)
from proxymix.characteristic._projections import tabulate_projections
from proxymix.characteristic._result import (
    GAP_FRACTION,
    diagnose_distance,
    emit_warnings,
    format_summary,
)
from proxymix.characteristic._source import CharacteristicFunction, Complexes
from proxymix.characteristic._standardization import StandardizedCF, standardize_cf

# Below π / 2, the first possible zero of a standardized φ, so that log |φ| is finite.
_HESSIAN_RADII = np.linspace(0.5, 1.2, 12)
_MAX_LOG_GAIN, _MIN_MODULUS = 650.0, 1e-200  # φ underflows beyond these
# The others are empirical.
_DIFFERENCE_STEP = 0.003
_MIN_COVARIANCE = 1e-5  # smaller standardized covariances are treated as differencing error
_MAX_CONDITION_NUMBER = 1e3  # of an unmixing matrix
_MAX_DEPENDENCE = 0.01  # normalized off-diagonal of the unmixed Hessians
_NOISE_RADII = np.geomspace(1, 1000, 60)  # frequencies that bound the normal part of a source
_CF_TOL_FACTOR = 20  # the accepted error in φ, in `tol`
_MAX_PROJECTION_COMPONENTS = 100


@dataclass(frozen=True, eq=False, repr=False)
class SourcesFit:
    """The distribution of `mixing` @ S + noise, with one univariate mixture for each source.

    Attributes:
        mixing: The matrix A, (dim, dim). The order and signs of its columns are arbitrary.
        sources: A one-dimensional mixture for each column.
        noise: The noise covariance, (dim, dim). Noise along a column is not identifiable, so it
            is attributed to that source as far as possible.
        error: The maximum error of `cf` at 1,024 random frequencies.
        doubts: The warning messages of the fit.
    """

    mixing: Floats
    sources: tuple[GaussianMixture, ...]
    noise: Floats
    error: float
    doubts: tuple[str, ...]

    def __repr__(self) -> str:
        counts = tuple(g.n_components for g in self.sources)
        return f"SourcesFit(n_components={counts}{'' if self.converged else ', flagged'})"

    @property
    def converged(self) -> bool:
        """Whether the distribution has independent sources, and the fit matches them."""
        return not self.doubts

    def cf(self, t: ArrayLike) -> Complexes:
        """Return the characteristic function (n,) at the frequencies `t`, (n, dim)."""
        rows, shape = as_points(t, len(self.sources), None, "t")
        factors = [g.cf(u) for g, u in zip(self.sources, (rows @ self.mixing).T, strict=True)]
        noise_variances = np.vecdot(rows @ self.noise, rows)
        values = np.prod(factors, axis=0) * np.exp(-noise_variances / 2)
        return np.asarray(values).reshape(shape)[()]

    def sample(self, n: int, rng: Seed | None = None) -> Floats:
        """Return `n` independent draws, (n, dim). `rng` is a seed or a generator.

        Raises:
            ValueError: If `n` is negative, or n × dim exceeds 500 million.
        """
        check_sample_count(n, len(self.sources))
        generator = np.random.default_rng(rng)
        draws = np.hstack([g.sample(n, generator) for g in self.sources])
        noise = generator.standard_normal(draws.shape) @ linalg.factor_semidefinite(self.noise).T
        return np.asarray(draws @ self.mixing.T + noise)

    def project(self, direction: ArrayLike) -> GaussianMixture:
        """Return the distribution of aᵀX for a = `direction` (dim,), with at most 100 components.

        Raises:
            ValueError: If `direction` is zero or has the wrong shape.
        """
        a = as_direction(direction, len(self.sources))
        total, *others = [
            g.affine(c) for g, c in zip(self.sources, a @ self.mixing, strict=True) if c
        ]
        for term in others:
            total = total.convolve(term).reduce(_MAX_PROJECTION_COMPONENTS)
        return total.affine(1, noise=max(float(a @ self.noise @ a), 0.0))

    def summary(self) -> str:
        """Return the component counts, the error in φ and any warnings as text."""
        counts = ", ".join(str(g.n_components) for g in self.sources)
        fields = {"components": counts, "error in φ": f"{self.error:.2g}"}
        return format_summary(fields, self.doubts)


def fit_sources(
    source: CharacteristicFunction,
    n_components: int | None = None,
    *,
    tol: float = DEFAULT_TOL,
    rng: Seed | None = None,
) -> SourcesFit:
    """Separate independent non-normal sources, and fit a univariate mixture to each.

    Every Hessian of log φ is A D Aᵀ with D diagonal, plus a constant from the noise, so joint
    diagonalization of their differences gives A (Yeredor, 2000). A distribution of another form
    gives a `FitWarning`.

    Args:
        source: The distribution, in 2 to 100 dimensions.
        n_components: Components per source, at most 200. With None, each grows until `tol` is met.
        tol: The target Kolmogorov distance of each source, from 0.0001 to 0.1.
        rng: A seed or generator for the frequencies and the candidate components.

    Returns:
        The mixing matrix, the source mixtures and the noise covariance.

    Raises:
        ValueError: If the dimension, `n_components` or `tol` is out of range.
        TargetError: If `source` returns invalid values, or is concentrated on a point or plane.
    """
    check_fit_arguments(source, n_components, tol, 1)
    if source.dim < 2:
        raise ValueError("`source` has dimension 1; expected at least 2. Use `pxm.fit`.")
    generator, dim = np.random.default_rng(rng), source.dim
    cf = standardize_cf(source, dim)
    points = sample_frequencies(dim, _HESSIAN_RADII, generator)
    # On 10 sources, `scipy.differentiate.hessian` needs 11 times the evaluations for this accuracy.
    hessians = extrapolate_hessians(lambda s: np.log(np.abs(cf(s))), points, _DIFFERENCE_STEP)
    unmixing, dependence = _diagonalize_jointly(hessians - hessians.mean(axis=0))
    noise = _find_minimal_noise(cf, unmixing, -unmixing @ hessians.mean(axis=0) @ unmixing.T)
    mixing = cf.factor @ np.linalg.inv(unmixing)
    covariance = linalg.to_covariance(mixing @ linalg.factor_semidefinite(noise))
    mixing.flags.writeable = covariance.flags.writeable = False

    sources, messages = [], []
    for row, variance in zip(unmixing, noise.diagonal(), strict=True):
        projections = tabulate_projections(_deconvolve_noise(cf, variance), row[None], tol)
        projections = replace(projections, directions=np.ones((1, 1)))
        g = GaussianMixture.from_components(fit_projections(projections, n_components, generator))
        if n_components is None:
            messages += _diagnose_source(cf, row, g.affine(1, noise=variance), tol)
        sources.append(g.affine(1, cf.to_original_frequencies(row) @ cf.centre))
    result = SourcesFit(mixing, tuple(sources), covariance, 0, ())
    t = cf.to_original_frequencies(sample_frequencies(dim, PROBE_RADII, generator))
    error = float(np.abs(result.cf(t) - source(t)).max())
    if dependence > _MAX_DEPENDENCE:
        messages = [
            "`source` is not a linear map of independent non-normal sources; use `pxm.fit`."
        ]
    elif n_components is None and error > _CF_TOL_FACTOR * tol:
        messages.append(f"The fitted characteristic function has an error of {error:.2g}.")
    quality = emit_warnings(messages)
    sources = [GaussianMixture.from_components(g.components, None, quality) for g in sources]
    return replace(result, sources=tuple(sources), error=error, doubts=tuple(messages))


def _deconvolve_noise(cf: StandardizedCF, variance: float) -> StandardizedCF:
    """Remove isotropic normal noise of `variance` from z.

    Noise would smooth errors in the fit of a source that appear along less noisy directions.
    """

    def phi(t: Floats) -> Complexes:
        s = t @ cf.factor
        log_gain = (variance * np.vecdot(s, s) / 2).clip(max=_MAX_LOG_GAIN)
        return np.asarray(cf.phi(t) * np.exp(log_gain))

    return replace(cf, phi=phi)


def _diagnose_source(cf: StandardizedCF, row: Floats, g: GaussianMixture, tol: float) -> list[str]:
    """Return warning messages if `g` is not within `tol` of the distribution of `row`ᵀz."""
    projection = CharacteristicFunction(lambda t: cf(t * row), 1)
    return diagnose_distance(kolmogorov_bounds(projection, g, gap=GAP_FRACTION * tol), tol)


def _diagonalize_jointly(matrices: Floats) -> tuple[Floats, float]:
    """Return the W with unit rows that best diagonalizes every W M Wᵀ, and the residual."""
    dim = matrices.shape[1]
    best = np.eye(dim), 1.0
    for first, second in combinations(matrices, 2):
        rows = eig(first, second)[1].real.T
        if np.isfinite(rows).all() and np.linalg.cond(rows) < _MAX_CONDITION_NUMBER:
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            norms = np.linalg.norm(rows @ matrices @ rows.T, axis=0) + _MIN_COVARIANCE
            scales = np.sqrt(norms.diagonal())
            dependence = (norms / np.outer(scales, scales) - np.eye(dim)).max()
            best = min(best, (rows, float(dependence)), key=lambda each: each[1])
    return best


def _find_minimal_noise(cf: StandardizedCF, unmixing: Floats, covariance: Floats) -> Floats:
    """Return the covariance with the off-diagonal of `covariance` and the smallest valid diagonal.

    The diagonal is proportional to the variance of each source's normal part, which is at most
    −2 log |φ(t)| / t² for every t.
    """
    off_diagonal = (covariance + covariance.T) / 2 - np.diag(covariance.diagonal())
    if np.abs(off_diagonal).max() < _MIN_COVARIANCE:
        return np.zeros_like(off_diagonal)
    t = _NOISE_RADII[:, None]
    moduli = np.abs(cf(t[..., None] * unmixing))
    bounds = np.where(moduli > _MIN_MODULUS, -2 * np.log(moduli + _MIN_MODULUS) / t**2, np.inf)
    variances = bounds.min(axis=0).clip(_MIN_COVARIANCE, 1)
    scale = -np.linalg.eigvalsh(off_diagonal / np.sqrt(np.outer(variances, variances)))[0]
    diagonal = scale * (1 + _MIN_COVARIANCE) * variances
    return np.asarray(off_diagonal + np.diag(diagonal))
