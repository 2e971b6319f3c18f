"""The possible values of each column: its bounds, and whether they are whole numbers."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proxymix._utils.types import Floats
from proxymix._validation.arrays import as_real_array
from proxymix.imputation._mechanisms import Censored, Mechanism
from proxymix.imputation._tables import Table

type Bounds = Mapping[Hashable, tuple[float, float]]

_MIN_PERCENT_MAXIMUM = 90.0  # A column whose maximum is from this to 100 holds percentages.
_MIN_ADJACENT_COUNT = 10  # Rows at a whole number that imply some rows at the next. Empirical.


class Bound(NamedTuple):
    """One end of a column's range.

    Attributes:
        value: It may be infinite.
        padding: The distance of the map's bound beyond `value`; zero unless `value` can occur.
        is_inferred: Whether `value` comes from the data, and not from an argument.
    """

    value: float
    padding: float = 0.0
    is_inferred: bool = False


@dataclass(frozen=True)
class Support:
    """The range of one column, and the closed interval `censored` of its missing values."""

    low: Bound
    high: Bound
    is_whole: bool
    censored: tuple[float, float] = -math.inf, math.inf

    @property
    def is_censored(self) -> bool:
        """Whether the missing values are restricted to an interval."""
        return any(map(math.isfinite, self.censored))

    @property
    def padded_bounds(self) -> tuple[float, float]:
        """An open interval that contains every possible value."""
        return self.low.value - self.low.padding, self.high.value + self.high.padding

    @property
    def padded_censored(self) -> tuple[float, float]:
        """The interval of the continuous values that round into `censored`."""
        return self.censored[0] - self.is_whole / 2, self.censored[1] + self.is_whole / 2

    def confine(self, draws: Floats) -> Floats:
        """Make `draws` possible values: clip them to a padded bound, and reflect at any other."""
        low, high = max(self.low.value, self.censored[0]), min(self.high.value, self.censored[1])
        if -math.inf < low == self.low.value and not self.low.padding:
            draws = np.where(draws < low, low + np.fmod(low - draws, high - low), draws)
        if math.inf > high == self.high.value and not self.high.padding:
            draws = np.where(draws > high, high - np.fmod(draws - high, high - low), draws)
        return (np.rint(draws) + 0.0 if self.is_whole else draws).clip(low, high)


def find_supports(
    table: Table, mechanism: Mechanism | None, bounds: Bounds | None
) -> list[Support]:
    """Return the support of each column: from `bounds`, else from `mechanism` and the data."""
    given, supports = _parse_bounds(bounds, table), []
    censorings = {mechanism.column: mechanism} if isinstance(mechanism, Censored) else {}
    for index, column in enumerate(table.x.T):
        values = column[~table.is_missing[:, index]]
        censoring = censorings.get(table.labels[index])
        supports.append(_find_support(values, given.get(index), censoring))
    return supports


def _parse_bounds(bounds: Bounds | None, table: Table) -> dict[int, tuple[float, float]]:
    if not isinstance(bounds, Mapping | None):
        raise TypeError(f"`bounds` must be a dict from column to (low, high); got {bounds!r}.")
    parsed = {}
    for label, pair in (bounds or {}).items():
        index, argument = table.get_column_index(label, "A key of `bounds`"), f"bounds[{label!r}]"
        ends = as_real_array(pair, argument)
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError(f"`{argument}` must be (low, high), with low < high; got {pair!r}.")
        values = table.x[:, index]
        if n_outside := np.count_nonzero((values < ends[0]) | (values > ends[1])):
            raise ValueError(f"{n_outside} observed values lie outside `{argument}`, {pair!r}.")
        parsed[index] = ends.item(0), ends.item(1)
    return parsed


def _find_support(
    values: Floats, given: tuple[float, float] | None, censoring: Censored | None
) -> Support:
    """Infer each bound that neither `given` nor the outer limit of `censoring` states."""
    censored = censoring.limits if censoring else (-math.inf, math.inf)
    stated: list[float | None] = list(given or (None, None))
    if censoring and not given:
        stated[0] = censoring.above if values.min() > censored[0] else None
        stated[1] = censoring.below if values.max() < censored[1] else None
    elif censoring and given:
        censored = max(censored[0], given[0]), min(censored[1], given[1])
        if not censored[0] < censored[1]:
            raise ValueError(f"The range of {censoring} lies outside the `bounds` {given}.")
    first, last = _find_whole_limit(values, censored[0]), -_find_whole_limit(-values, -censored[1])
    is_whole = first <= last and not (values % 1).any()
    ends = zip(stated, _infer_bounds(values, censoring), (1, -1), strict=True)
    low, high = (_make_bound(values, *end, is_whole) for end in ends)
    return Support(low, high, is_whole, (first, last) if is_whole else censored)


def _infer_bounds(values: Floats, censoring: Censored | None) -> tuple[float, float]:
    """Return the narrowest range of a sign, a proportion or a percentage that fits the data."""
    smallest, largest = values.min(), values.max()
    ranges = [(0.0, 1.0), (0.0, math.inf), (-math.inf, 0.0)]
    if largest >= _MIN_PERCENT_MAXIMUM and not (censoring and censoring.limits[1] > largest):
        ranges.insert(1, (0.0, 100.0))
    above, below = censoring.limits if censoring else (-math.inf, math.inf)
    for low, high in ranges:
        if low <= smallest and largest <= high and low < below and above < high:
            return low, high
    return -math.inf, math.inf


def _make_bound(
    values: Floats, stated: float | None, inferred: float, sign: int, is_whole: bool
) -> Bound:
    """Return the lower (`sign` 1) or upper (−1) bound, padded by half the gap to the next value."""
    value, is_inferred = (inferred, True) if stated is None else (float(stated), False)
    if math.isinf(value):
        return Bound(value)
    if is_whole:
        return Bound(float(sign * math.ceil(sign * value)), 0.5, is_inferred)
    gaps = np.abs(values - value)
    is_attained = gaps.any() and not gaps.all()
    return Bound(value, float(gaps[gaps > 0].min() / 2) if is_attained else 0.0, is_inferred)


def _find_whole_limit(values: Floats, limit: float) -> float:
    """Return the smallest whole number that is censored above `limit`.

    That is `limit` itself if it is a bound, or if no row has it although many have `limit` − 1.
    """
    is_implied = (
        values.min() > limit or np.count_nonzero(values == limit - 1) >= _MIN_ADJACENT_COUNT
    )
    return float(np.ceil(limit) if is_implied and limit not in values else np.floor(limit) + 1)
