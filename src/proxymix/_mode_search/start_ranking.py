"""Selection of the design points that most likely lie in the basin of an unknown mode.

A local search costs about 7 (dim + 2) evaluations, so only a few points can have one. In an unknown
basin, log f is higher than the known modes predict, which cheaper tests can detect.
"""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from proxymix._mode_search.objective import Objective
from proxymix._mode_search.registry import ModeRegistry
from proxymix._utils.types import Floats, Ints, Mask

# All empirical; check changes with benchmarks/modes.py. The first four are log ratios of the actual
# to the predicted deficit of log f.
EXPLAINED_TOLERANCE = 0.01
MIN_STEEP_RATIO = 0.7
MAX_STEEP_RATIO = 5.0  # above it, a search is expensive
# If this fraction of the points is below this ratio, the Gaussians are far too narrow.
UNRELIABLE_RATIO, UNRELIABLE_FRACTION = -2.5, 0.08
NEIGHBOUR_BLOCK_SIZE = 520
RAY_POSITIONS = np.array([0.5, 0.9])  # between a mode and a point


class StartRanker:
    """Design points x (n, dim) with log f there, and the results of the tests on them so far."""

    def __init__(self, x: Floats, values: Floats, objective: Objective) -> None:
        self.x, self.values, self._objective = x, values, objective
        self._kinks: dict[tuple[int, int], float] = {}

    def select_starts(
        self, registry: ModeRegistry, is_unused: Mask, n_tested: int, n_starts: int
    ) -> Ints:
        """Return up to `n_starts` unused rows whose values the known modes do not explain.

        Two free criteria choose `n_tested` points for the kink test: log f is above the Gaussians'
        prediction, and the point is far from any higher one. The points furthest below the
        prediction are tested too, since another mode dominates first where a curved one decreases
        fastest. Where the Gaussians are far too narrow, as in a funnel's neck, all the criteria
        select one region, so half of the starts are then spread evenly over the values of log f.
        """
        ratios_by_mode = registry.compare_deficits(self.x, self.values)
        all_ratios = ratios_by_mode.max(axis=0)
        rows = np.flatnonzero(is_unused & (np.abs(all_ratios) > EXPLAINED_TOLERANCE))
        if not len(rows):
            return rows
        ratios = np.minimum(all_ratios[rows], MAX_STEEP_RATIO)
        penalties = np.maximum(all_ratios[rows] / MAX_STEEP_RATIO - 1, 0)
        isolation = self._measure_isolation(registry)[rows]
        scores = (_log_rank(ratios) + _log_rank(-isolation)) / 2 + penalties
        steepest = np.argsort(np.where(penalties > 0, 0.0, -ratios))[: 2 * n_tested // 3]
        steepest = steepest[ratios[steepest] > MIN_STEEP_RATIO]
        chosen = np.union1d(np.argsort(scores)[:n_tested], steepest)
        tested = rows[chosen]
        nearest_modes = np.argsort(-ratios_by_mode[:, tested], axis=0)[:2]
        kink_ranks = _log_rank(-self._measure_kinks(registry, tested, nearest_modes))
        by_kink = tested[np.argsort(penalties[chosen] + kink_ranks)][: n_starts // 4]
        by_score = tested[np.argsort(scores[chosen] + 2 * kink_ranks)]
        is_unreliable = np.quantile(all_ratios, UNRELIABLE_FRACTION) < UNRELIABLE_RATIO
        n_spread = n_starts // 2 if is_unreliable else 0
        positions = (np.arange(n_spread) + 0.5) * len(rows) // max(n_spread, 1)
        spread = rows[np.argsort(self.values[rows])[positions.astype(int)]]
        return np.array(list(dict.fromkeys([*spread, *by_kink, *by_score]))[:n_starts])

    def _standardize(self, x: Floats) -> Floats:
        domain = self._objective.domain
        return np.arcsinh((x - domain.centre) / domain.scale / 2)

    @cached_property
    def _distances_to_higher(self) -> Floats:
        """Each point's distance to the nearest higher one in its block."""
        distances, n_blocks = [], -(-len(self.x) // NEIGHBOUR_BLOCK_SIZE)
        for rows in np.array_split(np.arange(len(self.x)), n_blocks):
            points, values = self._standardize(self.x[rows]), self.values[rows]
            is_higher = values > values[:, None]
            distances.append(cdist(points, points).min(axis=1, where=is_higher, initial=np.inf))
        return np.concatenate(distances)

    def _measure_isolation(self, registry: ModeRegistry) -> Floats:
        modes = self._standardize(np.array([mode.x for mode in registry.modes]))
        to_mode = cdist(self._standardize(self.x), modes).min(axis=1)
        return np.asarray(np.minimum(self._distances_to_higher, to_mode))

    def _measure_kinks(self, registry: ModeRegistry, rows: Ints, modes: Ints) -> Floats:
        """Return how far the deficit is from a power of the distance, on rays from `modes` (m, n).

        A ray that crosses into another mode's basin has a kink. Each point gets its smallest.
        """
        pairs = [(int(k), int(i)) for each in modes for k, i in zip(each, rows, strict=True)]
        if untested := [pair for pair in pairs if pair not in self._kinks]:
            k, i = np.array(untested).T
            origins = np.array([mode.x for mode in registry.modes])[k]
            rays = registry.domain.subtract(self.x[i], origins)
            along = self._objective(origins + RAY_POSITIONS[:, None, None] * rays)
            values = np.vstack([along, self.values[i]])
            deficits = np.maximum(registry.log_densities[k, 0] - values, 1e-9)
            powers = np.log(deficits[:2] / deficits[2]) / np.log(RAY_POSITIONS)[:, None]
            kinks = np.abs(powers[1] - powers[0]) / np.maximum(powers[0], 3) ** 2
            self._kinks.update(zip(untested, np.nan_to_num(kinks, nan=1e9), strict=True))
        return np.asarray(
            np.reshape([self._kinks[pair] for pair in pairs], modes.shape).min(axis=0)
        )


def _log_rank(values: Floats) -> Floats:
    return np.log1p(np.argsort(np.argsort(values)))
