"""The proposal for bridge sampling: a mixture that generalises to held-out draws of a chain."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.initialization import init_by_kmeans
from proxymix._em.model import CovarianceModel
from proxymix._em.resolution import compute_ridge
from proxymix._em.solver import run_em
from proxymix._mixture import operators
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/bridge.py.
CANDIDATE_SIZES, CANDIDATE_RANKS = (2, 4, 8, 16, 32, 64, 128), (2, 4, 8, 16)
RANK_SELECTION_SIZE, MAX_PILOT_SIZE = 4, 8  # components
MAX_RANK_DIVISOR = 1.5  # a reduced rank is below the dimension divided by this
COVARIANCE_FOLD_COUNT = 5
MIN_RELATIVE_VARIANCE = 1e-14
MAX_EM_ROWS, MAX_CUMULANT_ROWS, MAX_EM_STEPS = 20_000, 3000, 12
MAX_ENSEMBLE_SIZE = 6
MAX_ENSEMBLE_FLOATS, MAX_MIXTURE_FLOATS = 2**19, 2**24  # entries of the covariances


class MixtureStructure(NamedTuple):
    """`size` components, which differ only in the `rank` most non-Gaussian directions."""

    size: int
    rank: int


@dataclass(frozen=True, eq=False)
class ProposalFitter:
    """Fits mixtures to draws x (n, dim).

    In high dimensions a chain is too short to determine a covariance for every component, and is
    usually non-Gaussian in only a few directions. The mixture is confined to that subspace.
    """

    x: Floats
    rng: np.random.Generator

    def select_structure(self, validation: Floats) -> tuple[MixtureStructure, Components]:
        """Return the structure, and its fit, that `validation` favours: the rank, then the size."""
        fit_mixture, dim = cache(self.fit_mixture), self.x.shape[1]

        def compute_score(structure: MixtureStructure) -> float:
            size, rank = structure
            has_enough_rows = size == 1 or len(self.x) >= 2 * size * (rank + 2)
            if not has_enough_rows or size * dim**2 > MAX_MIXTURE_FLOATS:
                return -np.inf
            return float(fit_mixture(structure).logpdf(validation).mean())

        ranks = [rank for rank in CANDIDATE_RANKS if MAX_RANK_DIVISOR * rank < dim] + [dim]
        trials = [MixtureStructure(RANK_SELECTION_SIZE, rank) for rank in ranks]
        best = MixtureStructure(1, max(trials, key=compute_score).rank)
        for size in CANDIDATE_SIZES:
            if size > max(2 * best.size, RANK_SELECTION_SIZE):
                break
            best = max(best, MixtureStructure(size, best.rank), key=compute_score)
        return best, fit_mixture(best)

    def fit_mixture(self, structure: MixtureStructure) -> Components:
        """Return a mixture in the non-Gaussian subspace, times a Gaussian in its complement."""
        gaussian, (size, rank) = self._gaussian, structure
        if size == 1:
            return gaussian
        axes = self._cumulant_axes if rank == gaussian.dim else self._refine_axes(structure)
        g = self._fit_ensemble(self._whitened @ axes[:, :rank], size, MAX_ENSEMBLE_SIZE)
        subspace, complement = np.hsplit(gaussian.factors[0] @ axes, [rank])
        factors = np.concatenate(
            [subspace @ g.factors, np.tile(complement, (g.size, 1, 1))], axis=2
        )
        factors = linalg.jittered_cholesky(linalg.to_covariance(factors))
        return Components(g.weights, gaussian.means + g.means @ subspace.T, factors)

    def _refine_axes(self, structure: MixtureStructure) -> Floats:
        """Return the axes after a Newton step on the likelihood of a pilot mixture g.

        With y in the subspace, z in the complement and φ = −∇ log g(y) − y, the subspace rotates
        by −E[z φᵀ] E[φ φᵀ]⁻¹ towards the complement, as in FastICA (Hyvärinen 1999).
        """
        subspace, complement = np.hsplit(self._cumulant_axes, [structure.rank])
        y = self._whitened @ subspace
        g = self._fit_ensemble(y, min(structure.size, MAX_PILOT_SIZE), 1)
        gradients = (y - g.means[:, None]) @ g.inverse_factors.mT @ g.inverse_factors
        phi = np.einsum("kn,kni->ni", normalize_log_weights(g.log_terms(y)), gradients) - y
        rotation = np.linalg.lstsq(phi, self._whitened @ complement)[0]
        return np.linalg.qr(np.hstack([subspace - complement @ rotation.T, complement]))[0]

    def _fit_ensemble(self, y: Floats, size: int, max_members: int) -> Components:
        """Return the average of several short EM runs, which generalises better than a long one."""
        data, model = Dataset(y), CovarianceModel("full", compute_ridge(y))
        count = min(max(MAX_ENSEMBLE_FLOATS // (size * self.x.shape[1] ** 2), 1), max_members)
        starts = [init_by_kmeans(data, size, model, 1, self.rng)[0] for _ in range(count)]
        members = [run_em(start, data, model, None, MAX_EM_STEPS).components for start in starts]
        return operators.average(members, np.full(count, 1 / count))

    @cached_property
    def _gaussian(self) -> Components:
        mean, sd = self.x.mean(axis=0), self.x.std(axis=0)
        sd[sd == 0] = 1.0  # a chain can reject every move for a whole fold
        factor = sd[:, None] * linalg.cholesky(_estimate_covariance((self.x - mean) / sd))
        return Components(np.ones(1), mean[None], factor[None])

    @cached_property
    def _whitened(self) -> Floats:
        x = self.x[:: 1 + len(self.x) // MAX_EM_ROWS]
        return np.asarray((x - self._gaussian.means) @ self._gaussian.inverse_factors[0].T)

    @cached_property
    def _cumulant_axes(self) -> Floats:
        """Orthonormal columns, by decreasing sum of squared third and fourth cumulants.

        The third cumulants are summed over pairs of rows, to avoid a (dim, dim, dim) tensor.
        """
        z = self._whitened[:: 1 + len(self.x) // MAX_CUMULANT_ROWS]
        (n, dim), kernel = z.shape, np.square(z @ z.T)
        np.fill_diagonal(kernel, 0.0)
        fourth = (z.T * (np.vecdot(z, z) - dim - 2)) @ z / n
        return np.linalg.eigh(z.T @ kernel @ z / n**2 + fourth @ fourth / dim)[1][:, ::-1]


def _estimate_covariance(x: Floats) -> Floats:
    """Return the covariance of standardised x, with cross-validated eigenvalues (Bartz 2016).

    The eigenvalues of a sample covariance are overdispersed, increasingly with the dimension. So
    the variances of each fold are measured along the eigenvectors of the other folds.
    """
    from scipy.optimize import isotonic_regression  # slow to import

    covariance, variances = x.T @ x / len(x), np.zeros(x.shape[1])
    for fold in np.array_split(x, COVARIANCE_FOLD_COUNT):
        scatter = fold.T @ fold / len(x)
        axes = np.linalg.eigh(covariance - scatter)[1]
        variances += (axes * (scatter @ axes)).sum(axis=0)
    axes = np.linalg.eigh(covariance)[1]
    return np.asarray(axes * isotonic_regression(variances).x.clip(MIN_RELATIVE_VARIANCE) @ axes.T)
