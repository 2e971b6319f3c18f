"""Subsample bagging (Bühlmann and Yu, 2002): many pairs of mixtures, each fitted to half the rows.

The mean over the members is the estimate. Their standard deviation is its standard error, which
therefore includes the uncertainty in the component weights, count and initialization.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from proxymix._em import SufficientStatistics
from proxymix._em.data import Dataset
from proxymix._em.fit import fit_dataset
from proxymix._em.initialization import init_by_kmeans, init_from_responsibilities
from proxymix._em.model import CovarianceModel
from proxymix._em.model_selection import select_component_count
from proxymix._em.solver import run_em
from proxymix._numerics.components import Components
from proxymix._numerics.weights import normalize_log_weights
from proxymix._utils.exceptions import FitWarning, warn
from proxymix._utils.types import Floats, Mask
from proxymix.causal._arms import ArmMixtures, Prediction, fit_detrended, make_covariance_model
from proxymix.causal._covariate_transform import IDENTITY, CovariateTransform
from proxymix.causal._study import Study

# All empirical; check changes with benchmarks/uplift.py. Each split gives two members.
_COMPONENT_COUNTS = 2, 3, 4, 6, 8, 12, 16, 24, 32  # candidates for cross-validation
_N_COUNTS_USED = 3  # the best candidate and the next larger ones
_VALIDATION_SPLITS, _BAGGING_SPLITS, _LATENT_CLASS_SPLITS = 2, 18, 40
_POOLED_ITERATIONS, _ARM_ITERATIONS = 10, 4  # of EM
_POOLED_ROWS_PER_COMPONENT = 300
_PRIOR_ROWS = 1.0  # weight of the pooled covariance in each arm's M-step
_LOG_LIKELIHOOD_TOL = 0.01  # a looser tolerance makes the intervals too narrow
_BLOCK_ROWS = 8192  # bounds the temporary arrays of a prediction


@dataclass(frozen=True, eq=False)
class HalfSampleEnsemble:
    """m `members`, fitted to the rows in `training_masks` (m, n) after `transform`."""

    members: list[ArmMixtures]
    training_masks: Mask
    transform: CovariateTransform = IDENTITY

    def predict(self, x: Floats) -> Prediction:
        """Return every member's prediction, stacked on a first axis of length m."""
        x = self.transform.transform_covariates(x)
        blocks = map(self._predict_block, np.array_split(x, 1 + len(x) // _BLOCK_ROWS))
        return Prediction(*(np.concatenate(field, axis=-1) for field in zip(*blocks, strict=True)))

    def _predict_block(self, x: Floats) -> Prediction:
        predictions = (member.predict(x) for member in self.members)
        return Prediction(*map(np.array, zip(*predictions, strict=True)))

    def average_held_out(self, values: Floats) -> Floats:
        """Average `values` (m, ..., n) over the m / 2 members that were not trained on each row."""
        total = np.einsum("m...n,mn->...n", values, ~self.training_masks)
        return np.asarray(total / (len(values) / 2))


def fit_regression_ensemble(study: Study, rng: np.random.Generator) -> HalfSampleEnsemble:
    """Fit mixtures as nonparametric regressions of the outcome.

    Held-out error selects the covariate transform and the component count. The members use that
    count and the next two larger ones: the standard error includes the variance of too many
    components, but not the bias of too few.
    """
    masks = study.draw_half_samples(_VALIDATION_SPLITS, rng)
    transforms = [IDENTITY]
    if len((asinh := CovariateTransform.from_study(study)).columns):
        transforms.append(asinh)
    trials = {each: _cross_validate(study, each, masks, rng) for each in transforms}
    transform = min(trials, key=lambda each: min(trials[each].values()))
    counts = np.resize(list(trials[transform])[-_N_COUNTS_USED:], _BAGGING_SPLITS).repeat(2)
    masks = study.draw_half_samples(_BAGGING_SPLITS, rng)
    return _fit_members(study, transform, masks, counts.tolist(), rng)


def _cross_validate(
    study: Study, transform: CovariateTransform, masks: Mask, rng: np.random.Generator
) -> dict[int, float]:
    """Return the held-out squared error of each component count, until it stops decreasing."""

    def compute_error(ensemble: HalfSampleEnsemble) -> float:
        outcomes = ensemble.average_held_out(ensemble.predict(study.x).outcomes)
        return float(np.square(outcomes - study.y)[study.in_arm].sum())

    max_count = study.in_arm.sum(axis=1).min() / 2 / (study.z.shape[1] + 1)
    candidates = (
        (count, _fit_members(study, transform, masks, [count] * len(masks), rng))
        for count in _COMPONENT_COUNTS
        if count <= max_count
    )
    return select_component_count(candidates, compute_error, _N_COUNTS_USED - 1)[1]


def _fit_members(
    study: Study,
    transform: CovariateTransform,
    masks: Mask,
    counts: list[int],
    rng: np.random.Generator,
) -> HalfSampleEnsemble:
    study = transform.transform_study(study)
    members = [_fit_arms(study, *pair, rng) for pair in zip(masks, counts, strict=True)]
    return HalfSampleEnsemble(members, masks, transform)


def _fit_arms(
    study: Study, subset: Mask, n_components: int, rng: np.random.Generator
) -> ArmMixtures:
    """Fit one mixture to both arms, and adapt it to each (Reynolds, Quatieri and Dunn, 2000).

    The arms then share most of their approximation error, which cancels in the effect.
    """
    model = make_covariance_model(study)
    run_steps = partial(run_em, model=model, tol=0, accelerate=False)

    def fit_mixtures(arms: list[Floats]) -> list[Components]:
        data = Dataset(np.concatenate(arms))
        data = data.subsample(_POOLED_ROWS_PER_COMPONENT * n_components, rng)
        (start,) = init_by_kmeans(data, n_components, model, 1, rng)
        pooled = run_steps(start, data, max_iter=_POOLED_ITERATIONS).components
        # The pooled covariances act as a prior, which prevents collapse within an arm.
        scatter, prior_rows = _PRIOR_ROWS * pooled.covariances, np.full(n_components, _PRIOR_ROWS)
        prior = SufficientStatistics(prior_rows, np.zeros_like(pooled.means), scatter, 0.0)
        return [
            run_steps(pooled, Dataset(z), max_iter=_ARM_ITERATIONS, prior=prior).components
            for z in arms
        ]

    return ArmMixtures(fit_detrended(study, subset, fit_mixtures))


def cluster_covariates(study: Study, count: int | None, rng: np.random.Generator) -> Components:
    """Fit `count` components to the covariates alone. None selects the count by BIC."""
    return fit_dataset(Dataset(study.x), count, _make_covariate_model(study), rng)[0].components


def fit_latent_class_ensemble(study: Study, rng: np.random.Generator) -> HalfSampleEnsemble:
    """Fit mixtures with one component for each cluster of the covariates."""
    classes = cluster_covariates(study, None, rng)
    if classes.size == 1:
        warn(
            "The covariates have no clusters, so the model has one latent class and is linear in "
            "each arm. Add covariates that separate the classes, or pass `assume='ignorability'`.",
            FitWarning,
        )
    masks = study.draw_half_samples(_LATENT_CLASS_SPLITS, rng)
    return HalfSampleEnsemble([_fit_latent_classes(study, mask, classes) for mask in masks], masks)


def _fit_latent_classes(study: Study, subset: Mask, start: Components) -> ArmMixtures:
    model = make_covariance_model(study)
    refit = partial(run_em, tol=_LOG_LIKELIHOOD_TOL / subset.sum())
    classes = refit(start, Dataset(study.x[subset]), _make_covariate_model(study)).components

    def fit_arm(z: Floats) -> Components:
        responsibilities = normalize_log_weights(classes.log_terms(z[:, 1:]))
        (initial,) = init_from_responsibilities(z, responsibilities[None], model)
        return refit(initial, Dataset(z), model).components

    mixtures = fit_detrended(study, subset, lambda arms: [fit_arm(z) for z in arms])
    arm_rows = study.in_arm[:, subset].sum(axis=1, keepdims=True)
    class_rows = np.array([g.weights for g in mixtures]) * arm_rows
    return ArmMixtures(mixtures, classes, class_rows.min(axis=0) < model.min_rows + 1)


def _make_covariate_model(study: Study) -> CovarianceModel:
    model = make_covariance_model(study)
    return replace(model, ridge=model.ridge[1:])
