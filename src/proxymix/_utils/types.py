"""Type names shared by every layer."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

# A plain alias: a `type` statement would make pool workers import this package to unpickle it.
Floats = NDArray[np.float64]
type Ints = NDArray[np.intp]
type Mask = NDArray[np.bool_]
type Seed = (
    int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator
)
type LogDensity = Callable[[Floats], Floats]
"""Maps points (n, dim) to the log of an unnormalised density, (n,)."""
