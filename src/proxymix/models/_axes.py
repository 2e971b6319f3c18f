"""The names and labels of the axes of a model's arrays, in a form that JSON can store."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from proxymix._utils.labels import Layout

type Dims = Mapping[str, Sequence[str | None]]
type Coords = Mapping[str, Any]


def describe_axes(shapes: Layout, dims: Dims, coords: Coords) -> dict[str, Any] | None:
    """Return the `axes` of `Draws` for the arrays of `shapes`, or None if none has a named axis.

    Args:
        shapes: The arrays in the draws.
        dims: The names of each array's axes; None leaves one unnamed. Other arrays are ignored.
        coords: The labels along each named axis. An axis without labels gets its indices.

    Raises:
        ValueError: If an array has fewer axes than names, or an axis has two different lengths.
    """
    axis_names: dict[str, list[str]] = {}
    lengths: dict[str, int] = {}
    for name in filter(dims.__contains__, shapes):
        given, shape = [dims[name]] if isinstance(dims[name], str) else dims[name], shapes[name]
        if len(given) > len(shape):
            raise ValueError(f"`dims` names the axes {given} of {name!r}, whose shape is {shape}.")
        padded = [*given, *[None] * (len(shape) - len(given))]
        axis_names[name] = [axis or f"{name}_dim_{j}" for j, axis in enumerate(padded)]
        for axis, length in zip(axis_names[name], shape, strict=True):
            labels = coords.get(axis)
            if lengths.setdefault(axis, length if labels is None else len(labels)) != length:
                raise ValueError(
                    f"The axis {axis!r} has length {lengths[axis]} in `coords` or another "
                    f"variable, but {length} in {name!r}."
                )
    labeled = {
        axis: _encode_labels(coords[axis]) for axis in lengths if coords.get(axis) is not None
    }
    return {"dims": axis_names, "coords": labeled, "lengths": lengths} if axis_names else None


def get_axes(axes: Mapping[str, Any] | None, shapes: Layout) -> tuple[Dims, Coords]:
    """Return ArviZ's `dims` and `coords` from a result of `describe_axes`.

    Of the arrays in `shapes`, only those that still have their whole shape are named.
    """
    axes = axes or {"dims": {}, "coords": {}, "lengths": {}}
    dims = {
        name: list(names)
        for name, names in axes["dims"].items()
        if shapes.get(name) == tuple(axes["lengths"][axis] for axis in names)
    }
    return dims, {axis: _decode_labels(labels) for axis, labels in axes["coords"].items()}


def _decode_labels(labels: Mapping[str, Any]) -> Any:
    values = list(labels["values"])
    return np.array(values).astype(labels["dtype"]) if "dtype" in labels else values


def _encode_labels(labels: Any) -> dict[str, Any]:
    """Keep numbers and strings, store times as integers with a dtype, and make the rest text."""
    import pandas as pd

    array = pd.Index(list(labels), tupleize_cols=False).to_numpy()
    if array.dtype.kind in "mM":
        return {"values": array.astype(np.int64).tolist(), "dtype": str(array.dtype)}
    return {"values": [v if isinstance(v, str | int | float) else str(v) for v in array.tolist()]}
