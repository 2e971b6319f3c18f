"""Notes on numeric columns that may not be measurements."""

import numpy as np
import pandas as pd

from proxymix._utils.types import Floats

# Conventional codes for a missing value, with either sign.
_SENTINELS = frozenset({99, 99.9, 99.99, 999, 999.9, 999.25, 999.99, 9999, 9999.9, 99999, 999999})
_DATE_SERIALS = (18_000, 73_000)  # a spreadsheet's day numbers, for about 1950 to 2100
_MIN_ROWS = 10  # Fewer values can match either pattern by chance.


def describe_suspect_columns(frame: pd.DataFrame, is_chosen: bool) -> list[str]:
    """Return a note on each sentinel value, and on each counter or date that was not chosen."""
    notes = []
    for label, column in frame.items():
        values = column.dropna().to_numpy()
        if len(values) < _MIN_ROWS:
            continue
        is_counter = _is_counter(values[:_MIN_ROWS]) and _is_counter(values)
        if not is_chosen and (is_counter or _is_date(str(label), values)):
            notes.append(
                f"The column {label!r} looks like an index or a date, and was fitted; to leave it "
                "out, choose the others with `--columns`."
            )
        notes += [
            f"The column {label!r} has {sentinel:g}, far from its other values, and that was "
            "fitted as a number; if it marks a missing value, empty those cells."
            for sentinel in _find_sentinels(values)
        ]
    return notes


def _is_counter(values: Floats) -> bool:
    steps = np.diff(values)
    return bool(steps[0] > 0 and np.allclose(steps, steps[0], atol=0))


def _is_date(name: str, values: Floats) -> bool:
    return "date" in name.lower() and _DATE_SERIALS[0] < float(values.min()) < _DATE_SERIALS[1]


def _find_sentinels(values: Floats) -> list[float]:
    """Return extremes such as −999 whose distance from the other values exceeds their range."""
    sentinels = []
    for extreme in sorted({values.min(), values.max()}):
        others = values[values != extreme] if abs(extreme) in _SENTINELS else values[:0]
        if len(others) and np.abs(others - extreme).min() > np.ptp(others):
            sentinels.append(float(extreme))
    return sentinels
