"""Tests for mass that the proposal does not reach, and that its samples therefore cannot show."""

from collections.abc import Callable

import numpy as np

from proxymix._estimators.sample_history import SampleHistory
from proxymix._importance_sampling.state import SamplerState
from proxymix._numerics.moments import weighted_moments
from proxymix._numerics.weights import logsumexp
from proxymix._utils.types import Floats

# All empirical.
PROBE_COUNT, PROBE_RANGE = 32, (0.01, 0.7)  # the fraction of the way to a design point
MIN_PROBE_LOG_RATIO, MIN_PROBE_LOG_MASS = 3.5, -7.0
PROBE_LOG_RATIO_PER_DIM = 0.25  # in many dimensions, typical points also have large ratios
UNDERSAMPLED_LOG_RATIO, NEW_MASS_LOG_RATIO = 2.3, 3.5


def probe_for_uncovered_mass(
    state: SamplerState, log_f: Callable[[Floats], Floats], rng: np.random.Generator
) -> bool:
    """Return whether a point between the posterior and the prior shows mass that is not covered.

    An example is a wide slab under a narrow peak: every local search crosses it and ends on the
    peak. A probe stands for the volume of the Gaussian from which it was drawn, and counts if the
    mass that this implies is within dim / 2 nats of mattering.
    """
    history, domain = state.history, state.domain
    origins = state.proposal.draw_batch(PROBE_COUNT, rng)[1]
    fractions = np.geomspace(*PROBE_RANGE, len(origins))[:, None]
    ends = state.design.x[rng.integers(len(state.design.x), size=len(origins))]
    x = domain.box.wrap(origins + fractions * domain.subtract(ends, origins))
    values = log_f(x) - history.pooled_log_z
    heaviest = max(state.components, key=lambda component: component.log_mass_inside)
    covariance = np.nan_to_num(weighted_moments(heaviest.pilot_samples / domain.scale)[1])
    variances = np.abs(np.linalg.eigvalsh(covariance)) * (1 - fractions) ** 2 + fractions**2
    log_volumes = (np.log(domain.scale) + (1 + np.log(2 * np.pi * variances)) / 2).sum(axis=1)
    has_mass = values + log_volumes > MIN_PROBE_LOG_MASS - x.shape[1] / 2
    log_counts = np.array([each.evaluate(x) + np.log(each.size) for each in history.batches])
    log_ratios = values - logsumexp(log_counts) + np.log(len(history.x))
    min_log_ratio = max(MIN_PROBE_LOG_RATIO, PROBE_LOG_RATIO_PER_DIM * state.dim)
    return bool((has_mass & (log_ratios > min_log_ratio)).any())


def measure_undersampled_mass(history: SampleHistory) -> float:
    """Return the fraction of the mass where the target is ten or more times the last proposal."""
    return float(history.weights @ (history.log_ratios > UNDERSAMPLED_LOG_RATIO))


def measure_new_mass(history: SampleHistory) -> float:
    """Return the fraction of the mass that the proposal before the last one hardly reached."""
    log_ratios = history.log_f - history.pooled_log_z - history.log_densities[-2]
    return float(history.weights @ (log_ratios > NEW_MASS_LOG_RATIO))
