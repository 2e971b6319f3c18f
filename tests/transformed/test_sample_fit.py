import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import proxymix as pxm


def sample_table(n, rng):
    """Two unequal normal clusters, a log-normal column that depends on them, and a fraction."""
    x = rng.normal(size=n) + 5 * (rng.random(n) < 0.15)
    income = np.exp(0.2 * x + 0.8 * rng.normal(size=n))
    return pd.DataFrame({"x": x, "income": income, "fraction": rng.beta(1, 3, n)})


@pytest.fixture(scope="module")
def table_fit():
    return pxm.fit(sample_table(1500, np.random.default_rng(0)), rng=0)


def test_each_column_gets_map_that_suits_it(table_fit):
    t, held_out = table_fit.transformed_mixture, sample_table(5000, np.random.default_rng(1))
    assert t.maps[0].is_affine
    assert (t.n_components, t.low.tolist()) == (2, [-np.inf, 0, 0])
    assert np.mean(t.logpdf(held_out) - table_fit.mixture.logpdf(held_out)) > 0.1


def test_normal_clusters_keep_plain_mixture():
    g = pxm.GaussianMixture([0.8, 0.2], [[0, 0], [4, 3]], [np.eye(2)] * 2)
    fit = pxm.fit(g.sample(1000, rng=0), rng=0)
    assert fit.transformed_mixture.latent is fit.mixture


def test_bound_without_its_own_gain_is_not_inferred():
    """The upper bound offsets the skew of both modes; the true support is the real line."""
    rng = np.random.default_rng(0)
    x = rng.choice([0.4, 0.8], 3000) + np.log(rng.exponential(size=3000)) / 30
    assert x.min() > 0
    assert pxm.fit(x, n_components=2, rng=0).transformed_mixture.low[0] == -np.inf


@pytest.mark.parametrize("seed", range(3))
def test_student_t_samples_give_polynomial_tail(seed):
    fit = pxm.fit(stats.t(3).rvs(5000, random_state=np.random.default_rng(seed)), rng=0)
    assert 1 / 3 < fit.transformed_mixture.sf(100) / stats.t(3).sf(100) < 3


def test_missing_values_and_weights_are_used():
    rng = np.random.default_rng(0)
    z = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    x = np.exp(z)
    x[(z[:, 0] > 0) & (rng.random(2000) < 0.6), 1] = np.nan
    fit = pxm.fit(x, n_components=1, weights=np.exp(0.5 * z[:, 0]), rng=0)
    median = fit.transformed_mixture.marginal([1]).quantile(0.5)
    assert np.log(median) == pytest.approx(0.4, abs=0.1)


def test_result_does_not_depend_on_later_changes_to_table():
    x = np.random.default_rng(0).lognormal(size=30_000)
    fit = pxm.fit(x, n_components=1)
    x[:] = 0
    assert fit.transformed_mixture.quantile(0.5) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_saved_and_pickled_fits_keep_transformed_mixture(table_fit, tmp_path, suffix):
    path, expected = tmp_path / f"fit.{suffix}", table_fit.transformed_mixture
    pxm.save(table_fit, path)
    assert path.stat().st_size < 30_000  # The rows would take 36,000 bytes.
    for copy in pxm.load(path), pickle.loads(pickle.dumps(table_fit)):
        actual = copy.transformed_mixture.sample(5, rng=0)
        np.testing.assert_array_equal(actual, expected.sample(5, rng=0))


def test_subsample_of_large_table_still_gets_shapes():
    t = pxm.fit(np.random.default_rng(0).gumbel(size=(30_000, 1)), rng=0).transformed_mixture
    assert t.n_components == 1
    assert t.sf(12.0) == pytest.approx(stats.gumbel_r.sf(12.0), rel=0.7)
