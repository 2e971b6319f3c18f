"""Fits with discrete parameters, against exact sums."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import proxymix as pxm
from tests.helpers.posteriors import assert_log_z_close, fit_posterior, log_normal

VALUES = np.arange(1000)


def test_polynomial_order_has_its_exact_probabilities(tmp_path):
    design = np.vander(np.linspace(-1, 1, 30), 4, increasing=True)
    y = design @ [0.5, 1, 0.25, 0] + 0.2 * np.random.default_rng(1).normal(size=30)
    masks = np.tri(4)

    def log_likelihood(p):
        coefficients = np.column_stack([p[name] for name in "abcd"]) * masks[p["order"]]
        return log_normal(y, coefficients @ design.T, 0.2).sum(axis=1)

    covariances = [(design * mask) @ design.T + 0.04 * np.eye(30) for mask in masks]
    log_zs = [stats.multivariate_normal(cov=each).logpdf(y) for each in covariances]
    prior = dict.fromkeys("abcd", stats.norm()) | {"order": stats.randint(0, 4)}
    pxm.save(fit_posterior(log_likelihood, prior), tmp_path / "fit.npz")
    fit = pxm.load(tmp_path / "fit.npz")
    assert_log_z_close(fit, logsumexp(log_zs) - np.log(4))
    draws = fit.draws
    np.testing.assert_allclose(
        np.bincount(draws["order"], draws.weights), softmax(log_zs), atol=0.03
    )
    np.testing.assert_allclose(draws.log_likelihood, log_likelihood(draws))
    log_prior = log_normal(draws.points[:, :4], 0, 1).sum(axis=1) - np.log(4)
    np.testing.assert_allclose(draws.log_density, draws.log_likelihood + log_prior)
    assert fit.mixture.mean()[4] == pytest.approx(softmax(log_zs) @ np.arange(4), abs=0.05)
    assert fit.n_evals < 6000
    with pytest.raises(ValueError, match="discrete parameters"):
        pxm.Target.posterior(len, fit)


@pytest.mark.parametrize(
    ("distribution", "centre", "sd"),
    [
        (stats.poisson(3), 5, 1.5),
        (stats.geom(0.3), 150, 2),
        (stats.randint(0, 1000), 400, 0.6),
        (stats.binom(20, 0.3), 8, 1),
        (stats.rv_discrete(values=([1, 2, 900], [0.5, 0.499999, 1e-6])), 900, 150),
    ],
)
def test_evidence_equals_the_sum_over_values(distribution, centre, sd):
    def log_likelihood(x):
        return log_normal(x[:, 0], centre, sd) + log_normal(x[:, 1], x[:, 0] / 1000, 0.1)

    log_terms = distribution.logpmf(VALUES) + log_normal(VALUES, centre, sd)
    log_terms += log_normal(VALUES / 1000, 0, np.hypot(1, 0.1))
    fit = fit_posterior(log_likelihood, [distribution, stats.norm()])
    assert_log_z_close(fit, logsumexp(log_terms))
    mean, se = fit.draws.expectation(lambda x: x[:, 0])
    assert mean == pytest.approx(softmax(log_terms) @ VALUES, abs=4 * se)
    assert fit.n_evals < 8000


def test_each_value_is_searched_for_its_own_modes():
    def log_likelihood(p):
        terms = log_normal(p["a"], p["k"] / 2, 0.05), log_normal(p["a"], -1, 0.1) - p["k"]
        return np.where(p["k"] == 2, -np.inf, np.logaddexp(*terms))

    k = np.array([1, 3])
    terms = log_normal(k / 2, 0, np.hypot(1, 0.05)), log_normal(1, 0, np.hypot(1, 0.1)) - k
    fit = fit_posterior(log_likelihood, {"k": stats.randint(1, 4), "a": stats.norm()})
    assert_log_z_close(fit, logsumexp(terms) - np.log(3))
    assert set(fit.draws["k"]) == {1, 3}


def test_huge_negative_constant_starts_no_search():
    def log_likelihood(x):
        is_allowed = (x[:, 0] < 18) & (x[:, 1] > 0.5)
        return np.where(is_allowed, log_normal(x[:, 1], 0.8, 0.05), -1e30)

    fit = fit_posterior(log_likelihood, [stats.randint(0, 20), stats.uniform()])
    assert_log_z_close(fit, np.log(0.9))
    assert fit.n_evals < 4000
