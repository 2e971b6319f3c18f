"""Keplerian orbits in simulated radial velocities, with broad priors on the periods."""

import math

import numpy as np
from scipy import stats

from .problem import Array, Problem
from .quadrature import compute_log_marginal, compute_normal_log_likelihood, integrate_mode
from .simulation import PHASE_PRIOR, make_problem, split_columns

OBSERVATION_COUNT, BASELINE = 80, 300.0  # the baseline is in days
AMPLITUDE_SCALE, ECCENTRICITY_SCALE, OFFSET_SD = 8.0, 0.2, 10.0
TRUE_PERIOD_RANGES = np.array([[35, 80], [5, 11]])
TRUE_AMPLITUDE_RANGES = np.array([[6, 9], [3.5, 5]])
TRUE_JITTER = 1.0

PERIOD_PRIOR = stats.loguniform(2, 500)
JITTER_PRIOR = stats.lognorm(0.7)
# A Rayleigh distribution truncated at 1.
ECCENTRICITY_PRIOR = stats.truncweibull_min(
    2, 0, 1 / (ECCENTRICITY_SCALE * np.sqrt(2)), scale=ECCENTRICITY_SCALE * np.sqrt(2)
)


def solve_kepler(mean_anomaly: Array, eccentricity: Array) -> Array:
    """Return the eccentric anomaly in [−π, π], by Newton's method."""
    mean_anomaly = mean_anomaly - 2 * np.pi * np.rint(mean_anomaly / (2 * np.pi))
    anomaly = mean_anomaly + 0.85 * eccentricity * np.sign(mean_anomaly)
    for _ in range(50):
        residual = anomaly - eccentricity * np.sin(anomaly) - mean_anomaly
        anomaly -= residual / (1 - eccentricity * np.cos(anomaly))
        if np.abs(residual).max(initial=0) < 1e-7:  # the step just taken squares this error
            break
    return anomaly


def compute_orbit_basis(times: Array, period: Array, eccentricity: Array, phase: Array) -> Array:
    """Return cos ν + e and −sin ν, for true anomaly ν: the factors of K cos ω and K sin ω."""
    anomaly = solve_kepler(2 * np.pi * times / period + phase, eccentricity)
    cos, axis_ratio = np.cos(anomaly), np.sqrt(1 - eccentricity**2)
    return np.array([axis_ratio * cos, -np.sin(anomaly)]) * (axis_ratio / (1 - eccentricity * cos))


def make_planets(planet_count: int, seed: int, refinement: float = 1) -> Problem:
    """One or two exchangeable planets, then the jitter and the velocity offset.

    A planet has a period, an eccentricity, a mean anomaly at time 0, a semi-amplitude K and an
    argument of pericentre ω. The signals are strong enough that other periods have negligible
    mass, so the reference integrates the true mode and multiplies by the number of labellings.
    """
    rng = np.random.default_rng([8, planet_count, seed])
    times = rng.uniform(-BASELINE / 2, BASELINE / 2, OBSERVATION_COUNT)
    errors = rng.uniform(0.7, 1.3, OBSERVATION_COUNT)

    def compute_velocity(x: Array) -> Array:
        period, eccentricity, phase, amplitude, omega = x.reshape(len(x), planet_count, 5).T[
            ..., None
        ]
        cos_term, sin_term = compute_orbit_basis(times, period, eccentricity, phase)
        return (amplitude * (np.cos(omega) * cos_term + np.sin(omega) * sin_term)).sum(axis=0)

    periods = rng.uniform(*TRUE_PERIOD_RANGES[:planet_count].T)
    amplitudes = rng.uniform(*TRUE_AMPLITUDE_RANGES[:planet_count].T)
    eccentricities = rng.uniform(0, 0.4, planet_count)
    phases, omegas = rng.uniform(0, 2 * np.pi, (2, planet_count))
    truth = np.column_stack([periods, eccentricities, phases, amplitudes, omegas])
    data = rng.normal(2 + compute_velocity(truth.reshape(1, -1))[0], np.hypot(errors, TRUE_JITTER))

    def log_likelihood(x: Array) -> Array:
        jitter, offset = split_columns(x[:, -2:])
        noise_sd = np.sqrt(errors**2 + jitter**2)
        residuals = (data - offset - compute_velocity(x[:, :-2])) / noise_sd
        return compute_normal_log_likelihood(residuals) - np.log(noise_sd).sum(axis=1)

    def log_integrand(theta: Array) -> Array:
        """Coordinates: each period, each e cos(phase), each e sin(phase), and log(jitter)."""
        period, e_cos, e_sin = np.split(split_columns(theta[:, :-1]), 3)
        eccentricity, jitter = np.hypot(e_cos, e_sin), np.exp(theta[:, -1:])
        log_orbit_prior = PERIOD_PRIOR.logpdf(period) + ECCENTRICITY_PRIOR.logpdf(eccentricity)
        log_orbit_prior -= np.log(2 * np.pi * eccentricity)
        log_prior = log_orbit_prior.sum(axis=0) + JITTER_PRIOR.logpdf(jitter) + theta[:, -1:]
        eccentricity = np.where(eccentricity < 1, eccentricity, 0)  # the prior is zero there
        orbits = compute_orbit_basis(times, period, eccentricity, np.arctan2(e_sin, e_cos))
        noise_sd = np.sqrt(errors**2 + jitter**2)
        basis = [OFFSET_SD / noise_sd, *(AMPLITUDE_SCALE * np.concatenate(orbits) / noise_sd)]
        log_marginal = compute_log_marginal(data / noise_sd, *basis) - np.log(noise_sd).sum(axis=1)
        return log_prior[:, 0] + log_marginal

    mean = np.r_[periods, eccentricities * np.cos(phases), eccentricities * np.sin(phases), 0]
    sd = np.r_[0.15 * periods**2 / (BASELINE * amplitudes), np.tile(0.25 / amplitudes, 2), 0.2]
    log_z, log_z_se = integrate_mode(log_integrand, mean, sd, rng, refinement)
    amplitude_prior = stats.rayleigh(0, AMPLITUDE_SCALE)
    orbit_prior = [PERIOD_PRIOR, ECCENTRICITY_PRIOR, PHASE_PRIOR, amplitude_prior, PHASE_PRIOR]
    prior = [*orbit_prior * planet_count, JITTER_PRIOR, stats.norm(0, OFFSET_SD)]
    periodic = [index for index, marginal in enumerate(prior) if marginal is PHASE_PRIOR]
    log_z += math.lgamma(planet_count + 1)
    return make_problem(prior, log_likelihood, log_z, log_z_se, periodic)
