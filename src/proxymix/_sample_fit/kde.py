"""A Gaussian kernel density estimate, and its compression to a small mixture."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._em.data import Dataset
from proxymix._em.fit import fit_dataset
from proxymix._em.model import CovarianceModel
from proxymix._mixture import GaussianMixture
from proxymix._numerics import linalg
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._numerics.moments import weighted_moments
from proxymix._numerics.quadratic import MIN_RESPONSIBILITY
from proxymix._sample_fit.bandwidth import BANDWIDTH_RULES, compute_bandwidths
from proxymix._sample_fit.data import get_column_names, read_complete_dataset
from proxymix._sample_fit.fit import check_n_components, make_sample_fit
from proxymix._sample_fit.result import SampleFit
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import (
    Names,
    as_finite_array,
    as_points,
    as_scales,
    check_choice,
    check_sample_count,
)
from proxymix._validation.frames import get_column_labels, reorder_by_labels

_BLOCK_TERMS = 2**16  # Kernel values that fit in the cache.
# All empirical; check changes with `benchmarks.samples accuracy`.
_MIN_RULE_ROWS = 5
_MIN_ANTITHETIC_PAIRS, _MAX_KERNELS = 10_000, 500_000
_KL_TERMS, _KL_DRAWS_RANGE = 2e7, (100, 4000)  # Kernel values, and draws, for the KL estimate.


@dataclass(frozen=True, eq=False, init=False, repr=False)
class KDE:
    """A kernel density estimate with Gaussian kernels, and one bandwidth per column.

    Args:
        samples: (n, dim), an array or a data frame.
        bandwidth: "plugin" (Sheather and Jones, column by column), "silverman", "scott", or the
            kernel's standard deviations: one for all columns, or one for each.
        weights: (n,), as for `fit`.

    Raises:
        ValueError: If a value is missing, or a rule gets a constant column or fewer than 5 rows.
    """

    _data: Dataset
    _weighted: bool
    bandwidth: Floats
    names: Names

    def __init__(
        self,
        samples: Any,
        bandwidth: str | ArrayLike = "plugin",
        *,
        weights: ArrayLike | None = None,
    ) -> None:
        data, names = read_complete_dataset(samples, weights)
        data = Dataset(np.array(data.x, dtype=float), data.weights)
        if isinstance(bandwidth, str):
            sds = _apply_bandwidth_rule(data, bandwidth, names)
        else:
            bandwidth = reorder_by_labels(bandwidth, get_column_labels(samples), "bandwidth")
            sds = as_scales(bandwidth, data.dim, "bandwidth")
        sds.flags.writeable = False
        vars(self).update(_data=data, _weighted=weights is not None, bandwidth=sds, names=names)

    def __repr__(self) -> str:
        return f"KDE(n={self._data.total_weight:.0f}, dim={self.dim})"

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self._data.dim

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log-density (m,) at points `x` (m, dim), at a cost of m n kernel values."""
        from scipy.spatial.distance import cdist  # It is slow to import.

        points, shape = as_points(x, self.dim, self.names, "x")
        origin, data = self._data.x[0], self._data
        points = (as_finite_array(points, "x") - origin) / self.bandwidth
        centres = (data.x - origin) / self.bandwidth
        log_peaks = np.log(data.counts / data.total_weight)
        log_peaks += normal_logpdf(0.0, np.log(self.bandwidth).sum(keepdims=True), self.dim)
        log_densities, length = np.empty(len(points)), 1 + _BLOCK_TERMS // len(data)
        for start in range(0, len(points), length):
            terms = cdist(points[start : start + length], centres, "sqeuclidean")
            terms *= -0.5
            terms += log_peaks
            log_densities[start : start + length] = _sum_rows_in_logs(terms)
        return log_densities.reshape(shape)[()]

    def sample(self, n: int, rng: Seed | None = None) -> Floats:
        """Return `n` independent draws (n, dim), seeded by `rng`."""
        generator, weights = np.random.default_rng(rng), self._data.counts / self._data.total_weight
        centres = generator.choice(self._data.x, check_sample_count(n, self.dim), p=weights)
        return np.asarray(centres + self.bandwidth * generator.standard_normal(centres.shape))


@np.errstate(divide="ignore", invalid="ignore")
def _sum_rows_in_logs(terms: Floats) -> Floats:
    """Return the logsumexp (m,) of the rows of `terms` (m, n). Most terms are negligible."""
    maxima = terms.max(axis=1, keepdims=True)
    terms -= maxima
    is_significant = terms > math.log(MIN_RESPONSIBILITY)
    terms[is_significant] = np.exp(terms[is_significant])
    return np.asarray(np.log(np.fmax(terms, 0.0).sum(axis=1)) + maxima[:, 0])


def _apply_bandwidth_rule(data: Dataset, rule: str, names: Names) -> Floats:
    check_choice(rule, BANDWIDTH_RULES, "bandwidth")
    if (n := data.total_weight) < _MIN_RULE_ROWS:
        raise ValueError(
            f"`samples` has {n:.3g} effective rows, and a bandwidth rule needs {_MIN_RULE_ROWS}; "
            "pass numbers as `bandwidth`."
        )
    if (is_constant := np.ptp(data.x, axis=0) == 0).any():
        raise ValueError(
            f"The columns {get_column_names(np.flatnonzero(is_constant), names)} of `samples` are "
            "constant, so no rule applies; drop them, or pass numbers as `bandwidth`."
        )
    variances = linalg.diagonal(weighted_moments(data.x, data.weights)[1])
    return compute_bandwidths(data, np.sqrt(variances * n / (n - 1)), rule)


def fit_kde(kde: KDE, n_components: int | None = None, *, rng: Seed | None = None) -> SampleFit:
    """Fit the mixture g that minimizes KL(kde ‖ g).

    Args:
        kde: The estimate to compress.
        n_components: The number of components. None selects it by BIC at the number of samples,
            which drops the modes that could be sampling noise.
        rng: Seeds the draws from `kde` and the starts.

    Returns:
        The fit. Its `mixture.quality` has `kl` and `kl_se`, from independent draws.

    Raises:
        ValueError: If `n_components` is not a positive integer or None.
    """
    generator, n = np.random.default_rng(rng), kde._data.total_weight
    draws = _sample_antithetic(kde, generator)
    size = check_n_components(n_components, draws)
    total_weight = n if size is None else max(n, len(draws))
    data = Dataset(draws.x, draws.counts * (total_weight / draws.total_weight))
    model = CovarianceModel("full", np.zeros(kde.dim))
    result, bics = fit_dataset(data, size, model, generator)
    fit = make_sample_fit(result, data, model, kde.names, bics, "kde")
    held_out = kde.sample(int(np.clip(_KL_TERMS / len(kde._data), *_KL_DRAWS_RANGE)), generator)
    log_ratios = kde.logpdf(held_out) - fit.mixture.logpdf(held_out)
    kl_se = float(log_ratios.std() / math.sqrt(len(held_out)))
    assert fit.mixture.quality is not None
    quality = replace(fit.mixture.quality, ess=n, kl=float(log_ratios.mean()), kl_se=kl_se)
    return replace(
        fit,
        mixture=GaussianMixture.from_components(fit.mixture.components, kde.names, quality),
        n=n,
        log_likelihood=fit.log_likelihood * n / total_weight,
        entropy=fit.entropy * n / total_weight,
        weighted=kde._weighted,
    )


def _sample_antithetic(kde: KDE, rng: np.random.Generator) -> Dataset:
    """Draw antithetic pairs from the kernels, with exactly the mean and covariance of `kde`."""
    kernels = kde._data.subsample(_MAX_KERNELS, rng)
    n_pairs = math.ceil(_MIN_ANTITHETIC_PAIRS / len(kernels))
    centres, weights = kernels.x.repeat(n_pairs, axis=0), kernels.counts.repeat(n_pairs)
    z = rng.standard_normal(centres.shape)
    factor = linalg.jittered_cholesky(np.asarray((z.T * weights) @ z / weights.sum()))
    offsets = z @ linalg.invert_lower(factor).T * kde.bandwidth
    return Dataset(np.concatenate([centres + offsets, centres - offsets]), np.tile(weights, 2))
