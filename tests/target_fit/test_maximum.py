"""`TargetFit.find_maximum`, against maxima in closed form."""

import numpy as np
import pytest
from scipy import special, stats

import proxymix as pxm
from tests.helpers.conjugate import NormalLikelihood, reload
from tests.helpers.posteriors import fit_posterior, log_normal

OPTIONS = {"n_components": 1, "min_ess": 300, "tol": 0.05}


def assert_maximum(best, point, value, scale=1.0, tolerance=1e-5):
    errors = (np.array(list(best.point.values())) - point) / scale
    np.testing.assert_allclose(errors, 0, atol=1e-3)
    assert best.value == pytest.approx(value, abs=tolerance)


def test_strong_prior_separates_the_two_maxima():
    likelihood = NormalLikelihood([(3, -2)], sd=1)
    fit = likelihood.fit(stats.norm(0, 0.5), **OPTIONS)
    best = fit.find_maximum("likelihood")
    assert (list(best.point), best.n_evals) == (["a", "b"], likelihood.call_count)
    assert_maximum(best, [3, -2], -np.log(2 * np.pi))
    mode = np.array([3, -2]) / 5
    value = (log_normal(mode, 5 * mode, 1) + log_normal(mode, 0, 0.5)).sum()
    assert_maximum(fit.find_maximum("posterior"), mode, value)


def test_highest_mode_is_not_the_heaviest():
    def log_likelihood(x):
        wide, narrow = log_normal(x, -2, 0.5).sum(axis=1), log_normal(x, 3, 0.005).sum(axis=1) - 7
        return np.logaddexp(wide, narrow)

    fit = fit_posterior(log_likelihood, [stats.uniform(-5, 10)] * 2, start=[3, 3], **OPTIONS)
    assert_maximum(fit.find_maximum("likelihood"), 3, 2 * log_normal(0, 0, 0.005) - 7, 0.005)


def test_likelihood_maximum_has_little_posterior_mass():
    fit = NormalLikelihood([(0, 0), (3, 3)], log_weights=[0, 1]).fit(stats.norm(), **OPTIONS)
    assert_maximum(fit.find_maximum("likelihood"), 3, 1 + 2 * log_normal(0, 0, 0.2))


def test_badly_scaled_correlated_maximum_on_a_bound():
    scales, offsets, rho = np.array([1e-9, 1e7]), np.array([0, 1e12]), 0.999

    def log_likelihood(x):
        a, b = ((x - offsets) / scales).T
        return 1e6 + log_normal(a, -1, 1) + log_normal(b, rho * a, np.sqrt(1 - rho**2))

    prior = [stats.uniform(0, 1e-8), stats.uniform(1e12 - 1e8, 2e8)]
    best = fit_posterior(log_likelihood, prior, **OPTIONS).find_maximum("likelihood")
    assert_maximum(best, offsets, log_likelihood(offsets[None])[0], scales)


@pytest.mark.parametrize(
    ("log_likelihood", "point", "value"),
    [
        (lambda x: -np.abs(x @ [[5, 3], [4, -3]] - [9, 0]).sum(axis=1), [1, 1], 0),
        (
            lambda x: np.where(x.sum(axis=1) < 2, -((x - [2, 1]) ** 2).sum(axis=1), -np.inf),
            [1.5, 0.5],
            -0.5,
        ),
        (lambda x: -100 * (x[:, 1] - x[:, 0] ** 2) ** 2 - (1 - x[:, 0]) ** 2, [1, 1], 0),
    ],
    ids=["kink", "constraint", "curved ridge"],
)
def test_maximum_of_irregular_likelihood(log_likelihood, point, value):
    fit = fit_posterior(log_likelihood, [stats.norm(0, 2)] * 2, **OPTIONS)
    assert_maximum(fit.find_maximum("likelihood"), point, value)


def test_fixed_discrete_and_derived_values():
    def log_likelihood(p):
        value = log_normal(p["a"], p["k"] / 10, 0.3) + log_normal(p["k"], p["centre"], 2)
        return value, {"double": 2 * p["a"]}

    prior = {"a": stats.uniform(-5, 10), "centre": 12.2, "k": stats.poisson(2)}
    fit = pxm.fit(pxm.Target.posterior(log_likelihood, prior, derived=["double"]), rng=0, **OPTIONS)
    best, peak = fit.find_maximum("likelihood"), log_normal(0, 0, 0.3)
    assert_maximum(best, [1.2, 12.2, 12], peak + log_normal(12, 12.2, 2))
    assert (best.derived, type(best.point["k"])) == ({"double": 2 * best.point["a"]}, int)
    values = [log_normal(k, 12.2, 2) + prior["k"].logpmf(k) for k in range(20)]
    k = np.argmax(values)
    assert_maximum(
        fit.find_maximum("posterior"), [k / 10, 12.2, k], peak + max(values) - np.log(10)
    )


def test_posterior_under_unit_cube_prior_is_maximised_on_the_parameters():
    def transform(u):
        return np.exp(np.cumsum(special.ndtri(u), axis=1))

    target = pxm.Target.posterior(lambda x: 0 * x[:, 0], transform, dim=2, vectorized=True)
    best = pxm.fit(target, rng=0, **OPTIONS).find_maximum("posterior")
    mode, value = np.exp([-2, -3]), 2.5 - np.log(2 * np.pi)
    assert_maximum(best, mode, value, mode, tolerance=3e-4)  # The Jacobian is from differences.


def test_unavailable_maxima_are_errors(tmp_path):
    fit = pxm.fit(pxm.Target(lambda x: -((x[0] - 1) ** 2), dim=1), rng=0, **OPTIONS)
    assert fit.find_maximum().point == pytest.approx({"x0": 1})
    with pytest.raises(ValueError, match="not a prior times a likelihood"):
        fit.find_maximum("likelihood")
    with pytest.raises(ValueError, match="`kind` must be"):
        fit.find_maximum("prior")
    with pytest.raises(ValueError, match="loaded"):
        reload(fit, tmp_path).find_maximum()


def test_maximum_has_the_values_of_add_derived():
    fit = NormalLikelihood([(3, -2)], sd=1).fit(stats.norm(0, 5), **OPTIONS)
    added = fit.add_derived({"sum": lambda p: p[:, 0] + p["b"], "double": lambda p: 2 * p["sum"]})
    expected = {"sum": 1, "double": 2}
    assert added.find_maximum("likelihood").derived == pytest.approx(expected, abs=0.01)


def test_unbounded_posterior_warns():
    target = pxm.Target(lambda x: -0.5 * np.log(x[0]) - x[0], bounds=[(0, None)])
    fit = pxm.fit(target, rng=0, **OPTIONS)
    with pytest.warns(pxm.FitWarning, match="unbounded"):
        fit.find_maximum("posterior")
