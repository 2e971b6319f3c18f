"""The Monte Carlo error of the mean of an autocorrelated series."""

import numpy as np

from proxymix._utils.types import Floats

BLOCK_COUNT = 256  # empirical; the series is averaged in 1 to 2 times this many blocks


def estimate_variance_of_mean(series: Floats) -> Floats:
    """Return the variance of the mean of a stationary series (n,), or of each column of (n, m).

    This is Geyer's (1992) initial monotone sequence estimator, applied to block means. Averaging
    in blocks makes it valid for interleaved walkers. Concatenated chains that disagree appear as
    a long autocorrelation.
    """
    block_length = max(len(series) // BLOCK_COUNT, 1)
    n = len(series) // block_length
    means = series[: n * block_length].reshape(n, block_length, *series.shape[1:]).mean(axis=1)
    spectrum = np.fft.rfft(means - means.mean(axis=0), 2 * n, axis=0)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)[: n - n % 2] / n
    pair_sums = np.minimum.accumulate(covariances[::2] + covariances[1::2], axis=0).clip(0)
    total = np.maximum(2 * pair_sums.sum(axis=0) - covariances[0], covariances[0])
    return np.asarray(total / (n - 1))


def estimate_autocorrelation_time(series: Floats) -> Floats:
    """Return n / ESS, at least 1, for a series (n,) or for each column of (n, m)."""
    variance = np.maximum(series.var(axis=0), np.finfo(float).tiny)
    times = len(series) * estimate_variance_of_mean(series) / variance
    return np.asarray(times.clip(min=1.0))
