"""Row weights: integers are counts, and other weights are relative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from tests.helpers.sample_tables import (
    assert_mixtures_close,
)


@pytest.mark.parametrize("factor", [1, 1e-12, 1e12])
def test_one_component_has_the_weighted_moments(factor):
    fit = pxm.fit([0, 1, 2, 10], 1, weights=factor * np.array([1, 2, 3, 0]))
    assert_allclose([fit.mixture.mean()[0], fit.mixture.cov()[0, 0]], [4 / 3, 5 / 9], rtol=1e-9)
    assert (fit.converged, fit.flagged) == (True, False)


@pytest.mark.parametrize(
    "counts", [[100, 200, 400, 200, 100], [101, 200, 400, 200, 100], [7] * 5, [2e9, 4e9, 0, 0, 2e9]]
)
def test_integer_weights_are_counts(counts):
    x = np.arange(1.0, 6.0)
    fit = pxm.fit(x, 1, weights=counts)
    assert fit.n == sum(counts)
    assert fit.log_likelihood == pytest.approx(fit.mixture.logpdf(x) @ counts)


def test_counts_set_the_bootstrap_interval_and_the_kde_bandwidth():
    x, counts = np.arange(1.0, 6.0), [100, 200, 400, 200, 100]
    repeated, g = x.repeat(counts), pxm.fit(x, 1, weights=counts).mixture
    interval = pxm.bootstrap(g, x, counts, rng=0).interval(lambda h: h.mean())
    assert_allclose(interval.high - interval.low, 2 * 1.645 * stats.sem(repeated), rtol=0.2)
    expected = np.sqrt(stats.gaussian_kde(repeated, "scott").covariance[0])
    assert_allclose(pxm.KDE(x, "scott", weights=counts).bandwidth, expected)


def test_counts_give_the_fit_of_repeated_rows():
    rng = np.random.default_rng(0)
    x, counts = pxm.targets.mixture().sample(300, rng), 2 * rng.integers(0, 4, 300)
    repeated = pxm.fit(rng.permutation(x.repeat(counts, axis=0)), 3, rng=0)
    assert_mixtures_close(pxm.fit(x, 3, weights=counts, rng=0).mixture, repeated.mixture, 1e-12)


@pytest.mark.parametrize(
    "weights", [[0.3, 0.9, 0.2, 0.7], [0.001, 1, 1, 1], [0.25] * 4, np.exp([50, 51, 52, 51])]
)
def test_other_weights_count_as_their_effective_sample_size(weights):
    expected = np.sum(weights) ** 2 / np.sum(np.square(weights))
    assert pxm.fit([0, 1, 2, 4], 1, weights=weights).n == pytest.approx(expected)


def test_importance_weights_recover_their_target():
    target, proposal = pxm.targets.mixture(), pxm.GaussianMixture([1], [[0, 0]], [9 * np.eye(2)])
    x, held_out = proposal.sample(60_000, 0), target.sample(5000, 1)
    g = pxm.fit(x, 3, weights=np.exp(target.logpdf(x) - proposal.logpdf(x)), rng=0).mixture
    assert np.mean(target.logpdf(held_out) - g.logpdf(held_out)) < 0.003
