"""Kernel density estimates and their compression."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import proxymix as pxm


def compute_sheather_jones(x):
    """Apply the rule to all pairs of values, without binning."""
    n, gaps, scale = len(x), x - x[:, None], min(x.std(ddof=1), stats.iqr(x) / 1.349)
    hermite = {4: [1, 0, -6, 0, 3], 6: [-1, 0, 15, 0, -45, 0, 15]}

    def estimate_psi(order, h):
        terms = np.polyval(hermite[order], gaps / h) * stats.norm.pdf(gaps / h)
        return terms.sum() / (n * (n - 1) * h ** (order + 1))

    ratio = estimate_psi(4, 1.24 * scale * n ** (-1 / 7)) / estimate_psi(
        6, 1.23 * scale * n ** (-1 / 9)
    )

    def compute_residual(h):
        return (
            2 * np.sqrt(np.pi) * n * estimate_psi(4, 1.357 * ratio ** (1 / 7) * h ** (5 / 7))
        ) ** -0.2 - h

    return optimize.brentq(compute_residual, 0.01 * scale, 2 * scale)


def test_bandwidths_follow_their_rules():
    rng = np.random.default_rng(0)
    x = np.c_[
        rng.normal(np.repeat([0, 5], 150)), 1e-9 * rng.standard_cauchy(300), rng.poisson(3, 300)
    ]
    for rule in ("scott", "silverman"):
        expected = np.sqrt(np.diag(stats.gaussian_kde(x.T, rule).covariance))
        assert_allclose(pxm.KDE(x, rule).bandwidth, expected)
    plugin = [
        compute_sheather_jones(x[:, 0]),
        1e-9 * compute_sheather_jones(1e9 * x[:, 1]),
        expected[2],
    ]
    assert_allclose(pxm.KDE(x).bandwidth, plugin, rtol=0.01)


def test_density_is_a_weighted_sum_of_kernels():
    rng = np.random.default_rng(0)
    x, points, weights = rng.normal(size=(700, 2)), rng.normal(size=(2000, 2)), rng.random(700)
    kernels = stats.norm(x[:, None], [0.2, 0.5]).pdf(points).prod(axis=2)
    actual = pxm.KDE(x, [0.2, 0.5], weights=weights).logpdf(points)
    assert_allclose(actual, np.log(weights @ kernels / weights.sum()))


@pytest.mark.parametrize("size", [1, 3, None])
def test_compression_keeps_the_moments_and_reports_its_divergence(size):
    x = pd.DataFrame(pxm.targets.mixture().sample(500, 0), columns=["a", "b"])
    kde = pxm.KDE(x)
    g, held_out = pxm.fit(kde, size, rng=0).mixture, kde.sample(10_000, 1)
    assert (g.names, g.n_components) == (("a", "b"), size or 3)
    assert_allclose(g.mean(), x.mean(), atol=1e-9)
    assert_allclose(g.cov(), x.cov(ddof=0) + np.diag(kde.bandwidth**2))
    divergence = np.mean(kde.logpdf(held_out) - g.logpdf(held_out))
    assert g.quality.kl == pytest.approx(divergence, abs=4 * g.quality.kl_se)
    assert divergence < 0.05 or size == 1


def test_separated_kernels_are_recovered():
    g = pxm.fit(pxm.KDE([0, 10], 1.0, weights=[3, 1]), 2, rng=0).mixture
    assert_allclose(
        [g.weights, g.means.ravel(), g.covariances.ravel()],
        [[0.75, 0.25], [0, 10], [1, 1]],
        atol=0.05,
    )


@pytest.mark.parametrize(
    ("samples", "bandwidth", "message"),
    [
        (np.c_[np.arange(9), np.ones(9)], "plugin", r"columns \[1\] .* constant"),
        ([1, 2, 3], "scott", "needs 5"),
        ([[1, 2], [3, np.nan]], 1.0, "missing"),
        (np.eye(6), "best", "one of"),
        (np.eye(6), [1, 2], "positive number, or 6"),
        (np.eye(6), 0, "positive"),
    ],
)
def test_invalid_input_raises_with_its_cause(samples, bandwidth, message):
    with pytest.raises(ValueError, match=message):
        pxm.KDE(samples, bandwidth)
