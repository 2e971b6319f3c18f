"""Initialisation of a component from the moments of weighted points."""

from dataclasses import replace

import numpy as np

from proxymix._flows.component import FlowComponent
from proxymix._numerics import linalg
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.moments import weighted_moments
from proxymix._numerics.weights import effective_sample_size
from proxymix._utils.types import Floats

# All empirical.
MIN_POINT_COUNT = 3
NEAR_BOUND_SDS = 2.5
INDEPENDENCE_THRESHOLD_RANGE = (0.1, 0.9)


def init_from_moments(
    x: Floats, masses: Floats, bijector: Bijector, log_mass: float, rng: np.random.Generator | None
) -> FlowComponent | None:
    """Return a Gaussian component over points x (n, dim), or None if too few have mass.

    The largest `masses` are truncated, so that enough points determine the covariance. Periodic
    coordinates are read in the window of `bijector`. Coordinates whose mean is near a bound are
    unconstrained: all of them if `rng` is None, and otherwise a random subset.
    """
    n_positive = np.count_nonzero(masses > 0)
    if n_positive < MIN_POINT_COUNT:
        return None
    weights = np.minimum(masses, np.sort(masses)[-min(3 * x.shape[1] + 2, n_positive)])
    weights /= weights.sum()
    bijector = Bijector.centred_on(bijector.box, weights @ bijector.window.wrap(x))
    window = bijector.window
    mean, factor = _fit_gaussian(window.wrap(x), weights)
    sds = np.linalg.norm(factor, axis=1)
    is_near_bound = np.minimum(mean - window.low, window.high - mean) < NEAR_BOUND_SDS * sds
    # A log or logit makes linear dependence nonlinear, so it suits the coordinates whose
    # conditional sd is close to their marginal sd.
    independence = 1 / np.linalg.norm(linalg.invert_lower(factor) * sds, axis=0)
    threshold = rng.uniform(*INDEPENDENCE_THRESHOLD_RANGE) if rng else 0.0
    bijector = replace(bijector, unconstrained=is_near_bound & (independence > threshold))
    mean, factor = _fit_gaussian(bijector.forward(x)[0].T, weights)
    return FlowComponent.gaussian(bijector, mean, factor, log_mass)


def _fit_gaussian(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean and Cholesky factor, with correlations shrunk if the ESS is under 2 dim."""
    mean, covariance = weighted_moments(x, weights)
    variances = covariance.diagonal() + np.spacing(mean) ** 2 + linalg.TINY
    shrinkage = max(1e-12, 1 - effective_sample_size(weights) / (2 * len(mean)))
    return mean, linalg.jittered_cholesky(covariance + np.diag(shrinkage * variances))
