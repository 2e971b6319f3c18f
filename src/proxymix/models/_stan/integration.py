"""The integral of one parameter's prior density over its unconstrained coordinates."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from proxymix._target import Target
from proxymix._target_fit.fit import fit_target
from proxymix._utils.exceptions import ProxymixWarning, TargetError
from proxymix._utils.types import Floats
from proxymix.models._target import BatchFunction

SAMPLE_COUNT = 200  # enough for the quantiles of a search prior
CHECK_POINT_COUNT = 8  # at which a density must have the form that a method assumes
CHECK_TOLERANCE = 1e-4  # of the log-density at those points
# The quadrature halves an interval that may have more than the first fraction of the integral, or
# over which the integrand changes by more than the second. Its error is then about 1e-6.
MAX_INTERVAL_MASS, MAX_INTERVAL_VARIATION = 0.02, 1e-4
INITIAL_NODE_COUNT, MAX_HALVINGS = 129, 64
MAX_SAMPLED_DIM, MAX_EVALUATIONS = 50, 100_000  # bound the time that importance sampling takes


@dataclass(frozen=True, eq=False)
class Integral:
    """The log of an integral, its Monte Carlo error, and samples, (n, dim), of the integrand."""

    log_value: float
    se: float
    samples: Floats


def integrate_density(
    log_density: BatchFunction, gradient: BatchFunction, start: Floats, limit: float
) -> Integral | None:
    """Integrate a density by the first method that applies; return None if none does.

    Args:
        log_density: Maps (n, dim) to (n,).
        gradient: Maps (n, dim) to (n, dim).
        start: A point, (dim,), where the density is positive.
        limit: The largest absolute value of a coordinate at which `log_density` is accurate.
    """
    rng = np.random.default_rng(0)

    def evaluate(u: Floats) -> Floats:
        values = log_density(u)
        return np.where(values < np.inf, values, -np.inf)

    with np.errstate(all="ignore"):
        if integral := _integrate_gaussian(evaluate, gradient, start, rng):
            return integral
        factors = []
        for index in range(len(start)):
            factors.append(_integrate_axis(evaluate, start, index, limit, rng))
            if not math.isfinite(factors[-1].log_value):
                return None
        integral = _multiply_factors(evaluate, start, factors)
    return integral or _integrate_by_sampling(evaluate, start, rng)


def _integrate_gaussian(
    log_density: BatchFunction, gradient: BatchFunction, start: Floats, rng: np.random.Generator
) -> Integral | None:
    """Return Laplace's approximation if it is exact."""
    gradients = gradient(start + np.eye(len(start) + 1, len(start)))
    try:
        factor = np.linalg.cholesky(gradients[-1] - gradients[:-1])
    except np.linalg.LinAlgError:
        return None
    inverse, mode = np.linalg.inv(factor), start
    for _ in range(2):  # The second Newton step removes the rounding error of the first.
        mode = mode + inverse.T @ (inverse @ gradient(mode[None])[0])
    z = rng.standard_normal((SAMPLE_COUNT, len(start)))
    peak, wide_z = log_density(mode[None])[0], 2 * z[:CHECK_POINT_COUNT]
    residuals = log_density(mode + wide_z @ inverse) - peak + np.square(wide_z).sum(axis=1) / 2
    if not (np.abs(residuals) < CHECK_TOLERANCE).all():
        return None
    log_volume = np.log(math.sqrt(2 * math.pi) / np.diag(factor)).sum()
    return Integral(peak + log_volume, 0.0, mode + z @ inverse)


def _integrate_axis(
    log_density: BatchFunction, start: Floats, index: int, limit: float, rng: np.random.Generator
) -> Integral:
    """Integrate along one axis through `start`, by Simpson's rule on an adaptive grid.

    Beyond ±`limit` the tails are taken as exponential. They are for a vague prior such as
    Gamma(0.001, 0.001), which has most of its mass where floats underflow.
    """

    def evaluate(nodes: Floats) -> Floats:
        points = np.tile(start, (len(nodes), 1))
        points[:, index] = nodes
        return log_density(points)

    nodes = np.sinh(np.linspace(-1, 1, INITIAL_NODE_COUNT) * np.arcsinh(limit))
    nodes = np.union1d(nodes, start[index])
    values = evaluate(nodes)
    for _ in range(MAX_HALVINGS):
        densities, widths = np.exp(values - values.max()), np.diff(nodes)
        left, right = densities[:-1], densities[1:]
        masses = widths * np.maximum(left, right)
        (coarse,) = np.nonzero(
            (masses > MAX_INTERVAL_MASS * masses.sum())
            | (widths * np.abs(np.diff(densities)) > MAX_INTERVAL_VARIATION * masses.sum())
        )
        if not len(coarse):
            break
        midpoints = nodes[coarse] + widths[coarse] / 2
        nodes = np.insert(nodes, coarse + 1, midpoints)
        values = np.insert(values, coarse + 1, evaluate(midpoints))
    peak, widths = values.max(), np.diff(nodes)
    densities, midpoint_densities = (
        np.exp(values - peak),
        np.exp(evaluate(nodes[1:] - widths / 2) - peak),
    )
    cumulative = np.cumsum(widths * (densities[:-1] + 4 * midpoint_densities + densities[1:]) / 6)
    ends = [0, -1]
    decay_rates = (evaluate(0.9 * nodes[ends]) - values[ends]) / (0.1 * limit)
    tails = np.where(densities[ends] > 0, densities[ends] / decay_rates.clip(0), 0)
    samples = np.interp(rng.random(SAMPLE_COUNT) * cumulative[-1], np.append(0, cumulative), nodes)
    return Integral(peak + np.log(cumulative[-1] + tails.sum()), 0.0, samples[:, None])


def _multiply_factors(
    log_density: BatchFunction, start: Floats, factors: list[Integral]
) -> Integral | None:
    """Return the product of the integrals along the axes, if the coordinates are independent."""
    samples, base = np.hstack([factor.samples for factor in factors]), log_density(start[None])[0]
    for point in samples[:CHECK_POINT_COUNT]:
        changes = log_density(np.where(np.eye(len(start)), point, start)) - base
        if not abs(log_density(point[None])[0] - base - changes.sum()) < CHECK_TOLERANCE:
            return None
    return Integral(base + sum(factor.log_value - base for factor in factors), 0.0, samples)


def _integrate_by_sampling(
    log_density: BatchFunction, start: Floats, rng: np.random.Generator
) -> Integral | None:
    if len(start) > MAX_SAMPLED_DIM:
        return None
    target = Target(log_density, start=start, vectorized=True)
    try:
        with warnings.catch_warnings(action="ignore", category=ProxymixWarning):
            fit = fit_target(target, 1, max_evals=MAX_EVALUATIONS, rng=rng, progress=False)
    except TargetError:
        return None
    if fit.evidence.flagged:
        return None
    return Integral(fit.evidence.log_z, fit.evidence.se, fit.draws.resample(SAMPLE_COUNT, rng))
