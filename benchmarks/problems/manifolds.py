"""Posteriors concentrated near a curved surface or a curve."""

import numpy as np
from scipy import integrate, stats

from .problem import Array, Problem, log_normal
from .simulation import make_problem, shuffle_parameters


def make_product_sheet(seed: int) -> Problem:
    """One precise measurement of x₀ x₁ x₂, with uniform priors on (0, 10)."""
    rng = np.random.default_rng([21, seed])
    measured, volume = stats.loguniform.rvs(1, 100, random_state=rng), 1000.0
    noise_sd = 0.05 * measured

    def log_likelihood(x: Array) -> Array:
        return log_normal((x.prod(axis=1) - measured) / noise_sd) - np.log(noise_sd)

    def integrand(residual: float) -> float:
        """A product u of three standard uniform variables has density log(u)² / 2."""
        product = (measured + noise_sd * residual) / volume
        return stats.norm.pdf(residual) * np.log(product) ** 2 / (2 * volume)

    log_z = np.log(integrate.quad(integrand, -10, 10)[0])
    return make_problem([stats.uniform(0, 10)] * 3, log_likelihood, log_z, 0.0)


def make_winding_ridge(seed: int) -> Problem:
    """A thin ridge along which four coordinates are sinusoids of the fifth, in a random order."""
    rng = np.random.default_rng([22, seed])
    frequencies, phases = rng.uniform(1, 2, 4), rng.uniform(0, 2 * np.pi, 4)
    widths = np.array([1.5, 0.1, 0.2, 0.2, 0.2])

    def log_likelihood(x: Array) -> Array:
        curve = 2 * np.sin(frequencies * x[:, :1] + phases)
        residuals = np.column_stack([x[:, 0], x[:, 1:] - curve]) / widths
        return (log_normal(residuals) - np.log(widths)).sum(axis=1)

    problem = make_problem([stats.uniform(-10, 20)] * 5, log_likelihood, -5 * np.log(20), 0.0)
    return shuffle_parameters(problem, seed)
