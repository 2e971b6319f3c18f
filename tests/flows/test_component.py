"""A flow component's mass, density and samples agree with each other."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from proxymix._flows.component import FlowComponent
from proxymix._flows.layers import QuadraticShift, ScaleCoupling, SinhArcsinh
from proxymix._flows.moment_matching import init_from_moments
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.bounds import Box

UNIT_SQUARE = Bijector.centred_on(Box(np.zeros(2), np.ones(2), np.zeros(2, bool)), np.zeros(2))
PLANE = Bijector.centred_on(Box.unbounded(2), np.zeros(2))
COV_FACTOR = np.array([[0.5, 0], [0.2, 0.4]])


def test_gaussian_component_matches_student_t():
    component = FlowComponent.gaussian(PLANE, np.ones(2), COV_FACTOR, log_mass=3.0)
    x = np.random.default_rng(0).normal(size=(10, 2))
    body, tail = (
        stats.multivariate_t.pdf(x, np.ones(2), COV_FACTOR @ COV_FACTOR.T, df) for df in (1000, 4)
    )
    assert_allclose(component.log_values(x, tail=0.1), 3 + np.log(0.9 * body + 0.1 * tail))


def test_mass_and_samples_match_quadrature():
    link = np.array([1]), np.array([0])
    layers = (
        QuadraticShift(*link, np.array([[0.3]])),
        ScaleCoupling(*link, np.array([[0.2], [-0.1]])),
        SinhArcsinh(np.array([0]), np.array([[0.3], [0.2], [0.1]])),
    )
    bijector = replace(UNIT_SQUARE, unconstrained=np.ones(2, bool))
    gaussian = FlowComponent.gaussian(bijector, np.zeros(2), COV_FACTOR, log_mass=3.0)
    component = replace(gaussian, layers=layers)
    grid = (np.indices((400, 400)).reshape(2, -1).T + 0.5) / 400
    log_values = component.log_values(grid)
    assert special.logsumexp(log_values) - np.log(len(grid)) == pytest.approx(3, abs=1e-3)

    rng = np.random.default_rng(0)
    x = component.sample(rng.normal(size=(2, 20_000)), np.zeros(20_000, bool), rng)
    for power in (1, 2):
        error = (x**power).mean(axis=0) - special.softmax(log_values) @ grid**power
        assert (np.abs(error) < 4 * stats.sem(x**power)).all()


def test_samples_outside_bounds_are_nan():
    component = FlowComponent.gaussian(UNIT_SQUARE, np.array([0, 0.5]), 0.1 * np.eye(2), 0.0)
    x = component.sample(np.array([[-1, 1], [0, 0]]), np.zeros(2, bool), np.random.default_rng(0))
    assert np.isnan(x).tolist() == [[True, True], [False, False]]
    assert component.inside_fraction == pytest.approx(0.5, abs=0.01)


def test_moment_matching_unconstrains_only_coordinates_near_a_bound():
    rng = np.random.default_rng(0)
    x = np.c_[rng.lognormal(-6, 1, 4000), rng.normal(0.5, 0.02, 4000)]
    component = init_from_moments(x, np.ones(4000), UNIT_SQUARE, 2.0, None)
    assert component.bijector.unconstrained.tolist() == [True, False]
    assert_allclose(component.affine.centre, [-6, 0.5], rtol=0.01)
    assert_allclose(np.linalg.norm(component.affine.cov_factor, axis=1), [1, 0.02], rtol=0.05)
    assert component.log_mass == pytest.approx(2)
