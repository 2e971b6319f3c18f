"""Subsamples of heavy-tailed data.

A few improbable rows dominate the likelihood, and a uniform subsample has too few of them or gives
them too much weight. A coreset (Lucic and others, 2018) includes each row with a probability that
grows with its loss under a rough fit, and weights it by the inverse.
"""

import numpy as np

from proxymix._em.data import Dataset, sample_weighted_rows
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_moments

# A gap is a ratio between successive losses in the tail: about 3 in distance. Empirical.
_TAIL_FRACTION, _MAX_LOSS_RATIO = 0.01, 10.0


def compute_variance_ratio(g: Components, data: Dataset) -> float:
    """Return the variance of log g over the rows of `data`, divided by a Gaussian's, d / 2."""
    return weighted_moments(g.logpdf(data.x)[:, None], data.weights)[1].item() / (g.dim / 2)


def draw_coreset(g: Components, data: Dataset, n: int, rng: np.random.Generator) -> Dataset | None:
    """Draw at most `n` rows of complete `data`, with about its total weight, given the fit `g`.

    Return None if a gap separates some rows from the tails. On a coreset, EM would give them and
    the tails one wide component; `rare_clusters` fits them separately.
    """
    losses = -g.logpdf(data.x)
    ordered = np.sort(losses)
    median = ordered[len(data) // 2]
    tail = ordered[-1 - int(_TAIL_FRACTION * len(data)) :] - median
    if (tail[1:] > _MAX_LOSS_RATIO * tail[:-1]).any():
        return None
    sensitivities = 1 + (losses - median).clip(min=0.0) / (g.dim / 2)
    index, weights = sample_weighted_rows(data.counts * sensitivities, n, rng)
    return Dataset(np.asarray(data.x[index], float), weights / sensitivities[index])
