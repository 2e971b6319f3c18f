"""The argument of a user's function of the draws."""

from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from typing import Any, Self

import numpy as np

from proxymix._utils.types import Floats


class NamedPoints(np.ndarray[Any, np.dtype[np.float64]]):
    """A copy of `points`, (n, dim), that also maps names to `columns`, each (n,), like a dict.

    Both `p[:, 0]` and `p["rate"]` work, as do `f(**p)` and `dict(p)`. Indexing and arithmetic
    return plain arrays.
    """

    _columns: Mapping[str, Floats] = {}

    def __new__(cls, points: Floats, columns: Mapping[str, Floats]) -> Self:
        self = points.copy().view(cls)
        self._columns = {name: column.copy() for name, column in columns.items()}
        return self

    def __getitem__(self, key: Any) -> Any:
        return get_column(self._columns, key) if isinstance(key, str) else np.asarray(self)[key]

    def __contains__(self, key: object) -> bool:
        return key in (self._columns if isinstance(key, str) else np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def keys(self) -> KeysView[str]:
        return self._columns.keys()

    def values(self) -> ValuesView[Floats]:
        return self._columns.values()

    def items(self) -> ItemsView[str, Floats]:
        return self._columns.items()

    def get(self, name: str, default: Any = None) -> Any:
        return self._columns.get(name, default)


def get_column(columns: Mapping[str, Floats], name: str) -> Floats:
    """Return `columns[name]`, or raise a `KeyError` that lists the names."""
    if name not in columns:
        raise KeyError(f"There is no column {name!r}; the names are {list(columns)}.")
    return columns[name]
