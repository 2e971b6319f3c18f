"""Validated outcomes, treatments and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from proxymix._utils.types import Floats, Mask
from proxymix._validation.frames import read_numeric_table

_MAX_COVARIATES = 200  # each EM step costs O(covariates²) per row
_MAX_DISCRETE_LEVELS = 10  # a column with more distinct values is continuous; empirical
# Each half of an arm needs dim + 1 rows for each of two components, and a few to spare.
_MIN_ROWS_PER_COVARIATE, _MIN_EXTRA_ROWS = 4, 16


@dataclass(frozen=True)
class StudySchema:
    """The column names of a study, and the control and treated levels of its treatment."""

    outcome: str
    treatment: str
    covariates: tuple[str, ...]
    arms: tuple[Any, Any]

    def read_rows(self, data: Any) -> Study:
        """Read a data frame that has these columns."""
        _check_data_frame(data)
        names = self.outcome, *self.covariates
        z = np.ascontiguousarray(read_numeric_table(data, "data", names).x)
        for column in np.flatnonzero(~np.isfinite(z).all(axis=0)):
            raise ValueError(
                f"The column {names[column]!r} has missing or infinite values; drop or impute them."
            )
        levels = _read_treatment(data, self.treatment)
        control, treated = (levels == arm for arm in self.arms)
        if not (control | treated).all():
            raise ValueError(
                f"The column {self.treatment!r} contains {levels[~(control | treated)][0]}; "
                f"expected one of the arms {self.arms}. Drop the other rows."
            )
        return Study(self, z, treated)


@dataclass(frozen=True, eq=False)
class Study:
    """Rows `z` (n, 1 + d) of outcome and covariates, and a mask (n,) of the `treated` rows."""

    schema: StudySchema
    z: Floats
    treated: Mask

    @property
    def y(self) -> Floats:
        """The outcomes, (n,)."""
        return self.z[:, 0]

    @property
    def x(self) -> Floats:
        """The covariates, (n, d)."""
        return self.z[:, 1:]

    @property
    def in_arm(self) -> Mask:
        """Masks of the control rows and of the treated rows, (2, n)."""
        return np.array([~self.treated, self.treated])

    @cached_property
    def variances(self) -> Floats:
        """The variance of each column of `z`."""
        return np.asarray(self.z.var(axis=0))

    @cached_property
    def levels(self) -> list[Floats]:
        """The distinct values of each column of `z`."""
        return [np.unique(column) for column in self.z.T]

    @cached_property
    def spacings(self) -> Floats:
        """The minimum spacing of the levels of each discrete column; zero for the others."""
        return np.array(
            [np.diff(v).min() if len(v) <= _MAX_DISCRETE_LEVELS else 0.0 for v in self.levels]
        )

    def draw_half_samples(self, n_splits: int, rng: np.random.Generator) -> Mask:
        """Return row masks (2 `n_splits`, n) in complementary pairs, stratified by arm."""
        masks = np.zeros((2 * n_splits, len(self.z)), dtype=bool)
        for mask in masks[::2]:
            for in_arm in self.in_arm:
                mask[in_arm] = rng.permutation(in_arm.sum()) % 2
        masks[1::2] = ~masks[::2]
        return masks


def read_study(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: Sequence[str] | None,
    arms: tuple[Any, Any] | None,
) -> Study:
    """Validate the arguments of `fit_uplift`, and read `data`."""
    _check_data_frame(data)
    if not all(isinstance(name, str) for name in data.columns):
        raise ValueError("The column names of `data` must be strings; use `rename(columns=str)`.")
    if covariates is None:
        covariates = [name for name in data.columns if name not in (outcome, treatment)]
    names = (covariates,) if isinstance(covariates, str) else tuple(covariates)
    if not 1 <= len(names) <= _MAX_COVARIATES or len({outcome, treatment, *names}) < len(names) + 2:
        raise ValueError(
            f"`covariates` must name 1 to {_MAX_COVARIATES} distinct columns, other than the "
            f"outcome and the treatment; got {len(names)}: {names!r:.200}."
        )
    schema = StudySchema(outcome, treatment, names, _resolve_arms(data, treatment, arms))
    study = schema.read_rows(data)
    arm_rows = study.in_arm.sum(axis=1)
    min_rows = _MIN_ROWS_PER_COVARIATE * len(names) + _MIN_EXTRA_ROWS
    if arm_rows.min() < min_rows:
        raise ValueError(
            f"The arms have {arm_rows[0]} and {arm_rows[1]} rows; {len(names)} covariates require "
            f"at least {min_rows} in each. Use fewer covariates, or more rows."
        )
    for name, levels in zip((outcome, *names), study.levels, strict=True):
        if len(levels) == 1:
            raise ValueError(f"The column {name!r} is constant; drop it.")
    return study


def _check_data_frame(data: Any) -> None:
    if not hasattr(data, "columns"):
        raise TypeError(f"`data` must be a data frame; got {type(data).__name__}.")


def _resolve_arms(data: Any, treatment: str, arms: tuple[Any, Any] | None) -> tuple[Any, Any]:
    levels = list(dict.fromkeys(_read_treatment(data, treatment).tolist()))
    if len(levels) != 2:
        raise ValueError(
            f"The treatment {treatment!r} must have two levels; got {len(levels)}. Select the rows "
            "of two levels or, for a continuous treatment, fit a mixture and use `contrast`."
        )
    if arms is None and all(isinstance(level, int | float) for level in levels):
        return min(levels), max(levels)
    if arms is None or len(arms) != 2 or set(arms) != set(levels):
        raise ValueError(f"`arms` must be the levels {levels}, the control first; got {arms!r}.")
    return arms[0], arms[1]


def _read_treatment(data: Any, name: str) -> Any:
    if list(data.columns).count(name) != 1:
        raise ValueError(f"`data` must have one column {name!r}; got {list(data.columns)!r:.200}.")
    if data[name].isna().any():
        raise ValueError(f"The column {name!r} has missing values; drop or impute those rows.")
    return np.asarray(data[name])
