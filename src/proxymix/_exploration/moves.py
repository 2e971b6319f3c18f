"""Symmetric Metropolis proposals on the unit torus, which learn from those that were accepted."""

from dataclasses import dataclass

import numpy as np

from proxymix._numerics.linalg import TINY
from proxymix._utils.types import Floats, Ints

# Empirical; check changes with benchmarks/trust.py.
REDRAW_FRACTION = 0.3  # of new moves; the others are differential evolution (ter Braak 2006)
ALL_COORDINATES_FRACTION = 0.3  # of the differential moves
SUBSET_STOP_PROBABILITY = 0.45  # of the geometric distribution of the number of moved coordinates
MODE_JUMP_FRACTION = 0.1  # of the differential moves, which have scale 1
SCALE_DECADES = 0.7  # the range of the other scales, below the optimum for a Gaussian
OPTIMAL_SCALE = 2.38 / np.sqrt(2)  # times 1 / √(number of moved coordinates); ter Braak (2006)
LOCAL_FRACTION, MIN_WINDOW, MIN_WINDOW_SIZE = 0.5, 0.03, 8
REUSE_FRACTION, REUSE_JITTER, MEMORY_SIZE = 0.6, 0.2, 600
JITTER = 1e-3  # of the population's spread; keeps a move between duplicates from being zero

_MOVE_FIELDS = [("redraw", bool), ("scale", float), ("window", float), ("axis", int)]


@dataclass(frozen=True, eq=False)
class Population:
    """Points u (n, dim) in the unit cube, with the statistics that the moves need.

    Attributes:
        order: (n, dim), the row indices sorted by each coordinate; `ranks` is its inverse.
        spread: (dim,), the median distance between two points in each coordinate.
    """

    u: Floats
    order: Ints
    ranks: Ints
    spread: Floats

    @classmethod
    def from_points(cls, u: Floats, rng: np.random.Generator) -> Population:
        order = np.argsort(u, axis=0)
        distances = np.abs(wrap_difference(u - rng.permutation(u)))
        medians: Floats = np.median(distances, axis=0)
        min_spread: Floats = JITTER * distances.mean(axis=0)
        spread = np.maximum(medians, min_spread) + TINY
        return cls(u, order, np.argsort(order, axis=0), spread)


class AdaptiveMoves:
    """A source of moves, each of which changes a subset of the coordinates.

    A move redraws the subset from the prior, or adds the scaled difference of two other points.
    Those come from a window of ranks around the chain's start along one axis, so that they tend
    to share its mode. Accepted moves are used again, the more often the further they moved
    coordinates that other moves do not. That finds the subsets that must change together, such as
    a period and its phase, without relying on the order of the coordinates.
    """

    def __init__(self, dim: int) -> None:
        self._accepted = np.empty(0, dtype=[("subset", bool, (dim,)), *_MOVE_FIELDS])
        self._jumps = np.empty((0, dim))

    def propose(
        self, population: Population, starts: Ints, rng: np.random.Generator
    ) -> tuple[np.ndarray, Floats]:
        """Return a move and its step (m, dim) for each chain that began at the rows `starts`."""
        moves, (n_points, dim) = self._select(len(starts), rng), population.u.shape
        windows: Floats = (moves["window"] * n_points).clip(min=MIN_WINDOW_SIZE)
        offsets = np.rint(windows * (rng.random((2, len(starts))) - 0.5)).astype(int)
        ranks = (population.ranks[starts, moves["axis"]] + offsets) % n_points
        first, second = population.u[population.order[ranks, moves["axis"]]]
        uniform = rng.random((len(starts), dim)) - 0.5
        differences = moves["scale"][:, None] * wrap_difference(first - second)
        differences += JITTER * population.spread * uniform
        is_redrawn = moves["redraw"][:, None]
        steps: Floats = np.where(is_redrawn, uniform, differences)
        return moves, moves["subset"] * steps

    def record(self, moves: np.ndarray, steps: Floats, population: Population) -> Floats:
        """Store accepted moves, and return the sum (dim,) of their squared jumps.

        A jump counts as 1 if it is as long as the distance between independent points.
        """
        jumps = np.minimum((steps / population.spread) ** 2 / 2, 1)
        self._accepted = np.concatenate([self._accepted, moves])[-MEMORY_SIZE:]
        self._jumps = np.concatenate([self._jumps, jumps])[-MEMORY_SIZE:]
        return np.asarray(jumps.sum(axis=0))

    def _select(self, count: int, rng: np.random.Generator) -> np.ndarray:
        moves = self._generate(count, rng)
        if len(self._accepted):
            merits = np.cumsum(self._jumps @ (1 / (self._jumps.sum(axis=0) + 1)))
            rows = np.flatnonzero(rng.random(count) < REUSE_FRACTION)
            moves[rows] = self._accepted[
                np.searchsorted(merits, merits[-1] * rng.random(len(rows)))
            ]
            moves["scale"][rows] *= np.exp(REUSE_JITTER * rng.standard_normal(len(rows)))
        return moves

    def _generate(self, count: int, rng: np.random.Generator) -> np.ndarray:
        moves, dim = np.empty(count, self._accepted.dtype), self._jumps.shape[1]
        moves["redraw"] = rng.random(count) < REDRAW_FRACTION
        sizes = np.minimum(rng.geometric(SUBSET_STOP_PROBABILITY, count), dim)
        sizes[~moves["redraw"] & (rng.random(count) < ALL_COORDINATES_FRACTION)] = dim
        priorities = rng.random((count, dim)).argsort(axis=1)
        moves["subset"], moves["axis"] = priorities < sizes[:, None], priorities.argmin(axis=1)
        scales = OPTIMAL_SCALE / np.sqrt(sizes) * 10 ** rng.uniform(-SCALE_DECADES, 0, count)
        moves["scale"] = np.where(rng.random(count) < MODE_JUMP_FRACTION, 1, scales)
        moves["window"] = MIN_WINDOW ** (rng.random(count) * (rng.random(count) < LOCAL_FRACTION))
        return moves


def wrap_difference(difference: Floats) -> Floats:
    """Return the shortest equivalent of a difference between points on the unit torus."""
    return difference - np.rint(difference)
