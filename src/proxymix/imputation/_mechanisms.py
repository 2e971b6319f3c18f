"""Missingness mechanisms that depend on the missing value itself."""

import math
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from scipy.special import log_expit, log_ndtr

from proxymix._numerics.components import Components
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats
from proxymix._validation.arrays import as_finite_array, as_real_array, check_choice
from proxymix.imputation._selection import IntervalSelection, LinkSelection

type Link = Literal["logit", "probit"]

_LOG_LINKS = {"logit": log_expit, "probit": log_ndtr}


@dataclass(frozen=True)
class Censored:
    """Values of a column that are missing because they lie below a limit, above one, or between.

    An omitted limit is the column's bound, which `impute` infers from the observed values.

    Args:
        column: A data frame's column label, or an array's column index.
        below: The missing values are less than this.
        above: The missing values are greater than this.

    Raises:
        ValueError: If no limit is finite, or `above` is not less than `below`.
    """

    column: Hashable
    _: KW_ONLY
    below: float | None = None
    above: float | None = None

    def __post_init__(self) -> None:
        low, high = self.limits
        for name, limit in (("below", high), ("above", low)):
            if as_real_array(limit, name).ndim:
                raise ValueError(f"`{name}` must be one number, the same for every row.")
        if not low < high or (math.isinf(low) and math.isinf(high)):
            raise ValueError(
                f"Expected `above` < `below` with at least one finite; got above={low} and "
                f"below={high}. For a detection limit of 0.1, pass `below=0.1`."
            )

    @property
    def limits(self) -> tuple[float, float]:
        """The lower and upper bounds of a missing value."""
        return (
            -math.inf if self.above is None else self.above,
            math.inf if self.below is None else self.below,
        )

    def _make_selection(
        self, marginal: Components, coordinate_map: CoordinateMap, rates: Floats
    ) -> IntervalSelection:
        return IntervalSelection(*coordinate_map.forward(np.array(self.limits))[0].tolist())


@dataclass(frozen=True)
class NotAtRandom:
    """A column whose value y is missing with probability link(intercept + slope × y).

    The slope is an assumption that the data cannot identify. The intercept is solved for, so that
    the model has the observed missing rate.

    Args:
        column: A data frame's column label, or an array's column index.
        slope: Per unit of y. If it is positive, large values are missing more often.
        link: "logit" or "probit".

    Raises:
        ValueError: If `slope` is not one finite number, or `link` is unknown.
    """

    column: Hashable
    slope: float
    link: Link = "logit"

    def __post_init__(self) -> None:
        check_choice(self.link, _LOG_LINKS, "link")
        if as_finite_array(self.slope, "slope").ndim:
            raise ValueError("`slope` must be one number; to compare several, use `sensitivity`.")

    def _make_selection(
        self, marginal: Components, coordinate_map: CoordinateMap, rates: Floats
    ) -> LinkSelection:
        log_link = _LOG_LINKS[self.link]
        return LinkSelection.from_rates(log_link, self.slope, coordinate_map, marginal, rates)


type Mechanism = Censored | NotAtRandom
