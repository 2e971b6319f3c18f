"""Entropies, divergences and the graph, against quadrature and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import entr

import proxymix as pxm
from proxymix import information
from proxymix._mixture import Quality
from proxymix.filtering import Linear, filter_series
from tests.helpers.random_mixtures import random_mixture

U = pxm.GaussianMixture([0.3, 0.7], [-1, 2], [0.25, 1.44])
V = pxm.GaussianMixture([0.6, 0.4], [0, 3], [1, 0.5])
G = pxm.GaussianMixture(
    [0.4, 0.6],
    [[-1, 0.5], [1.5, -0.5]],
    [[[1, 0.3], [0.3, 0.5]], [[0.8, -0.4], [-0.4, 1.2]]],
    names=["x", "y"],
)
H = pxm.GaussianMixture(
    [0.55, 0.45],
    [[1, 0.3, 0], [3, 0.7, 1]],
    [
        [[2, 0.3, 0.5], [0.3, 0.25, 0.05], [0.5, 0.05, 1]],
        [[1.5, 0.4, -0.3], [0.4, 0.2, 0], [-0.3, 0, 0.8]],
    ],
    names=["y", "t", "x"],
)


def with_quality(g, quality):
    return pxm.GaussianMixture.from_components(g.components, g.names, quality)


def assert_close(estimate, expected, se):
    assert abs(estimate.value - expected) <= 4 * estimate.se + 1e-9
    assert estimate.se <= se


def test_closed_forms_match_reference():
    entropies = [information.renyi_entropy(g) for g in (U, G, G.condition("y", 0.25))]
    assert_allclose(entropies, [1.743216064, 2.845469501, 1.673674851], rtol=1e-9)
    assert_allclose(information.entropy_bound(U), 1.949483771, rtol=1e-9)
    assert_allclose(information.cauchy_schwarz(U, V), 0.1336062777, rtol=1e-9)
    assert_allclose(information.variational_kl(U, V), 1.023692062, rtol=1e-9)
    assert_allclose(information.cauchy_schwarz_information(G, "x", "y"), 0.09498178862, rtol=1e-9)


ESTIMATES = {
    "entropy": (U.entropy, 1.844664626),
    "information": (lambda **options: G.mutual_information("x", "y", **options), 0.1972515833),
    "kl": (lambda **options: information.kl(U, V, **options), 0.1469986702),
    "reverse kl": (lambda **options: information.kl(V, U, **options), 0.1506316012),
    "hellinger": (lambda **options: information.squared_hellinger(U, V, **options), 0.03657521292),
}


@pytest.mark.parametrize("name", ESTIMATES)
def test_estimates_match_quadrature(name):
    estimate, expected = ESTIMATES[name]
    assert_close(estimate(rng=0), expected, 1e-3)
    assert float(estimate(n=64, rng=1)) == estimate(n=64, rng=1).value


@pytest.mark.parametrize("name", ["information", "kl"])
def test_standard_errors_match_the_actual_errors(name):
    estimate, expected = ESTIMATES[name]
    z_scores = [
        (e.value - expected) / e.se for e in (estimate(n=2048, rng=seed) for seed in range(50))
    ]
    assert 0.7 < np.sqrt(np.mean(np.square(z_scores))) < 1.35


def test_single_gaussian_is_exact():
    a, b = (random_mixture(np.random.default_rng(seed), 30, 1) for seed in (0, 1))
    assert_close(a.entropy(64), stats.multivariate_normal(cov=a.cov()).entropy(), 0)
    correlation = a.cov()[0, 5] / np.sqrt(a.cov()[0, 0] * a.cov()[5, 5])
    assert_close(a.mutual_information(0, 5, 64), -np.log1p(-(correlation**2)) / 2, 0)
    ratio, delta = np.linalg.solve(b.cov(), a.cov()), a.mean() - b.mean()
    double_kl = (
        np.trace(ratio) - 30 - np.linalg.slogdet(ratio)[1] + delta @ np.linalg.solve(b.cov(), delta)
    )
    assert_close(information.kl(a, b), double_kl / 2, 0)


def test_kl_includes_a_distant_low_weight_component():
    a = pxm.GaussianMixture([1 - 1e-9, 1e-9], [0, 1e5], [1, 1])
    expected = 1e-9 * 1e10 / 2 - entr(a.weights).sum()
    assert_close(information.kl(a, pxm.GaussianMixture([1], [0], [1]), rng=0), expected, 0.02)


def test_entropy_resolves_a_narrow_component_inside_a_wide_one():
    g = pxm.GaussianMixture([0.5, 0.5], [0, 0], [1, 1e-8])
    x = np.sinh(np.linspace(-13, 13, 40_001)) * 1e-4
    assert_close(g.entropy(rng=0), np.trapezoid(entr(g.pdf(x)), x), 1e-5)


def test_estimates_are_invariant_to_scale_and_name_order():
    scales = np.array([1e-8, 1e5])
    scaled = G.affine(np.diag(scales), 1e6 * scales)
    assert_allclose(scaled.entropy(rng=0).value, G.entropy(rng=0).value + np.log(1e-3))
    assert_close(scaled.mutual_information(1, 0, rng=0), 0.1972515833, 1e-3)
    assert_close(information.kl(G, G.marginal(["y", "x"]), rng=0), 0, 1e-12)


def test_negative_variational_kl_warns():
    bimodal = pxm.GaussianMixture([0.5, 0.5], [-1, 1], [1, 1])
    with pytest.warns(pxm.ProxymixWarning, match="negative"):
        assert information.variational_kl(bimodal, pxm.GaussianMixture([1], [0], [2])) < 0


def test_partial_correlations_are_scale_invariant():
    for g in H, H.affine(np.diag([1e-9, 1, 1e9])).rename(H.names):
        graph = information.independence_graph(g)
        actual = graph.partial_correlations[np.triu_indices(3, 1)]
        assert_allclose(actual, [0.6053571241, 0.2798207962, 0.004458975791], rtol=1e-9)
        assert graph.edges == [("y", "t"), ("y", "x")]


def test_graph_defaults_to_the_sample_size_of_the_fit():
    fitted = with_quality(H, Quality("samples", True, False, ess=30))
    assert information.independence_graph(fitted).edges == [("y", "t")]
    assert information.independence_graph(fitted, 500).edges == [("y", "t"), ("y", "x")]


def test_chain_graph_is_recovered_at_the_nominal_rate():
    rng, chain = np.random.default_rng(0), [(i, i + 1) for i in range(5)]
    covariance = 0.6 ** np.abs(np.subtract.outer(range(6), range(6)))
    fits = [
        pxm.GaussianMixture([1], [np.zeros(6)], [np.cov(x.T)])
        for x in rng.multivariate_normal(np.zeros(6), covariance, size=(600, 300))
    ]
    recovered = [information.independence_graph(g, 300).edges == chain for g in fits]
    assert 0.92 < np.mean(recovered) < 0.98


def test_heavy_tails_do_not_add_false_edges():
    def has_edge(x):
        covariances = [np.cov(x[:900].T), np.cov(10 * x[900:].T)]
        g = pxm.GaussianMixture([0.9, 0.1], np.zeros((2, 4)), covariances)
        return information.independence_graph(g, 1000).adjacency.any()

    datasets = np.random.default_rng(0).normal(size=(400, 1000, 4))
    assert np.mean([has_edge(x) for x in datasets]) < 0.08


OPERATIONS = [
    lambda g: g.entropy(64),
    lambda g: g.mutual_information(0, 1, 64),
    lambda g: g.modes(),
    lambda g: g.regression(0),
    lambda g: information.kl(G, g, 64),
    information.renyi_entropy,
    information.independence_graph,
    lambda g: filter_series(g, [1.0], Linear(np.eye(2), 1), Linear([1, 0], 1)),
    lambda g: filter_series(G, [1.0], Linear(np.eye(2), g), Linear([1, 0], 1)),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation_on_a_flagged_fit_warns(operation):
    reliable = Quality("density", converged=True, flagged=False)
    operation(with_quality(G, reliable))
    for unreliable in replace(reliable, flagged=True), replace(reliable, converged=False):
        with pytest.warns(pxm.FitWarning, match="rests on a fit") as caught:
            operation(with_quality(G, unreliable).marginal([0, 1]))
        assert [warning.filename for warning in caught] == [__file__]


INVALID_CALLS = {
    "must not share": lambda: H.mutual_information([0, 1], "t"),
    "`n` must be a whole number, 32 or more": lambda: U.entropy(5),
    "limit is 500,000,000": lambda: U.entropy(10**12),
    "limit is 250,000,000": lambda: G.mutual_information(0, 1, 10**12),
    "`n` is 1,000,000,000,000": lambda: information.kl(U, V, 10**12),
    "dimensions 1 and 2 differ": lambda: information.kl(U, G),
    "take its `.mixture`": lambda: information.renyi_entropy(U.product(V)),
    "more than dim": lambda: information.independence_graph(H, 4),
    "between 0 and 1": lambda: information.independence_graph(H, alpha=5),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_invalid_call_raises_with_the_cause(message):
    with pytest.raises((ValueError, TypeError), match=message):
        INVALID_CALLS[message]()
