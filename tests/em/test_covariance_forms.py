"""Constrained covariances, against scikit-learn and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture as SklearnMixture

import proxymix as pxm
from tests.helpers.sample_tables import (
    make_separated_mixture,
)


@pytest.mark.parametrize("covariance", ["full", "diag", "tied", "spherical"])
@pytest.mark.parametrize("n", [500, 20_000])
def test_each_form_reaches_scikit_learns_maximum(covariance, n):
    rng = np.random.default_rng(2)
    x = make_separated_mixture(rng, 4, 3).sample(n, rng)
    fit = pxm.fit(x, 3, covariance=covariance, rng=0)
    reference = SklearnMixture(3, covariance_type=covariance, tol=1e-7, random_state=0).fit(x)
    assert fit.mixture.logpdf(x).mean() == pytest.approx(reference.score(x), abs=3e-4)
    assert_allclose([fit.bic, fit.aic], [reference.bic(x), reference.aic(x)], atol=6e-4 * n)


def test_low_rank_covariance_has_the_closed_form():
    factor = np.linalg.cholesky([[4, 1, 0.5], [1, 2, 0.3], [0.5, 0.3, 1]])
    fit = pxm.fit(np.sqrt(3) * np.r_[factor.T, -factor.T], 1, covariance=1)
    assert_allclose(fit.noise_variances, 1.245462823, rtol=1e-9)
    assert_allclose(abs(fit.loadings.ravel()), [1.643591292, 0.6901145331, 0.2931912813], rtol=1e-9)
    assert fit.n_parameters == 7


def test_low_rank_components_are_recovered():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, 12, 2))
    truth = pxm.GaussianMixture(
        [0.6, 0.4], rng.normal(size=(2, 12)), loadings @ loadings.mT + 0.3 * np.eye(12)
    )
    fit = pxm.fit(truth.sample(6000, rng), 2, covariance=2, rng=0)
    assert_allclose(fit.noise_variances, 0.3, rtol=0.05)
    assert_allclose(fit.mixture.covariances, truth.covariances, rtol=0.1, atol=0.3)


@pytest.mark.parametrize("covariance", ["diag", "spherical"])
def test_diagonal_fit_finds_close_clusters_in_many_dimensions(covariance):
    rng = np.random.default_rng(0)
    means, labels = 0.4 * rng.normal(size=(6, 150)), rng.integers(6, size=3000)
    x = means[labels] + rng.normal(size=(3000, 150))
    reference = SklearnMixture(6, covariance_type=covariance, means_init=means, tol=1e-6).fit(x)
    fit = pxm.fit(x, 6, covariance=covariance, rng=0)
    assert fit.mixture.logpdf(x).mean() == pytest.approx(reference.score(x), abs=3e-3)
    assert fit.log_likelihood / len(x) == pytest.approx(reference.score(x), abs=3e-3)


def test_diagonal_size_selection_separates_clusters_that_differ_only_in_variance():
    rng = np.random.default_rng(0)
    sds = rng.uniform(0.5, 1.5, size=(3, 60))
    x = sds[rng.integers(3, size=1500)] * rng.normal(size=(1500, 60))
    assert pxm.fit(x, covariance="diag", rng=0).mixture.n_components == 3


def test_diagonal_fit_keeps_the_variances_of_distant_narrow_clusters():
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=(3, 1000, 40)) + 1e7 * rng.normal(size=(3, 1, 40))
    g = pxm.fit(np.concatenate(clusters), 3, covariance="diag", rng=0).mixture
    actual = np.diagonal(g.covariances, axis1=1, axis2=2)[np.argsort(g.means[:, 0])]
    assert_allclose(actual, clusters.var(axis=1)[np.argsort(clusters[:, 0, 0])], rtol=1e-4)


def test_diagonal_gaussian_with_missing_values_has_the_observed_moments():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((300, 4)) < 0.2, np.nan, rng.normal(size=(300, 4)))
    g = pxm.fit(x, 1, covariance="diag").mixture
    assert_allclose(g.means[0], np.nanmean(x, axis=0), atol=1e-6)
    assert_allclose(g.covariances[0], np.diag(np.nanvar(x, axis=0)), atol=1e-6)
