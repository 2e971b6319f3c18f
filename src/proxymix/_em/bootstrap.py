"""Row weights for the Bayesian bootstrap (Rubin, 1981)."""

import numpy as np

from proxymix._em.data import Dataset
from proxymix._utils.types import Floats


def draw_bootstrap_weights(
    data: Dataset, replicate_count: int, rng: np.random.Generator, concentration: float = 1.0
) -> Floats:
    """Return weights (replicate_count, n), each row of which sums to `data.total_weight`.

    Each independent observation is multiplied by a Gamma(`concentration`) variate. A row with an
    integer weight is that many observations, and a row with an importance weight is one.
    """
    shape = replicate_count, len(data)
    if data.has_counts:
        weights = rng.gamma(concentration * data.counts, size=shape)
    else:
        weights = data.counts * rng.gamma(concentration, size=shape)
    return np.asarray(weights * (data.total_weight / weights.sum(axis=1, keepdims=True)))
