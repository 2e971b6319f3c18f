"""The searches for a second mode, which a hierarchical proposal would not cover."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from proxymix._hierarchy.forest import Forest
from proxymix._hierarchy.nodes import Approximation, select_farthest
from proxymix._hierarchy.search import ascend_marginal
from proxymix._hierarchy.variational import Gaussians, VariationalProblem
from proxymix._mode_search.initial_design import Design
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/modes.py.
HIGH_START_COUNT, HIGH_CANDIDATE_COUNT, MAX_SUSPECTS = 3, 32, 3
INITIAL_WIDTH = 0.1  # of the known mode's, so that the first derivatives are local
JOINT_TOLERANCE = 2.0  # the KL divergence of the last Newton step
LOW_START_LEVELS = np.array([0.5, 0.85])  # the fraction of the design that is higher
AXIS_LEVELS, AXIS_OFFSETS = (np.arange(8) + 0.5) / 8, np.array([-7.0, -4.0, -2.0, 2.0, 4.0, 7.0])
MIN_RISE, MAX_AXIS_STARTS, MAX_PEAK_OFFSET = 0.5, 4, 3.0  # nats, count, standard deviations
MAX_KNOWN_DEFICIT, MAX_KNOWN_ERROR = 4.0, 0.5  # nats, for a search to have reached the known mode
NEGLIGIBLE_DEFICIT, MAX_NEGLIGIBLE_OPTIMA = 20.0, 1


@dataclass(frozen=True, eq=False)
class ModeSearch:
    """Local searches that are compared with the approximation `known` to `problem`.

    Attributes:
        joint_forest: The forest in which no coordinate is fixed.
        scales: The longest useful step of each coordinate.
    """

    problem: VariationalProblem
    joint_forest: Forest
    known: Approximation
    scales: Floats

    def is_unimodal(
        self, design: Design, starts: Floats, suspects: Floats, weights: Floats
    ) -> bool:
        """Return whether all searches reach `known`, or else a point of negligible density.

        They run from high design points that are far apart, from low ones, and from where log f
        rises along an axis. Negligible ends from the high points show a rugged target.

        Args:
            starts: The user's points, (n, dim), which are searched from too.
            suspects: Points where another mode may dominate, highest first.
            weights: The importance of each coordinate in the distance between design points.
        """
        unconstrain = self.problem.density.unconstrain
        y = unconstrain(design.x[np.argsort(-design.log_f)[: design.is_usable.sum()]])
        ranks = y[:HIGH_CANDIDATE_COUNT].argsort(axis=0).argsort(axis=0) * weights
        rows = select_farthest(ranks, ranks[:1], np.ones(len(ranks)), HIGH_START_COUNT - 1)
        deficits = np.array([self._search_marginal(point) for point in y[[0, *rows]]])
        if (deficits < np.inf).sum() > MAX_NEGLIGIBLE_OPTIMA:
            return False
        low = y[(LOW_START_LEVELS * len(y)).astype(int)]
        given = unconstrain(np.vstack([starts, suspects[:MAX_SUSPECTS]]))
        points = np.vstack([given, low, _find_rises(self.problem, self.known, y)])
        others = map(self._search_jointly, points)
        return all(deficit > NEGLIGIBLE_DEFICIT for deficit in chain(deficits, others))

    def _search_jointly(self, point: Floats) -> float:
        """Move all coordinates at once first, as a line search can step over a narrow mode."""
        sds = self.problem.forest.get_diagonal(self.known.nodes.factors)[0]
        factors = INITIAL_WIDTH * sds[:, None] * self.joint_forest.identity
        start = Gaussians.from_factors(point[None], factors)
        joint = VariationalProblem(self.problem.density, self.joint_forest)
        end = joint.fit(start, JOINT_TOLERANCE)
        sds = self.joint_forest.get_diagonal(end.factors)
        return self._search_marginal(end.means[0], sds[..., None] * self.problem.forest.identity)

    def _search_marginal(self, point: Floats, factors: Floats | None = None) -> float:
        """Return how far below `known` a search ends; inf if it reaches `known` or fails."""
        known, highest = self.known, self.known.nodes.log_masses.max()
        factors = known.nodes.factors[0] if factors is None else factors
        start = Gaussians.from_factors(point[None], factors)
        for gaussian, _ in ascend_marginal(self.problem, start, self.scales, highest):
            deficit = float(highest - gaussian.log_masses[0])
            is_high = deficit < MAX_KNOWN_DEFICIT + known.marginal.dim
            if is_high and known.measure_errors(gaussian)[0] < MAX_KNOWN_ERROR:
                return np.inf
        return deficit


def _find_rises(problem: VariationalProblem, known: Approximation, samples: Floats) -> Floats:
    """Return the highest points on the axes through the mode that a valley separates from it."""
    mode, sds = known.nodes.means[0], np.linalg.norm(known.nodes.factors[0], axis=1)
    grids = np.quantile(samples, AXIS_LEVELS, axis=0), mode + np.outer(AXIS_OFFSETS, sds)
    positions, identity = np.sort(np.vstack(grids), axis=0), np.eye(len(mode), dtype=bool)
    values = np.array([problem.density(np.where(identity, row, mode)) for row in positions])
    # The mode of the marginal is not that of a slice, whose peak is the highest point near it.
    near = np.where(abs(positions - mode) < MAX_PEAK_OFFSET * sds, values, -np.inf)
    peaks = positions[near.argmax(axis=0), np.arange(len(mode))]
    above = np.minimum.accumulate(np.where(positions > peaks, values, np.inf))
    below = np.minimum.accumulate(np.where(positions < peaks, values, np.inf)[::-1])[::-1]
    risen = np.where(values > np.minimum(above, below) + MIN_RISE, values, -np.inf)
    axes = np.argsort(-risen.max(axis=0))[
        : min(np.isfinite(risen).any(axis=0).sum(), MAX_AXIS_STARTS)
    ]
    return np.where(identity[axes], positions[risen.argmax(axis=0)[axes], axes, None], mode)
