"""The distribution that the mode search samples in place of a model's prior."""

import numpy as np
from scipy.special import beta, stdtr, stdtrit

from proxymix._numerics.bounds import Box
from proxymix._numerics.qmc import sample_sobol
from proxymix._target import Prior
from proxymix._utils.types import Floats

DF = 4  # degrees of freedom; empirical
QUANTILE_LEVELS = np.array([0.1, 0.5, 0.9])
MIN_DISTINCT_VALUES = 11  # The 10% and 90% quantiles of fewer are the extremes.


class StudentTSearchPrior(Prior):
    """Independent Student t distributions matched to the quantiles of samples, within a box.

    The log-density falls logarithmically, so subtracting it from a model's and adding it again
    loses no precision. `IndependentPrior` would make SciPy calls for each coordinate, which cost
    far more than a compiled model does.

    Args:
        samples: (n, dim). Values that are not finite are ignored.
        box: The bounds to which the distributions are truncated.
    """

    def __init__(self, samples: Floats, box: Box) -> None:
        finite_samples = np.where(np.isfinite(samples), samples, np.nan)
        low, self._loc, high = np.nanquantile(finite_samples, QUANTILE_LEVELS, axis=0)
        self._scale = (high - low) / (2 * stdtrit(DF, QUANTILE_LEVELS[-1]))
        self._cdf_bounds = stdtr(DF, (np.array([box.low, box.high]) - self._loc) / self._scale)
        masses = self._scale * beta(0.5, DF / 2) * (self._cdf_bounds[1] - self._cdf_bounds[0])
        self._log_normalizer = np.log(masses * np.sqrt(DF)).sum()
        self.box = box

    @staticmethod
    def can_fit(samples: Floats) -> bool:
        """Return True if each column of `samples`, (n, dim), has enough distinct finite values."""
        counts = (len(np.unique(column[np.isfinite(column)])) for column in samples.T)
        return min(counts) >= MIN_DISTINCT_VALUES

    def logpdf_inside(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            terms = np.log(1 + np.square((x - self._loc) / (self._scale * np.sqrt(DF))))
        values: Floats = -(DF + 1) / 2 * terms.sum(axis=1) - self._log_normalizer
        return values

    def gradient(self, x: Floats) -> Floats:
        standardized = (x - self._loc) / self._scale
        gradients: Floats = -(DF + 1) / self._scale * standardized / (DF + standardized**2)
        return gradients

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        low, high = self._cdf_bounds
        levels = low + (high - low) * sample_sobol(n, len(low), rng)
        return self.box.clip_to_interior(self._loc + self._scale * stdtrit(DF, levels))
