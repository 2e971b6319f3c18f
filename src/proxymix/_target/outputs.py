"""Quantities to report in place of a target's own coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxymix._utils.exceptions import TargetError
from proxymix._utils.types import Floats


@dataclass(frozen=True, eq=False)
class Outputs:
    """A validated map from a target's coordinates, (n, dim), to named quantities, (n, m).

    `function` gets `make_argument` of the points.
    """

    function: Callable[[Any], Any]
    names: tuple[str, ...]
    axes: Mapping[str, Any] | None = None  # as in `Draws`
    make_argument: Callable[[Floats], Any] = np.copy

    def __call__(self, x: Floats) -> Floats:
        result = self.function(self.make_argument(x))
        if isinstance(result, Mapping):
            if missing := [name for name in self.names if name not in result]:
                raise TargetError(f"The function given to `with_outputs` returned no {missing}.")
            result = np.column_stack([result[name] for name in self.names])
        values = np.array(result, dtype=float)
        values = values[:, None] if values.ndim == len(self.names) == 1 else values
        shape = (len(x), len(self.names))
        if values.shape != shape:
            raise TargetError(
                f"The function given to `with_outputs` returned shape {values.shape}, expected "
                f"{shape}: a row for each point, and a column for each of the `names`."
            )
        return values
