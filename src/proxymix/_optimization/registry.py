"""The minima found so far, and the choice of the starts of local searches."""

import numpy as np

from proxymix._optimization.local_search import (
    ROUNDING_FACTOR,
    VALUE_TOLERANCE,
    Minimum,
    find_local_minimum,
)
from proxymix._optimization.objective import CubeObjective
from proxymix._utils.types import Floats

# All empirical; check changes with benchmarks/optima.py. Lengths are in the unit cube.
MAX_DESIGN_SIZE = 4096
_MAX_CANDIDATES = 1024
_DEFAULT_RADIUS, _MIN_RADIUS = 0.01, 1e-4  # Of a local search's first step.
_HILL_VALLEY_FRACTIONS = np.array([[0.05], [0.3], [0.55], [0.8]])  # Of the line between two points.
_NEAR_BOUND_GRID = np.abs([0, 1] - np.logspace(-3, -15, 13)[:, None]).reshape(-1, 1)


class MinimumRegistry:
    """The distinct `minima` of `f`."""

    def __init__(self, f: CubeObjective) -> None:
        self.f = f
        self.minima: list[Minimum] = []
        self._x = np.empty((0, f.dim))
        self._design_values = np.empty(0)
        self._value_at_bound_search = np.inf

    @property
    def points(self) -> Floats:
        """The minima in the cube of `f`, (n, dim)."""
        return self.f.to_cube(self._x)

    @property
    def value_scale(self) -> float:
        """The median of the design's values minus the best; 1 if all finite values are equal."""
        finite_values = self._design_values[np.isfinite(self._design_values)]
        excesses = finite_values - self.f.evaluator.best_value
        return float(np.median(excesses[excesses > 0])) if excesses.any() else 1.0

    def has_unrefined_best(self) -> bool:
        """Return True if an evaluated point is significantly lower than every minimum."""
        lowest = min((minimum.value for minimum in self.minima), default=np.inf)
        return bool(self.f.evaluator.best_value < lowest - VALUE_TOLERANCE * self.value_scale)

    def refine_best(self) -> None:
        """Run a local search from the best point, if it is lower than every minimum."""
        if self.has_unrefined_best():
            start, value = self.f.to_cube(self.f.evaluator.best_x), self.f.evaluator.best_value
            self._search_from(start, value, _DEFAULT_RADIUS, known=self.points[:0])

    def search_near_bounds(self) -> None:
        """Move each coordinate of a new best point close to its bounds, which designs miss."""
        f, best_value = self.f, self.f.evaluator.best_value
        if best_value < self._value_at_bound_search - VALUE_TOLERANCE * self.value_scale:
            self._value_at_bound_search = best_value
            replaced = np.eye(f.dim, dtype=bool)[:, None]
            points = np.where(replaced, _NEAR_BOUND_GRID, f.to_cube(f.evaluator.best_x))
            if f(points.reshape(-1, f.dim)).min() < best_value:
                self.refine_best()

    def add_design(self, points: Floats, max_evals: float) -> None:
        """Evaluate space-filling `points`, update `value_scale`, and call `refine_candidates`."""
        values = self.f(points)
        self._design_values = np.append(self._design_values[-MAX_DESIGN_SIZE:], values)
        self.refine_candidates(points, values, max_evals)

    def refine_candidates(self, points: Floats, values: Floats, max_evals: float) -> None:
        """Search from the points that are lower than their neighbours, for about `max_evals`."""
        from scipy.spatial import KDTree

        if np.isinf(values).all():
            return
        stop = self.f.budget.n_used + max_evals
        all_points = np.concatenate([points, self.points])
        all_values = np.append(values, [minimum.value for minimum in self.minima])
        tree, n_neighbours = KDTree(all_points), min(2 + 2 * self.f.dim, len(all_points))
        rows = np.argsort(values)[: min(np.isfinite(values).sum(), _MAX_CANDIDATES)]
        distances, nearest = tree.query(points[rows], np.arange(1, n_neighbours + 1))
        is_candidate = values[rows] <= all_values[nearest].min(axis=1)
        radii = (np.max(distances, axis=1) / 4).clip(min=_MIN_RADIUS)
        for row, radius in zip(rows[is_candidate], radii[is_candidate], strict=True):
            if self.f.budget.n_used >= stop:
                break
            if self._find_basin(self.f, points[row], values[row]) is None:
                self._search_from(points[row], values[row], radius, known=self.points)

    def add(self, minimum: Minimum) -> None:
        """Record `minimum`. Of two in one basin, the lower is kept."""
        index = self._find_basin(minimum.objective, minimum.point, minimum.value, is_minimum=True)
        if index is None:
            self.minima.append(minimum)
            self._x = np.vstack([self._x, minimum.x])
        elif minimum.value < self.minima[index].value:
            self.minima[index], self._x[index] = minimum, minimum.x

    def _search_from(self, start: Floats, value: float, radius: float, known: Floats) -> None:
        if minimum := find_local_minimum(self.f, start, value, radius, self.value_scale, known):
            self.add(minimum)

    def _find_basin(
        self, cube: CubeObjective, point: Floats, value: float, is_minimum: bool = False
    ) -> int | None:
        """Return the nearest minimum's index, if the line between the two never rises.

        This is a strict form of Ursem's (1999) hill-valley test, in the coordinates of `cube`.
        The fitter's test ignores valleys below a fixed depth in log-density, which has no meaning
        for an objective of arbitrary scale.
        """
        if not self.minima:
            return None
        points = cube.to_cube(self._x)
        nearest = int(np.linalg.norm(points - point, axis=1).argmin())
        ends = [(value, point), (self.minima[nearest].value, points[nearest])]
        if value < ends[1][0] and not is_minimum:
            return None
        (low, low_point), (high, high_point) = sorted(ends, key=lambda end: end[0])
        line = high_point + _HILL_VALLEY_FRACTIONS * (low_point - high_point)
        between = self.f.evaluate(cube.to_user(line))
        profile, value_scale = np.concatenate([[high], between, [low]]), self.value_scale
        tolerance = ROUNDING_FACTOR * self.f.estimate_rounding(high, value_scale) * value_scale
        limits = profile[:1] if is_minimum else profile[:-1]
        return nearest if (profile[1:] <= limits + tolerance).all() else None
