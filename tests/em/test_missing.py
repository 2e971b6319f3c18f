"""EM with missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import proxymix as pxm
from proxymix._em.missing import IncompleteDataset
from tests.helpers.random_mixtures import random_mixture
from tests.helpers.sample_tables import (
    make_separated_mixture,
)


def test_missing_values_get_the_maximum_likelihood_fit():
    g = pxm.fit([(0, 1), (1, 1), (2, 4), (3, 4), (4, np.nan), (5, np.nan)], 1).mixture
    assert_allclose(g.mean(), [2.5, 3.7], rtol=1e-5)
    assert_allclose(g.cov(), [[35 / 12, 3.5], [3.5, 4.65]], rtol=1e-5)


def compute_observed_log_likelihood(g, x):
    patterns, labels = np.unique(~np.isnan(x), axis=0, return_inverse=True)
    parts = [(np.flatnonzero(p), x[labels == i][:, p]) for i, p in enumerate(patterns) if p.any()]
    return sum(g.marginal(observed).logpdf(rows).sum() for observed, rows in parts)


def test_fit_with_missing_values_is_a_local_maximum():
    rng = np.random.default_rng(0)
    truth = make_separated_mixture(rng, 4, 2, 1.5)
    x = np.where(rng.random((800, 4)) < 0.25, np.nan, truth.sample(800, rng))
    fit = pxm.fit(x, rng=0)
    g = fit.mixture
    assert g.n_components == 2
    assert fit.log_likelihood == pytest.approx(compute_observed_log_likelihood(g, x))
    assert fit.log_likelihood > compute_observed_log_likelihood(truth, x)

    def compute_loss(step):
        perturbed = pxm.GaussianMixture(
            g.weights, g.means + step[0], g.covariances * np.exp(step[1])
        )
        return -compute_observed_log_likelihood(perturbed, x)

    assert -optimize.minimize(compute_loss, [0, 0], tol=0.1).fun < fit.log_likelihood + 0.1


def test_completions_follow_the_conditional_mixture():
    rng = np.random.default_rng(0)
    g, x = random_mixture(rng, 3, 3), np.tile([[np.nan, 0.5, np.nan], [1, np.nan, 0]], (3000, 1))
    imputed = IncompleteDataset(x).sample_completion(g.components, rng).x
    assert_array_equal(imputed[~np.isnan(x)], x[~np.isnan(x)])
    assert stats.kstest(imputed[1::2, 1], g.condition([0, 2], [1, 0]).cdf).pvalue > 0.001
    assert (
        stats.kstest(imputed[::2] @ [1, 0, -1], g.condition(1, 0.5).affine([1, -1]).cdf).pvalue
        > 0.001
    )


@pytest.mark.parametrize("narrow_sd", [1.0, 1e-4])
def test_e_step_matches_conditioning_row_by_row(narrow_sd):
    rng, units = np.random.default_rng(0), np.geomspace(1e-30, 1e30, 6)
    roots = units[:, None] * rng.normal(size=(2, 6, 6)) * np.r_[np.ones(5), narrow_sd]
    g = pxm.GaussianMixture([0.3, 0.7], units * rng.normal(size=(2, 6)), roots @ roots.mT)
    x = g.sample(200, rng)
    x[:, 1:][rng.random((200, 5)) < 0.4] = np.nan
    log_likelihood, imputed = 0.0, x.copy()
    for row in imputed:
        observed = np.flatnonzero(~np.isnan(row))
        log_likelihood += g.marginal(observed).logpdf(row[None, observed])[0]
        if len(observed) < 6:
            row[np.isnan(row)] = g.condition(observed, row[observed]).mean()
    data = IncompleteDataset(x)
    actual = data.compute_statistics(g.components).log_likelihood
    assert actual == pytest.approx(log_likelihood, abs=1e-4)
    assert_allclose(data.impute_means(g.components) / units, imputed / units, atol=1e-5)


def test_gaussian_fit_converges_with_missing_values_in_dependent_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    x = np.c_[x, x.sum(axis=1)]
    incomplete = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    with pytest.warns(pxm.FitWarning, match="collapsed"):
        fit = pxm.fit(incomplete, 1)
    assert fit.converged
    assert_allclose(fit.mixture.mean(), x.mean(axis=0), atol=0.03)
