"""Clusters that are too rare for the subsample on which the search runs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proxymix as pxm


@pytest.mark.parametrize("seed", range(3))
def test_rare_cluster_is_found_among_common_ones(seed):
    truth = pxm.GaussianMixture([0.6, 0.3995, 0.0005], [[0, 0], [6, 0], [0, 40]], 3 * [np.eye(2)])
    g = pxm.fit(truth.sample(100_000, seed), 3, rng=seed).mixture
    assert_allclose(g.means, truth.means, atol=0.5)


@pytest.mark.parametrize("size", [2, None])
def test_fifty_shifted_rows_in_half_a_million_get_a_component(size):
    x = np.random.default_rng(0).normal(size=(500_050, 5))
    x[-50:] += 5
    fit = pxm.fit(x, size, rng=0)
    assert_allclose(fit.mixture.weights * fit.n, [500_000, 50], atol=0.5)
    assert_allclose(fit.mixture.means[1], x[-50:].mean(axis=0), atol=0.01)
    assert size or min(fit.sizes, key=lambda pair: pair[1]) == (2, pytest.approx(fit.bic))


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_rare_clusters_at_different_distances_are_all_found(covariance):
    x = np.random.default_rng(0).normal(size=(100_060, 3))
    x[:25] += [12, 0, 0]
    x[25:45] += [0, -12, 0]
    x[45:60] += [1e5, 0, 0]
    fit = pxm.fit(x, 4, covariance=covariance, rng=0)
    assert_allclose(fit.mixture.weights * fit.n, [100_000, 25, 20, 15], atol=0.5)


@pytest.mark.parametrize(("n", "n_outliers"), [(3000, 2), (3000, 20), (150_000, 1)])
def test_gross_outliers_do_not_inflate_the_selected_fit(n, n_outliers):
    x = np.random.default_rng(0).normal(size=(n, 2))
    x[:n_outliers] = -9999
    with pytest.warns(pxm.FitWarning, match="collapsed"):
        g = pxm.fit(x, rng=0).mixture
    assert g.logpdf(x[n_outliers:]).mean() == pytest.approx(-np.log(2 * np.pi * np.e), abs=0.06)


def test_rare_cluster_is_found_with_weights():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(100_030, 3)), rng.uniform(0.5, 1.5, 100_030)
    x[:30] += 6
    g = pxm.fit(x, 2, weights=weights, rng=0).mixture
    assert g.weights[1] == pytest.approx(weights[:30].sum() / weights.sum(), rel=0.01)


def test_rows_outside_the_subsample_affect_the_fit():
    rng = np.random.default_rng(0)
    with pytest.warns(pxm.FitWarning, match="collapsed"):
        fit = pxm.fit(np.r_[np.zeros((50_000, 2)), rng.normal(size=(6, 2))], 3, rng=0)
    assert fit.mixture.weights.min() * fit.n > 0.99
    x = np.c_[rng.normal(np.repeat([0, 9], 3000)), np.full(6000, np.nan)]
    x[::300, 1] = rng.normal(size=20)
    assert_allclose(pxm.fit(x, 2, rng=0).mixture.weights, 0.5, atol=1e-3)
