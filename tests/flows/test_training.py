"""The loss, its Gauss-Newton minimisation, and the selection of layers, on known densities."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from proxymix._flows import gauss_newton
from proxymix._flows.component import FlowComponent
from proxymix._flows.fit import refit_component
from proxymix._flows.gauss_newton import CandidateFit, NormalEquations, apply_step, minimize_loss
from proxymix._flows.layer_selection import propose_layers
from proxymix._flows.layers import QuadraticShift, ScaleCoupling, SinhArcsinh
from proxymix._flows.loss import TrainingSet
from proxymix._flows.taylor_init import init_from_third_derivatives
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.bounds import Box


def make_standard_component(dim):
    bijector = Bijector.centred_on(Box.unbounded(dim), np.zeros(dim))
    return FlowComponent.gaussian(bijector, np.zeros(dim), np.eye(dim), 0.0)


def log_banana(x):
    """x₁ is shifted by 0.3 x₀²; the mode is at the origin."""
    return stats.norm.logpdf(x - np.outer(0.3 * x[:, 0] ** 2, np.eye(x.shape[1])[1])).sum(axis=1)


def log_funnel(x):
    """x₁ has the sd exp(0.4 x₀); the mode is at the origin."""
    others = stats.norm.logpdf(x[:, 0], 0.4) + stats.norm.logpdf(x[:, 2:]).sum(axis=1)
    return others + stats.norm.logpdf(x[:, 1], 0, np.exp(0.4 * x[:, 0]))


def sample_history(log_f, dim, n=2048):
    """Return quasi-random samples of N(0, 1.5²), with the attributes that `select` reads."""
    x = 1.5 * special.ndtri(stats.qmc.Sobol(dim, rng=0).random(n))
    log_q = stats.norm.logpdf(x, 0, 1.5).sum(axis=1) + np.log(n)
    return SimpleNamespace(x=x, log_f=log_f(x), log_q=log_q)


def make_training_set(log_f, dim, power=1.0, log_others=-np.inf):
    history = sample_history(log_f, dim)
    ones, masses = np.ones(len(history.x)), special.softmax(history.log_f - history.log_q)
    logs = history.log_f, history.log_q, log_others * ones
    return TrainingSet(history.x, *logs, ones, masses, masses, power)


def test_loss_at_power_one_is_generalized_kl():
    training_set = make_training_set(lambda x: stats.norm.logpdf(x[:, 0]), 1)
    log_g = np.log(1.2) + stats.norm.logpdf(training_set.x[:, 0], 0.3, 1.1)
    kl = np.log(1.1) + (1 + 0.3**2) / (2 * 1.1**2) - 0.5
    expected = kl - np.log(1.2) - 1 + 1.2
    assert training_set.compute_loss(log_g).loss == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("power", [1, 0.3])
def test_loss_is_zero_at_target(power):
    training_set = make_training_set(log_banana, 2, power)
    terms = training_set.compute_loss(training_set.log_f)
    assert_allclose([terms.loss, *terms.negative_gradient], 0, atol=1e-12)


@pytest.mark.parametrize("power", [1, 0.3])
def test_loss_gradient_matches_finite_differences(power):
    training_set, rng = make_training_set(log_banana, 2, power, -5.0), np.random.default_rng(0)
    # The wide noise puts some points beyond the cap on their influence.
    log_g, direction = training_set.log_f + rng.normal(0, 3, 2048), rng.normal(size=2048)
    plus, minus = (training_set.compute_loss(log_g + h * direction).loss for h in (1e-6, -1e-6))
    terms = training_set.compute_loss(log_g)
    assert -terms.negative_gradient @ direction == pytest.approx((plus - minus) / 2e-6, rel=1e-5)
    assert (terms.curvature_weights > 0).all()


def select_training_set(component, history):
    log_values = [component.log_values(history.x, tail) for tail in (0, 0.05)]
    no_others, rng = np.full(len(history.x), -np.inf), np.random.default_rng(0)
    return TrainingSet.select(history, *log_values, no_others, component.n_params, rng)


def test_selection_tempers_only_uneven_weights():
    component = make_standard_component(2)
    even = select_training_set(component, sample_history(component.log_values, 2))
    uneven = select_training_set(component, sample_history(lambda x: -100 * (x**2).sum(axis=1), 2))
    assert uneven.power < even.power == 1
    assert len(even.x) < 1000
    assert even.tempered_masses.sum() == pytest.approx(1, abs=0.1)


def test_selection_returns_none_without_nearby_mass():
    history = sample_history(lambda x: np.full(len(x), -np.inf), 2)
    with np.errstate(invalid="ignore"):
        assert select_training_set(make_standard_component(2), history) is None


@pytest.fixture
def layered_fit():
    link = np.array([1]), np.array([0])
    layers = (
        QuadraticShift(*link, np.array([[0.2]])),
        ScaleCoupling(*link, np.array([[0.1], [-0.1]])),
        SinhArcsinh(np.array([2]), np.array([[0.1], [0.05], [-0.05]])),
    )
    component = replace(make_standard_component(3), layers=layers, df=20.0)
    return CandidateFit(component, make_training_set(log_banana, 3))


def compute_numerical_jacobian(fit):
    x, steps = fit.training_set.x, 1e-6 * np.eye(3 * 4 + 6 + 2)
    plus, minus = (
        np.array([apply_step(fit.component, sign * step).log_values(x) for step in steps])
        for sign in (1, -1)
    )
    return (plus - minus) / 2e-6


def test_backpropagation_matches_finite_differences(layered_fit):
    expected = compute_numerical_jacobian(layered_fit)[12:]
    assert_allclose(layered_fit.backpropagate()[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("max_direct_size", [1000, 0], ids=["Cholesky", "conjugate gradients"])
def test_step_solves_dense_normal_equations(layered_fit, max_direct_size, monkeypatch):
    monkeypatch.setattr(gauss_newton, "MAX_DIRECT_SIZE", max_direct_size)
    monkeypatch.setattr(gauss_newton, "CG_TOLERANCE", 1e-7)
    jacobian, terms = compute_numerical_jacobian(layered_fit), layered_fit.loss_terms
    gram = jacobian * terms.curvature_weights @ jacobian.T
    ridge, offsets = np.full(20, 0.3), np.linspace(-0.1, 0.1, 20)
    matrix = gram + np.diag(ridge + 0.01 * gram.diagonal())
    expected = np.linalg.solve(matrix, jacobian @ terms.negative_gradient - ridge * offsets)
    assert_allclose(NormalEquations(layered_fit).solve(ridge, offsets, 0.01), expected, atol=1e-4)


def test_minimization_recovers_normal_parameters():
    target = stats.multivariate_normal([0.5, -0.3], [[0.6, 0.3], [0.3, 0.8]])
    training_set = make_training_set(lambda x: target.logpdf(x) + 0.2, 2)
    component = minimize_loss(CandidateFit(make_standard_component(2), training_set), 20).component
    assert_allclose(component.affine.centre, target.mean, atol=0.01)
    assert_allclose(component.affine.cov_factor @ component.affine.cov_factor.T, target.cov, 0.02)
    assert component.log_mass == pytest.approx(0.2, abs=0.01)


def get_links(layer):
    return list(zip(layer.children, layer.parents, strict=True))


def test_score_test_proposes_link_only_for_curved_target():
    component = make_standard_component(3)
    assert not propose_layers(CandidateFit(component, make_training_set(component.log_values, 3)))
    curved = minimize_loss(CandidateFit(component, make_training_set(log_banana, 3)), 10)
    option = propose_layers(curved)[0].component
    child, parent = get_links(option.layers[0])[0]
    assert np.abs(option.affine.matrix[[child, parent]]).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("log_f", "expected"), [(log_banana, [[0.3], []]), (log_funnel, [[], [0.4]])]
)
def test_third_derivatives_distinguish_shift_from_scaling(log_f, expected):
    rng = np.random.default_rng(0)
    component = init_from_third_derivatives(make_standard_component(4), log_f, rng)
    for layer, weights in zip(component.layers[:2], expected, strict=True):
        assert_allclose(np.abs(layer.params[0]), weights, atol=0.01)


def test_third_derivatives_of_normal_give_no_layers():
    component, rng = make_standard_component(4), np.random.default_rng(0)
    assert init_from_third_derivatives(component, component.log_values, rng) is None


@pytest.mark.parametrize("log_f", [log_banana, log_funnel])
def test_refit_matches_target_on_new_points(log_f):
    gaussian, rng = make_standard_component(3), np.random.default_rng(0)
    start = replace(gaussian, initial_component=gaussian)
    fitted = refit_component(start, make_training_set(log_f, 3), 1e-3, log_f, rng)
    x = fitted.map_from_base(rng.normal(size=(3, 1000)))
    assert np.std(log_f(x) - fitted.log_values(x)) < 0.05
    assert fitted.log_mass == pytest.approx(0, abs=0.01)
