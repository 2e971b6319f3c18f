"""One mixture of outcome and covariates for each arm. The treatment is never a coordinate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proxymix._em.model import CovarianceModel
from proxymix._mixture import operators
from proxymix._mixture.regression import Regression
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_moments
from proxymix._numerics.weights import logsumexp, normalize_log_weights
from proxymix._utils.types import Floats, Mask
from proxymix._validation.arrays import as_gaussian_noise
from proxymix.causal._propensity import MAX_LOG_RATIO
from proxymix.causal._queries import compute_coverage
from proxymix.causal._study import Study

# Ridges on the covariance diagonal. Empirical; check changes with benchmarks/uplift.py.
_RIDGE = 1e-5  # fraction of a column's variance
_DISCRETE_RIDGE = 0.02  # fraction of a discrete column's squared spacing
_TREND_RIDGE = 1e-10  # fraction of a column's variance; only keeps collinear covariates solvable
# A unit is unsupported if classes that occur in one arm only have this probability. Empirical.
_MAX_SINGLE_ARM_PROBABILITY = 0.05


class Prediction(NamedTuple):
    """Predictions for n units.

    Attributes:
        outcomes: The mean outcome under control and under treatment, (2, n).
        log_ratio: log p(x | treated) − log p(x | control), (n,).
        coverage: The smaller of the two arms' `compute_coverage`, (n,).
    """

    outcomes: Floats
    log_ratio: Floats
    coverage: Floats


@dataclass(frozen=True, eq=False)
class ArmMixtures:
    """The distribution of (y, x) in each arm. Component k of one arm matches that of the other.

    Attributes:
        mixtures: Control, then treated.
        classes: The distribution of x in both arms, if the component is a latent confounder.
        is_single_arm: Which classes have too few rows in one of the arms, (k,).
    """

    mixtures: tuple[Components, ...]
    classes: Components | None = None
    is_single_arm: Mask | None = None

    @cached_property
    def regressions(self) -> list[Regression]:
        """The regression of the outcome on the covariates in each arm."""
        return [_make_outcome_regression(g) for g in self.mixtures]

    def predict(self, x: Floats) -> Prediction:
        """Return Σ rₖ(x) mₖ(x) in each arm. With latent classes, both arms use the same r."""
        arms = [regression.given(x) for regression in self.regressions]
        responsibilities = np.array([arm.weights for arm in arms])
        coverage = np.minimum(
            *map(compute_coverage, (r.inputs for r in self.regressions), arms, strict=True)
        )
        if self.classes is not None:
            responsibilities[:] = normalize_log_weights(self.classes.log_terms(x))
            single_arm_probability = responsibilities[0, self.is_single_arm].sum(axis=0)
            coverage *= single_arm_probability < _MAX_SINGLE_ARM_PROBABILITY
        control, treated = (logsumexp(arm.log_terms) for arm in arms)
        outcomes = np.einsum("akn,akn->an", responsibilities, [arm.means[:, 0] for arm in arms])
        log_ratio = np.clip(treated - control, -MAX_LOG_RATIO, MAX_LOG_RATIO)
        return Prediction(outcomes, log_ratio, coverage)

    def compute_confounding_gap(self, x: Floats) -> Floats:
        """Return the effect under ignorability minus the effect with latent classes, (n,)."""
        unadjusted = np.array([regression.mean(x)[:, 0] for regression in self.regressions])
        return np.diff(unadjusted - self.predict(x).outcomes, axis=0).ravel()

    def compute_retrospective_effect(self, study: Study) -> Floats:
        """Average the class effects over p(class | covariates, arm, outcome) of each row, (n,)."""
        control, treated = (r.given(study.x).means[:, 0] for r in self.regressions)
        log_terms = [g.log_terms(study.z) for g in self.mixtures]
        weights = normalize_log_weights(np.where(study.treated, log_terms[1], log_terms[0]))
        return np.asarray(np.einsum("kn,kn->n", weights, treated - control))


def make_covariance_model(study: Study) -> CovarianceModel:
    """Return full covariances with a ridge that prevents collapse onto a discrete value."""
    ridge = _RIDGE * study.variances + _DISCRETE_RIDGE * study.spacings**2
    return CovarianceModel("full", ridge, deliberate=True)


def fit_detrended(
    study: Study, subset: Mask, fit: Callable[[list[Floats]], list[Components]]
) -> tuple[Components, ...]:
    """Remove each arm's linear trend from the rows in `subset`, `fit` both, and restore the trends.

    The detrended arms overlap however large the effect is, so they can share components, and the
    ridge cannot shrink the trend.
    """
    dim = study.z.shape[1]
    ridge = np.diag(_TREND_RIDGE * study.variances)
    residuals, trends = [], []
    for in_arm in study.in_arm:
        z, shear, offset = study.z[in_arm & subset], np.eye(dim), np.zeros(dim)
        mean, covariance = weighted_moments(z)
        gaussian = Components.from_covariances(np.ones(1), mean[None], (covariance + ridge)[None])
        slopes = _make_outcome_regression(gaussian).slopes[0, 0]
        shear[0, 1:] = slopes
        offset[0] = mean[0] - slopes @ mean[1:]
        z[:, 0] -= offset[0] + z[:, 1:] @ slopes
        residuals.append(z)
        trends.append((shear, offset))
    no_noise = as_gaussian_noise(0.0, dim)
    return tuple(
        operators.affine(g, *trend, no_noise)
        for g, trend in zip(fit(residuals), trends, strict=True)
    )


def _make_outcome_regression(g: Components) -> Regression:
    return Regression(g, np.arange(1, g.dim))
