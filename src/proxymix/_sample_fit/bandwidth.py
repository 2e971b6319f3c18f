"""Rules for the bandwidths of a Gaussian kernel density estimate."""

import math

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from proxymix._em.data import Dataset
from proxymix._utils.types import Floats

BANDWIDTH_RULES = ("plugin", "silverman", "scott")
_BINS_PER_SCALE, _MAX_BINS = 200, 2**17  # Empirical: binning moves the bandwidth by under 1%.
_MAX_DISTANCE = 12.0  # In bandwidths; the kernel is below 1e-31 there.
_NORMAL_IQR = 1.349


def compute_bandwidths(data: Dataset, sds: Floats, rule: str) -> Floats:
    """Return a bandwidth (d,) for each column, given the standard deviations `sds` (d,).

    In a column with many ties, the plug-in rule falls back to Silverman's.
    """
    n, dim = data.total_weight, data.dim
    if rule == "scott":
        return sds * float(n ** (-1 / (dim + 4)))
    bandwidths: Floats = sds * float((4 / ((dim + 2) * n)) ** (1 / (dim + 4)))
    if rule == "plugin":
        for column in range(dim):
            values, inverse = np.unique(data.x[:, column], return_inverse=True)
            if len(values) >= n / 2:
                counts = np.bincount(inverse, data.counts).astype(float)
                bandwidths[column] = _solve_sheather_jones(
                    values.astype(float), counts, sds[column]
                )
    return bandwidths


def _solve_sheather_jones(values: Floats, counts: Floats, sd: float) -> float:
    """Apply the rule of Sheather and Jones (1991), with its constants, to sorted unique values."""
    from scipy.optimize import brentq

    n = float(counts.sum())
    lower, upper = np.interp([0.25 * n, 0.75 * n], np.cumsum(counts) - counts / 2, values)
    scale = min(sd, (upper - lower) / _NORMAL_IQR)
    distances, pairs = _count_pairs(np.minimum(np.diff(values) / scale, _MAX_DISTANCE), counts)

    def estimate_roughness(order: int, width: float) -> float:
        """Estimate the integral of the squared derivative of that `order` of the density."""
        z = distances[distances < _MAX_DISTANCE * width] / width
        kernel = hermeval(z, [0] * 2 * order + [1]) * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return float(abs(pairs[: len(z)] @ kernel) / (n * (n - 1) * width ** (2 * order + 1)))

    ratio = estimate_roughness(2, 1.24 * n ** (-1 / 7)) / estimate_roughness(
        3, 1.23 * n ** (-1 / 9)
    )

    def compute_residual(log_width: float) -> float:
        pilot = 1.357 * ratio ** (1 / 7) * math.exp(log_width * 5 / 7)
        return -math.log(2 * math.sqrt(math.pi) * n * estimate_roughness(2, pilot)) / 5 - log_width

    low = high = -math.log(n) / 5
    while compute_residual(low) < 0:
        low -= 0.5
    while compute_residual(high) > 0:
        high += 0.5
    return float(scale * math.exp(brentq(compute_residual, low, high)))


def _count_pairs(gaps: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return a grid of distances, and the number of ordered pairs of rows at each."""
    positions = np.concatenate([[0.0], np.cumsum(gaps)])
    width = max(1 / _BINS_PER_SCALE, positions[-1] / _MAX_BINS)
    binned = np.bincount(np.rint(positions / width).astype(np.intp), counts)
    length = 2 ** (2 * len(binned)).bit_length()
    pairs = np.fft.irfft(np.abs(np.fft.rfft(binned, length)) ** 2)[: len(binned)]
    pairs[1:] *= 2
    return width * np.arange(len(binned), dtype=float), pairs
