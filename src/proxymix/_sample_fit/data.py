"""Conversion of an array or a data frame, and its weights, to a validated data set."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._em.data import Dataset
from proxymix._em.missing import IncompleteDataset
from proxymix._numerics.weights import effective_sample_size
from proxymix._utils.types import Floats
from proxymix._validation.arrays import Names, as_vector
from proxymix._validation.frames import align_rows, get_row_index, read_numeric_table

MAX_ABS_VALUE = 1e140
"""Beyond it, sums of squares come near to overflow."""

_MAX_COLUMNS = 2000  # One covariance then takes 32 MB.
_MAX_COUNT = 2.0**52  # Every float above it is an integer.
# Repeats are merged in any small table, and in a larger one if a probe has many. Empirical.
_SMALL_TABLE_SIZE, _MAX_SORTED_SIZE, _PROBE_ROWS = 20_000, 2**23, 200


def read_table(samples: Any) -> tuple[Floats, Names]:
    """Return the values (n, d) of `samples`, and a data frame's column names."""
    table = read_numeric_table(samples, "samples")
    if table.x.shape[1] > _MAX_COLUMNS:
        raise ValueError(
            f"`samples` has {table.x.shape[1]:,} columns, and the limit is {_MAX_COLUMNS:,}; "
            "pass one point per row, or reduce the dimension first."
        )
    return table.x, table.names


def read_weights(weights: ArrayLike | None, n: int, argument: str = "weights") -> Floats | None:
    """Return `weights` (n,), scaled to sum to the effective number of independent rows.

    Integers are counts, and are not scaled. Other weights sum to their effective sample size.
    """
    if weights is None:
        return None
    values = as_vector(weights, n, argument)
    if (values < 0).any() or not values.any():
        raise ValueError(
            f"`{argument}` must be positive or zero, and not all zero; its minimum is "
            f"{values.min():g}."
        )
    if values.max() < _MAX_COUNT and not (values % 1).any():
        return values.copy()
    values = values / values.max()
    return np.asarray(values * (effective_sample_size(values) / values.sum()))


def read_dataset(samples: Any, weights: ArrayLike | None) -> tuple[Dataset, Names]:
    """Return the weighted rows of `samples`, and a data frame's column names."""
    x, names = read_table(samples)
    weights = align_rows(weights, get_row_index(samples), "weights")
    return merge_repeats(make_dataset(x, read_weights(weights, len(x)), names)), names


def read_complete_dataset(samples: Any, weights: ArrayLike | None) -> tuple[Dataset, Names]:
    """Call `read_dataset`, and raise ValueError if a value is missing."""
    data, names = read_dataset(samples, weights)
    if isinstance(data, IncompleteDataset):
        raise ValueError("`samples` has missing values (NaN); drop or impute those rows first.")
    return data, names


def make_dataset(x: Floats, weights: Floats | None, names: Names = None) -> Dataset:
    """Validate `x` (n, d), and drop the rows that have zero weight or no observed value."""
    if weights is not None and not weights.all():
        x, weights = x[weights > 0], weights[weights > 0]
    minimum, maximum = float(x.min()), float(x.max())
    is_incomplete = np.isnan(minimum)
    if is_incomplete:
        observed = ~np.isnan(x)
        if not observed.any(axis=0).all():
            empty = get_column_names(np.flatnonzero(~observed.any(axis=0)), names)
            raise ValueError(f"The columns {empty} of `samples` have no values; drop them.")
        kept = observed.any(axis=1)
        x, weights = x[kept], None if weights is None else weights[kept]
        minimum, maximum = float(np.nanmin(x)), float(np.nanmax(x))
    if max(-minimum, maximum) > MAX_ABS_VALUE:
        row, column = np.argwhere(np.abs(x, dtype=float) > MAX_ABS_VALUE)[0]
        raise ValueError(
            f"`samples` has {x[row, column]} in column {get_column_names([column], names)[0]!r}; "
            f"values must be finite and below {MAX_ABS_VALUE}. Mark a missing value with NaN."
        )
    return (IncompleteDataset if is_incomplete else Dataset)(x, weights)


def merge_repeats(data: Dataset) -> Dataset:
    """Replace repeated rows by counts, if the table is small or consists mostly of repeats.

    Rows with importance weights stay separate, because their ties reveal point masses.
    """
    if data.x.size > _MAX_SORTED_SIZE or not data.has_counts:
        return data
    if data.x.size > _SMALL_TABLE_SIZE:
        probe = data.x[:: 1 + len(data) // _PROBE_ROWS]
        if len({row.tobytes() for row in probe}) >= len(probe) / 2:
            return data
    order = np.lexsort(data.x.T[::-1])
    x = data.x[order].astype(float)
    starts = np.flatnonzero(np.concatenate([[True], (x[1:] != x[:-1]).any(axis=1)]))
    return type(data)(x[starts], np.add.reduceat(data.counts[order], starts))


def count_distinct_rows(data: Dataset, limit: int) -> int:
    """Return the number of distinct rows, or `limit` if there are more."""
    if len(np.unique(data.x[: 4 * limit, 0])) >= limit:
        return limit
    distinct: set[bytes] = set()
    for row in data.x:
        distinct.add((row + 0.0).tobytes())  # The sum turns −0 into 0.
        if len(distinct) == limit:
            break
    return len(distinct)


def get_column_names(columns: Iterable[Any], names: Names) -> list[str | int]:
    """Return the names of the `columns`, or their indices if there are no `names`."""
    return [names[column] if names else int(column) for column in columns]
