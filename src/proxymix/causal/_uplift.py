"""Conditional and average effects of a binary treatment, and treatment policies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.formatting import format_text_fields
from proxymix._utils.threads import use_thread_pool
from proxymix._utils.types import Floats, Mask, Seed
from proxymix._validation.arrays import as_points, as_vector, check_choice, check_count
from proxymix._validation.frames import align_rows, get_row_index
from proxymix.causal._arms import Prediction
from proxymix.causal._assumptions import ASSUMPTIONS, FIXED_RESIDUAL, Assume
from proxymix.causal._averages import compute_doubly_robust_scores, estimate_mean
from proxymix.causal._ensemble import (
    cluster_covariates,
    fit_latent_class_ensemble,
    fit_regression_ensemble,
)
from proxymix.causal._propensity import PropensityModel
from proxymix.causal._results import Average, Decisions, Overlap, PerUnit
from proxymix.causal._study import Study, read_study

if TYPE_CHECKING:
    import pandas as pd

_MIN_COVERAGE = 0.01  # χ² tail probability below which a unit is unsupported; conventional
_MAX_EXCLUDED_FRACTION = 0.1  # of the rows; excluding more from the averages warns. Empirical.
_MAX_SEGMENTS = 100  # the most that BIC can select


@use_thread_pool()
def fit_uplift(
    data: "pd.DataFrame",
    outcome: str,
    treatment: str,
    covariates: Sequence[str] | None = None,
    *,
    arms: tuple[Any, Any] | None = None,
    assume: Assume = "ignorability",
    rng: Seed | None = None,
) -> "Uplift":
    """Estimate how the effect of a binary treatment depends on the covariates.

    Args:
        data: One independent unit per row, with no missing values.
        outcome: The name of a continuous, count or binary column.
        treatment: The name of a column with two levels.
        covariates: The names of at most 200 numeric pre-treatment columns. None selects all others.
        arms: The control level and the treated level. Of two numbers, the default control is the
            smaller.
        assume: "ignorability" if the covariates include every confounder; "latent_confounder" if
            there is also an unobserved class that forms clusters in the covariates.
        rng: A seed or generator for the sample splits and the initialization.

    Returns:
        The fitted model.

    Raises:
        TypeError: If `data` is not a data frame.
        ValueError: If a column is absent, incomplete, constant or not numeric, if an arm has too
            few rows, or if the arms do not overlap.
    """
    check_choice(assume, ASSUMPTIONS, "assume")
    study = read_study(data, outcome, treatment, covariates, arms)
    if assume == "latent_confounder" and study.spacings[0]:
        raise ValueError(
            f"Latent classes require a continuous outcome, but {outcome!r} has only "
            f"{len(study.levels[0])} distinct values; pass `assume='ignorability'`."
        )
    return Uplift(study, assume, np.random.default_rng(rng), get_row_index(data))


class Uplift:
    """A model of treatment effects, as returned by `fit_uplift`.

    In every method, `X` is a data frame that has the covariates, or an array (n, covariates).
    Any other `X` raises `ValueError`.

    Attributes:
        assumption: The identifying assumption of every estimate.
        arms: The control level and the treated level.
    """

    def __init__(self, study: Study, assume: Assume, rng: np.random.Generator, index: Any = None):
        self.assumption, self.arms = ASSUMPTIONS[assume], study.schema.arms
        self._study, self._index = study, index
        self._has_classes = assume == "latent_confounder"
        fit_ensemble = fit_latent_class_ensemble if self._has_classes else fit_regression_ensemble
        self._ensemble = fit_ensemble(study, rng)

        prediction = self._predict_members(study.x)
        self._held_out_outcomes = self._ensemble.average_held_out(prediction.outcomes)
        log_ratios = self._ensemble.average_held_out(prediction.log_ratio)
        self._propensity = PropensityModel.fit(study, log_ratios)
        propensities = self._propensity.predict(study.x, log_ratios)
        self._has_overlap = self._propensity.has_overlap(propensities)
        # The scores (members, 2, n) estimate each row's potential outcomes.
        if self._has_classes:
            self._scores = prediction.outcomes
            self._has_overlap &= self._compute_overlap(study.x, prediction).supported
        else:
            self._scores = compute_doubly_robust_scores(
                study, self._held_out_outcomes, propensities, self._has_overlap
            )[None]
        _check_overlap(study, self._has_overlap)

    def __repr__(self) -> str:
        schema = self._study.schema
        return f"Uplift(of {schema.treatment!r} on {schema.outcome!r}, {len(self._study.z)} rows)"

    def predict(self, X: ArrayLike, arm: Any) -> PerUnit:
        """Estimate the mean outcome of each unit in `X` under the treatment level `arm`.

        Raises:
            ValueError: If `arm` is not one of `arms`.
        """
        check_choice(arm, self.arms, "arm")
        x = self._read_covariates(X)
        prediction = self._predict_members(x)
        return self._aggregate_members(prediction.outcomes[:, self.arms.index(arm)], x, prediction)

    def effect(self, X: ArrayLike) -> PerUnit:
        """Estimate the conditional average treatment effect at each row of `X`."""
        x = self._read_covariates(X)
        prediction = self._predict_members(x)
        return self._aggregate_members(_subtract_control(prediction.outcomes), x, prediction)

    def overlap(self, X: ArrayLike) -> Overlap:
        """Return the propensity of each row of `X`, and whether both arms have similar units."""
        x = self._read_covariates(X)
        return self._compute_overlap(x, self._predict_members(x))

    def decide(self, X: ArrayLike, value: ArrayLike = 1.0, cost: ArrayLike = 0.0) -> Decisions:
        """Choose to treat the units for which `value` × effect − `cost` is positive.

        Args:
            X: The covariates of n units.
            value: The value of one unit of outcome; a number or (n,).
            cost: The cost of treatment; a number or (n,).

        Returns:
            Each unit's decision, gain and probability of a wrong decision.

        Raises:
            ValueError: If `value` or `cost` does not match the rows of `X`.
        """
        effect = self.effect(X)
        n = len(effect.value)
        values, costs = _read_value_and_cost(value, cost, n, get_row_index(X) if n > 1 else None)
        gain, se = values * effect.value - costs, np.abs(values) * effect.se
        z_scores = np.divide(np.abs(gain), se, out=np.full(n, np.inf), where=se > 0)
        gains = PerUnit(gain, se, self.assumption, effect.supported)
        return Decisions(gain > 0, gains, ndtr(-z_scores), self.assumption)

    def average_effect(self) -> Average:
        """Estimate the average treatment effect over the fitted rows that have overlap."""
        return self._average_rows(_subtract_control(self._scores))

    def policy_value(
        self,
        policy: Literal["all", "none", "optimal"] | ArrayLike = "optimal",
        value: ArrayLike = 1.0,
        cost: ArrayLike = 0.0,
    ) -> Average:
        """Estimate the mean of `value` × outcome − `cost` × treated under a treatment policy.

        Args:
            policy: "all", "none", "optimal", or a Boolean (n,) for the fitted rows. "optimal"
                decides each row from held-out predictions. A policy learned from the same rows,
                such as `decide(data).treat`, gets an optimistic estimate.
            value: The value of one unit of outcome; a number or (n,).
            cost: The cost of treatment; a number or (n,).

        Returns:
            The mean over the fitted rows that have overlap.

        Raises:
            ValueError: If `policy` is an unknown name or is not Boolean, or if an argument does
                not match the fitted rows.
        """
        n = len(self._study.z)
        values, costs = _read_value_and_cost(value, cost, n, self._index)
        if isinstance(policy, str):
            optimal = values * _subtract_control(self._held_out_outcomes) > costs
            policies = {"all": np.ones(n), "none": np.zeros(n), "optimal": optimal}
            check_choice(policy, policies, "policy")
            policy = policies[policy]
        treat = as_vector(align_rows(policy, self._index, "policy"), n, "policy")
        if not np.isin(treat, (0, 1)).all():
            raise ValueError("`policy` must be True or False, or 1 or 0, for each fitted row.")
        outcomes = np.where(treat, self._scores[:, 1], self._scores[:, 0])
        return self._average_rows(values * outcomes - costs * treat)

    def segments(self, n_segments: int | None = None, *, rng: Seed | None = None) -> "pd.DataFrame":
        """Cluster the covariates, and estimate the average effect in each cluster.

        Args:
            n_segments: The number of clusters. None selects it by BIC.
            rng: A seed or generator for the clustering.

        Returns:
            One row per cluster, largest first, with the columns "share" (its fraction of the
            rows), "effect", "se" and each covariate's mean. `attrs` contains the assumption.

        Raises:
            ValueError: If `n_segments` exceeds 100, or rows / (covariates + 2).
        """
        import pandas as pd

        x, effects = self._study.x, _subtract_control(self._scores)
        if n_segments is not None:
            limit = min(len(x) // (x.shape[1] + 2), _MAX_SEGMENTS)
            n_segments = check_count(n_segments, 1, "n_segments", limit)
        transformed = self._ensemble.transform.transform_study(self._study)
        clusters = cluster_covariates(transformed, n_segments, np.random.default_rng(rng))
        memberships = normalize_log_weights(clusters.log_terms(transformed.x)) * self._has_overlap
        rows = [
            (w.mean(), *estimate_mean(effects, w), *(w @ x / w.sum()))
            for w in memberships[memberships.sum(axis=1) > x.shape[1] + 1]
        ]
        names = ["share", "effect", "se", *(f"mean {c}" for c in self._study.schema.covariates)]
        table = pd.DataFrame(sorted(rows, reverse=True), columns=names)
        table.attrs["assumption"] = self.assumption
        return table

    def confounding_gap(self, X: ArrayLike) -> PerUnit:
        """Estimate the bias of the effect at each row of `X` if the latent classes are ignored.

        Raises:
            ValueError: Unless the model was fitted with `assume="latent_confounder"`.
        """
        self._require_classes("confounding_gap")
        x = self._read_covariates(X)
        gaps = np.array([member.compute_confounding_gap(x) for member in self._ensemble.members])
        return self._aggregate_members(gaps, x, self._predict_members(x))

    def retrospective_effect(self, data: "pd.DataFrame") -> PerUnit:
        """Estimate the effect on each row of `data`, given its covariates, arm and outcome.

        Raises:
            ValueError: If `data` lacks one of those columns, or unless the model was fitted with
                `assume="latent_confounder"`.
        """
        self._require_classes("retrospective_effect")
        rows, members = self._study.schema.read_rows(data), self._ensemble.members
        effects = np.array([member.compute_retrospective_effect(rows) for member in members])
        supported = self.overlap(rows.x).supported
        return PerUnit(effects.mean(axis=0), effects.std(axis=0), FIXED_RESIDUAL, supported)

    def summary(self) -> str:
        """Return the estimand, assumption, overlap and average effect as text."""
        study, average = self._study, self.average_effect()
        schema, (n_control, n_treated) = study.schema, study.in_arm.sum(axis=1)
        counts = sorted({member.mixtures[0].size for member in self._ensemble.members})
        overlap = self._has_overlap.mean()
        fields = {
            "estimand": f"mean change in {schema.outcome} as {schema.treatment} goes from "
            f"{self.arms[0]} to {self.arms[1]}, given {', '.join(schema.covariates)}",
            "assumption": self.assumption,
            "rows": f"{n_control:,} control, {n_treated:,} treated; {overlap:.1%} overlap",
            "components": ", ".join(map(str, counts)),
            "average effect": f"{average.value:.4g} ± {average.se:.2g}",
        }
        if self._has_classes:
            gaps = self.confounding_gap(study.x[self._has_overlap]).value
            fields["confounding gap"] = f"mean {gaps.mean():.3g}, largest {np.abs(gaps).max():.3g}"
        fields["not identified"] = "whether the assumption holds; individual treatment effects"
        return format_text_fields(fields)

    def _read_covariates(self, X: ArrayLike) -> Floats:
        names = self._study.schema.covariates
        return as_points(X, len(names), names, "X")[0]

    def _predict_members(self, x: Floats) -> Prediction:
        prediction, outcome_levels = self._ensemble.predict(x), self._study.levels[0]
        if len(outcome_levels) == 2:
            np.clip(prediction.outcomes, *outcome_levels, out=prediction.outcomes)
        return prediction

    def _compute_overlap(self, x: Floats, prediction: Prediction) -> Overlap:
        propensities = self._propensity.predict(x, prediction.log_ratio.mean(axis=0))
        coverage = np.median(prediction.coverage, axis=0)
        supported = self._propensity.has_overlap(propensities) & (coverage >= _MIN_COVERAGE)
        return Overlap(propensities[1], coverage, supported)

    def _aggregate_members(self, values: Floats, x: Floats, prediction: Prediction) -> PerUnit:
        supported = self._compute_overlap(x, prediction).supported
        return PerUnit(values.mean(axis=0), values.std(axis=0), self.assumption, supported)

    def _average_rows(self, values: Floats) -> Average:
        value, se = estimate_mean(values, self._has_overlap.astype(float))
        return Average(value, se, self.assumption, int(np.count_nonzero(~self._has_overlap)))

    def _require_classes(self, method: str) -> None:
        if not self._has_classes:
            raise ValueError(f"`{method}` requires a fit with `assume='latent_confounder'`.")


def _subtract_control(by_arm: Floats) -> Floats:
    """Return treated minus control, (..., n), from (..., 2, n)."""
    return np.asarray(by_arm[..., 1, :] - by_arm[..., 0, :])


def _read_value_and_cost(
    value: ArrayLike, cost: ArrayLike, n: int, index: Any
) -> tuple[Floats, Floats]:
    values, costs = (
        as_vector(align_rows(array, index, name), n if np.ndim(array) else 1, name)
        for array, name in ((value, "value"), (cost, "cost"))
    )
    return values, costs


def _check_overlap(study: Study, has_overlap: Mask) -> None:
    if study.in_arm[:, has_overlap].sum(axis=1).min() <= study.z.shape[1]:
        raise ValueError(
            "The covariates determine the treatment almost exactly, so the arms do not overlap. "
            "Drop any covariate that records the treatment."
        )
    if (excluded := 1 - has_overlap.mean()) > _MAX_EXCLUDED_FRACTION:
        warn(
            f"{excluded:.0%} of the rows have few similar rows in the other arm. Averages exclude "
            "them, and describe only the remaining rows; see `overlap`.",
            FitWarning,
        )
