"""The importance sampling estimate of the evidence, and its diagnostics."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtrit

from proxymix._estimators.pareto import has_infinite_variance, pareto_k
from proxymix._numerics.weights import effective_sample_size, logsumexp, normalize_log_weights
from proxymix._utils.types import Floats

# An estimate is flagged beyond either limit. Both are empirical.
MIN_ESS_FRACTION = 0.05
MAX_TOP_DECILE_FRACTION = 0.4
ROUNDING_ULPS = 8  # the rounding error of log Z, which is the minimum of its standard error
MAX_DECIMALS = 6  # a smaller error is formatted in scientific notation
MAX_DIGITS = 15  # the decimal precision of a float


@dataclass(frozen=True)
class Evidence:
    """A Monte Carlo estimate of log Z, where Z is the integral of the target's density.

    Attributes:
        log_z: The estimate.
        se: Its standard error.
        n: The number of samples, including those where the density is zero.
        ess: The effective sample size of the importance weights w, (Σw)² / Σw².
        max_weight_share: The largest weight, as a fraction of the sum.
        top_decile_share: The largest tenth of the weights, as a fraction of the sum; at least 0.1.
        pareto_k: The Pareto shape of the weights' upper tail; −inf if they have none.
        flagged: Whether a diagnostic shows that the error may be larger than `se`.
    """

    log_z: float
    se: float
    n: int
    ess: float
    max_weight_share: float
    top_decile_share: float
    pareto_k: float
    flagged: bool

    @classmethod
    def from_log_weights(
        cls, log_weights: Floats, log_control: Floats | None = None, run: int = 1
    ) -> Self:
        """Estimate Z as the mean of the weights f/q, at samples from a proposal q.

        Args:
            log_weights: log f − log q, shape (n,). A value of −inf is a weight of zero.
            log_control: log g − log q, shape (n,), for a normalised density g near f / Z. The
                estimate is then mean(f/q) / mean(g/q), whose error vanishes as g approaches f / Z.
            run: The length of each independent replicate, for samples that are dependent within
                consecutive blocks, as quasi-random ones are.

        Returns:
            The estimate with its diagnostics. If all weights are zero, it is −inf and flagged.
        """
        n = len(log_weights)
        if log_weights.max() == -np.inf:
            return cls(-np.inf, np.inf, n, 0.0, 1.0, 1.0, -np.inf, True)
        log_control = np.zeros(n) if log_control is None else log_control
        log_z = float(logsumexp(log_weights) - logsumexp(log_control))
        weights = normalize_log_weights(log_weights)
        sampling_error = _estimate_sum_se(weights - normalize_log_weights(log_control), run)
        rounding_error = ROUNDING_ULPS * math.ulp(abs(log_z) + math.log(n))
        se = float(np.hypot(sampling_error, rounding_error))
        ess, k, n_top = effective_sample_size(weights), pareto_k(log_weights), math.ceil(n / 10)
        top_decile = float(np.partition(weights, -n_top)[-n_top:].sum())
        is_uneven = ess < MIN_ESS_FRACTION * n or top_decile > MAX_TOP_DECILE_FRACTION
        flagged = is_uneven or has_infinite_variance(k, weights)
        return cls(log_z, se, n, ess, float(weights.max()), top_decile, k, flagged)

    def __str__(self) -> str:
        flag = ", flagged" if self.flagged else ""
        estimate = format_with_error(self.log_z, self.se)
        return f"log Z = {estimate} (ESS {self.ess:.0f} of {self.n}{flag})"


def _estimate_sum_se(residuals: Floats, replicate_length: int) -> float:
    """Return the standard error of the sum of `residuals`, whose mean is zero."""
    sums = np.add.reduceat(residuals, np.arange(0, len(residuals), replicate_length))
    if len(sums) < 2:
        return np.inf
    se = float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)))
    if replicate_length == 1:
        return se
    # With few replicates, the Student t factor restores the normal coverage of three errors. The
    # error of quasi-random replicates comes from rare large terms, so one more of those is added.
    student_factor = stdtrit(len(sums) - 1, ndtr(3)) / 3
    return float(student_factor * np.hypot(se, np.abs(residuals).max()))


def format_with_error(value: float, se: float) -> str:
    """Return 'value ± se', rounded at the second significant digit of `se`."""
    if not (abs(value) < 10**MAX_DIGITS and 0 < se < 10**MAX_DIGITS):
        return f"{value:z.6g} ± {se:.2g}"
    decimals = max(0, 1 - math.floor(math.log10(se)))
    if decimals <= MAX_DECIMALS:
        return f"{value:z.{decimals}f} ± {se:.{decimals}f}"
    digits = decimals + 1 + math.floor(math.log10(max(abs(value), se)))
    return f"{value:z.{min(digits, MAX_DIGITS)}g} ± {se:.1e}"
