"""The table of a mixture's marginal statistics."""

from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from proxymix._utils.formatting import format_statistics
from proxymix._utils.intervals import SUMMARY_LEVEL, list_quantile_levels
from proxymix._utils.types import Floats
from proxymix._validation.arrays import Dims, Names, get_display_names


class Distribution(Protocol):
    """The members that a plain and a transformed mixture share, and a summary needs."""

    @property
    def dim(self) -> int: ...

    @property
    def names(self) -> Names: ...

    def mean(self) -> Floats: ...

    def cov(self) -> Floats: ...

    def marginal(self, dims: Dims) -> Self: ...

    def quantile(self, q: ArrayLike) -> Floats: ...


def format_coordinate_rows(
    mixture: Distribution, level: float = SUMMARY_LEVEL
) -> list[tuple[str, ...]]:
    """Return each coordinate's name, mean, sd and central interval, as text."""
    means, sds = mixture.mean(), np.sqrt(mixture.cov().diagonal())
    levels = list_quantile_levels(level)
    return [
        (name, *format_statistics(means[j], sds[j], mixture.marginal([j]).quantile(levels)))
        for j, name in enumerate(get_display_names(mixture.names, mixture.dim))
    ]
