"""Scrambled Sobol points, with a new scramble for every batch.

A new `scipy.stats.qmc.Sobol` per batch measured 4 to 8 times slower, for 64 to 1,024 points.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from proxymix._utils.types import Floats, Ints

UNIFORM_MARGIN = 2.0**-53
"""The distance from 1 to the float below it. Uniform numbers keep this distance from 0 and 1."""

_N_UNSHUFFLED_COLUMNS = 8  # The first columns have good two-dimensional projections. Empirical.


def sample_sobol(n: int, dim: int, rng: np.random.Generator) -> Floats:
    """Return (n, dim) low-discrepancy points, each uniform in the open unit cube.

    Each call is an independent nested scramble (Owen 1995) of one cached net. The digits that
    distinguish the n points go through a hash in which a digit depends only on those before it
    (Laine and Karras 2011, with Vegdahl's constants); the later digits are random.

    Some pairs of a small net's later columns have poor projections. Those columns are permuted on
    each call, so that no pair of coordinates is affected in every batch.
    """
    depth = max(int(n) - 1, 0).bit_length()
    net, bit_reversal = _make_net(dim, depth)
    offset, factor = rng.integers(2**32, size=(2, dim, 1), dtype=np.uint32)
    columns = np.arange(dim)
    rng.shuffle(columns[_N_UNSHUFFLED_COLUMNS:])
    digits = net[columns, :n] + offset
    digits *= factor | 1
    digits ^= digits * 0x05526C56
    digits ^= digits * 0x53A22864
    digits &= 2**depth - 1
    points = rng.random((n, dim))
    points += bit_reversal.take(digits).T
    points *= 2.0**-depth
    return points.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN, out=points)


@lru_cache(maxsize=32)
def _make_net(dim: int, depth: int) -> tuple[NDArray[np.uint32], Ints]:
    """Return the first 2^depth points (dim, 2^depth), bits reversed, and the reversal table."""
    from scipy.stats import qmc

    bit_reversal = np.zeros(1, dtype=np.intp)
    for _ in range(depth):
        bit_reversal = np.concatenate([2 * bit_reversal, 2 * bit_reversal + 1])
    cells = qmc.Sobol(dim, scramble=False).random_base2(depth).T * 2**depth
    return np.ascontiguousarray(bit_reversal[cells.astype(np.intp)], np.uint32), bit_reversal
