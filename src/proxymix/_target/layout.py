"""How a target's continuous coordinates become the parameters that the user's functions get.

Like `user_function`, this module is pickled by value, and uses nothing else from the package.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proxymix._utils.types import Floats

MAX_INTEGER = 2.0**52  # Beyond it, no float lies between two integers.


@dataclass(frozen=True, eq=False)
class Grid:
    """The values of a discrete parameter. Each has an index, and a cell of the points nearest it.

    The values are the ascending `values`, or else `offset` plus any integer.
    """

    offset: float = 0.0
    values: Floats | None = None

    @property
    def is_integer(self) -> bool:
        """Whether all the values are whole numbers."""
        values = self.offset if self.values is None else self.values
        return bool(np.all((np.mod(values, 1) == 0) & (np.abs(values) <= MAX_INTEGER)))

    @property
    def spacing(self) -> float:
        """The typical distance between two adjacent values."""
        return 1.0 if self.values is None else float(np.median(np.diff(self.values)))

    def find_indices(self, x: Floats) -> Floats:
        """Return the index of the value nearest to each element of `x`."""
        if self.values is None:
            return np.floor(x - self.offset + 0.5)
        return np.searchsorted(self._edges[1:-1], x, side="right").astype(float)

    def get_values(self, indices: Floats) -> Floats:
        return indices + self.offset if self.values is None else self.values[indices.astype(int)]

    def get_edges(self, indices: Floats) -> Floats:
        """Return the lower edge of each cell."""
        edges: Floats = (
            indices + self.offset - 0.5 if self.values is None else self._edges[indices.astype(int)]
        )
        return edges

    def get_cells(self, indices: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the lower edges, the values and the upper edges."""
        return self.get_edges(indices), self.get_values(indices), self.get_edges(indices + 1)

    def round(self, x: Floats) -> Floats:
        return self.get_values(self.find_indices(x))

    @cached_property
    def _edges(self) -> Floats:
        """The midpoints of the values. The first and the last cell are symmetric."""
        assert self.values is not None
        half_gaps = np.diff(self.values) / 2
        first, last = self.values[:1] - half_gaps[0], self.values[-1:] + half_gaps[-1]
        edges: Floats = np.concatenate([first, self.values[:-1] + half_gaps, last])
        return edges


@dataclass(frozen=True, eq=False)
class Layout:
    """The parameters of a model: a target's coordinates, some of them rounded, and fixed numbers.

    Attributes:
        names: The names of all the parameters, or None.
        fixed: The value of each fixed parameter, by its index among all the parameters.
        grids: The grid of each discrete parameter, by its index among the coordinates.
    """

    names: tuple[str, ...] | None = None
    fixed: Mapping[int, float] = field(default_factory=dict)
    grids: Mapping[int, Grid] = field(default_factory=dict)

    def round(self, x: Floats) -> Floats:
        """Return a copy of `x`, (n, dim), with each discrete coordinate at its nearest value."""
        rounded = x.copy()
        for j, grid in self.grids.items():
            rounded[:, j] = grid.round(x[:, j])
        return rounded

    def to_array(self, x: Floats) -> Floats:
        """Return all the parameters at `x`, (n, dim), as a new array."""
        if not (self.fixed or self.grids):
            return x.copy()
        return np.stack(self.to_columns(x), axis=1, dtype=float)

    def to_columns(self, x: Floats) -> list[NDArray[Any]]:
        """Return a new array, (n,), for each parameter. Integers have an integer type."""
        columns: list[NDArray[Any]] = list(x.T.copy())
        for j, grid in self.grids.items():
            columns[j] = grid.round(columns[j]).astype(int if grid.is_integer else float)
        for index, value in sorted(self.fixed.items()):
            columns.insert(index, np.full(len(x), value))
        return columns

    def drop_fixed[T](self, items: tuple[T, ...]) -> tuple[T, ...]:
        """Return those of `items`, one for each parameter, that belong to coordinates."""
        return tuple(item for index, item in enumerate(items) if index not in self.fixed)
