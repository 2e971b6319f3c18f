"""The field's standard test densities, each under a wide uniform prior."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, linalg, special, stats

from .grid import make_grid_problem
from .problem import (
    Array,
    Function,
    Problem,
    Sampler,
    log_normal,
    make_uniform_prior,
    sample_by_rejection,
)


def make_box_problem(
    log_density: Function,
    draw: Sampler,
    mean: Array,
    variance: Array,
    box: tuple[ArrayLike, ArrayLike],
) -> Problem:
    """Return a normalised density as the likelihood, in a box that holds all but 1e-4 of it."""
    low, high = (np.full(len(mean), bound, dtype=float) for bound in box)

    def propose(n: int, rng: np.random.Generator) -> Array:
        x = draw(n, rng)
        return x[np.flatnonzero(((low < x) & (x < high)).all(axis=1))]

    return Problem(
        prior=make_uniform_prior(low, high),
        log_likelihood=log_density,
        log_z=-float(np.log(high - low).sum()),
        log_z_se=1e-4,
        mean=mean,
        sd=np.sqrt(variance),
        draw=partial(sample_by_rejection, propose),
    )


def make_banana(dim: int, curvature: float) -> Problem:
    """A standard normal whose second coordinate is shifted by curvature × (x₀² − 1)."""
    second = np.eye(dim)[1]

    def shift(x: Array) -> Array:
        return np.outer(curvature * (x[:, 0] ** 2 - 1), second)

    def log_density(x: Array) -> Array:
        return np.asarray(log_normal(x - shift(x)).sum(axis=1))

    def draw(n: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((n, dim))
        return z + shift(z)

    box = (-10, 10 + 30 * curvature * second)
    return make_box_problem(log_density, draw, np.zeros(dim), 1 + 2 * curvature**2 * second, box)


def make_shells(
    dim: int, offsets: Sequence[float], radius: float, width: float, bound: float
) -> Problem:
    """Equal Gaussian shells centred along the first axis (Feroz, Hobson and Bridges, 2009)."""
    centres = np.outer(offsets, np.eye(dim)[0])
    radii = np.linspace(0, radius + 10 * width, 40_001)
    area = 2 * np.pi ** (dim / 2) / special.gamma(dim / 2) * radii ** (dim - 1)
    profile = area * np.exp(log_normal((radii - radius) / width))
    mass = integrate.cumulative_trapezoid(profile, radii, initial=0)

    def log_density(x: Array) -> Array:
        distance = np.linalg.norm(x - centres[:, None], axis=2)
        terms = log_normal((distance - radius) / width)
        return np.asarray(np.logaddexp.reduce(terms) - np.log(len(centres) * mass[-1]))

    def draw(n: int, rng: np.random.Generator) -> Array:
        direction = stats.uniform_direction.rvs(dim, size=n, random_state=rng)
        distance = np.interp(rng.uniform(0, mass[-1], (n, 1)), mass, radii)
        return np.asarray(rng.choice(centres, n) + distance * direction)

    variance = centres.var(axis=0) + np.average(radii**2, weights=profile) / dim
    return make_box_problem(log_density, draw, centres.mean(axis=0), variance, (-bound, bound))


def make_gaussians(
    dim: int, odds: Sequence[float], spread: float, min_width: float, seed: int
) -> Problem:
    """Gaussians with random means and rotations, and widths log-spaced from `min_width` to 1."""
    layout_rng = np.random.default_rng(seed)
    weights = np.divide(odds, sum(odds))
    means = layout_rng.uniform(-spread, spread, (len(odds), dim))
    rotations = np.array([stats.ortho_group.rvs(dim, random_state=layout_rng) for _ in odds])
    axes = np.geomspace(min_width, 1, dim)
    cov_factors, whitenings = rotations * axes, rotations / axes
    log_normalizers = np.log(weights) - np.log(axes).sum()

    def log_density(x: Array) -> Array:
        terms = log_normal((x - means[:, None]) @ whitenings).sum(axis=2)
        return np.asarray(np.logaddexp.reduce(terms + log_normalizers[:, None]))

    def draw(n: int, rng: np.random.Generator) -> Array:
        from_each = means[:, None] + rng.standard_normal((n, dim)) @ cov_factors.mT
        return np.asarray(from_each[rng.choice(len(odds), n, p=weights), np.arange(n)])

    mean = weights @ means
    variance = weights @ ((cov_factors**2).sum(axis=2) + (means - mean) ** 2)
    return make_box_problem(log_density, draw, mean, variance, (-10, 10))


def make_funnel(dim: int, spread: float) -> Problem:
    """x₀ ~ N(0, spread²) is the log-variance of the other coordinates (Neal, 2003)."""
    first = np.arange(dim) == 0

    def log_scales(log_variance: Array) -> Array:
        return np.where(first, np.log(spread), log_variance / 2)

    def log_density(x: Array) -> Array:
        log_scale = log_scales(x[:, :1])
        return np.asarray((log_normal(x * np.exp(-log_scale)) - log_scale).sum(axis=1))

    def draw(n: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((n, dim))
        return np.asarray(z * np.exp(log_scales(spread * z[:, :1])))

    variance = np.where(first, spread**2, np.exp(spread**2 / 2))
    bound = np.where(first, 7 * spread, 2 * np.exp(2 * spread))
    return make_box_problem(log_density, draw, np.zeros(dim), variance, (-bound, bound))


def make_loggamma(dim: int) -> Problem:
    """Four narrow modes, log-gamma in half the coordinates (Beaujean and Caldwell, 2013).

    The coordinates are independent. The first two have peaks at 1/3 and 2/3, the rest at 2/3.
    """
    scale, index = 1 / 30, np.arange(dim)
    skewed, doubled = (index <= dim // 2) & (index != 1), index < 2

    def log_peak(x: Array, centre: float) -> Array:
        z = (x - centre) / scale
        return np.where(skewed[: x.shape[1]], z - np.exp(np.minimum(z, 500)), log_normal(z))

    def log_density(x: Array) -> Array:
        terms = log_peak(x, 2 / 3)
        terms[:, :2] = np.logaddexp(terms[:, :2], log_peak(x[:, :2], 1 / 3)) - np.log(2)
        return np.asarray(terms.sum(axis=1) - dim * np.log(scale))

    def draw(n: int, rng: np.random.Generator) -> Array:
        z = np.where(skewed, -rng.gumbel(size=(n, dim)), rng.standard_normal((n, dim)))
        return np.asarray((2 - doubled * rng.integers(2, size=(n, dim))) / 3 + scale * z)

    mean = 2 / 3 - doubled / 6 - skewed * scale * np.euler_gamma
    variance = doubled / 36 + scale**2 * np.where(skewed, np.pi**2 / 6, 1)
    return make_box_problem(log_density, draw, mean, variance, (-5, 5))


def make_rosenbrock(dim: int) -> Problem:
    """Independent pairs with density ∝ exp(−10 (a² − b)² − (a − 1)²) (Karamanis et al., 2022)."""
    sd_a, sd_b, n_pairs = np.sqrt(1 / 2), np.sqrt(1 / 20), dim // 2

    def log_density(x: Array) -> Array:
        a, b = x[:, 0::2], x[:, 1::2]
        terms = log_normal((a - 1) / sd_a) + log_normal((b - a * a) / sd_b)
        return np.asarray(terms.sum(axis=1) - n_pairs * np.log(sd_a * sd_b))

    def draw(n: int, rng: np.random.Generator) -> Array:
        a = rng.normal(1, sd_a, (n, n_pairs))
        return np.stack([a, rng.normal(a * a, sd_b)], axis=2).reshape(n, dim)

    mean = np.tile([1, 1 + sd_a**2], n_pairs)
    variance = np.tile([sd_a**2, 4 * sd_a**2 + 2 * sd_a**4 + sd_b**2], n_pairs)
    return make_box_problem(log_density, draw, mean, variance, (-10, np.tile([10, 25], n_pairs)))


def make_student(dim: int, df: int) -> Problem:
    """A Student t centred on (0, 1, 2, ...), with correlation 0.7 between neighbours."""
    centre = np.arange(dim, dtype=float)
    distribution = stats.multivariate_t(centre, linalg.toeplitz(0.7**centre), df=df)

    def log_density(x: Array) -> Array:
        return np.reshape(distribution.logpdf(x), len(x))

    def draw(n: int, rng: np.random.Generator) -> Array:
        return np.reshape(distribution.rvs(n, random_state=rng), (n, dim))

    return make_box_problem(log_density, draw, centre, np.full(dim, df / (df - 2)), (-100, 100))


def make_eggbox() -> Problem:
    """Eighteen sharp modes, ten of them on the bounds (Feroz, Hobson and Bridges, 2009)."""
    return make_grid_problem(
        lambda x: (2 + np.cos(x / 2).prod(axis=1)) ** 5, (10 * np.pi, 10 * np.pi)
    )


def make_wave() -> Problem:
    """A thin ridge that winds along x₁ = 2 sin 2x₀."""
    widths = np.array([1.5, 0.1])

    def shift(x: Array) -> Array:
        return np.outer(2 * np.sin(2 * x[:, 0]), [0, 1])

    def log_density(x: Array) -> Array:
        return np.asarray((log_normal((x - shift(x)) / widths) - np.log(widths)).sum(axis=1))

    def draw(n: int, rng: np.random.Generator) -> Array:
        z = widths * rng.standard_normal((n, 2))
        return z + shift(z)

    return make_box_problem(log_density, draw, np.zeros(2), widths**2 + [0, 2], (-10, 10))


def make_slab(dim: int, width: float) -> Problem:
    """Half the mass in a standard normal, and half in a narrow one at its centre."""
    widths = np.array([1, width])

    def log_density(x: Array) -> Array:
        terms = [(log_normal(x / each) - np.log(each)).sum(axis=1) for each in widths]
        return np.asarray(np.logaddexp(*terms) - np.log(2))

    def draw(n: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.choice(widths, (n, 1)) * rng.standard_normal((n, dim)))

    return make_box_problem(
        log_density, draw, np.zeros(dim), np.full(dim, (1 + width**2) / 2), (-10, 10)
    )


def make_plane(dim: int, noise: float) -> Problem:
    """One observation of the sum of uniform coordinates, with the other directions flat."""
    offsets = noise * special.ndtri((np.arange(200) + 0.5) / 200)
    return Problem(
        prior=make_uniform_prior(np.zeros(dim), np.ones(dim)),
        log_likelihood=lambda x: log_normal((x.sum(axis=1) - dim / 2) / noise) - np.log(noise),
        log_z=float(np.log(stats.irwinhall(dim).pdf(dim / 2 + offsets).mean())),
        log_z_se=1e-4,
        mean=np.full(dim, 0.5),
        sd=np.full(dim, np.nan),
    )
