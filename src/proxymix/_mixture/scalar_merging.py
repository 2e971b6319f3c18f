"""Runnalls' reduction of one small mixture of one or two dimensions, in Python floats.

A filter reduces such a mixture at every step, and the vectorised reduction's time is then NumPy's
call overhead. A component is the distribution of x and the regression of y on x. In that form a
merge adds only non-negative terms, so a small variance keeps its digits.
"""

import itertools
import math
from heapq import heappop, heappush

import numpy as np

from proxymix._mixture.batch import MixtureBatch
from proxymix._mixture.merge_costs import MIN_LOG_WEIGHT
from proxymix._numerics.linalg import TINY

type Component = tuple[float, float, float, float, float, float]
"""The log weight, E x, E y, Var x, the slope of y on x, and Var(y | x)."""


def reduce_scalar_mixture(batch: MixtureBatch, size: int) -> MixtureBatch:
    """Merge pairs from a priority queue by cost, skipping those with a removed component."""
    active: dict[int, tuple[Component, float, float]] = {}
    queue: list[tuple[float, int, int]] = []
    labels = itertools.count()

    def add_component(new: Component) -> None:
        label, b = next(labels), math.exp(new[0]) + TINY
        score = b * (math.log(new[3]) + math.log(new[5]))
        for old_label, (old, a, old_score) in active.items():
            weight = a + b
            variance, residual_variance = _pool_variances(old, new, a / weight, b / weight)
            log_det = math.log(variance) + math.log(residual_variance)
            heappush(queue, (weight * log_det - old_score - score, old_label, label))
        active[label] = new, b, score

    for component in _unpack_components(batch):
        add_component(component)
    while True:
        _, i, j = heappop(queue)
        if i in active and j in active:
            merged = _merge_pair(active.pop(i)[0], active.pop(j)[0])
            if len(active) < size:
                return _pack_components([*(c for c, _, _ in active.values()), merged], batch)
            add_component(merged)


def _pool_variances(a: Component, b: Component, alpha: float, beta: float) -> tuple[float, float]:
    """Return Var x and Var(y | x) of the mixture αa + βb, by the Cauchy-Binet formula."""
    _, x_a, y_a, variance_a, slope_a, residual_a = a
    _, x_b, y_b, variance_b, slope_b, residual_b = b
    dx, dy = x_b - x_a, y_b - y_a
    variance = alpha * (variance_a + beta * dx * dx) + beta * variance_b
    if not (dy or slope_a or slope_b):  # Always so in one dimension.
        return variance, alpha * residual_a + beta * residual_b
    offset_a, offset_b, slope_change = dy - slope_a * dx, dy - slope_b * dx, slope_b - slope_a
    fraction_a, fraction_b = variance_a / variance, variance_b / variance
    between = fraction_a * (alpha * offset_a * offset_a + variance_b * slope_change * slope_change)
    between += fraction_b * beta * offset_b * offset_b
    return variance, alpha * (residual_a + beta * between) + beta * residual_b


def _merge_pair(*pair: Component) -> Component:
    """Return the component with the moments of `pair`. Weights may have underflowed."""
    light, heavy = sorted(pair)
    log_weight, x, y, variance, slope, _ = heavy
    ratio = math.exp(light[0] - log_weight)
    alpha, beta, dx, dy = 1 / (1 + ratio), ratio / (1 + ratio), light[1] - x, light[2] - y
    covariance = alpha * (variance * slope + beta * dx * dy) + beta * light[3] * light[4]
    variance, residual_variance = _pool_variances(heavy, light, alpha, beta)
    log_weight += math.log1p(ratio)
    x, y = x + beta * dx, y + beta * dy
    return log_weight, x, y, variance, covariance / variance, residual_variance


def _unpack_components(batch: MixtureBatch) -> list[Component]:
    """Return the components. In one dimension, y is an independent standard normal."""
    log_weights = np.maximum(batch.log_weights[:, 0], MIN_LOG_WEIGHT).tolist()
    rows = zip(
        log_weights, batch.means[:, 0].tolist(), batch.cov_factors[:, 0].tolist(), strict=True
    )
    if batch.means.shape[-1] == 1:
        return [(log, x, 0.0, sd * sd + TINY, 0.0, 1.0) for log, (x,), ((sd,),) in rows]
    return [
        (log, x, y, (variance := sd * sd + TINY), sd * loading / variance, rest * rest + TINY)
        for log, (x, y), ((sd, _), (loading, rest)) in rows
    ]


def _pack_components(components: list[Component], original: MixtureBatch) -> MixtureBatch:
    """Return a batch of one mixture, with the dimension of `original`."""
    table = np.array(
        [
            (log, x, y, (sd := math.sqrt(variance)), 0.0, slope * sd, math.sqrt(residual))
            for log, x, y, variance, slope, residual in components
        ]
    )
    dim, factors = original.means.shape[-1], table[:, 3:].reshape(-1, 1, 2, 2)
    return MixtureBatch(table[:, :1], table[:, None, 1 : 1 + dim], factors[..., :dim, :dim])
