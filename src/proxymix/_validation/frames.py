"""Conversion of data frames to arrays, and alignment of pandas objects by their labels."""

import reprlib
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from proxymix._utils.types import Floats
from proxymix._validation.arrays import MAX_DIMENSION, Names, check_count

type Labels = tuple[Hashable, ...] | None


class NumericTable(NamedTuple):
    """Values `x` (n, d), with NaN where one is missing, and a data frame's column labels."""

    x: Floats
    labels: Labels

    @property
    def names(self) -> Names:
        """The labels, if all are strings and so can name a mixture's coordinates."""
        names = tuple(label for label in self.labels or () if isinstance(label, str))
        return names if names == self.labels else None


def read_numeric_table(
    data: Any, argument: str, columns: Sequence[Hashable] | None = None
) -> NumericTable:
    """Convert an array (n, d) or (n,), a series, or the `columns` of a data frame to floats.

    NaN, None, `pandas.NA` and masked entries become NaN; infinite values are kept. A float32 or
    float64 array is not copied, so it may be memory-mapped.

    Raises:
        ValueError: If `data` is empty, or a column is absent, repeated or not numeric.
    """
    x: Floats | None
    if hasattr(data, "columns"):
        labels = tuple(data.columns if columns is None else columns)
        x = _read_columns(data, labels, argument)
    else:
        labels, x = None, _to_floats(data)
    if x is None:
        raise ValueError(f"`{argument}` must hold real numbers; got {reprlib.repr(data)}.")
    if x.ndim not in (1, 2) or not x.size:
        raise ValueError(
            f"`{argument}` has shape {x.shape}, expected (n, dim) with one point per row. "
            "Join MCMC chains with `reshape(-1, dim)`."
        )
    return NumericTable(x[:, None] if x.ndim == 1 else x, labels)


def _read_columns(frame: Any, labels: tuple[Hashable, ...], argument: str) -> Floats:
    check_count(len(labels), 0, f"len({argument}.columns)", MAX_DIMENSION)
    counts = Counter(frame.columns)
    if absent := [label for label in labels if not counts[label]]:
        raise ValueError(
            f"`{argument}` lacks the columns {reprlib.repr(absent)}; "
            f"it has {reprlib.repr(list(counts))}."
        )
    if repeated := [label for label in dict.fromkeys(labels) if counts[label] > 1]:
        raise ValueError(
            f"`{argument}` has columns with the same name: {reprlib.repr(repeated)}; rename them."
        )
    values = [_to_floats(frame[label]) for label in labels]
    if invalid := [label for label, column in zip(labels, values, strict=True) if column is None]:
        raise ValueError(
            f"The columns {reprlib.repr(invalid)} of `{argument}` are not numeric. Encode "
            "categories with `pandas.get_dummies(..., drop_first=True)`, and drop identifiers "
            "and dates or move them into the index."
        )
    return np.array(values, dtype=float).T


def _to_floats(values: Any) -> Floats | None:
    """Return `values` as floats, or None if they are not real numbers."""
    if hasattr(values, "iloc"):
        if values.dtype.kind not in "biuf" and values.dtype != object:
            return None
        values = values.to_numpy(object if values.dtype == object else float, na_value=np.nan)
    try:
        array = np.asarray(values)
        has_text = array.dtype == object and any(isinstance(v, str | bytes) for v in array.flat)
        if values is None or has_text or array.dtype.kind not in "biufO":
            return None
        array = array if array.dtype in (np.float32, np.float64) else array.astype(float)
    except TypeError, ValueError:
        return None
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def get_row_index(value: Any) -> Any:
    """Return the index of a data frame or a series, or None for any other type."""
    return value.index if hasattr(value, "iloc") else None


def align_rows(value: Any, index: Any, argument: str) -> Any:
    """Reorder a series or a data frame to `index`; return any other type unchanged."""
    own_index = get_row_index(value)
    if own_index is None or index is None or own_index.equals(index):
        return value
    if (
        len(own_index) == len(index)
        and own_index.is_unique
        and index.is_unique
        and index.isin(own_index).all()
    ):
        return value.reindex(index)
    raise ValueError(
        f"The index of `{argument}` does not match that of the rows it goes with, one to one; "
        "give both the same index, or pass an array to match them by position."
    )


def get_axis_labels(value: Any, axis: int) -> Labels:
    """Return a pandas object's labels along `axis`, or None if they are 0, 1, 2, ..."""
    if not hasattr(value, "iloc"):
        return None
    labels = tuple(value.axes[axis])
    return None if labels == tuple(range(len(labels))) else labels


def get_column_labels(value: Any) -> Labels:
    """Return a data frame's column labels, or None for any other type."""
    return get_axis_labels(value, 1) if hasattr(value, "columns") else None


def reorder_by_labels(
    value: Any, labels: Labels, argument: str, axes: tuple[int, ...] = (0, -1)
) -> Any:
    """Reorder a pandas object along `axes` to `labels`, which must be a permutation of its own."""
    for axis in axes:
        own_labels = get_axis_labels(value, axis)
        if own_labels is None or labels is None or own_labels == labels:
            continue
        if set(own_labels) != set(labels) or not len(own_labels) == len(labels) == len(
            set(own_labels)
        ):
            raise ValueError(
                f"`{argument}` has the labels {reprlib.repr(list(own_labels))}, expected "
                f"{reprlib.repr(list(labels))}; relabel it, or pass an array to match by position."
            )
        value = value.take([own_labels.index(label) for label in labels], axis=axis % value.ndim)
    return value


def check_same_order(first: Labels, second: Labels, subject: str) -> None:
    """Raise `ValueError` if the two label lists overlap but are not equal."""
    if first and second and first != second and not set(first).isdisjoint(second):
        raise ValueError(
            f"{subject} are labelled {reprlib.repr(list(first))} and {reprlib.repr(list(second))}; "
            "put them in one order, or pass arrays to match them by position."
        )


def get_output_labels(A: Any, matrix: Floats, inputs: Labels, *others: Any) -> Labels:
    """Return the labels of the rows of `A`, or else those of the first of `others` that has any.

    A row that selects exactly one of the coordinates `inputs` may take that coordinate's name.
    """
    if np.ndim(A) == 2 and (row_labels := get_axis_labels(A, 0)):
        return row_labels
    if len(matrix) == 1:
        return None
    candidates = (get_axis_labels(other, 0) or getattr(other, "names", None) for other in others)
    labels: Labels = next((labels for labels in candidates if isinstance(labels, tuple)), None)
    if labels is None or inputs is None:
        return labels
    if (np.count_nonzero(matrix, axis=1) == 1).all():
        selected_names = tuple(inputs[j] for j in np.nonzero(matrix)[1])
        if set(selected_names) == set(labels):
            return selected_names
    if set(labels) == set(inputs):
        check_same_order(inputs, labels, "The coordinates and the rows of `A`")
    return labels


def align_parameters(
    weights: Any, means: Any, covariances: Any, names: Labels
) -> tuple[Any, Any, Any]:
    """Reorder a mixture's pandas parameters to one order of components and of coordinates."""
    index = get_row_index(weights) if get_row_index(means) is None else means.index
    weights = align_rows(weights, index, "weights")
    covariances = align_rows(covariances, index, "covariances")
    parts = [*_list_labelled_parts(means), *_list_labelled_parts(covariances)]
    labels = names or next(filter(None, (get_axis_labels(part, -1) for part in parts)), None)
    if hasattr(means, "columns"):
        means = reorder_by_labels(means, labels, "means", axes=(1,))
    elif isinstance(means, list | tuple):
        means = [reorder_by_labels(mean, labels, "means") for mean in means]
    if isinstance(covariances, list | tuple):
        covariances = [reorder_by_labels(part, labels, "covariances") for part in covariances]
    return weights, means, covariances


def _list_labelled_parts(value: Any) -> list[Any]:
    """Return the parts of a parameter whose last axis runs over coordinates."""
    if isinstance(value, list | tuple):
        return list(value)
    return [value] if hasattr(value, "columns") else []
