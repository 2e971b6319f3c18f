"""Normalised targets with exact samplers, for trying and testing the fitter."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from proxymix._evaluation.evaluator import Evaluator
from proxymix._mixture import GaussianMixture
from proxymix._target import Prior, Target
from proxymix._target.prior_parsing import parse_prior
from proxymix._target.target import Bounds
from proxymix._target.validation import infer_dim, parse_bounds, parse_box
from proxymix._utils.types import Floats, Seed
from proxymix._validation.arrays import as_points, check_dim, check_sample_count

__all__ = ["KnownTarget", "banana", "donut", "epanechnikov", "maxent", "mixture"]


class KnownTarget(Target):
    """A target with log Z = 0 that can also be sampled exactly."""

    _sampler: Callable[[int, np.random.Generator], Floats]

    def __init__(
        self,
        log_density: Callable[[Floats], Floats],
        draw: Callable[[int, np.random.Generator], Floats],
        dim: int,
        bounds: Bounds | None = None,
    ) -> None:
        super().__init__(log_density, dim, bounds=bounds, log_z=0.0, vectorized=True)
        vars(self).update(_sampler=draw)

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log-density (n,) at `x` (n, dim). In one dimension `x` may be (n,)."""
        points, _ = as_points(x, self.dim, self.names, "x")
        return Evaluator(self)(points)

    def sample(self, n: int, rng: Seed | None = None) -> Floats:
        """Return `n` exact samples, (n, dim)."""
        return self._sampler(check_sample_count(n, self.dim), np.random.default_rng(rng))


def banana() -> KnownTarget:
    """Return the distribution of (z₁, z₂ + (z₁² − 1)/2) for standard normal z.

    >>> banana().logpdf([[1.5, 0.2]]).round(6)
    array([-3.05319])
    """
    return KnownTarget(_banana_logpdf, _sample_banana, 2)


def _banana_logpdf(x: Floats) -> Floats:
    residuals = x[:, 1] - (x[:, 0] ** 2 - 1) / 2
    values: Floats = -(x[:, 0] ** 2 + residuals**2) / 2 - np.log(2 * np.pi)
    return values


def _sample_banana(n: int, rng: np.random.Generator) -> Floats:
    x = rng.standard_normal((n, 2))
    x[:, 1] += (x[:, 0] ** 2 - 1) / 2
    return x


def donut(radius: float = 2.5, width: float = 0.5) -> KnownTarget:
    """Return a ring in the plane, with density proportional to exp(−(‖x‖ − radius)² / 2 width²)."""
    if not (0 <= radius < np.inf and 0 < width < np.inf):
        raise ValueError(f"Give a finite `radius` ≥ 0 and `width` > 0; got {radius} and {width}.")
    return KnownTarget(
        partial(_donut_logpdf, radius, width), partial(_sample_donut, radius, width), 2
    )


def _donut_logpdf(radius: float, width: float, x: Floats) -> Floats:
    ratio = radius / width
    radial_integral = np.exp(-(ratio**2) / 2) + ratio * np.sqrt(2 * np.pi) * ndtr(ratio)
    area = 2 * np.pi * radial_integral
    distance = np.hypot(x[:, 0], x[:, 1]) / width - ratio
    values: Floats = -(distance**2) / 2 - np.log(area) - 2 * np.log(width)
    return values


def _sample_donut(radius: float, width: float, n: int, rng: np.random.Generator) -> Floats:
    """Sample radii by rejection from a normal at their mode m, since r/m ≤ exp(r/m − 1)."""
    mode = radius / 2 + np.hypot(radius / 2, width)
    radii = np.empty(0)
    while len(radii) < n:
        proposals = rng.normal(mode, width, n)
        accepted = rng.random(n) < proposals / mode * np.exp(1 - proposals / mode)
        radii = np.append(radii, proposals[accepted])
    angles = rng.uniform(0, 2 * np.pi, n)
    samples: Floats = radii[:n, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return samples


def mixture() -> KnownTarget:
    """Return a mixture of three overlapping normals along the diagonal of the plane."""
    g = GaussianMixture(
        [0.3, 0.4, 0.3],
        [[-2, -2], [0, 0], [2, 2]],
        [[[0.6, 0], [0, 0.6]], [[0.5, 0.2], [0.2, 0.5]], [[0.4, -0.1], [-0.1, 0.4]]],
    )
    return KnownTarget(g.logpdf, g.sample, 2)


def epanechnikov(dim: int = 1, centre: ArrayLike = 0.0, half_width: ArrayLike = 1.0) -> KnownTarget:
    """Return the product of 0.75 (1 − u²) / half_width on |u| < 1, u = (x − centre) / half_width.

    `centre` and `half_width` are scalars or have shape (dim,).
    """
    dim = check_dim(dim)
    middle, half = np.array(centre, dtype=float), np.array(half_width, dtype=float)
    if not ({middle.shape, half.shape} <= {(), (dim,)} and np.isfinite(middle + half).all()):
        raise ValueError(f"`centre` and `half_width` must each be one finite number, or {dim}.")
    if (half <= 0).any():
        raise ValueError(f"`half_width` must be positive; got {half}.")
    middle, half = np.full(dim, middle), np.full(dim, half)
    bounds = np.column_stack([middle - half, middle + half])
    return KnownTarget(
        partial(_epanechnikov_logpdf, bounds), partial(_sample_epanechnikov, bounds), dim, bounds
    )


def _epanechnikov_logpdf(bounds: Floats, x: Floats) -> Floats:
    low, high = bounds.T
    terms = np.log(6) + np.log(x - low) + np.log(high - x) - 3 * np.log(high - low)
    values: Floats = terms.sum(axis=1)
    return values


def _sample_epanechnikov(bounds: Floats, n: int, rng: np.random.Generator) -> Floats:
    low, high = bounds.T
    samples: Floats = low + (high - low) * rng.beta(2, 2, (n, len(bounds)))
    return samples


def maxent(
    mean: ArrayLike | None = None, cov: ArrayLike | None = None, bounds: Bounds | None = None
) -> KnownTarget:
    """Return the maximum entropy density: normal for `mean` and `cov`, uniform for `bounds`.

    All three give that normal truncated to the bounds. Its moments then differ from those given,
    and if coordinates are correlated its normalising constant comes from numerical integration.
    Any other combination of arguments raises `ValueError`.
    """
    from scipy import stats

    intervals = parse_bounds(bounds, None)
    distribution: Any
    if mean is not None and cov is not None:
        distribution = GaussianMixture([1.0], [np.atleast_1d(mean)], [np.atleast_2d(cov)])
    elif mean is None and cov is None and intervals is not None and np.isfinite(intervals).all():
        distribution = [stats.uniform(low, high - low) for low, high in intervals]
    else:
        raise ValueError("Give `mean` and `cov`, or finite `bounds`, or all three.")
    source = parse_prior(distribution, None)
    dim = len(source.support)
    infer_dim(mean=dim, bounds=None if intervals is None else len(intervals))
    prior = source.restrict_to(parse_box(intervals, source.support, None, None))
    return KnownTarget(prior.logpdf, partial(_sample_shuffled, prior), dim, intervals)


def _sample_shuffled(prior: Prior, n: int, rng: np.random.Generator) -> Floats:
    return rng.permutation(prior.sample(n, rng))
