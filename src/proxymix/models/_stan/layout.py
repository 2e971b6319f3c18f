"""Conversion of Stan's names and order of elements to those of NumPy."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from proxymix._utils.labels import Layout, make_labels
from proxymix._utils.types import Ints
from proxymix.models._stan.program import Parameter


def find_columns(stan_names: Sequence[str]) -> dict[str, Ints]:
    """Return the positions of each variable's elements among names such as `theta.2.1`."""
    variables = np.array([re.split("[.:]", name)[0] for name in stan_names])
    return {name: np.flatnonzero(variables == name) for name in dict.fromkeys(variables.tolist())}


def arrange_columns(stan_names: Sequence[str]) -> dict[str, Ints]:
    """Return each variable as an array of positions in `stan_names`, with its declared shape.

    A complex number adds an axis of length 2. The members of a tuple `t` are `t:1`, `t:2`, ...
    """
    positions: dict[str, dict[tuple[int, ...], int]] = {}
    for position, name in enumerate(stan_names):
        name = name.replace(".real", ".1").replace(".imag", ".2")
        index = tuple(map(int, re.findall(r"\.(\d+)", name)))
        positions.setdefault(re.sub(r"\.\d+", "", name), {})[index] = position
    return {
        name: np.reshape([by_index[index] for index in sorted(by_index)], max(by_index))
        for name, by_index in positions.items()
    }


def get_shapes(arrays: Mapping[str, Ints]) -> Layout:
    return {name: array.shape for name, array in arrays.items()}


def name_coordinates(
    stan_names: Sequence[str], parameters: Mapping[str, Parameter], shapes: Layout
) -> list[str]:
    """Return a name that shows the transform for each of the unconstrained `stan_names`."""
    names: list[str] = []
    for name, columns in find_columns(stan_names).items():
        parameter = parameters[name]
        shape = shapes[name] if parameter.is_elementwise else columns.shape
        transform = _name_transform(parameter)
        labels = np.reshape(
            make_labels({f"{transform}({name})" if transform else name: shape}), shape
        )
        # Stan stores an array by rows and a matrix by columns.
        names += (labels.mT if parameter.type_name == "matrix" else labels).ravel().tolist()
    return names


def _name_transform(parameter: Parameter) -> str:
    if not parameter.is_elementwise:
        return parameter.type_name
    if parameter.bound_count:
        return "log" if parameter.transform in ("lower=0", "lower=0.0") else "interval"
    return "affine" if parameter.transform else ""
