"""Conversion between named arrays and flat columns: `theta` (2,) is theta[0], theta[1]."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from proxymix._utils.types import Floats

type Layout = Mapping[str, tuple[int, ...]]
"""The shape of each array, by name, in column order."""

_ELEMENT_PATTERN = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]")


def make_labels(layout: Layout) -> list[str]:
    """Return the name of each column."""
    return [
        f"{name}[{','.join(map(str, index))}]" if index else name
        for name, shape in layout.items()
        for index in np.ndindex(shape)
    ]


def count_columns(layout: Layout) -> int:
    """Return the total number of elements in the arrays."""
    return sum(map(math.prod, layout.values()))


def split_row(row: Any, layout: Layout) -> dict[str, Any]:
    """Split one flat row, of NumPy or a compatible library, into arrays by name."""
    arrays, start = {}, 0
    for name, shape in layout.items():
        stop = start + math.prod(shape)
        arrays[name], start = row[start:stop].reshape(shape), stop
    return arrays


def group_columns(points: Floats, names: Sequence[str]) -> dict[str, Floats]:
    """Return the columns of `points` (n, m) by name, joining complete arrays as (n, *shape)."""
    indices_by_name: dict[str, list[tuple[int, ...]]] = {}
    for match in filter(None, map(_ELEMENT_PATTERN.fullmatch, names)):
        indices_by_name.setdefault(match[1], []).append(tuple(map(int, match[2].split(","))))
    arrays = dict(zip(names, points.T, strict=True))
    for name, indices in indices_by_name.items():
        layout = {name: tuple(last + 1 for last in max(indices))}
        complete = count_columns(layout) == len(indices) and arrays.keys() >= set(
            make_labels(layout)
        )
        if complete and name not in arrays:
            columns = np.column_stack([arrays.pop(label) for label in make_labels(layout)])
            arrays[name] = columns.reshape(len(points), *layout[name])
    return arrays
