"""Conversion between the user's table and an array of floats."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proxymix._utils.types import Floats, Mask
from proxymix._validation.arrays import Names, as_array_with_missing
from proxymix._validation.frames import read_numeric_table


@dataclass(frozen=True, eq=False)
class Table:
    """A copy of an array or pandas object, its values `x` (n, d), and its column labels."""

    source: Any
    x: Floats
    labels: list[Hashable]
    names: Names

    @classmethod
    def from_data(cls, data: Any) -> Table:
        """Read `data`. NaN, None, `pandas.NA` and masked entries are missing."""
        is_pandas = hasattr(data, "iloc")
        table = read_numeric_table(
            data.to_frame() if is_pandas and data.ndim == 1 else data, "data"
        )
        x = np.array(as_array_with_missing(table.x, "data"))
        labels = list(table.labels or range(x.shape[1]))
        return cls(data.copy() if is_pandas else np.array(data), x, labels, table.names)

    @cached_property
    def is_missing(self) -> Mask:
        """The mask of missing values, (n, d)."""
        return np.isnan(self.x)

    def get_column_index(self, column: Hashable, subject: str = "`column`") -> int:
        """Return the index of the column with this label."""
        if column not in self.labels:
            raise ValueError(f"{subject} is {column!r}, but `data` has the columns {self.labels}.")
        return self.labels.index(column)

    def read_column(self, completion: Any, index: int) -> Floats:
        """Return column `index` of a completed table as floats, (n,)."""
        return np.asarray(completion, dtype=float).reshape(len(self.x), -1)[:, index]

    def make_completion(self, draws: Sequence[Floats]) -> Any:
        """Return a copy of `source`, with the missing values of each column taken from `draws`."""
        if isinstance(self.source, np.ndarray):
            table = self.source.astype(float if self.source.dtype == object else self.source.dtype)
            values = _round_to_dtype(np.concatenate(draws), table.dtype)
            table.T[self.is_missing.reshape(table.shape).T] = values
            return table
        table = self.source.copy()
        for column in np.flatnonzero(self.is_missing.any(axis=0)).tolist():
            rows, is_series = self.is_missing[:, column], table.ndim == 1
            dtype = table.dtype if is_series else table.dtypes.iloc[column]
            values = _round_to_dtype(draws[column], getattr(dtype, "numpy_dtype", dtype))
            table.iloc[rows if is_series else (rows, column)] = values
        return table


def _round_to_dtype(values: Floats, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = np.rint(values.clip(limits.min, np.nextafter(float(limits.max), 0)))
    return values.astype(dtype)
