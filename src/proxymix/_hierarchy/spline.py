"""Interpolation between scattered points by a cubic polyharmonic spline (Duchon 1977).

This is not SciPy's `RBFInterpolator`, which does not expose the spline's roughness.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxymix._utils.types import Floats

EXTRAPOLATION = 0.25  # of the range of the nodes, on each side; empirical
SMOOTHING = 1e-8  # in units of `scales` cubed; keeps the equations regular if two nodes coincide


@dataclass(frozen=True, eq=False)
class Spline:
    """The linear map from values at `nodes` (m, p) to values elsewhere, in units of `scales`."""

    nodes: Floats
    scales: Floats

    @property
    def roughness(self) -> Floats:
        """The matrix K (m, m) for which vᵀ K v is the roughness of the spline through v."""
        return self._coefficients[: len(self.nodes)]

    def compute_weights(self, points: Floats) -> Floats:
        """Return the weight of each node's value at each point, (n, m)."""
        weights: Floats = self._compute_basis(points) @ self._coefficients
        return weights

    def clip(self, points: Floats) -> Floats:
        """Return the points moved into the box in which extrapolation is reliable."""
        low, high = self.nodes.min(axis=0), self.nodes.max(axis=0)
        return points.clip(low - EXTRAPOLATION * (high - low), high + EXTRAPOLATION * (high - low))

    def compute_linear_basis(self, points: Floats) -> Floats:
        """Return 1 and the scaled coordinates, (n, p + 1)."""
        return np.column_stack([np.ones(len(points)), (points - self.nodes[0]) / self.scales])

    def _compute_basis(self, points: Floats) -> Floats:
        squares = sum(
            np.square((x[:, None] - centres) / scale)
            for x, centres, scale in zip(points.T, self.nodes.T, self.scales, strict=True)
        )
        return np.hstack([squares * np.sqrt(squares), self.compute_linear_basis(points)])

    @cached_property
    def _coefficients(self) -> Floats:
        count, basis = len(self.nodes), self._compute_basis(self.nodes)
        system = np.zeros((basis.shape[1],) * 2)
        system[:count], system[:, :count] = basis, basis.T
        system[np.diag_indices(count)] += SMOOTHING
        return np.asarray(np.linalg.solve(system, np.eye(len(system), count)))
