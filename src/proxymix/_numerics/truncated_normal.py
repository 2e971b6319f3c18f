"""Normal distributions truncated to intervals and boxes, accurate far into either tail."""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from proxymix._numerics.qmc import sample_sobol
from proxymix._utils.types import Floats

_N_QMC_POINTS = 2**13  # Empirical: a relative error below 1e-3 in two and three dimensions.
_MIN_TRUNCATED_MASS = 1e-9  # A coordinate whose bounds remove less is treated as unbounded.


class TruncatedNormal:
    """Standard normals, each truncated to an interval (low, high) of mass exp(`log_mass`)."""

    def __init__(self, low: Floats, high: Floats) -> None:
        self._sign = np.where(low > -high, -1.0, 1.0)  # Reflect into the accurate, lower tail.
        lower: Floats = np.where(self._sign > 0, low, -high)
        upper: Floats = np.where(self._sign > 0, high, -low)
        self.log_below, log_above = log_ndtr(lower), log_ndtr(upper)
        with np.errstate(divide="ignore"):
            self.log_mass: Floats = log_above + np.log(-np.expm1(self.log_below - log_above))

    def map_from_uniform(self, u: Floats) -> Floats:
        """Map uniform numbers to samples."""
        samples = ndtri_exp(np.logaddexp(self.log_below, np.log(u) + self.log_mass))
        return np.asarray(self._sign * samples, dtype=float)


def compute_box_probability(mean: Floats, covariance: Floats, low: Floats, high: Floats) -> float:
    """Return P(low < x < high) for a normal x, by separation of variables (Genz 1992).

    Exact for one bounded coordinate or for independent ones; otherwise quasi-Monte Carlo on fixed
    points, so the result is deterministic. `scipy.stats.multivariate_normal.cdf` has only absolute
    accuracy: it returns 0 for a three-dimensional box 9 standard deviations from the mean.
    """
    sd = np.sqrt(np.diag(covariance))
    low, high = (low - mean) / sd, (high - mean) / sd
    log_marginals = TruncatedNormal(low, high).log_mass
    n_bounded = np.count_nonzero(log_marginals < -_MIN_TRUNCATED_MASS)
    order = np.argsort(log_marginals)[:n_bounded]
    if len(order) < 2:
        return float(np.exp(log_marginals.sum()))
    factor = np.linalg.cholesky((covariance / sd / sd[:, None])[np.ix_(order, order)])
    z = sample_sobol(_N_QMC_POINTS, len(order), np.random.default_rng(0))
    log_mass = np.zeros(_N_QMC_POINTS)
    for step, j in enumerate(order):
        centre, scale = z[:, :step] @ factor[step, :step], factor[step, step]
        truncated = TruncatedNormal((low[j] - centre) / scale, (high[j] - centre) / scale)
        z[:, step] = truncated.map_from_uniform(z[:, step])
        log_mass += truncated.log_mass
    return float(np.exp(log_mass).mean())
