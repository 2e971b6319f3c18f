"""Detection of rows that hold the total, mean or standard deviation of other rows."""

import numpy as np
import pandas as pd
from scipy.special import betainc

from proxymix._utils.types import Floats

# A row is reported if its p-value, the probability that a row of data matches a statistic as
# closely, is below the threshold for its label, which is lower away from the last row.
# Empirical; the tests count the false positives.
_P_ORDINARY_LABEL, _P_UNUSUAL_LABEL, _P_SUMMARY_LABEL = 1e-4, 0.01, 0.05
_SUMMARY_LABEL = r"(?i)\b(?:(?:sub|grand )?totals?|sum|mean|average)\b:?"

_MAX_UNUSUAL_FRACTION = 0.15  # of the labels; a column of names has no usual pattern
_MIN_BLOCK_ROWS = 3
_FOOTER_ROWS = 8  # A mean may be followed by an SD, a minimum and so on.
_MAX_MATCHED_COLUMNS = 3  # More would overstate the evidence of correlated columns.
_NEIGHBOUR_FRACTION = 0.1  # of the rows, for a nearest-neighbour estimate of their density

# These bound the time on a large table.
_MAX_CANDIDATES, _MAX_COLUMNS, _MAX_DENSITY_ROWS, _MAX_GROUP_ROWS = 20, 30, 500, 50_000


def find_summary_row(values: Floats, labels: pd.Series[str] | None) -> int | None:
    """Return the index of the first row that summarises all rows above it, or None.

    The values decide. A label that is unlike the others lowers the evidence required, and allows
    an approximate match. A footer labelled just "Total" or "Mean" needs none, since it may be
    weighted or out of date. A first row that summarises all rows below it is also found.

    Args:
        values: Shape (n_rows, n_columns), with NaN for missing values.
        labels: Shape (n_rows,), or None if the rows have no labels.
    """
    values, n_rows = values[:, :_MAX_COLUMNS], len(values)
    ordinary = [*range(n_rows)[-_FOOTER_ROWS:], *_find_running_totals(values[:_MAX_GROUP_ROWS])]
    labelled = {} if labels is None else _find_unusual_labels(labels)
    thresholds = {index: _P_ORDINARY_LABEL / (n_rows - index) for index in ordinary} | labelled
    origin = np.nan_to_num(values[n_rows // 2])
    moments, start = np.zeros((3, len(origin))), 0
    with np.errstate(all="ignore"):  # A column without values gets NaN, which matches nothing.
        for index in sorted(thresholds):
            moments, start = moments + _sum_moments(values[start:index] - origin), index
            statistics = _compute_statistics(moments, origin)
            p_value = _compute_p_value(values[index], values[:index], statistics, index in labelled)
            if p_value < thresholds[index]:
                while index - 1 in labelled:  # the first row of a footer
                    index -= 1
                return index
        moments += _sum_moments(values[start:] - origin) - _sum_moments(values[:1] - origin)
        p_value = _compute_p_value(values[0], values[1:], _compute_statistics(moments, origin))
    return 0 if p_value < labelled.get(0, _P_ORDINARY_LABEL) else None


def _find_running_totals(values: Floats) -> list[int]:
    """Return the rows in which half of the columns are within 1% of the sum of the rows above."""
    n_matches = sum(
        np.abs(np.nancumsum(column) - 2 * column) < 0.01 * np.abs(column) for column in values.T
    )
    return np.flatnonzero(2 * n_matches >= values.shape[1])[:_MAX_CANDIDATES].tolist()


def _find_unusual_labels(labels: pd.Series[str]) -> dict[int, float]:
    """Return the threshold for each row whose label, without its digits, differs from the rest."""
    patterns = labels.reset_index(drop=True).str.replace(r"\d+", "0", regex=True)
    first, is_unique = patterns.drop_duplicates(), ~patterns.duplicated(keep=False)
    has_pattern = is_unique.mean() < _MAX_UNUSUAL_FRACTION
    unusual = first.index[is_unique[first.index] & has_pattern][:_MAX_CANDIDATES]
    summaries = first.index[first.str.contains(_SUMMARY_LABEL)][:_MAX_CANDIDATES]
    thresholds = {
        index: _P_UNUSUAL_LABEL / min(len(labels) - index, _FOOTER_ROWS)
        for index in unusual.union(summaries)
    }
    thresholds |= {index: _P_SUMMARY_LABEL for index in summaries if is_unique[index]}
    footer = patterns[is_unique].loc[len(labels) - _FOOTER_ROWS :]
    return thresholds | dict.fromkeys(footer.index[footer.str.fullmatch(_SUMMARY_LABEL)], np.inf)


def _sum_moments(block: Floats) -> Floats:
    """Return each column's count, sum and sum of squares, shape (3, n_columns)."""
    is_present = ~np.isnan(block)
    block = block if is_present.all() else np.where(is_present, block, 0)
    return np.array([is_present.sum(axis=0), block.sum(axis=0), np.vecdot(block.T, block.T)])


def _compute_statistics(moments: Floats, origin: Floats) -> Floats:
    """Return each column's total, mean and SD, shape (3, n_columns), from its moments."""
    count, total, squares = moments
    sd = np.sqrt((squares - total**2 / count) / (count - 1))
    return np.array([total + count * origin, total / count + origin, sd])


def _compute_p_value(
    row: Floats, block: Floats, statistics: Floats, is_approximate: bool = False
) -> float:
    """Return the least p-value of `row` as the total, mean or SD (`statistics`) of `block`."""
    if len(block) < _MIN_BLOCK_ROWS:
        return 1.0
    unit = _get_rounding_unit(row)
    tolerance = np.tile(0.6 * unit + 1e-6 * np.abs(row), (3, 1))
    tolerance[0, unit < 1] *= np.sqrt(len(block))  # The rounding errors of the terms add up.
    error = np.abs(row - statistics)
    sample = block[:: len(block) // _MAX_DENSITY_ROWS + 1]
    distances = np.nan_to_num(np.abs(sample[:, None] - statistics), nan=np.inf, posinf=np.inf)
    radius = np.quantile(distances, _NEIGHBOUR_FRACTION, axis=0, method="higher")
    radius[0] = distances[:, 0].min(axis=0)  # With zeros, a total can equal one of its terms.
    ratio = np.maximum(error, tolerance) / radius
    is_match = (ratio < 0.5) & np.isfinite(radius) & ((error <= tolerance) | is_approximate)
    is_match[0] &= row != 2 * block[-1]  # A doubling series equals its running total.
    column_p_values = np.where(is_match, _NEIGHBOUR_FRACTION * ratio, 1)
    is_outlier = np.abs(row) > 2 * np.fmax.reduce(np.abs(sample))  # one row in n, at most
    column_p_values[0, is_match[0] & is_outlier] /= len(block)
    # The k-th smallest of n uniform p-values has the distribution Beta(k, n - k + 1).
    n_columns = int(np.count_nonzero(~np.isnan(row)))
    k = np.arange(1, min(n_columns, _MAX_MATCHED_COLUMNS) + 1)
    smallest = np.sort(column_p_values, axis=1)[:, : len(k)]
    return float(betainc(k, n_columns - k + 1, smallest).min(initial=1))


def _get_rounding_unit(row: Floats) -> Floats:
    """Return the value of each number's last decimal place: 0.01 for 3.25, and 1 for 300."""
    n_decimals = [len(np.format_float_positional(x).partition(".")[2]) for x in row]
    return 10.0 ** -np.array(n_decimals)
