"""The Rosenblatt (1952) transform of a mixture, and its inverse."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from proxymix._mixture.univariate import invert_normal_scores
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import UNIFORM_MARGIN
from proxymix._utils.types import Floats

_BLOCK_SIZE = 2**17  # Values of an array (k, n, dim); 1 MiB, which fits in the cache.
_MAX_DEVIATE = 1e150  # Larger squares overflow.

type Step = Callable[[Floats, Floats, Floats, Floats], tuple[Floats, Floats]]
"""Maps a column (n,) and its conditional log weights, means and sds (k, n) to x and a result."""


def map_to_uniform(g: Components, x: Floats) -> Floats:
    """Return each coordinate's conditional CDF at `x` (n, dim), given the earlier coordinates."""

    def step(x: Floats, log_weights: Floats, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
        deviates = (x - means) / sds
        lower, upper = np.vecdot(np.exp(log_weights), ndtr([deviates, -deviates]), axis=-2)
        return x, np.where(lower < upper, lower, 1 - upper)

    return _scan_coordinates(g, x, step)


def map_from_uniform(g: Components, u: Floats) -> Floats:
    """Return the points (n, dim) that `map_to_uniform` takes to `u`, which lies in [0, 1]."""
    scores = ndtri(u.clip(np.finfo(float).smallest_subnormal, 1 - UNIFORM_MARGIN))
    if g.size == 1:
        return np.asarray(g.means[0] + scores @ g.factors[0].T)

    def step(z: Floats, log_weights: Floats, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
        x = invert_normal_scores(log_weights, means, sds, z)
        return x, x

    return _scan_coordinates(g, scores, step)


def _scan_coordinates(g: Components, columns: Floats, step: Step) -> Floats:
    """Call `step` on each of the `columns` (n, dim), and condition on the x that it returns."""
    results, block_rows = np.empty(columns.shape), 1 + _BLOCK_SIZE // (g.size * g.dim)
    for start in range(0, len(columns), block_rows):
        block = columns[start : start + block_rows]
        log_weights = np.repeat(g.log_weights[:, None], len(block), axis=1)
        deviates = np.empty((g.size, g.dim, len(block)))
        for j in range(g.dim):
            means = g.means[:, j, None] + np.vecmat(g.factors[:, j, :j], deviates[:, :j])
            sds = np.repeat(g.factors[:, j, j, None], len(block), axis=1)
            x, results[start : start + block_rows, j] = step(block[:, j], log_weights, means, sds)
            deviates[:, j] = ((x - means) / sds).clip(-_MAX_DEVIATE, _MAX_DEVIATE)
            log_weights -= deviates[:, j] ** 2 / 2 + np.log(sds)
            log_weights -= log_weights.max(axis=0)
            log_weights -= np.log(np.exp(log_weights).sum(axis=0))
    return results
