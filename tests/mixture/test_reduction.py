"""Mixture reduction, against reference values and an exhaustive search over pairs."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import proxymix as pxm
from proxymix import information
from tests.helpers.random_mixtures import generators, random_mixture


def select_components(g, index):
    weights = g.weights[index]
    return pxm.GaussianMixture(weights / weights.sum(), g.means[index], g.covariances[index])


def fit_moments(g):
    return pxm.GaussianMixture([1], [g.mean()], [g.cov()])


def compute_runnalls_cost(pair):
    log_dets = np.linalg.slogdet([pair.cov(), *pair.covariances])[1]
    return (log_dets[0] - pair.weights @ log_dets[1:]) / 2


COSTS = {
    "kl": compute_runnalls_cost,
    "cauchy_schwarz": lambda g: information.cauchy_schwarz(g, fit_moments(g)),
}


def compute_pair_costs(g, cost):
    pairs = combinations(range(g.n_components), 2)
    return {p: g.weights[list(p)].sum() * COSTS[cost](select_components(g, list(p))) for p in pairs}


def reduce_by_search(g, size, cost):
    while g.n_components > size:
        costs = compute_pair_costs(g, cost)
        pair = list(min(costs, key=costs.get))
        rest = np.delete(np.arange(g.n_components), pair)
        weights = g.weights[pair].sum(), g.weights[rest].sum()
        g = pxm.mix([fit_moments(select_components(g, pair)), select_components(g, rest)], weights)
    return g


def assert_same_mixture(g, h):
    g, h = g.canonical(), h.canonical()
    assert_allclose(g.weights, h.weights, rtol=1e-9)
    assert_allclose(g.means, h.means, rtol=1e-6, atol=1e-6)
    assert_allclose(g.covariances, h.covariances, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("cost", "min_cost"), [("kl", 0.05597345698), ("cauchy_schwarz", 0.00205934086)]
)
def test_reduction_matches_reference(cost, min_cost):
    g = pxm.GaussianMixture([0.075, 0.175, 0.45, 0.3], [-1, 2, 0, 3], [0.25, 1.44, 1, 0.5])
    expected = pxm.GaussianMixture([0.525, 0.475], [-1 / 7, 2.631578947], [1.015306122, 1.07900277])
    assert_same_mixture(g.reduce(2, cost), expected)
    assert min(compute_pair_costs(g, cost).values()) == pytest.approx(min_cost, rel=1e-8)


@pytest.mark.parametrize(
    ("dim", "size", "cost"),
    [(1, 12, "kl"), (2, 14, "kl"), (5, 9, "kl"), (9, 9, "kl"), (3, 7, "cauchy_schwarz")],
)
def test_each_step_merges_the_lowest_cost_pair(dim, size, cost):
    g = random_mixture(np.random.default_rng(dim), dim, size)
    assert_same_mixture(g.reduce(3, cost), reduce_by_search(g, 3, cost))


@pytest.mark.parametrize(("dim", "size"), [(1, 90), (2, 90), (4, 100)])
def test_one_call_equals_repeated_single_merges(dim, size):
    g = stepwise = random_mixture(np.random.default_rng(0), dim, size)
    while stepwise.n_components > 5:
        stepwise = stepwise.reduce(stepwise.n_components - 1)
    assert_same_mixture(g.reduce(5), stepwise)


@given(generators, st.integers(1, 4), st.integers(1, 10))
def test_reduction_preserves_moments_at_any_scale(rng, dim, size):
    g = random_mixture(rng, dim, 8)
    reduced = g.reduce(size)
    assert reduced.n_components == min(size, 8)
    assert_same_mixture(fit_moments(reduced), fit_moments(g))
    scales = 10.0 ** rng.integers(-8, 9, size=dim)
    transformed = g.affine(np.diag(scales), 1e8 * scales).reduce(size)
    assert_same_mixture(transformed.affine(np.diag(1 / scales), -1e8), reduced)


@pytest.mark.parametrize("cost", COSTS)
def test_reduction_handles_underflowing_determinants(cost):
    means = 1e-6 * np.outer([0, 50, 1, 51], np.ones(150))
    g = pxm.GaussianMixture(np.full(4, 0.25), means, [1e-12 * np.eye(150)] * 4)
    assert_allclose(np.sort(g.reduce(2, cost).means[:, 0]), [0.5e-6, 50.5e-6])


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_reduction_handles_zero_and_underflowed_weights(dim, size):
    g = pxm.GaussianMixture(
        [0, 0, 0.2, 0.3, 0.5], np.outer([1, 2, 90, 95, 0], np.ones(dim)), [np.eye(dim)] * 5
    ).observe(np.eye(dim), np.zeros(dim), 0.01)
    assert_same_mixture(fit_moments(g.mixture.reduce(size)), fit_moments(g.mixture))


@pytest.mark.parametrize("direction", [[1, -1], [1, -1, 2]])
def test_reduction_preserves_a_tiny_variance(direction):
    prior = random_mixture(np.random.default_rng(0), len(direction), 6)
    reduced = prior.observe(direction, 0, 1e-20).mixture.reduce(2)
    assert reduced.affine(direction).cov().item() == pytest.approx(1e-20, rel=1e-4, abs=0)


def test_invalid_arguments_raise_with_the_cause():
    g = pxm.GaussianMixture(np.full(20_000, 1 / 20_000), np.arange(20_000), np.ones(20_000))
    for size in 0, 2.5, None:
        with pytest.raises(ValueError, match="`n_components` must be a whole number"):
            g.reduce(size)
    with pytest.raises(ValueError, match="`cost` must be one of"):
        g.reduce(2, "l2")
    with pytest.raises(ValueError, match="at most 15,000 components"):
        g.reduce(2)
