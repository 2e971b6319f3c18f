"""Laplace's approximation and the Newton step, against exact Hessians."""

import numpy as np
import pytest
from scipy import linalg, stats

from proxymix._mode_search.laplace import fit_laplace, measure_curvatures, take_newton_step
from tests.helpers.stages import make_objective

pytestmark = pytest.mark.usefixtures("in_fitter_context")

SD = np.array([1e-5, 0.1, 30, 2])
MEAN = 7 * SD
PRECISION = np.linalg.inv(linalg.toeplitz(0.9 ** np.arange(4))) / SD / SD[:, None]


def log_quadratic(x):
    return -0.5 * ((x - MEAN) @ PRECISION * (x - MEAN)).sum(axis=1)


def approximate_at(objective, x):
    x = np.array(x, dtype=float)
    return fit_laplace(objective, x, float(objective(x)), objective.domain.scale**-2.0)


@pytest.mark.parametrize("offset", [0, -1e7])
@pytest.mark.parametrize("gradient", [None, lambda x: (MEAN - x) @ PRECISION])
def test_laplace_recovers_hessian_and_mass_of_normal(offset, gradient):
    objective = make_objective(lambda x: offset + log_quadratic(x), 100 * SD, gradient=gradient)
    mode = approximate_at(objective, MEAN)
    np.testing.assert_allclose(
        mode.cov_factor.T @ PRECISION @ mode.cov_factor, np.eye(4), atol=0.01
    )
    np.testing.assert_allclose(mode.whitening @ mode.cov_factor, np.eye(4), atol=1e-9)
    log_mass = offset - 0.5 * np.linalg.slogdet(PRECISION / (2 * np.pi))[1]
    assert mode.log_mass == pytest.approx(log_mass, abs=0.01)
    assert not mode.on_ridge


def test_laplace_recovers_hessian_of_skewed_density():
    objective = make_objective(lambda x: stats.gamma.logpdf(x, [101, 401]).sum(axis=1), [500, 500])
    curvature = approximate_at(objective, [100, 400]).curvature
    np.testing.assert_allclose(curvature, np.diag([1 / 100, 1 / 400]), rtol=0.05, atol=1e-5)


def test_laplace_marks_straight_ridge_and_keeps_transverse_width():
    objective = make_objective(lambda x: -0.5 * ((x @ [0.6, 0.8] - 2) / 0.05) ** 2, [3, 3])
    mode = approximate_at(objective, [1.2, 1.6])
    assert mode.on_ridge
    assert np.linalg.norm(mode.whitening @ [0.6, 0.8]) == pytest.approx(1 / 0.05, rel=0.1)


def test_laplace_at_bound_takes_width_from_gradient():
    objective = make_objective(lambda x: -x[:, 0] / 0.01, [1], low=0)
    assert 0.005 < abs(approximate_at(objective, [1e-10]).cov_factor[0, 0]) < 0.02


def test_measure_curvatures_recovers_hessian_diagonal():
    curvatures = measure_curvatures(make_objective(log_quadratic, 100 * SD), MEAN, 0.0, None)
    np.testing.assert_allclose(curvatures, PRECISION.diagonal(), rtol=0.01)


def test_newton_step_reaches_mode_of_quadratic():
    objective, x = make_objective(log_quadratic, 100 * SD), MEAN + [20, -30, 5, 40] * SD
    end, value = take_newton_step(objective, x, float(objective(x)), PRECISION.diagonal())
    np.testing.assert_allclose((end - MEAN) / SD, 0, atol=1e-3)
    assert value == pytest.approx(0, abs=1e-4)
