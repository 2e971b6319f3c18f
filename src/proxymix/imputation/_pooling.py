"""Rubin's rules (1987), with the degrees of freedom of Barnard and Rubin (1999)."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

from proxymix._numerics import linalg
from proxymix._utils.types import Floats
from proxymix._validation.arrays import as_finite_array, check_level
from proxymix._validation.frames import Labels, align_rows, get_row_index, reorder_by_labels

if TYPE_CHECKING:
    import pandas as pd

_FIELDS = ("estimate", "se", "low", "high", "df", "missing_information")


@dataclass(frozen=True, eq=False, repr=False)
class Pooled:
    """An estimate pooled over completed tables. For p estimates, the arrays have shape (p,).

    Attributes:
        estimate: The mean over the tables.
        se: Its standard error, including the variance between imputations.
        low: The lower limit of the t confidence interval.
        high: The upper limit.
        df: The degrees of freedom of the interval.
        missing_information: The fraction of se² that is due to the missing values.
        level: The confidence level.
        names: The labels of the estimates, if they were pandas series.
    """

    estimate: Floats
    se: Floats
    low: Floats
    high: Floats
    df: Floats
    missing_information: Floats
    level: float
    names: Labels

    def __repr__(self) -> str:
        if np.ndim(self.estimate):
            return self.to_frame().to_string(float_format="{:.4g}".format)
        return f"Pooled({', '.join(f'{name}={getattr(self, name):.4g}' for name in _FIELDS)})"

    def to_frame(self) -> "pd.DataFrame":
        """Return a data frame with one row per estimate."""
        import pandas as pd

        columns = {name: np.atleast_1d(getattr(self, name)) for name in _FIELDS}
        return pd.DataFrame(columns, index=None if self.names is None else list(self.names))


def pool(estimates: Any, variances: Any, *, df: float = math.inf, level: float = 0.95) -> Pooled:
    """Combine the estimates from m completed tables by Rubin's rules.

    With Ū the mean of the variances and B the variance of the estimates, se² = Ū + (1 + 1/m) B.

    Args:
        estimates: (m,), or (m, p) for p quantities. m is at least 2.
        variances: Their squared standard errors, of the same shape, or covariances (m, p, p).
        df: The degrees of freedom of the analysis of one complete table.
        level: The confidence level.

    Returns:
        The pooled estimates, with standard errors and confidence intervals.

    Raises:
        ValueError: If the shapes or labels disagree, a variance is negative, or `df` or `level` is
            out of range.
    """
    check_level(level)
    if not df > 0:
        raise ValueError(f"`df` must be positive, such as rows minus coefficients; got {df}.")
    values, within, names = _read_estimates(estimates, variances)
    m, estimate = len(values), values.mean(axis=0)
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = within.mean(axis=0) + between
    fraction = between / np.where(total > 0, total, 1.0)
    with np.errstate(divide="ignore"):
        inverse_observed_df = 0.0 if math.isinf(df) else (df + 3) / ((df + 1) * df * (1 - fraction))
        pooled_df = 1 / (fraction**2 / (m - 1) + inverse_observed_df)
    se = np.sqrt(total)
    margin = se * np.where(pooled_df > 0, stdtrit(pooled_df, (1 + level) / 2), np.inf)
    low, high = estimate - margin, estimate + margin
    return Pooled(estimate, se, low, high, pooled_df, fraction, level, names)


def _read_estimates(estimates: Any, variances: Any) -> tuple[Floats, Floats, Labels]:
    values = as_finite_array(estimates, "estimates")
    if values.ndim not in (1, 2) or len(values) < 2:
        raise ValueError(
            f"`estimates` has shape {values.shape}, expected (m,) or (m, p), from m ≥ 2 tables."
        )
    names = _get_estimate_labels(estimates)
    variances = align_rows(variances, get_row_index(estimates), "variances")
    if isinstance(variances, list | tuple):
        variances = [reorder_by_labels(each, names, "variances") for each in variances]
    else:
        variances = reorder_by_labels(variances, names, "variances", axes=(-1,))
    within = as_finite_array(variances, "variances")
    if values.ndim == 2 and within.shape == (*values.shape, values.shape[1]):
        within = linalg.diagonal(within)
    if within.shape != values.shape:
        raise ValueError(f"`variances` has shape {within.shape}, expected {values.shape}.")
    if (within < 0).any():
        raise ValueError("`variances` has a negative value; pass squared standard errors.")
    return values, within, names


def _get_estimate_labels(estimates: Any) -> Labels:
    if hasattr(estimates, "columns"):
        return tuple(estimates.columns)
    labels = {tuple(each.index) for each in estimates if hasattr(each, "iloc")}
    if len(labels) > 1:
        raise ValueError("`estimates` differ in their labels; fit the same terms to every table.")
    return labels.pop() if labels else None
