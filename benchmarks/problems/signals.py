"""Searches for signals in simulated series with unit normal noise.

Each function takes a seed, which sets the data, and `refinement`, which multiplies the resolution
of the quadrature behind the reference log Z.
"""

import numpy as np
from scipy import stats

from .problem import Array, Problem
from .quadrature import (
    compute_log_marginal,
    compute_normal_log_likelihood,
    integrate_adaptively,
    integrate_sources,
    make_midpoints,
)
from .simulation import (
    PHASE_PRIOR,
    compute_gaussian_profile,
    make_problem,
    scale_to_snr,
    split_columns,
)


def make_sinusoid(seed: int, refinement: float = 1) -> Problem:
    """Period, amplitude, phase and offset from 40 nights; the daily sampling causes aliases."""
    rng = np.random.default_rng([1, seed])
    times = rng.choice(np.arange(-60, 60), 40, replace=False) + rng.normal(0, 0.08, 40)
    true_angle = 2 * np.pi * (times / stats.loguniform.rvs(2, 40, random_state=rng) + rng.random())
    data = rng.normal(1 + rng.uniform(1.2, 3) * np.sin(true_angle))
    prior = [stats.loguniform(1.5, 100), stats.rayleigh(0, 3), PHASE_PRIOR, stats.norm(0, 5)]

    def log_likelihood(x: Array) -> Array:
        period, amplitude, phase, offset = split_columns(x)
        model = offset + amplitude * np.sin(2 * np.pi * times / period + phase)
        return compute_normal_log_likelihood(data - model)

    def log_marginal(period: Array) -> Array:
        angle = 2 * np.pi * times / period
        return compute_log_marginal(data, np.full(40, 5.0), 3 * np.sin(angle), 3 * np.cos(angle))

    log_z = integrate_adaptively(log_marginal, prior[:1], [10_000], 3, refinement)
    return make_problem(prior, log_likelihood, log_z)


def make_two_sinusoids(seed: int, refinement: float = 1) -> Problem:
    """Frequency, amplitude and phase of two exchangeable sinusoids, then an offset."""
    rng = np.random.default_rng([2, seed])
    times = rng.uniform(-15, 15, 60)
    true_angles = 2 * np.pi * (rng.uniform(0.05, 0.95, (2, 1)) * times + rng.random((2, 1)))
    data = rng.normal(0.5 + rng.uniform([1.5, 0.7], [2.5, 1.3]) @ np.sin(true_angles))
    source_prior = [stats.uniform(0.02, 0.98), stats.rayleigh(0, 2), PHASE_PRIOR]

    def log_likelihood(x: Array) -> Array:
        columns = split_columns(x)
        waves = columns[1:6:3] * np.sin(2 * np.pi * columns[0:6:3] * times + columns[2:6:3])
        return compute_normal_log_likelihood(data - columns[6] - waves.sum(axis=0))

    angle = 2 * np.pi * make_midpoints(source_prior[0], 900 * refinement) * times
    templates = 2 * np.array([np.sin(angle), np.cos(angle)])
    log_z = integrate_sources(data, np.full(60, 3.0), templates, 2)
    return make_problem([*source_prior * 2, stats.norm(0, 3)], log_likelihood, log_z)


def make_spectral_line(seed: int, refinement: float = 1) -> Problem:
    """Centre, width and amplitude of one line, then a continuum. The detection may be marginal."""
    rng = np.random.default_rng([3, seed])
    grid = np.linspace(0, 1, 200)
    true_width = stats.loguniform.rvs(0.005, 0.02, random_state=rng)
    line = compute_gaussian_profile(grid - rng.uniform(0.1, 0.9), true_width)
    data = rng.normal(2 + scale_to_snr(line, rng.uniform(2, 8)))
    prior = [stats.uniform(), stats.loguniform(0.004, 0.1), stats.norm(0, 4), stats.norm(0, 5)]

    def log_likelihood(x: Array) -> Array:
        centre, width, amplitude, continuum = split_columns(x)
        model = continuum + amplitude * compute_gaussian_profile(grid - centre, width)
        return compute_normal_log_likelihood(data - model)

    def log_marginal(theta: Array) -> Array:
        centre, width = split_columns(theta)
        profile = compute_gaussian_profile(grid - centre, width)
        return compute_log_marginal(data, np.full(200, 5.0), 4 * profile)

    log_z = integrate_adaptively(log_marginal, prior[:2], [700, 30], 1, refinement)
    return make_problem(prior, log_likelihood, log_z)


def make_extra_line(seed: int, refinement: float = 1) -> Problem:
    """Centre and amplitude of three lines, then a continuum, for data that contain two lines."""
    rng = np.random.default_rng([4, seed])
    grid, width = np.linspace(0, 1, 100), 0.03
    lines = compute_gaussian_profile(grid - rng.uniform(0.1, 0.9, (2, 1)), width)
    data = rng.normal(1 + rng.uniform(2, 4, 2) @ lines)
    source_prior = [stats.uniform(), stats.norm(0, 4)]

    def log_likelihood(x: Array) -> Array:
        columns = split_columns(x)
        lines = columns[1:6:2] * compute_gaussian_profile(grid - columns[0:6:2], width)
        return compute_normal_log_likelihood(data - columns[6] - lines.sum(axis=0))

    centres = make_midpoints(source_prior[0], 240 * refinement)
    templates = 4 * compute_gaussian_profile(grid - centres, width)[None]
    log_z = integrate_sources(data, np.full(100, 3.0), templates, 3)
    return make_problem([*source_prior * 3, stats.norm(0, 3)], log_likelihood, log_z)


def make_two_decays(seed: int, refinement: float = 1) -> Problem:
    """Rate and amplitude of two exponentials, then a background: curved degeneracies."""
    rng = np.random.default_rng([5, seed])
    times = np.linspace(0, 5, 50)
    true_rates = rng.uniform(0.3, 0.8) * np.array([[1], [rng.uniform(2, 8)]])
    data = rng.normal(1 + np.array([15, 12]) @ np.exp(-true_rates * times))
    source_prior = [stats.loguniform(0.05, 20), stats.norm(0, 20)]

    def log_likelihood(x: Array) -> Array:
        columns = split_columns(x)
        decays = columns[1:4:2] * np.exp(-columns[0:4:2] * times)
        return compute_normal_log_likelihood(data - columns[4] - decays.sum(axis=0))

    templates = 20 * np.exp(-make_midpoints(source_prior[0], 500 * refinement) * times)[None]
    log_z = integrate_sources(data, np.full(50, 5.0), templates, 2)
    return make_problem([*source_prior * 2, stats.norm(0, 5)], log_likelihood, log_z)


def make_changepoints(seed: int, refinement: float = 1) -> Problem:
    """Time and size of two steps, then a level. The likelihood is a step function of the times."""
    rng = np.random.default_rng([6, seed])
    times = np.arange(1, 80)
    true_sizes = rng.choice([-1, 1], 2) * rng.uniform(0.8, 2, 2)
    data = rng.normal(true_sizes @ (times > rng.uniform(10, 70, (2, 1))))
    source_prior = [stats.uniform(0, 80), stats.norm(0, 2)]

    def log_likelihood(x: Array) -> Array:
        columns = split_columns(x)
        steps = columns[1:4:2] * (times > columns[0:4:2])
        return compute_normal_log_likelihood(data - columns[4] - steps.sum(axis=0))

    # The rule is exact with any whole number of cells between consecutive observations.
    templates = 2.0 * (times > make_midpoints(source_prior[0], 80 * np.ceil(refinement)))[None]
    log_z = integrate_sources(data, np.full(79, 3.0), templates, 2)
    return make_problem([*source_prior * 2, stats.norm(0, 3)], log_likelihood, log_z, 0.0)


def make_sharp_transit(seed: int, refinement: float = 1) -> Problem:
    """Period, phase and depth of a short periodic dip with a signal-to-noise ratio of 16.

    The harmonics of the period are lower by a factor of about e^50, so the reference integrates a
    box around the true period and phase.
    """
    rng = np.random.default_rng([7, seed])
    times = np.arange(-648, 648) / 48  # 27 days, every half hour
    half_duration, ingress = 0.06, 0.02

    def compute_dip(period: Array, phase: Array) -> Array:
        cycles = times / period - phase
        return np.clip((np.abs(cycles - np.rint(cycles)) * period - half_duration) / ingress, -1, 0)

    true_period, true_phase = stats.loguniform.rvs(2, 6, random_state=rng), rng.uniform(0.1, 0.9)
    data = rng.normal(scale_to_snr(compute_dip(true_period, true_phase), 16))
    prior = [stats.loguniform(1, 13), stats.uniform(), stats.norm(0, 4)]

    def log_likelihood(x: Array) -> Array:
        period, phase, depth = split_columns(x)
        return compute_normal_log_likelihood(data - depth * compute_dip(period, phase))

    def log_marginal(theta: Array) -> Array:
        return compute_log_marginal(data, 4 * compute_dip(*split_columns(theta)))

    ratio, phase_range = 1.004, 0.08 / true_period
    box = [
        stats.loguniform(true_period / ratio, true_period * ratio),
        stats.uniform(true_phase - phase_range / 2, phase_range),
    ]
    box_mass = 2 * np.log(ratio) / np.log(13) * phase_range
    log_z = np.log(box_mass) + integrate_adaptively(log_marginal, box, [80, 80], 1, refinement)
    return make_problem(prior, log_likelihood, log_z)
