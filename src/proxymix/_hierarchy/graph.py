"""Detection of the pairs of coordinates that interact in log f, from mixed differences.

Two sets of coordinates are conditionally independent if the change of log f on moving both is the
sum of the changes on moving each. An error here costs efficiency, and never biases log Z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from proxymix._utils.types import Floats, Ints, Mask

RELATIVE_TOLERANCE = 1e-12  # of |log f| + dim; some thousands of rounding errors
# All empirical.
FIRST_TEST_COUNT = 32  # distant points, which expose most mixtures
DISTANT_TOLERANCE = 1e-6  # the same far in the tails, where the terms of log f may cancel
SCREENED_COUNT = 5  # evenly spaced coordinates, of which two are likely to be in different groups
STEP_REDUCTION, MAX_STEP_REDUCTIONS = 0.1, 6
MAX_CHANGE_PER_DIM = 30.0  # of log f, when all coordinates move by their steps
MIN_NONADJACENT_PAIRS = 3  # among the neighbours of a hub; three groups have that many


@dataclass(frozen=True, eq=False)
class InteractionTest:
    """Tests at `point`, (dim,), where `log_f` is `value`, with a step for each coordinate."""

    log_f: Callable[[Floats], Floats]
    point: Floats
    value: float
    steps: Floats

    @classmethod
    def at_best_point(
        cls,
        log_f: Callable[[Floats], Floats],
        points: Floats,
        spread: Floats,
        rng: np.random.Generator,
    ) -> InteractionTest:
        """Return the test at the highest of `points` (n, dim), with random steps.

        They are so short that no term of log f hides another by its rounding error.
        """
        values, steps = log_f(points), spread * rng.uniform(0.5, 1, len(spread))
        point, value = points[values.argmax()], float(values.max())
        max_change = MAX_CHANGE_PER_DIM * len(point) + abs(value)
        for _ in range(MAX_STEP_REDUCTIONS):
            if (
                abs(log_f((point + (steps := STEP_REDUCTION * steps))[None])[0] - value)
                < max_change
            ):
                break
        return cls(log_f, point, value, steps)

    def has_independent_pair(self) -> bool:
        """Return whether any two of a few coordinates do not interact, in 15 evaluations."""
        dim = len(self.point)
        sets = np.eye(dim, dtype=bool)[np.linspace(0, dim - 1, SCREENED_COUNT).round().astype(int)]
        return not self._test_pairs(sets, np.array([*combinations(range(len(sets)), 2)])).all()

    def find_graph(self) -> Mask:
        """Return the adjacency matrix (dim, dim).

        Ranges of coordinates are halved, and only the halves of ranges that interact are tested.
        That costs about two evaluations for each edge and each coordinate.
        """
        dim, adjacency = len(self.point), np.zeros((1, 1), dtype=bool)
        for shift in reversed(range((dim - 1).bit_length())):
            labels = np.arange(dim) >> shift
            ranges = np.arange(labels[-1] + 1)
            is_possible = (adjacency | np.eye(len(adjacency), dtype=bool))[ranges // 2]
            pairs = np.argwhere(np.triu(is_possible[:, ranges // 2], 1))
            adjacency = np.zeros((len(ranges), len(ranges)), dtype=bool)
            adjacency[*pairs.T] = self._test_pairs(labels == ranges[:, None], pairs)
            adjacency |= adjacency.T
        return adjacency

    def holds_at(self, points: Floats, values: Floats, independent: Ints) -> bool:
        """Return whether the `independent` coordinates are so between `point` and all `points`.

        A mixture of densities is sparse where one term dominates, but not across two modes.

        Args:
            values: log f at `points`, (n,).
        """
        moves = self._make_moves(independent[::2], independent[1::2])
        for rows in np.split(np.arange(len(points)), [FIRST_TEST_COUNT]):
            corners = [self.log_f(np.where(move, self.point, points[rows])) for move in moves]
            if (self._compare_corners(corners, values[rows]) > DISTANT_TOLERANCE).any():
                return False
        return True

    def is_coupled_at(self, points: Floats, values: Floats, first: Ints, second: Ints) -> Mask:
        """Return at which `points` (n, dim) the coordinates `first` interact with `second`."""
        moves = self._make_moves(first, second)
        corners = [self.log_f(points + move * self.steps) for move in moves]
        return ~(self._compare_corners(corners, values) < RELATIVE_TOLERANCE)

    def _make_moves(self, first: Ints, second: Ints) -> Mask:
        """Return masks (3, dim) of each set of coordinates, and of their union."""
        moves = np.zeros((3, len(self.point)), dtype=bool)
        moves[0, first] = moves[1, second] = moves[2, first] = moves[2, second] = True
        return moves

    def _compare_corners(self, corners: list[Floats], values: Floats | float) -> Floats:
        """Return the mixed difference of log f after the three moves, relative to its terms."""
        first, second, both = corners
        magnitudes = abs(first) + abs(second) + np.abs(values) + len(self.point)
        differences: Floats = abs(first + second - both - values) / magnitudes
        return differences

    def _test_pairs(self, sets: Mask, pairs: Ints) -> Mask:
        """Return which `pairs` (m, 2) of the rows of `sets` (k, dim) interact."""
        singles = self.log_f(self.point + sets * self.steps)[pairs]
        blocks = np.array_split(pairs, len(pairs) // len(self.point) + 1)
        joint = np.concatenate(
            [self.log_f(self.point + sets[block].any(axis=1) * self.steps) for block in blocks]
        )
        return ~(self._compare_corners([*singles.T, joint], self.value) < RELATIVE_TOLERANCE)


def find_hubs(adjacency: Mask) -> Mask:
    """Return the coordinates that have several mutually independent neighbours."""
    edges = adjacency.astype(np.float32)
    degrees, adjacent_pairs = edges.sum(axis=1), (edges @ edges * edges).sum(axis=1) / 2
    is_hub: Mask = degrees * (degrees - 1) / 2 - adjacent_pairs >= MIN_NONADJACENT_PAIRS
    return is_hub
