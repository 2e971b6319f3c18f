"""Independent passes of the population search, repeated until they agree on where the mass is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from proxymix._exploration.moves import wrap_difference
from proxymix._exploration.population import PopulationSearch, WeightedPoints
from proxymix._exploration.symmetry import Symmetry
from proxymix._numerics.linalg import TINY
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.types import Floats, Mask

# Empirical; check changes with benchmarks/trust.py.
LOG_Z_UNCERTAINTY = 3.0  # nats; the passes' estimates are tempered by it when they are pooled
MAX_UNCONFIRMED_MASS = 0.12
CHAIN_GROWTH = 1.3  # from one pass to the next
TEST_POINT_COUNT, NEIGHBOUR_COUNT, REFERENCE_POINT_COUNT = 24, 3, 1500
MAX_VALLEY_DEPTH = 2.0  # nats, between two points of one mode
VALLEY_POSITION = 0.38  # not the midpoint, where the third of evenly spaced aliases would be
SUMMARY_POINT_COUNT = 512


@dataclass(frozen=True, eq=False)
class Exploration:
    """The results of independent searches.

    Attributes:
        searches: The samples around the modes of the local searches, then each population pass.
        symmetry: With the sort keys that suit the pooled points.
        n_chains: The size of the next pass.
        trusts_local: Whether the mass of the first search needs no confirmation.
        unconfirmed_mass: The fraction of the pooled mass that only one search found.
    """

    searches: tuple[WeightedPoints, ...]
    symmetry: Symmetry
    n_chains: int
    min_passes: int
    trusts_local: bool
    unconfirmed_mass: float = 1.0

    @property
    def n_passes(self) -> int:
        return len(self.searches) - 1

    @property
    def has_agreed(self) -> bool:
        return self.unconfirmed_mass < MAX_UNCONFIRMED_MASS

    @property
    def search_weights(self) -> Floats:
        log_z = np.array([search.log_z for search in self.searches])
        return normalize_log_weights(log_z / LOG_Z_UNCERTAINTY)

    def pool_points(self) -> WeightedPoints:
        """Return the canonical points of all searches, with log weights that sum to 0."""
        x, log_f, log_weights = map(np.concatenate, zip(*self.searches, strict=True))
        shifts = np.log(self.search_weights) - [search.log_z for search in self.searches]
        log_weights = log_weights + np.repeat(shifts, [len(each.x) for each in self.searches])
        keep = log_weights > -np.inf
        return WeightedPoints(self.symmetry.canonicalize(x[keep]), log_f[keep], log_weights[keep])


def run_pass(
    exploration: Exploration, search: PopulationSearch, rng: np.random.Generator
) -> Exploration:
    """Return `exploration` with one more pass, and with more chains for the next one."""
    searches = (*exploration.searches, search.run(exploration.n_chains, rng))
    exploration = replace(
        exploration, searches=searches, n_chains=round(CHAIN_GROWTH * exploration.n_chains)
    )
    typical = exploration.pool_points().resample(SUMMARY_POINT_COUNT, rng)
    exploration = replace(
        exploration, symmetry=exploration.symmetry.fit_labels(typical.x, search.periodic)
    )
    if exploration.n_passes < exploration.min_passes:
        return exploration
    return replace(
        exploration, unconfirmed_mass=_measure_unconfirmed_mass(exploration, search, rng)
    )


def _measure_unconfirmed_mass(
    exploration: Exploration, search: PopulationSearch, rng: np.random.Generator
) -> float:
    """Return the fraction of the pooled mass that a valley separates from all other searches."""
    searches = [
        each._replace(x=exploration.symmetry.canonicalize(each.x)) for each in exploration.searches
    ]
    unconfirmed, weights = 0.0, exploration.search_weights
    for index in range(int(exploration.trusts_local), len(searches)):
        if weights[index] > MAX_UNCONFIRMED_MASS / TEST_POINT_COUNT:
            others = [each for each in searches if each is not searches[index]]
            connected = _test_connection(searches[index], others, search, rng)
            unconfirmed += weights[index] * (1 - connected.mean())
    return float(unconfirmed)


def _test_connection(
    own: WeightedPoints,
    others: list[WeightedPoints],
    search: PopulationSearch,
    rng: np.random.Generator,
) -> Mask:
    """Return which of some typical points of `own` share a mode with a point of `others`.

    This is the hill-valley test (Ursem 1999), with the nearest points of a similar density.
    """
    x, log_f, _ = own.resample(TEST_POINT_COUNT, rng)
    u = search.scores.map_to_cube(x)
    other_x, other_log_f, _ = map(np.concatenate, zip(*others, strict=True))
    floor = np.quantile(log_f, 0.1) - MAX_VALLEY_DEPTH
    candidates = rng.permutation(np.flatnonzero(other_log_f > floor))[:REFERENCE_POINT_COUNT]
    if len(candidates) < NEIGHBOUR_COUNT:
        return np.zeros(len(x), dtype=bool)
    other_u = search.scores.map_to_cube(other_x[candidates])
    spread = np.median(np.abs(wrap_difference(u - np.roll(u, 1, axis=0))), axis=0) + TINY
    nearest = np.argsort(cdist(u / spread, other_u / spread, "cityblock"))[:, :NEIGHBOUR_COUNT]
    midpoints = (u[:, None] + VALLEY_POSITION * (other_u[nearest] - u[:, None])).reshape(
        -1, u.shape[1]
    )
    values = search.log_f(search.scores.map_from_cube(midpoints)[0]).reshape(nearest.shape)
    neighbour_log_f: Floats = other_log_f[candidates[nearest]]
    ends = neighbour_log_f.clip(max=log_f[:, None])
    return np.asarray((values > ends - MAX_VALLEY_DEPTH).any(axis=1))
