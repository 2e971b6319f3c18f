"""Fits that `max_evals` limits, on posteriors with a known evidence."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from benchmarks.problems import get_problem
from tests.helpers.posteriors import (
    assert_log_z_close,
    fit_posterior,
    log_normal,
    make_uniform_prior,
)


def test_thirty_correlated_dimensions_converge_unless_budget_is_small():
    covariance = 0.9 ** np.abs(np.subtract.outer(np.arange(30), np.arange(30)))
    likelihood = stats.multivariate_normal(np.ones(30), covariance)
    log_z = stats.multivariate_normal(np.ones(30), covariance + 100 * np.eye(30)).logpdf(
        np.zeros(30)
    )
    assert_log_z_close(fit_posterior(likelihood.logpdf, [stats.norm(0, 10)] * 30), log_z)
    with pytest.warns(pxm.ProxymixWarning):
        limited = fit_posterior(likelihood.logpdf, [stats.norm(0, 10)] * 30, max_evals=500)
    assert limited.flagged
    assert limited.n_evals <= 500


def test_noisy_likelihood_is_flagged_within_budget():
    noise = np.random.default_rng(1)

    def log_likelihood(x):
        return log_normal(1.5, x[:, 0], 0.5) + noise.normal(0, 5, len(x))

    with pytest.warns(pxm.FitWarning) as caught:
        result = fit_posterior(log_likelihood, [stats.norm(0, 2)], max_evals=20_000)
    assert any("between calls at one point" in str(each.message) for each in caught)
    assert result.evidence.flagged
    assert result.n_evals <= 20_000


def test_search_reduced_by_budget_is_not_converged():
    with pytest.warns(pxm.FitWarning, match="search for modes"):
        result = fit_posterior(
            lambda x: log_normal(x[:, 0], 0.3, 0.05),
            make_uniform_prior((0, 1)),
            search=1e-5,
            max_evals=4000,
        )
    assert not result.converged


def test_small_budget_finds_two_modes():
    def log_likelihood(x):
        return np.logaddexp(*(log_normal(x, mean, 0.5).sum(axis=1) for mean in (-3, 3)))

    with pytest.warns(pxm.FitWarning):
        result = fit_posterior(log_likelihood, make_uniform_prior((-10, 10)) * 2, max_evals=600)
    assert result.evidence.log_z == pytest.approx(np.log(2 / 400), abs=0.05)


def test_small_budget_estimates_log_z_of_gamma_model():
    data, prior = np.array([1, 2.5, 0.3, 1.8]), stats.expon(0, 5)

    def log_likelihood(x):
        return stats.gamma.logpdf(data, x[:, :1], scale=x[:, 1:]).sum(axis=1)

    nodes = prior.ppf((np.arange(400) + 0.5) / 400)
    log_z = np.log(np.exp(log_likelihood(np.array(list(product(nodes, nodes))))).mean())
    with pytest.warns(pxm.FitWarning):
        fits = [
            fit_posterior(log_likelihood, [prior] * 2, seed, max_evals=600) for seed in range(8)
        ]
    np.testing.assert_allclose([each.evidence.log_z for each in fits], log_z, atol=0.05)


def test_linear_gaussian_model_needs_no_local_search():
    problem = get_problem("gauss10")
    result = fit_posterior(problem.log_likelihood, problem.prior)
    assert abs(result.evidence.log_z - problem.log_z) < 4 * result.evidence.se
    assert result.n_evals < 512 + 2000 + 200  # the design, `min_ess`, and checks
