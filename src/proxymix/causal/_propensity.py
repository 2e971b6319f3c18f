"""The propensity score: the probability of treatment given the covariates."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from proxymix._utils.types import Floats, Mask
from proxymix.causal._covariate_transform import CovariateTransform
from proxymix.causal._study import Study

# Larger log density ratios come from extrapolated Gaussian tails, and are clipped. Empirical.
MAX_LOG_RATIO = 8.0
# A unit has overlap if each arm's propensity is at least this times the arm's fraction of the rows.
_MIN_RELATIVE_PROPENSITY = 0.05  # empirical
_PRIOR_VARIANCE = 100.0  # weak prior that keeps the coefficients finite under complete separation


@dataclass(frozen=True, eq=False)
class PropensityModel:
    """A logistic regression on the covariates, the arms' log density ratio, and its cube.

    The ratio alone is overconfident, so it is recalibrated (Platt, 1999). The cubic term allows a
    propensity that is nearly constant, except in a region that only one arm occupies.
    """

    make_features: _FeatureMap
    arm_fractions: Floats
    coefficients: Floats

    @classmethod
    def fit(cls, study: Study, log_ratios: Floats) -> PropensityModel:
        """Fit the model to the held-out `log_ratios` (n,) of the study's rows."""
        from scipy.optimize import minimize  # Slow to import.

        make_features = _FeatureMap.from_study(study)
        features = make_features(study.x, log_ratios) * np.where(study.treated, 1, -1)[:, None]

        def compute_loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
            margins, prior_gradient = features @ coefficients, coefficients / _PRIOR_VARIANCE
            loss = prior_gradient @ coefficients / 2 - log_expit(margins).sum()
            return float(loss), prior_gradient - expit(-margins) @ features

        # The propensity must not decrease with the density ratio.
        bounds = [(0, np.inf)] * 2 + [(-np.inf, np.inf)] * (features.shape[1] - 2)
        result = minimize(compute_loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds)
        return cls(make_features, study.in_arm.mean(axis=1), result.x)

    def predict(self, x: Floats, log_ratios: Floats) -> Floats:
        """Return the probabilities of control and of treatment, (2, n)."""
        log_odds = self.make_features(x, log_ratios) @ self.coefficients
        return np.asarray(expit([-log_odds, log_odds]))

    def has_overlap(self, propensities: Floats) -> Mask:
        """Return whether both `propensities` (2, n) of each unit are above the threshold, (n,)."""
        thresholds = _MIN_RELATIVE_PROPENSITY * self.arm_fractions[:, None]
        return np.asarray((propensities >= thresholds).all(axis=0))


@dataclass(frozen=True, eq=False)
class _FeatureMap:
    """The regressors. Heavy-tailed covariates are transformed, and all are standardized."""

    transform: CovariateTransform
    means: Floats
    sds: Floats

    @classmethod
    def from_study(cls, study: Study) -> _FeatureMap:
        transform = CovariateTransform.from_study(study)
        x = transform.transform_covariates(study.x)
        return cls(transform, x.mean(axis=0), x.std(axis=0))

    def __call__(self, x: Floats, log_ratios: Floats) -> Floats:
        standardized = (self.transform.transform_covariates(x) - self.means) / self.sds
        cubes = log_ratios**3 / MAX_LOG_RATIO**2
        return np.column_stack([log_ratios, cubes, np.ones(len(x)), standardized])
