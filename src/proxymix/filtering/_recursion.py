"""The recursion of the Gaussian-sum filter (Sorenson and Alspach, 1971), batched over series.

Each pair of a state component and a noise component gives one new component.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proxymix._mixture.batch import MixtureBatch
from proxymix._mixture.reduction import reduce_batch
from proxymix._numerics import kalman, linalg
from proxymix._utils.types import Floats
from proxymix.filtering._linear import Linear
from proxymix.filtering._problem import FilterProblem


class FilterStep(NamedTuple):
    """The filtering distribution after one observation, and the fit of its forecast."""

    state: MixtureBatch
    log_densities: Floats
    """The predictive log-density of the observation, (series,)."""
    distances: Floats
    """Its squared Mahalanobis distance from the nearest component's forecast, (series,)."""


def run_filter(problem: FilterProblem, max_components: int | None) -> list[FilterStep]:
    """Filter every observation, and reduce the state to `max_components` after each."""
    steps = []
    try:
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            for step in _iterate_steps(problem, max_components):
                steps.append(step)
    except ArithmeticError, np.linalg.LinAlgError:
        raise ValueError(
            f"The observation at step {len(steps)} has no finite log-density. Either its forecast "
            "covariance is singular (add noise to `measurement`), or the values overflow (check "
            "the units of `y` and the stability of `dynamics`)."
        ) from None
    return steps


def _iterate_steps(problem: FilterProblem, max_components: int | None) -> Iterator[FilterStep]:
    n_series = problem.observations.shape[1]
    state, zeros = MixtureBatch.repeat(problem.prior.components, n_series), np.zeros(n_series)
    missing_counts = np.isnan(problem.observations).sum(axis=(1, 2)).tolist()
    for y, n_missing, dynamics, measurement in zip(
        problem.observations, missing_counts, problem.dynamics, problem.measurements, strict=True
    ):
        state = _predict_state(state, dynamics)
        if n_missing == y.size:
            factors = linalg.triangularise(state.cov_factors)
            step = FilterStep(state._replace(cov_factors=factors), zeros, zeros)
        else:
            step = _update_state(state, measurement, y, has_missing=n_missing > 0)
        state = step.state
        if max_components is not None and len(state.means) > max_components:
            state = reduce_batch(state, max_components)
        yield FilterStep(state, step.log_densities, step.distances)


def _predict_state(state: MixtureBatch, dynamics: Linear) -> MixtureBatch:
    """Apply the dynamics. The covariance factors stay rectangular until the update."""
    noise = dynamics.shift
    factors = (dynamics.A @ state.cov_factors)[:, None]
    return _flatten_pairs(
        state.log_weights[:, None] + noise.log_weights[:, None],
        (state.means @ dynamics.A.T)[:, None] + noise.means[:, None],
        linalg.concatenate_factors(factors, noise.factors[:, None]),
    )


def _update_state(
    state: MixtureBatch, measurement: Linear, y: Floats, has_missing: bool
) -> FilterStep:
    """Condition the state on the observations `y`, (series, m).

    A missing entry becomes an observation of 0 from independent noise whose density at 0 is 1.
    That changes neither the state nor the likelihood, so all series share one vectorized update.
    """
    noise = measurement.shift
    matrix, means, factors = measurement.A, noise.means[:, None], noise.factors[:, None]
    if has_missing:
        observed = ~np.isnan(y)
        dummy_noise = ~observed[:, :, None] * np.eye(y.shape[1]) / math.sqrt(2 * math.pi)
        y, matrix = np.where(observed, y, 0.0), matrix * observed[:, :, None]
        means = means * observed
        factors = linalg.concatenate_factors(factors * observed[:, :, None], dummy_noise)
    conditional = kalman.condition_on_observation(
        state.means[:, None], state.cov_factors[:, None], matrix, means, factors
    )
    if not (measurement.has_full_noise or linalg.has_full_rank(conditional.observation_factor)):
        raise np.linalg.LinAlgError("The forecast covariance is singular")
    means, log_terms, distances = conditional.condition(y)
    log_terms += state.log_weights[:, None] + noise.log_weights[:, None]
    log_terms -= (log_max := log_terms.max(axis=(0, 1)))
    log_total = np.log(np.exp(log_terms).sum(axis=(0, 1)))
    state = _flatten_pairs(log_terms - log_total, means, conditional.factor)
    return FilterStep(state, log_max + log_total, distances.min(axis=(0, 1)))


def _flatten_pairs(log_weights: Floats, means: Floats, factors: Floats) -> MixtureBatch:
    """Merge the leading axes, of state components and noise components, into one."""
    return MixtureBatch(
        log_weights.reshape(-1, log_weights.shape[2]),
        means.reshape(-1, *means.shape[2:]),
        factors.reshape(-1, *factors.shape[2:]),
    )
