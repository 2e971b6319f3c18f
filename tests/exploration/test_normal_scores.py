"""Normal scores, against SciPy's distribution functions and finite differences."""

import numpy as np
import pytest
from scipy import stats

from proxymix._exploration.normal_scores import ScoreBijector
from tests.helpers.stages import make_scores

PRIOR = [stats.uniform(2, 3), stats.norm(1, 1e-4), stats.loguniform(1e-3, 1e3), stats.gamma(0.5)]
ALL_AXES = np.ones(len(PRIOR), dtype=bool)
SCORES = np.random.default_rng(0).uniform(-4, 4, (len(PRIOR), 200))
POINTS = np.column_stack([p.ppf(u) for p, u in zip(PRIOR, stats.norm.cdf(SCORES), strict=True)])


@pytest.fixture(scope="module")
def scores():
    return make_scores(PRIOR)


def test_forward_gives_normal_quantile_of_prior_cdf(scores):
    np.testing.assert_allclose(scores.forward(POINTS, ALL_AXES)[0], SCORES, atol=2e-3)


def test_inverse_undoes_forward_and_its_jacobian(scores):
    y, forward_log_jacobian = scores.forward(POINTS, ALL_AXES)
    x, inverse_log_jacobian = scores.inverse(y, ALL_AXES)
    np.testing.assert_allclose(x, POINTS, rtol=1e-10)
    np.testing.assert_allclose(inverse_log_jacobian, -forward_log_jacobian, atol=1e-9)


def test_log_jacobian_matches_finite_differences(scores):
    x, log_jacobian = scores.inverse(SCORES, ALL_AXES)
    derivatives = (scores.inverse(SCORES + 1e-6, ALL_AXES)[0] - x) / 1e-6
    np.testing.assert_allclose(np.log(derivatives).sum(axis=1), log_jacobian, atol=1e-4)


def test_unselected_axes_are_unchanged(scores):
    y = scores.forward(POINTS, np.array([True, False, True, False]))[0]
    np.testing.assert_array_equal(y[1::2], POINTS.T[1::2])


def test_map_is_invertible_beyond_last_knot():
    scores, x = make_scores([stats.norm(3, 2)]), np.array([[-47.0], [53.0]])
    y = scores.forward(x, ALL_AXES[:1])[0]
    assert y[0, 0] < -8 < 8 < y[0, 1]
    np.testing.assert_allclose(scores.inverse(y, ALL_AXES[:1])[0], x)


def test_cube_map_returns_prior_quantiles_and_density(scores):
    u = stats.norm.cdf(SCORES.T)
    x, log_prior = scores.map_from_cube(u)
    expected = sum(p.logpdf(column) for p, column in zip(PRIOR, x.T, strict=True))
    np.testing.assert_allclose(x, POINTS, rtol=0.01)
    np.testing.assert_allclose(log_prior, expected, atol=0.2)
    np.testing.assert_allclose(scores.map_to_cube(x), u, atol=1e-9)


def test_cube_corners_map_inside_support(scores):
    x, log_prior = scores.map_from_cube(np.array([[0.0] * 4, [1.0] * 4]))
    assert scores.box.contains(x).all()
    assert np.isfinite(log_prior).all()


def test_bijector_reads_angle_within_half_period_of_centre():
    scores = make_scores([stats.uniform(0, 10), stats.norm(5, 2)], periodic=[0])
    bijector = ScoreBijector.from_scores(scores, scores.box, np.array([0.5, 0.0]))
    y, log_jacobian = bijector.forward(np.array([[9.0, 7.0], [2.0, 3.0]]))
    np.testing.assert_allclose(y.T, [[-1, 1], [2, -1]], atol=1e-6)
    np.testing.assert_allclose(log_jacobian, -np.log(2), atol=1e-6)
