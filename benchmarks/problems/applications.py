"""Models from several fields on simulated data, each with its parameters in a random order.

Each function takes a seed, which sets the data and the order, and `refinement`, which multiplies
the resolution of the quadrature behind the reference log Z.
"""

import math
from functools import reduce

import numpy as np
from scipy import special, stats

from .problem import LOG_2PI, Array, Problem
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
    shuffle_parameters,
    split_columns,
)


def make_mixture_means(seed: int, refinement: float = 1) -> Problem:
    """Three exchangeable means of an equal mixture of unit normals, whose clusters may overlap."""
    rng = np.random.default_rng([11, seed])
    true_means = np.cumsum(rng.uniform(0.5, 4, 3))
    data = rng.normal(rng.choice(true_means - true_means.mean(), 60))
    prior = [stats.norm(0, 5)] * 3

    def log_likelihood(x: Array) -> Array:
        exponents = -0.5 * (data - split_columns(x)) ** 2
        highest = exponents.max(axis=0)
        log_densities = highest + np.log(np.exp(exponents - highest).mean(axis=0)) - LOG_2PI / 2
        return log_densities.sum(axis=1)

    def log_integrand(x: Array) -> Array:
        return log_likelihood(x) + prior[0].logpdf(x).sum(axis=1)

    # A uniform grid resolves the prior's tails, which matter when one component is empty.
    box = [stats.uniform(-20, 40)] * 3
    log_z = 3 * np.log(40) + integrate_adaptively(log_integrand, box, [50] * 3, 2, refinement, 9000)
    return make_problem(prior, log_likelihood, log_z)


def make_point_sources(seed: int, refinement: float = 1) -> Problem:
    """Position and flux of two exchangeable sources in an image, and a background.

    The second source may be a marginal detection, or blended with the first.
    """
    rng = np.random.default_rng([12, seed])
    size, psf_width = 14, 1.5
    pixel_x, pixel_y = np.indices((size, size)).reshape(2, -1) + 0.5

    def compute_psf(x: Array, y: Array) -> Array:
        return np.exp(-0.5 * ((pixel_x - x) ** 2 + (pixel_y - y) ** 2) / psf_width**2)

    data = rng.normal(1, 1, size**2)
    for snr in rng.uniform([7, 3], [9, 7]):
        data += scale_to_snr(compute_psf(*rng.uniform(2, size - 2, 2)), snr)
    position_prior = stats.uniform(0, size)
    prior = [position_prior, position_prior, stats.norm(0, 4)] * 2 + [stats.norm(0, 3)]

    def log_likelihood(x: Array) -> Array:
        columns = split_columns(x)
        sources = columns[2:6:3] * compute_psf(columns[0:6:3], columns[1:6:3])
        return compute_normal_log_likelihood(data - columns[6] - sources.sum(axis=0))

    midpoints = make_midpoints(position_prior, 50 * refinement)
    templates = 4 * compute_psf(midpoints[:, None], midpoints).reshape(1, -1, size**2)
    log_z = integrate_sources(data, np.full(size**2, 3.0), templates, 2)
    return shuffle_parameters(make_problem(prior, log_likelihood, log_z), seed)


def make_chirp(seed: int, refinement: float = 1) -> Problem:
    """Frequency, its rate of change, amplitude and phase of a chirp, with many side lobes."""
    rng = np.random.default_rng([13, seed])
    times = np.linspace(0, 1, 160)

    def compute_angle(frequency: Array, rate: Array) -> Array:
        return 2 * np.pi * times * (frequency + rate * times / 2)

    true_angle = compute_angle(*rng.uniform([8, 2], [32, 28])) + rng.uniform(0, 2 * np.pi)
    data = rng.normal(scale_to_snr(np.sin(true_angle), rng.uniform(5, 12)))
    prior = [stats.uniform(5, 30), stats.uniform(0, 30), stats.rayleigh(), PHASE_PRIOR]

    def log_likelihood(x: Array) -> Array:
        frequency, rate, amplitude, phase = split_columns(x)
        model = amplitude * np.sin(compute_angle(frequency, rate) + phase)
        return compute_normal_log_likelihood(data - model)

    def log_marginal(theta: Array) -> Array:
        angle = compute_angle(*split_columns(theta))
        return compute_log_marginal(data, np.sin(angle), np.cos(angle))

    log_z = integrate_adaptively(log_marginal, prior[:2], [200, 90], 2, refinement)
    return shuffle_parameters(make_problem(prior, log_likelihood, log_z, periodic=[3]), seed)


def make_source_location(seed: int, refinement: float = 1) -> Problem:
    """Position and emission time of a source, from arrival times at six nearly coplanar sensors.

    The range is poorly constrained. The source's mirror image is a second mode, of unequal mass.
    """
    rng = np.random.default_rng([14, seed])
    timing_sd, emission_sd = 0.04, 10.0
    sensors = rng.normal(0, [2.5, 2.5, 0.04], (6, 3))

    def compute_delays(positions: Array) -> Array:
        return np.linalg.norm(positions[..., None, :] - sensors, axis=-1)

    data = rng.normal(3 + compute_delays(rng.uniform([-4, -4, 1.5], [4, 4, 4])), timing_sd)
    prior = [stats.uniform(-10, 20)] * 3 + [stats.norm(0, emission_sd)]
    log_scale = len(data) * np.log(timing_sd)

    def log_likelihood(x: Array) -> Array:
        residuals = (data - x[:, 3:] - compute_delays(x[:, :3])) / timing_sd
        return compute_normal_log_likelihood(residuals) - log_scale

    def log_marginal(positions: Array) -> Array:
        residuals = (data - compute_delays(positions)) / timing_sd
        return compute_log_marginal(residuals, np.full(6, emission_sd / timing_sd)) - log_scale

    log_z = integrate_adaptively(log_marginal, prior[:3], [60] * 3, 4, refinement, 25_000)
    return shuffle_parameters(make_problem(prior, log_likelihood, log_z), seed)


def make_factor_model(seed: int, refinement: float = 1) -> Problem:
    """Six loadings and the noise sd of a one-factor model. Negating all loadings is a symmetry."""
    rng = np.random.default_rng([15, seed])
    row_count, dim = 50, 6
    true_loadings = rng.normal(0, rng.uniform(0.3, 1), dim)
    data = rng.normal(np.outer(rng.normal(size=row_count), true_loadings))
    scatter = data.T @ data
    prior = [stats.norm()] * dim + [stats.loguniform(0.3, 3)]

    def compute_terms(squared_norm: Array, noise_sd: Array) -> tuple[Array, Array]:
        """Return a and b in log L = a + b uᵀ scatter u, for loadings with direction u."""
        variance = noise_sd**2
        log_det = (dim - 1) * np.log(variance) + np.log(variance + squared_norm)
        constant = -0.5 * (row_count * (log_det + dim * LOG_2PI) + np.trace(scatter) / variance)
        return constant, 0.5 * squared_norm / (variance * (variance + squared_norm))

    def log_likelihood(x: Array) -> Array:
        loadings = x[:, :dim]
        squared_norm = np.maximum(np.vecdot(loadings, loadings), np.finfo(float).tiny)
        constant, slope = compute_terms(squared_norm, x[:, dim])
        return constant + slope * np.vecdot(loadings @ scatter, loadings) / squared_norm

    def log_marginal(theta: Array) -> Array:
        constant, slope = compute_terms(*theta.T)
        return constant + compute_log_bingham_mean(np.linalg.eigvalsh(scatter), slope)

    radial_prior = [stats.chi2(dim), prior[-1]]
    log_z = integrate_adaptively(log_marginal, radial_prior, [100, 60], 4, refinement, 3000)
    return shuffle_parameters(make_problem(prior, log_likelihood, log_z), seed)


def compute_log_bingham_mean(eigenvalues: Array, slopes: Array) -> Array:
    """Return log E exp(b Σ eigenvalue u²) for each b in `slopes`, for u uniform on the sphere.

    The mean is Σ h[k] b^k / (dim / 2)_k, where h[k] is the coefficient of t^k in the product of
    (1 − eigenvalue t)^(−1/2). All terms are positive.
    """
    arguments = slopes * eigenvalues.max()
    orders = np.arange(int(arguments.max() + 10 * np.sqrt(arguments.max()) + 20))
    binomials = special.binom(orders - 0.5, orders)
    series = [binomials * ratio**orders for ratio in eigenvalues / eigenvalues.max()]
    coefficients = reduce(lambda a, b: np.convolve(a, b)[: len(orders)], series)
    half_dim = len(eigenvalues) / 2
    log_terms = (
        np.log(coefficients) + special.gammaln(half_dim) - special.gammaln(half_dim + orders)
    )
    return special.logsumexp(log_terms + orders * np.log(arguments[:, None]), axis=1)


def make_broken_power_law(seed: int, refinement: float = 1) -> Problem:
    """Break, scatter, level and two slopes, in log-log coordinates.

    The prior of the break extends past the data, where one slope is unconstrained.
    """
    rng = np.random.default_rng([16, seed])
    log_energy = rng.uniform(0, 3, 40)

    def compute_basis(log_break: Array) -> tuple[Array, Array]:
        return np.minimum(log_energy - log_break, 0), np.maximum(log_energy - log_break, 0)

    below, above = compute_basis(rng.uniform(0.7, 2.3))
    data = rng.normal(1 - below - rng.uniform(1.1, 2) * above, 0.15)
    prior = [stats.uniform(-1, 5), stats.loguniform(0.02, 2), *[stats.norm(0, 3)] * 3]

    def log_likelihood(x: Array) -> Array:
        log_break, scatter, level, lower_slope, upper_slope = split_columns(x)
        below, above = compute_basis(log_break)
        residuals = (data - level - lower_slope * below - upper_slope * above) / scatter
        return compute_normal_log_likelihood(residuals) - len(data) * np.log(x[:, 1])

    def log_marginal(theta: Array) -> Array:
        log_break, scatter = split_columns(theta)
        basis = [3 * vector / scatter for vector in (np.ones(40), *compute_basis(log_break))]
        return compute_log_marginal(data / scatter, *basis) - len(data) * np.log(theta[:, 1])

    log_z = integrate_adaptively(log_marginal, prior[:2], [2000, 60], 0, refinement)
    return shuffle_parameters(make_problem(prior, log_likelihood, log_z), seed)


def make_five_lines(seed: int, refinement: float = 1) -> Problem:
    """Centre and amplitude of five exchangeable lines, and a continuum: 120 equal modes.

    The lines are strong and at least 12 widths apart. Given the continuum, the integral over one
    labelling is therefore a product of one integral per line.
    """
    rng = np.random.default_rng([17, seed])
    grid, width, line_count = np.linspace(0, 1, 200), 0.01, 5
    true_centres = np.linspace(0.1, 0.9, line_count) + rng.uniform(-0.04, 0.04, line_count)
    lines = compute_gaussian_profile(grid - true_centres[:, None], width)
    data = rng.normal(1 + rng.uniform(5, 9, line_count) @ lines)
    prior = [stats.uniform(), stats.norm(0, 8)] * line_count + [stats.norm(0, 3)]

    def log_likelihood(x: Array) -> Array:
        columns = split_columns(x)
        lines = columns[1:-1:2] * compute_gaussian_profile(grid - columns[:-1:2], width)
        return compute_normal_log_likelihood(data - columns[-1] - lines.sum(axis=0))

    offsets = make_midpoints(stats.uniform(-2 * width, 4 * width), 100 * refinement)
    templates = 8 * compute_gaussian_profile(grid - true_centres[:, None, None] - offsets, width)

    def log_marginal(continuum: Array) -> Array:
        log_null = compute_normal_log_likelihood(data - continuum)
        log_factors = compute_log_marginal(data - continuum[:, None, None], templates)
        log_factors += np.log(4 * width / len(offsets)) - log_null[:, None, None]
        return log_null + special.logsumexp(log_factors, axis=2).sum(axis=1)

    log_z = integrate_adaptively(log_marginal, prior[-1:], [400], 0, refinement)
    log_z += math.lgamma(line_count + 1)
    return shuffle_parameters(make_problem(prior, log_likelihood, log_z), seed)
