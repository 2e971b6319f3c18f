"""Initialisation of the nonlinear layers from the third derivatives of log f at a mode.

Samples determine the links only noisily, and a fit seldom recovers from wrong links. Finite
differences determine them precisely.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from proxymix._flows import tensor_rotation
from proxymix._flows.component import FlowComponent
from proxymix._flows.layers import (
    MAX_LOG_SCALE,
    AffineLayer,
    QuadraticShift,
    ScaleCoupling,
    SinhArcsinh,
)
from proxymix._utils.types import Floats

# All empirical. Finite differences, with steps in standard deviations of the component:
THIRD_DERIVATIVE_STEP, FOURTH_DERIVATIVE_STEP = 0.08, 0.2
MAX_DIM = 32  # with more dimensions, the differences cost more evaluations than they save
MIN_FINITE_FRACTION = 0.5
# Eigenvalues of the Hessian, relative to the component's. One below the first is replaced.
MIN_RELIABLE_CURVATURE, DEFAULT_CURVATURE, CURVATURE_RANGE = 0.12, 0.7, (0.2, 10)
# Sparse recovery:
LINEAR_KERNEL_WEIGHT = 1e3  # large, so that the gradient is not penalised
INITIAL_ROTATION_STEPS, PAIR_ROTATION_STEPS, UPDATE_ROTATION_STEPS = 20, 5, 3
THRESHOLDING_STEPS, THRESHOLDING_RATE = 6, 0.8
MIN_THIRD_DERIVATIVE, MIN_NOISE_MULTIPLE = 0.06, 4
MAX_INITIAL_SKEWNESS = 0.5


def init_from_third_derivatives(
    component: FlowComponent, log_f: Callable[[Floats], Floats], rng: np.random.Generator
) -> FlowComponent | None:
    """Add layers to a Gaussian `component` that match the derivatives of `log_f` at its centre.

    Return None if the derivatives are negligible or cannot be estimated.
    """
    dim, step = component.dim, THIRD_DERIVATIVE_STEP
    if dim > MAX_DIM:
        return None

    def evaluate_pairs(z: Floats) -> Floats:
        """Return log f in the bijector's coordinates at z and at −z, shape (2, n)."""
        x = component.bijector.box.wrap(component.map_from_base(np.hstack([z, -z])))
        return (log_f(x) - component.bijector.forward(x)[1]).reshape(2, -1)

    z = rng.standard_normal((dim, _count_directions(dim)))
    (plus, minus), centre = evaluate_pairs(step * z), evaluate_pairs(np.zeros((dim, 1)))[0]
    is_finite = np.isfinite(plus - minus - centre)
    if is_finite.mean() < MIN_FINITE_FRACTION:
        return None
    z, plus, minus = z[:, is_finite], plus[is_finite], minus[is_finite]
    whitener = _fit_hessian_sqrt(z, (2 * centre - plus - minus) / step**2)
    whitened = AffineLayer(component.affine.centre, whitener @ component.affine.matrix)
    axes, third_derivatives = _fit_sparse_cubic(
        z, whitener, (plus - minus) * (3 / step**3), whitened.cov_factor
    )
    if not third_derivatives.any():
        return None

    directions, step = np.linalg.solve(whitener, axes), FOURTH_DERIVATIVE_STEP
    near, far = (evaluate_pairs(r * directions).mean(axis=0) - centre for r in (step, 2 * step))
    rotated = replace(component, affine=AffineLayer(whitened.centre, axes.T @ whitened.matrix))
    return _match_derivatives(rotated, third_derivatives, (4 * near - far) / (12 * step**4))


def _fit_hessian_sqrt(z: Floats, quadratic_forms: Floats) -> Floats:
    """Return the square root of the H nearest to the identity with zᵀ H z = `quadratic_forms`."""
    weights = _make_kernel_solver((z.T @ z) ** 2)(quadratic_forms - (z * z).sum(axis=0))
    eigenvalues, axes = np.linalg.eigh(np.eye(len(z)) + (z * weights) @ z.T)
    eigenvalues = np.where(
        eigenvalues < MIN_RELIABLE_CURVATURE, DEFAULT_CURVATURE, eigenvalues.clip(*CURVATURE_RANGE)
    )
    return np.asarray(axes * np.sqrt(eigenvalues) @ axes.T)


def _make_kernel_solver(kernel: Floats) -> Callable[[Floats], Floats]:
    ridge = 1e-9 * kernel.diagonal().max() * np.eye(len(kernel))
    return partial(linalg.cho_solve, linalg.cho_factor(kernel + ridge))


def _count_directions(dim: int) -> int:
    """Enough to determine every cubic term, up to empirical limits that suit sparse ones."""
    return min(_count_cubic_terms(dim) + 2 * dim, max(int(1.5 * dim**2) + 2 * dim, 400), 1000)


def _count_cubic_terms(dim: int) -> int:
    return dim * (dim + 1) * (dim + 2) // 6


def _fit_sparse_cubic(
    z: Floats, whitener: Floats, odd_values: Floats, target_axes: Floats
) -> tuple[Floats, Floats]:
    """Return axes and the significant T[i, j, j] on them, from T(z, z, z) plus a linear term.

    There may be fewer `odd_values` than T has entries. Iterative hard thresholding (Blumensath and
    Davies 2009) still recovers a T that is sparse in some basis.
    """
    dim, n = z.shape
    inner_products = z.T @ z
    solve = _make_kernel_solver(inner_products**3 + LINEAR_KERNEL_WEIGHT * dim**2 * inner_products)
    undersampling = max(1.0, _count_cubic_terms(dim) / (n - dim + 0.5))
    multiplicity = 3.0 - 2.0 * np.eye(dim)  # of T[i, j, j] in the symmetric tensor
    relative_noise = np.sqrt((1 - 1 / undersampling) / _count_cubic_terms(dim) / multiplicity)
    duals: Floats = np.linalg.solve(whitener, z).astype(float)
    z = whitener @ z

    def back_project(values: Floats) -> Floats:
        """Return the minimum-norm tensor that interpolates `values`, scaled to be unbiased."""
        return undersampling * tensor_rotation.compute_third_moments(duals, solve(values))

    estimate = remainder = back_project(odd_values)
    axes = _find_sparse_axes(estimate, target_axes)
    for _ in range(THRESHOLDING_STEPS):
        entries, rotated = tensor_rotation.compute_pair_entries(estimate, axes), axes.T @ z
        threshold = MIN_NOISE_MULTIPLE * relative_noise * np.linalg.norm(remainder)
        entries *= np.abs(entries) > np.maximum(MIN_THIRD_DERIVATIVE, threshold)
        predicted = ((multiplicity * entries).T @ rotated * rotated**2).sum(axis=0)
        remainder = back_project(odd_values - predicted)
        sparse = (axes @ (multiplicity * entries))[:, None] * axes @ axes.T
        symmetric = (sparse + sparse.transpose(1, 0, 2) + sparse.transpose(2, 1, 0)) / 3
        estimate = remainder * THRESHOLDING_RATE + symmetric
        axes = tensor_rotation.maximize_sparsity(estimate, axes, UPDATE_ROTATION_STEPS)
    return axes, entries


def _find_sparse_axes(tensor: Floats, target_axes: Floats) -> Floats:
    """Maximise the sparsity of `tensor`, from `target_axes` and from its principal axes."""
    starts = (
        tensor_rotation.orthonormalize_directions(tensor, target_axes),
        tensor_rotation.find_principal_axes(tensor),
    )
    maxima = (tensor_rotation.maximize_sparsity(tensor, s, INITIAL_ROTATION_STEPS) for s in starts)
    axes = max(maxima, key=partial(tensor_rotation.compute_sparsity, tensor))
    axes = tensor_rotation.rotate_pairs(tensor, axes)
    return tensor_rotation.maximize_sparsity(tensor, axes, PAIR_ROTATION_STEPS)


def _match_derivatives(
    component: FlowComponent, third_derivatives: Floats, quartic_coefficients: Floats
) -> FlowComponent:
    """Return `component` with layers that reproduce `third_derivatives` T[i, j, j] at its centre.

    A term z[i] z[j]² is either a shift of i by j or a scaling of j by i. Only the shift also makes
    log f decrease as z[j]⁴, which `quartic_coefficients` measures.
    """
    dim, affine = component.dim, component.affine
    skewness = (third_derivatives.diagonal() / 6).clip(-MAX_INITIAL_SKEWNESS, MAX_INITIAL_SKEWNESS)
    weights = (third_derivatives - np.diag(third_derivatives.diagonal())) / 2
    is_shift = quartic_coefficients > (weights**2).sum(axis=0) / 4
    shift = QuadraticShift.make_identity().add_links(np.abs(weights * is_shift), weights)
    scale = ScaleCoupling.make_identity().add_links(np.abs(weights * ~is_shift).T, weights.T)
    skewed_axes = np.flatnonzero(skewness)
    skew = SinhArcsinh(skewed_axes, np.outer([1, 0, 0], skewness[skewed_axes]))

    # The centre of a funnel's mass is offset from its mode, towards the wide end.
    funnel_offset = np.bincount(scale.parents, scale.params[0], dim)
    log_scales = np.bincount(scale.children, scale.params[0] * funnel_offset[scale.parents], dim)
    scales = np.exp(log_scales.clip(-MAX_LOG_SCALE, MAX_LOG_SCALE))
    offset = funnel_offset + np.bincount(shift.children, shift.params[0], dim) - skewness
    affine = AffineLayer(
        affine.centre + affine.cov_factor @ offset, affine.matrix / scales[:, None]
    )
    result = replace(component, affine=affine, layers=(shift, scale, skew))
    mode = component.bijector.box.wrap(component.map_from_base(np.zeros((dim, 1))))
    correction = float((component.log_values(mode) - result.log_values(mode))[0])
    return replace(result, log_peak=result.log_peak + correction)
