"""The functions of `add_derived`, applied to other points than the draws."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._target import NamedPoints

type Derivation = Mapping[str, Callable[[Any], ArrayLike]]


@dataclass(frozen=True, eq=False)
class Derivations:
    """The `steps` of `add_derived` in order, and the `names` of the columns of their array."""

    steps: Sequence[Derivation]
    names: Sequence[str]

    def compute(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the added values by name. Like `values`, they are all numbers or all columns."""
        columns = {name: np.atleast_1d(value) for name, value in values.items()}
        shape = np.shape(next(iter(values.values())))
        for step in self.steps:
            for name, function in step.items():
                points = np.column_stack([columns[each] for each in self.names])
                columns[name] = np.asarray(function(NamedPoints(points, columns)), dtype=float)
        return {name: columns[name].reshape(shape)[()] for step in self.steps for name in step}

    def call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """Call `function`, and add the values to `argument` only if it lacks a key.

        Otherwise they are not computed, as they may be undefined far from the draws.
        """
        with suppress(KeyError):
            return function(argument)
        values = {**argument, **self.compute(argument)}
        is_array = isinstance(argument, NamedPoints)
        return function(NamedPoints(np.asarray(argument), values) if is_array else values)
