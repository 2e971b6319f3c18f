"""Each layer's inverse, log Jacobian and derivatives, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from proxymix._flows.layers import (
    AffineLayer,
    QuadraticShift,
    ScaleCoupling,
    SinhArcsinh,
    make_identity_layers,
)

DIM, STEP = 4, 1e-6
# A graph of depth 3, in which coordinate 1 has two parents and coordinate 2 two children.
CHILDREN, PARENTS = np.array([3, 1, 0, 1]), np.array([1, 0, 2, 2])
LAYERS = {
    "shift": QuadraticShift(CHILDREN, PARENTS, np.array([[0.2, -0.3, 0.4, 0.1]])),
    "scale": ScaleCoupling(
        CHILDREN, PARENTS, np.array([[0.2, -0.3, 0.4, 0.1], [-0.1, 0.2, 0.1, -0.2]])
    ),
    "skew": SinhArcsinh(np.array([2, 0]), np.array([[0.3, -0.2], [0.4, -0.3], [-0.5, 0.2]])),
}


@pytest.fixture(params=LAYERS.values(), ids=LAYERS)
def layer(request):
    return request.param


@pytest.fixture
def points():
    """Typical points, and two beyond the range in which the features are clipped."""
    return np.c_[np.random.default_rng(0).normal(size=(DIM, 20)), [9, -10, 1, 2], [1, 2, -11, 9]]


def differentiate(function, directions):
    return np.array([(function(STEP * d) - function(-STEP * d)) / (2 * STEP) for d in directions])


def compute_log_density(layer, points):
    """Return the log-density of the flow with a normal base centred on 0.5, up to a constant."""
    output = layer.forward(points)
    return output.log_jacobian - 0.5 * ((output.points - 0.5) ** 2).sum(axis=0)


def test_inverse_recovers_input(layer, points):
    assert_allclose(layer.inverse(layer.forward(points).points), points, atol=1e-10)


def test_log_jacobian_matches_finite_differences(layer, points):
    jacobians = differentiate(lambda d: layer.forward(points + d).points, np.eye(DIM)[..., None])
    expected = np.linalg.slogdet(jacobians.T).logabsdet
    assert_allclose(expected, layer.forward(points).log_jacobian, atol=1e-6)


def test_vjp_matches_finite_differences(layer, points):
    output = layer.forward(points)
    input_gradient, parameter_gradient = output.vjp(0.5 - output.points)
    expected_input = differentiate(
        lambda d: compute_log_density(layer, points + d), np.eye(DIM)[..., None]
    )
    expected_parameter = differentiate(
        lambda d: compute_log_density(layer.apply_step(d), points), np.eye(layer.params.size)
    )
    assert_allclose(input_gradient, expected_input, rtol=1e-5, atol=1e-5)
    assert_allclose(parameter_gradient, expected_parameter, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("identity", make_identity_layers(), ids=LAYERS)
def test_identity_layer_preserves_points(identity, points):
    output = identity.forward(points)
    assert_allclose([output.points, identity.inverse(points)], [points, points])
    assert_allclose(output.log_jacobian, 0)


@pytest.mark.parametrize("scales", [np.ones(DIM), np.array([1e-12, 1, 1e6, 1e12])])
def test_affine_inverse_and_determinant_hold_at_any_scale(points, scales):
    matrix = np.random.default_rng(1).normal(size=(DIM, DIM))
    affine = AffineLayer(scales, matrix / scales)
    assert_allclose(affine.forward(affine.inverse(points)), points, atol=1e-10)
    assert affine.log_det == pytest.approx(np.log(abs(np.linalg.det(matrix)) / scales.prod()))


def test_affine_step_acts_on_output_to_first_order(points):
    rng = np.random.default_rng(1)
    affine = AffineLayer(rng.normal(size=DIM), rng.normal(size=(DIM, DIM)))
    step = rng.normal(size=(DIM, DIM + 1))
    [derivative] = differentiate(lambda d: affine.apply_step(d).forward(points), [step])
    assert_allclose(derivative, step[:, :-1] @ affine.forward(points) + step[:, -1:], atol=1e-6)


def test_add_links_keeps_existing_weights_and_rejects_cycles():
    layer = QuadraticShift(np.array([1]), np.array([0]), np.array([[0.7]]))
    scores = np.zeros((3, 3))
    scores[0, 1], scores[2, 1], scores[0, 2] = 3, 2, 1  # the first and the last close cycles
    extended = layer.add_links(scores, np.full((3, 3), 0.1))
    assert (extended.children.tolist(), extended.parents.tolist()) == ([1, 2], [0, 1])
    assert extended.params.tolist() == [[0.7, 0.1]]


def test_prune_removes_only_small_parameters():
    assert LAYERS["scale"].prune(0.25).children.tolist() == [1, 0]
    assert LAYERS["skew"].prune(0.4).axes.tolist() == [2]
