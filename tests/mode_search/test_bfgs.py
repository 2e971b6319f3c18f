"""Batched BFGS searches, on functions whose maxima are known."""

import numpy as np
import pytest
from scipy import optimize, stats

from proxymix._mode_search.bfgs import BFGSState, maximize_bfgs
from tests.helpers.stages import make_objective

pytestmark = pytest.mark.usefixtures("in_fitter_context")

MAX_DEFICIT = 0.1  # of log f; the end point is then within half a standard deviation of the mode


def run_searches(objective, starts):
    state = BFGSState.from_points(starts, objective(starts), np.diag(objective.domain.scale**-2.0))
    for _, _ in zip(range(500), maximize_bfgs(objective, state), strict=False):
        pass
    assert not state.active.any()
    np.testing.assert_allclose(state.values, objective(state.x))
    return state


@pytest.mark.parametrize("has_gradient", [False, True])
def test_searches_reach_maximum_of_badly_scaled_quadratic(has_gradient):
    rng, scale = np.random.default_rng(0), np.array([1e-6, 1, 1e3, 1e6, 5])
    whitening = stats.ortho_group.rvs(5, random_state=rng) * np.c_[[3, 10, 30, 100, 300]] / scale
    mean, precision = 0.5 * scale, whitening.T @ whitening
    objective = make_objective(
        lambda x: -0.5 * (((x - mean) @ whitening.T) ** 2).sum(axis=1),
        scale,
        gradient=(lambda x: (mean - x) @ precision) if has_gradient else None,
    )
    values = run_searches(objective, scale * rng.normal(size=(8, 5))).values
    assert np.median(values) > -MAX_DEFICIT
    assert values.min() > -5 / 2  # the mean of log f over the posterior


def test_searches_follow_curved_valley():
    objective = make_objective(lambda x: -20 * optimize.rosen(x.T), [2, 2])
    starts = np.random.default_rng(0).uniform(-2, 2, (8, 2))
    assert run_searches(objective, starts).values.min() > -MAX_DEFICIT


def test_searches_stop_at_bound_without_crossing_it():
    def log_f(x):
        assert (np.abs(x) < 1).all()
        return -50 * ((x[:, 0] - 2) ** 2 + (x[:, 1] - 0.5 * x[:, 0]) ** 2)

    starts = np.random.default_rng(0).uniform(-1, 1, (8, 2))
    state = run_searches(make_objective(log_f, [0.7, 0.7], low=-1, high=1), starts)
    assert state.values.min() > -50 - MAX_DEFICIT


def test_search_crosses_periodic_boundary():
    objective = make_objective(lambda x: 50 * np.cos(x[:, 0] - 3), [2], -np.pi, np.pi, True)
    assert run_searches(objective, np.array([[-2.5]])).values[0] > 50 - MAX_DEFICIT


def test_searches_backtrack_from_region_of_zero_density():
    def log_f(x):
        return np.where(x[:, 0] > 0, 20 * (np.log(np.abs(x[:, 0])) - x[:, 0] + 1), -np.inf)

    state = run_searches(make_objective(log_f, [100]), np.array([[0.01], [5.0], [80.0]]))
    assert state.values.min() > -MAX_DEFICIT
