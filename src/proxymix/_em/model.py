"""The family of mixtures that EM searches: the covariance form and its regularization."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from proxymix._em.point_masses import PointMass
from proxymix._em.steps import SufficientStatistics, run_m_step
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Ints, Mask

type Covariance = Literal["full", "diag", "tied", "spherical"] | int
"""A named form, or the rank q of W in W Wᵀ + σ² I."""

_RELATIVE_RIDGE = 1e-10  # Of a component's variances; keeps dependent columns factorable.
_MAX_RIDGE_FRACTION = 0.05  # A component whose variance is more ridge has collapsed. Empirical.
_SHRINKAGE = 1.5  # Multiplies the James-Stein estimate of the noise. Empirical.


@dataclass(frozen=True, eq=False)
class CovarianceModel:
    """The constraints on a mixture's covariances.

    Attributes:
        covariance: Their form.
        ridge: Added to the variances of every component, (d,).
        deliberate: Whether the caller chose `ridge`, so that a component may be that narrow.
        sample_fraction: The fraction of the table that EM runs on. Below 1, full covariances are
            shrunk towards their mean, so that the fit is a good start for the whole table.
        point_masses: Values at which a component may have no variance but `ridge`.
    """

    covariance: Covariance
    ridge: Floats
    deliberate: bool = False
    sample_fraction: float = 1.0
    point_masses: tuple[PointMass, ...] = ()

    @property
    def is_diagonal(self) -> bool:
        """Whether the covariances are diagonal."""
        return self.covariance in ("diag", "spherical")

    @property
    def min_rows(self) -> int:
        """The number of rows that determine one component."""
        if isinstance(self.covariance, int):
            return self.covariance + 2
        return {"full": len(self.ridge) + 1, "tied": 1}.get(self.covariance, 2)

    @property
    def clustering_columns(self) -> Ints:
        """The columns on which to compute the starts."""
        return np.arange(len(self.ridge))

    def pack(self, components: Components) -> Components:
        """Return `components` as EM stores them, which is packed for diagonal covariances."""
        return components.pack() if self.is_diagonal else components

    def run_m_step(self, components: Components, statistics: SufficientStatistics) -> Components:
        """Run the M-step under these constraints."""

        def constrain(weights: Floats, covariances: Floats) -> Floats:
            if self.sample_fraction < 1 and self.covariance == "full":
                covariances = _shrink_to_mean(statistics.mass, self.constrain(weights, covariances))
            return self.constrain(weights, covariances)

        return run_m_step(components, statistics, self.ridge, constrain)

    def constrain(self, weights: Floats, covariances: Floats) -> Floats:
        """Map unconstrained maximum-likelihood `covariances` (k, d, d) to those of this form.

        Diagonal ones are packed, both in the argument and in the result.
        """
        identity = linalg.get_identity(covariances)
        match self.covariance:
            case "spherical":
                covariances = covariances.mean(axis=2, keepdims=True)
            case "tied":
                pooled = pool_covariances(weights, covariances)
                covariances = np.broadcast_to(pooled, covariances.shape)
            case int(rank):
                loadings, noise = fit_ppca(covariances, rank)
                covariances = linalg.to_covariance(loadings) + np.multiply.outer(noise, identity)
        return covariances * (1 + _RELATIVE_RIDGE * identity)

    def count_parameters(self, size: int) -> int:
        """Return the number of free parameters of a mixture of `size` components."""
        dim = len(self.ridge)
        if isinstance(self.covariance, int):
            rank = self.covariance
            covariance_count = size * (dim * rank - rank * (rank - 1) // 2 + 1)
        else:
            entries = dim * (dim + 1) // 2
            counts = {"full": size * entries, "tied": entries, "diag": size * dim}
            covariance_count = counts.get(self.covariance, size)
        return size - 1 + size * dim + covariance_count

    def compute_ridge_fractions(self, components: Components) -> Floats:
        """Return the ridge's fraction (k, d) of each conditional variance; 0 on a point mass.

        The sum over columns counts the directions in which a component's rows have no variance.
        """
        ridges = self.ridge + _RELATIVE_RIDGE * components.variances
        whitened = components.inverse_factors * np.sqrt(ridges)[:, None]
        fractions: Floats = np.square(whitened).sum(axis=1)
        for point_mass in self.point_masses:
            fractions[point_mass.find_components(components, self.ridge), point_mass.column] = 0.0
        return fractions

    def find_collapsed(self, components: Components, n: float, nullity: float = 0.0) -> Mask:
        """Mark the components (k,) that have too few of `n` rows, or rows with no variance.

        `nullity` is the number of directions in which the whole table has no variance.
        """
        if self.deliberate:
            return components.weights * n < 0.5
        has_too_few_rows = n / self.sample_fraction * components.weights < self.min_rows - 0.5
        nullities: Floats = self.compute_ridge_fractions(components).sum(axis=1)
        return has_too_few_rows | (nullities > nullity + _MAX_RIDGE_FRACTION)


def pool_covariances(weights: Floats, covariances: Floats) -> Floats:
    """Return the weighted mean (d, d) of `covariances` (k, d, d)."""
    return np.asarray(np.einsum("k,kij->ij", weights, covariances))


@np.errstate(over="ignore")
def _shrink_to_mean(mass: Floats, covariances: Floats) -> Floats:
    """Apply James-Stein shrinkage to `covariances` (k, d, d), estimated from `mass` (k,) rows.

    Distance is in each covariance's own metric, so a narrow component is left unchanged. One that
    has at most d + 1 rows is replaced by the mean.
    """
    dim, mean = covariances.shape[1], pool_covariances(mass / mass.sum(), covariances)
    inverses = linalg.invert_lower(linalg.jittered_cholesky(covariances))
    distances = np.square(inverses @ mean @ inverses.mT - linalg.get_identity(mean)).sum(
        axis=(1, 2)
    )
    noise = _SHRINKAGE * dim * (dim + 1)
    james_stein = noise / np.maximum(mass * distances, noise)
    min_intensities = (2 - mass / (dim + 1)).clip(0, 1)
    intensities = np.maximum(james_stein, min_intensities)
    return np.asarray(covariances + intensities[:, None, None] * (mean - covariances))


def fit_ppca(covariances: Floats, rank: int) -> tuple[Floats, Floats]:
    """Return W (k, d, rank) and σ² (k,) of the fit W Wᵀ + σ² I (Tipping and Bishop, 1999)."""
    eigenvalues, axes = np.linalg.eigh(covariances)
    noise = eigenvalues[:, :-rank].mean(axis=1)
    lengths = np.sqrt((eigenvalues[:, : -rank - 1 : -1] - noise[:, None]).clip(min=0.0))
    return axes[:, :, : -rank - 1 : -1] * lengths[:, None, :], noise
