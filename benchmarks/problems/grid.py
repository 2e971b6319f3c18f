"""Reference results for a two-dimensional posterior, from a fine grid."""

from functools import partial

import numpy as np
from scipy import ndimage, special

from .problem import Array, Function, Problem, make_uniform_prior, sample_by_rejection

CELL_COUNT = 600


def make_grid_problem(log_likelihood: Function, high: tuple[float, float]) -> Problem:
    """Return a smooth likelihood under a uniform prior from the origin to `high`.

    The evidence and moments come from the midpoint rule. Draws come from rejection sampling, with
    an envelope 0.2 above the largest log-likelihood of each cell and its neighbours.
    """
    step = np.array(high) / CELL_COUNT
    centres = (np.indices((CELL_COUNT, CELL_COUNT)).reshape(2, -1).T + 0.5) * step
    values = log_likelihood(centres)
    log_envelope = (
        ndimage.maximum_filter(values.reshape(CELL_COUNT, CELL_COUNT), size=3).ravel() + 0.2
    )
    weights = special.softmax(values)
    mean = weights @ centres

    def propose(n: int, rng: np.random.Generator) -> Array:
        cell = rng.choice(len(log_envelope), size=n, p=special.softmax(log_envelope))
        x: Array = centres[cell] + step * rng.uniform(-0.5, 0.5, (n, 2))
        return x[rng.exponential(size=n) > log_envelope[cell] - log_likelihood(x)]

    return Problem(
        prior=make_uniform_prior(np.zeros(2), np.array(high)),
        log_likelihood=log_likelihood,
        log_z=float(special.logsumexp(values) - np.log(len(values))),
        log_z_se=1e-4,
        mean=mean,
        sd=np.sqrt(weights @ (centres - mean) ** 2),
        draw=partial(sample_by_rejection, propose),
    )
