"""log Z from few evaluations, with a function that was fitted to them as the control variate."""

import math

import numpy as np

from proxymix._estimators.sample_history import LogEvidence, SampleHistory
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Floats

# Divided by n: the error from regions without a sample. Empirical, from benchmarks/budget.py.
UNSAMPLED_ERROR = 0.2


def estimate_with_control(
    history: SampleHistory, log_g: Floats, log_previous: Floats, integral: LogEvidence
) -> LogEvidence:
    """Return log Z as log ∫g + log Σ f/Q − log Σ g/Q, over all the samples.

    The residuals of g understate its error, as it was fitted to them. So the error comes from those
    of an earlier fit on the last batch, if they are larger.

    Args:
        history: The samples, whose pooled density is Q.
        log_g: (n,), the control variate at the samples.
        log_previous: (n,), the same before it was fitted to the last batch.
        integral: log ∫g, and its sampling error.
    """
    n, n_held_out = len(history.x), history.batches[-1].size
    log_z = float(integral.log_z + history.pooled_log_z - logsumexp(log_g - history.log_q))
    if not math.isfinite(log_z):
        return history.estimate
    fitted, held_out = (
        history.weights - normalize_log_weights(each - history.log_q)
        for each in (log_g, log_previous)
    )
    variance = max(fitted @ fitted, np.square(held_out[-n_held_out:]).mean() * n)
    return LogEvidence(log_z, math.hypot(math.sqrt(variance), integral.se, UNSAMPLED_ERROR / n))
