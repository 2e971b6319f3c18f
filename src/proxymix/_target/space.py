"""A target's coordinates, from the arguments that describe its parameters.

An argument with one entry for each parameter may include the fixed parameters or omit them.
"""

from typing import Any, NamedTuple

import numpy as np

from proxymix._numerics.bounds import Box
from proxymix._target.layout import Layout
from proxymix._target.prior_parsing import PriorSource
from proxymix._target.validation import (
    infer_dim,
    parse_bounds,
    parse_box,
    parse_periodic,
    parse_start,
)
from proxymix._utils.types import Floats
from proxymix._validation.arrays import Names


class Space(NamedTuple):
    """The attributes of a `Target` that have these names."""

    layout: Layout
    names: Names
    box: Box
    start: Floats


def parse_space(
    names: Names, prior: PriorSource | None, dim: Any, bounds: Any, start: Any, periodic: Any
) -> Space:
    """Validate the arguments of `Target`. `names` includes the fixed parameters of `prior`."""
    support, discrete = (prior.support, prior.discrete) if prior else (None, {})
    grids = {j: marginal.grid for j, marginal in discrete.items()}
    layout, limits = Layout(names, prior.fixed if prior else {}, grids), parse_bounds(bounds, names)
    if prior and names and layout.fixed:
        size = infer_dim(prior=len(prior.support) + len(layout.fixed), names=len(names))
        periodic = layout.drop_fixed(tuple(parse_periodic(periodic, names, len(names))))
        limits, dim = _drop_fixed_limits(limits, names, layout), None if dim == size else dim
        names = layout.drop_fixed(names)
    parts = {"prior": support, "names": names, "bounds": limits}
    sizes = {key: len(part) for key, part in parts.items() if part is not None}
    points = parse_start(start, layout, infer_dim(dim=dim, **sizes))
    dim = infer_dim(dim=dim, **sizes, start=None if points is None else points.shape[1])
    if dim is None:
        raise ValueError("The number of coordinates is unknown; pass `dim`, `bounds` or `start`.")
    if limits is not None:
        for j, marginal in discrete.items():
            limits[j] = marginal.align_bounds(limits[j])
    support = np.tile([-np.inf, np.inf], (dim, 1)) if support is None else support
    box = parse_box(limits, support, periodic, names, prior.periodic if prior else ())
    points = np.empty((0, dim)) if points is None else box.wrap(points)
    for point in points[~box.contains(points)]:
        raise ValueError(
            f"`start` has the point {point.tolist()}; it must lie strictly between "
            f"{box.low.tolist()} and {box.high.tolist()}."
        )
    for array in (box.low, box.high, box.periodic, points):
        array.flags.writeable = False
    return Space(layout, names, box, points)


def _drop_fixed_limits(
    limits: Floats | None, names: tuple[str, ...], layout: Layout
) -> Floats | None:
    if limits is None or len(limits) != len(names):
        return limits
    for index, value in layout.fixed.items():
        if not limits[index, 0] <= value <= limits[index, 1]:
            raise ValueError(
                f"`prior` fixes {names[index]!r} at {value}, outside its `bounds`, "
                f"{tuple(limits[index].tolist())}."
            )
    return np.delete(limits, list(layout.fixed), axis=0)
