"""Normal hierarchical models on simulated data. The seed sets the data and the number of groups.

Given the scales, each model is linear and Gaussian, so the reference is a quadrature over them.
"""

import numpy as np
from scipy import stats

from .problem import LOG_2PI, Array, Problem, log_normal
from .quadrature import compute_log_marginal, integrate_adaptively
from .simulation import make_problem

MEAN_SD = 3.0  # of the prior of the population mean
EFFECT_BOUND = 30.0  # of the flat prior of a centred effect; the posterior is far inside


def make_centred_hierarchy(seed: int, refinement: float = 1) -> Problem:
    """Population mean and scale, then the effects of 8, 16 or 30 groups: a funnel."""
    rng = np.random.default_rng([18, seed])
    group_count = (8, 16, 30)[seed % 3]
    errors = rng.uniform(0.5, 1.5, group_count)
    data = rng.normal(rng.normal(1, rng.uniform(0.3, 1.5), group_count), errors)
    effect_prior = stats.uniform(-EFFECT_BOUND, 2 * EFFECT_BOUND)
    prior = [stats.norm(0, MEAN_SD), stats.halfnorm(0, 2), *[effect_prior] * group_count]

    def log_likelihood(x: Array) -> Array:
        """Include the ratio of the effects' hierarchical prior to their flat one."""
        mean, scale, effects = np.split(x, [1, 2], axis=1)
        scale = np.maximum(scale, 1e-100)  # keeps the squares finite at the bound
        terms = log_normal((effects - mean) / scale) + log_normal((data - effects) / errors)
        return (terms + np.log(2 * EFFECT_BOUND / (scale * errors))).sum(axis=1)

    def log_marginal(scale: Array) -> Array:
        return _marginalize_mean(data, np.hypot(scale, errors))

    log_z = integrate_adaptively(log_marginal, prior[1:2], [5000], 0, refinement)
    return make_problem(prior, log_likelihood, log_z)


def make_noncentred_hierarchy(seed: int, refinement: float = 1) -> Problem:
    """Population mean and scale, noise sd, then standardised effects of 20, 50 or 85 groups."""
    rng = np.random.default_rng([19, seed])
    group_count, true_noise_sd = (20, 50, 85)[seed % 3], 0.75
    sizes = np.ceil(rng.lognormal(1.7, 1, group_count))
    averages = rng.normal(rng.normal(1.5, 0.35, group_count), true_noise_sd / np.sqrt(sizes))
    residual_df = sizes.sum() - group_count
    residual_squares = true_noise_sd**2 * rng.chisquare(residual_df)
    prior = [stats.norm(0, MEAN_SD), stats.halfnorm(), stats.uniform(0.3, 1.7)]
    prior += [stats.norm()] * group_count

    def compute_log_within(noise_sd: Array) -> Array:
        """Return the log-density of the data given the group averages."""
        log_normalizer = residual_df * (np.log(noise_sd) + LOG_2PI / 2) + np.log(sizes).sum() / 2
        return -0.5 * residual_squares / noise_sd**2 - log_normalizer

    def log_likelihood(x: Array) -> Array:
        mean, scale, noise_sd, effects = np.split(x, [1, 2, 3], axis=1)
        errors = noise_sd / np.sqrt(sizes)
        terms = log_normal((averages - mean - scale * effects) / errors) - np.log(errors)
        return terms.sum(axis=1) + compute_log_within(x[:, 2])

    def log_marginal(theta: Array) -> Array:
        total_sd = np.hypot(theta[:, :1], theta[:, 1:] / np.sqrt(sizes))
        return _marginalize_mean(averages, total_sd) + compute_log_within(theta[:, 1])

    log_z = integrate_adaptively(log_marginal, prior[1:3], [150, 200], 0, refinement)
    return make_problem(prior, log_likelihood, log_z)


def _marginalize_mean(data: Array, sd: Array) -> Array:
    """Return log p(`data`) for normals with a common mean, for each row of `sd`, (n, n_data)."""
    return compute_log_marginal(data / sd, MEAN_SD / sd) - np.log(sd).sum(axis=1)
