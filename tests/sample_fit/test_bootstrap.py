"""Bootstrap intervals, against the central limit theorem and direct optimization."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import proxymix as pxm
from proxymix._em.bootstrap import draw_bootstrap_weights
from proxymix._em.data import Dataset
from tests.helpers.sample_tables import (
    sample_zero_inflated,
)


@pytest.mark.parametrize("kind", ["none", "counts", "importance"])
def test_interval_of_a_mean_follows_the_central_limit_theorem(kind):
    rng = np.random.default_rng(0)
    x = pxm.targets.mixture().sample(400, rng)
    weights = {
        "none": np.ones(400),
        "counts": rng.integers(1, 9, 400),
        "importance": rng.exponential(size=400),
    }[kind]
    g = pxm.fit(x, 2, weights=weights, rng=0).mixture
    interval = pxm.bootstrap(g, x, weights, n_replicates=300, rng=0).interval(lambda h: h.mean())
    squares = weights ** (1 if kind == "counts" else 2) @ (x - g.mean()) ** 2
    assert_allclose(interval.value, np.average(x, axis=0, weights=weights))
    assert_allclose(
        interval.high - interval.low, 2 * 1.645 * np.sqrt(squares) / weights.sum(), rtol=0.15
    )


def test_interval_of_a_weight_matches_its_sd_over_data_sets():
    truth = pxm.GaussianMixture([0.7, 0.3], [0, 3], [1, 1])
    sets = [truth.sample(2000, seed) for seed in range(80)]
    fitted, widths = [pxm.fit(x, 2, rng=0).mixture for x in sets], []
    for g, x in zip(fitted[:6], sets, strict=False):
        ensemble = pxm.bootstrap(g, x, n_replicates=60, rng=0)
        interval = ensemble.interval(lambda h: h.weights[0])
        widths.append(interval.high - interval.low)
    assert np.mean(widths) == pytest.approx(3.29 * np.std([g.weights[0] for g in fitted]), rel=0.25)
    with pytest.warns(pxm.FitWarning, match="tails"):
        ensemble.interval(lambda g: g.sf(8), probability=True)


def test_point_mass_has_a_binomial_interval():
    x = sample_zero_inflated(500)
    ensemble = pxm.bootstrap(pxm.fit(x, 3, rng=0).mixture, x, rng=0)
    interval = ensemble.interval(lambda g: g.cdf(0.001) - g.cdf(-0.001))
    assert interval.high - interval.low == pytest.approx(3.29 * np.sqrt(0.6 * 0.4 / 500), rel=0.2)


def run_bootstrap_with_weights(x, size):
    ensemble = pxm.bootstrap(pxm.fit(x, size, rng=0).mixture, x, n_replicates=8, rng=0)
    return ensemble.replicates, np.random.default_rng(0).gamma(np.ones((8, len(x))))


def test_replicates_converge_when_most_of_a_column_is_missing():
    x = np.random.default_rng(0).normal(size=(1000, 2)) @ [[1, 0.6], [0, 0.8]]
    observed = x[:, 0] < np.quantile(x[:, 0], 0.05)
    x[~observed, 1] = np.nan
    replicates, weights = run_bootstrap_with_weights(x, 1)
    # The maximum-likelihood mean is the complete-case regression at the mean of all.
    expected = [
        np.polyval(
            np.polyfit(*x[observed].T, 1, w=np.sqrt(w[observed])), np.average(x[:, 0], weights=w)
        )
        for w in weights
    ]
    assert_allclose([g.mean()[1] for g in replicates], expected, atol=0.1 * np.std(expected))


def test_replicates_converge_when_components_overlap():
    x = pxm.GaussianMixture([0.7, 0.3], [0, 2], [1, 1]).sample(10_000, 0)

    def compute_loss(p, w):
        parts = np.exp(-(((x - p[1:3]) / p[3:]) ** 2) / 2) / p[3:]
        return -w @ np.log(parts @ [p[0], 1 - p[0]])

    actual, expected = [], []
    bounds = [(0.01, 0.99), *[(-5, 5)] * 2, *[(0.3, 3)] * 2]
    for g, w in zip(*run_bootstrap_with_weights(x, 2), strict=True):
        start = [g.weights[0], *g.means[:, 0], *np.sqrt(g.covariances[:, 0, 0])]
        actual.append(start[0])
        expected.append(optimize.minimize(compute_loss, start, (w,), bounds=bounds, tol=1e-12).x[0])
    assert_allclose(actual, expected, atol=0.2 * np.std(expected))


def test_omitted_weights_or_covariance_give_a_warning():
    x = np.random.default_rng(0).normal(size=(500, 2)) @ [[1, 0.8], [0, 0.6]]
    for options in ({"covariance": "diag"}, {"weights": np.exp(x[:, 0])}):
        g = pxm.fit(x, 1, **options).mixture
        pxm.bootstrap(g, x, **options, n_replicates=2)
        with pytest.warns(pxm.FitWarning, match="not the fit to `samples`"):
            pxm.bootstrap(g, x, n_replicates=2)


@pytest.mark.parametrize("concentration", [1.0, 0.5])
def test_weights_of_counts_are_dirichlet(concentration):
    counts, rng = np.array([1.0, 3.0, 6.0]), np.random.default_rng(0)
    weights = draw_bootstrap_weights(Dataset(np.eye(3), counts), 20_000, rng, concentration)
    assert_allclose(weights.sum(axis=1), 10)
    assert_allclose((weights / 10).var(axis=0), stats.dirichlet.var(concentration * counts), 0.08)
