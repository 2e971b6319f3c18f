"""Score tests on a component's residuals, which select further links and skewed axes."""

import numpy as np

from proxymix._flows.gauss_newton import CandidateFit
from proxymix._flows.layers import (
    AffineLayer,
    Coupling,
    NonlinearLayers,
    SinhArcsinh,
    make_identity_layers,
)
from proxymix._flows.tensor_rotation import compute_third_moments, orthonormalize_directions
from proxymix._utils.types import Floats

# All empirical.
MIN_LINK_STATISTIC, MIN_SKEW_STATISTIC = 10.0, 5.0  # squared standard errors
MIN_GAIN = 3e-4  # in the loss
MIN_RELATIVE_GAIN = 0.05  # of the best link's
PRUNING_THRESHOLD = 0.015
MAX_ROTATION_POINTS = 2000
MAX_HERMITE_ARGUMENT = 4


def propose_layers(fit: CandidateFit) -> list[CandidateFit]:
    """Return up to two extensions of `fit`, whose new parameters are zero.

    One has new quadratic shifts and the other new scale couplings; both have the new skewed axes.
    To first order a shift and a scale coupling explain the same residuals, so a joint fit would
    converge to a blend that matches neither shape.
    """
    shift, scale, skew = fit.component.layers or make_identity_layers()
    layers = shift, scale, skew = (
        shift.prune(PRUNING_THRESHOLD),
        scale.prune(PRUNING_THRESHOLD),
        skew.prune(PRUNING_THRESHOLD),
    )
    fit = fit.update_component(affine=_rotate_unused_axes(fit, layers), layers=layers)
    output_gradients = fit.backpropagate()[0]
    new_shift = _add_significant_links(shift, fit, 0, output_gradients)
    new_scale = _add_significant_links(scale, fit, 1, output_gradients)
    new_skew = _add_significant_axes(skew, fit)
    options = []
    if new_shift.params.size > shift.params.size:
        options.append((new_shift, scale, new_skew))
    if new_scale.params.size > scale.params.size:
        options.append((shift, new_scale, new_skew))
    if not options and new_skew.params.size > skew.params.size:
        options.append((shift, scale, new_skew))
    return [fit.update_component(layers=option) for option in options]


def _rotate_unused_axes(fit: CandidateFit, layers: NonlinearLayers) -> AffineLayer:
    """Return the affine layer with the axes that `layers` do not use aligned to the target's."""
    (shift, scale, skew), affine = layers, fit.component.affine
    used = np.concatenate([shift.children, shift.parents, scale.children, scale.parents, skew.axes])
    unused = np.setdiff1d(np.arange(fit.component.dim), used)
    matrix = affine.matrix.copy()
    if len(unused) > 1:
        z = fit.layer_outputs[0].points[unused, -MAX_ROTATION_POINTS:]
        z = z / np.sqrt(1 + (z * z).mean(axis=0))  # limits the influence of outliers
        residuals = fit.loss_terms.negative_gradient[-MAX_ROTATION_POINTS:]
        moments = compute_third_moments(z.astype(np.float32), residuals.astype(np.float32))
        moments = np.nan_to_num(moments.astype(float))
        rotation = orthonormalize_directions(moments, affine.cov_factor[:, unused])
        matrix[unused] = rotation.T @ matrix[unused]
    return AffineLayer(affine.centre, matrix)


def _add_significant_links[Layer: Coupling](
    layer: Layer, fit: CandidateFit, index: int, output_gradients: list[Floats]
) -> Layer:
    """Return `layer`, which is `fit.component.layers[index]`, with the links that pass the test."""
    terms, (inputs, outputs) = fit.loss_terms, fit.layer_outputs[index : index + 2]
    gradient = layer.compute_conditioner_gradient(outputs.points, output_gradients[index + 1])
    features = layer.compute_features(inputs.points)
    scores = (gradient * terms.negative_gradient) @ features.mT
    information = gradient**2 * terms.curvature_weights @ (features**2).mT
    gains = np.nan_to_num((scores**2 / information).sum(axis=0))
    gains[layer.children, layer.parents] = 0
    np.fill_diagonal(gains, 0)
    threshold = max(MIN_LINK_STATISTIC * fit.noise, MIN_GAIN, MIN_RELATIVE_GAIN * gains.max())
    return layer.add_links(gains * (gains > threshold), np.zeros_like(gains))


def _add_significant_axes(layer: SinhArcsinh, fit: CandidateFit) -> SinhArcsinh:
    """Return `layer` with the axes on which the residuals have a third or fourth Hermite term."""
    z = fit.layer_outputs[-1].points.clip(-MAX_HERMITE_ARGUMENT, MAX_HERMITE_ARGUMENT)
    squares = z * z
    hermite = np.array([z * (squares - 3), squares * (squares - 6) + 3])
    scores = hermite @ fit.loss_terms.negative_gradient
    gains = (scores**2 / (hermite**2 @ fit.loss_terms.curvature_weights)).sum(axis=0)
    gains[layer.axes] = 0
    new_axes = np.flatnonzero(gains > max(MIN_SKEW_STATISTIC * fit.noise, MIN_GAIN))
    params = np.concatenate([layer.params, np.zeros((3, len(new_axes)))], axis=1)
    return SinhArcsinh(np.concatenate([layer.axes, new_axes]), params)
