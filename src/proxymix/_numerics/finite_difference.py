"""Derivatives of a vectorized function by central differences.

`function` maps points (m, d) to values (m,), and is called once. `steps` broadcasts to the shape of
the points `x` (n, d). `scipy.differentiate` adapts its steps, at many times the evaluations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from proxymix._utils.types import Floats

type VectorizedFunction = Callable[[Floats], Floats]


class Derivatives(NamedTuple):
    """Values (n,), gradients (n, d) and Hessians (n, d, d) at n points."""

    values: Floats
    gradients: Floats
    hessians: Floats


def estimate_gradients(function: VectorizedFunction, x: Floats, steps: Floats | float) -> Floats:
    """Return gradients (n, d) with an O(step²) error, from 2d evaluations per point."""
    offsets = np.broadcast_to(steps, x.shape)[:, None] * np.eye(x.shape[1])
    forward, backward = _evaluate(function, np.array([x[:, None] + offsets, x[:, None] - offsets]))
    gradients: Floats = (forward - backward) / ((x + steps) - (x - steps))
    return gradients


def estimate_derivatives(
    function: VectorizedFunction, x: Floats, steps: Floats | float
) -> Derivatives:
    """Return derivatives with an O(step²) error, from 1 + d(d + 1) evaluations per point."""
    n, dim = x.shape
    steps = np.broadcast_to(steps, x.shape)
    axes, (i, j) = np.eye(dim), np.triu_indices(dim, 1)
    directions = np.concatenate([axes, axes[i] + axes[j]])
    stencil = np.vstack([np.zeros(dim), directions, -directions])
    values = _evaluate(function, x[:, None] + steps[:, None] * stencil)
    forward, backward = np.split(values[:, 1:] - values[:, :1], 2, axis=1)
    second = forward + backward
    hessians = np.zeros((n, dim, dim))
    hessians[:, range(dim), range(dim)] = second[:, :dim]
    hessians[:, i, j] = hessians[:, j, i] = (second[:, dim:] - second[:, i] - second[:, j]) / 2
    gradients = (forward - backward)[:, :dim] / (2 * steps)
    return Derivatives(values[:, 0], gradients, hessians / steps[:, None] / steps[:, :, None])


def extrapolate_hessians(function: VectorizedFunction, x: Floats, steps: Floats | float) -> Floats:
    """Return Hessians (n, d, d) with an O(step⁴) error, by Richardson extrapolation (two calls)."""
    fine = estimate_derivatives(function, x, steps).hessians
    coarse = estimate_derivatives(function, x, 2 * steps).hessians
    return (4 * fine - coarse) / 3


def _evaluate(function: VectorizedFunction, points: Floats) -> Floats:
    return function(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
