"""Parsing and validating the arguments that describe a target's coordinates."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from proxymix._numerics.bounds import Box
from proxymix._target.layout import Layout
from proxymix._utils.types import Floats, Mask
from proxymix._validation.arrays import Names, check_dim


def parse_names(names: Sequence[str] | None, argument: str = "names") -> Names:
    """Return distinct strings as a tuple, or None."""
    if names is None:
        return None
    items = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in items) or len(set(items)) < len(items):
        raise ValueError(f"`{argument}` must be distinct strings, one per column; got {names!r}.")
    return items


def _format_coordinate(names: Names, index: int) -> str:
    """Return a coordinate's name or index, for a message."""
    return f"coordinate {index}" if names is None else repr(names[index])


def parse_bounds(bounds: Any, names: Names) -> Floats | None:
    """Return limits, (dim, 2), from pairs in order or by name; None means unbounded."""
    if bounds is None:
        return None
    if isinstance(bounds, Mapping):
        bounds = [
            bounds.get(name, (None, None)) for name in _check_known_names(bounds, names, "bounds")
        ]
    pairs = np.atleast_2d(np.array(bounds, dtype=object))
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"`bounds` must be one (low, high) per coordinate; got {bounds!r}.")
    limits = _as_floats(np.where(np.equal(pairs, None), [-np.inf, np.inf], pairs), "bounds")
    for j in np.flatnonzero(~(limits[:, 0] < limits[:, 1])):
        raise ValueError(
            f"`bounds` of {_format_coordinate(names, int(j))} are {tuple(limits[j].tolist())}; "
            "give (low, high) with low < high, and None for no limit."
        )
    return limits


def parse_start(start: Any, layout: Layout, dim: int | None) -> Floats | None:
    """Return points, (m, dim), from one or several, given as arrays or by name."""
    if start is None:
        return None
    if hasattr(start, "keys"):
        start = _order_by_name(start, layout)
    elif isinstance(start, Sequence) and any(hasattr(point, "keys") for point in start):
        start = [_order_by_name(point, layout) for point in start]
    points = _as_floats(start, "start")
    if points.size == 0:
        return None
    if points.ndim > 2:
        raise ValueError(f"`start` has shape {points.shape}; give (dim,) or (points, dim).")
    if layout.fixed and points.shape[-1:] == (len(layout.names or ()),):
        points = np.delete(points, list(layout.fixed), axis=-1)
    return points.reshape(-1, 1) if dim == 1 and points.ndim < 2 else np.atleast_2d(points)


def infer_dim(**sizes: int | None) -> int | None:
    """Return the number of coordinates that the arguments imply, or None if all are None."""
    given = {key: check_dim(size, key) for key, size in sizes.items() if size is not None}
    if len(set(given.values())) > 1:
        counts = ", ".join(f"`{key}` has {size}" for key, size in given.items())
        raise ValueError(f"The number of coordinates differs: {counts}. Make them agree.")
    return next(iter(given.values()), None)


def parse_box(
    bounds: Floats | None,
    support: Floats,
    periodic: Any,
    names: Names,
    prior_periodic: Sequence[int] = (),
) -> Box:
    """Return the intersection of `bounds` and `support`, each (dim, 2).

    The coordinates in `prior_periodic` are periodic over the support, whatever `periodic` is.
    """
    bounds = support if bounds is None else bounds
    low, high = np.maximum(bounds[:, 0], support[:, 0]), np.minimum(bounds[:, 1], support[:, 1])
    for j in np.flatnonzero(low >= high):
        raise ValueError(
            f"`bounds` of {_format_coordinate(names, int(j))}, {tuple(bounds[j].tolist())}, lie "
            f"outside its prior's support, {tuple(support[j].tolist())}; make them overlap."
        )
    mask = parse_periodic(periodic, names, len(low))
    for index in prior_periodic:
        mask[index] = True
        if [low[index], high[index]] != support[index].tolist():
            raise ValueError(
                f"`bounds` of {_format_coordinate(names, index)} cut its period in `prior`, "
                f"{tuple(support[index].tolist())}; omit them, and return -inf from the "
                "likelihood where it is excluded."
            )
    for j in np.flatnonzero(mask & np.isinf(high - low)):
        raise ValueError(
            f"`periodic` has {_format_coordinate(names, int(j))}, which has no period; "
            "give it finite bounds."
        )
    return Box(low, high, mask)


def parse_periodic(periodic: Any, names: Names, dim: int) -> Mask:
    mask = np.zeros(dim, dtype=bool)
    if periodic is None:
        return mask
    items = [periodic] if isinstance(periodic, str | Integral) else list(periodic)
    if len(items) == dim and all(isinstance(item, bool | np.bool_) for item in items):
        return np.array(items, dtype=bool)
    for item in items:
        if isinstance(item, str):
            mask[_check_known_names([item], names, "periodic").index(item)] = True
        elif isinstance(item, Integral) and not isinstance(item, bool) and -dim <= int(item) < dim:
            mask[int(item)] = True
        else:
            raise ValueError(f"`periodic` has {item!r}; give names, or indices below {dim}.")
    return mask


def _check_known_names(keys: Any, names: Names, argument: str) -> tuple[str, ...]:
    """Return `names`, or raise `ValueError` if a key is not among them."""
    if names is None:
        raise ValueError(f"`{argument}` uses names, but the target has none; pass `names`.")
    if unknown := [key for key in keys if key not in names]:
        raise ValueError(f"`{argument}` has {unknown}, but the names are {list(names)}.")
    return names


def _order_by_name(point: Any, layout: Layout) -> Floats:
    names = layout.drop_fixed(_check_known_names(point.keys(), layout.names, "start"))
    if missing := [name for name in names if name not in point]:
        raise ValueError(f"`start` lacks {missing}; give a value for every coordinate.")
    return _as_floats([point[name] for name in names], "start").T


def _as_floats(value: Any, argument: str) -> Floats:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{argument}` must be numbers in rows of one length: {error}") from None
