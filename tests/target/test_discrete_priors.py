"""Discrete priors as densities over cells, against SciPy's probabilities."""

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from proxymix._evaluation.evaluator import Evaluator

TABLE = stats.rv_discrete(values=([0.001, 0.5, 2, 10], [0.2, 0.3, 0.0, 0.5]))
LONG_TABLE = stats.rv_discrete(values=(np.arange(100) ** 2, np.arange(1, 101) / 5050))


@pytest.mark.parametrize(
    ("distribution", "bounds", "values", "probabilities"),
    [
        (stats.randint(1, 4), None, [1, 2, 3], [1 / 3] * 3),
        (stats.randint(3, 4), None, [3], [1]),
        (stats.bernoulli(p=0.2, loc=-1), None, [-1, 0], [0.8, 0.2]),
        (stats.Binomial(n=2, p=0.5), None, [0, 1, 2], [0.25, 0.5, 0.25]),
        (stats.make_distribution(stats.poisson)(mu=2.0), None, [0, 2], np.exp(-2) * np.r_[1, 2]),
        (stats.geom(0.5, 0.1), None, [1.1, 4.1], [0.5, 0.0625]),
        (stats.geom(0.5), (2, None), [2, 3], [0.5, 0.25]),
        (stats.geom(0.5), (1.5, 3), [2, 3], [2 / 3, 1 / 3]),
        (stats.geom(0.5), (2000, None), [2000], [0.5]),
        (stats.dlaplace(1), (None, 0), [0], [1 - np.exp(-1)]),
        (stats.zipf(2), None, [1, 2], 6 / np.pi**2 * np.r_[1, 0.25]),
        (stats.randint(0, 10**9), (0, 10**8 - 1), [5], [1e-8]),
        (TABLE, None, [0.001, 0.5, 10], [0.2, 0.3, 0.5]),
        (TABLE(loc=1), (1.5, 50), [1.5, 11], [0.375, 0.625]),
        (stats.rv_discrete(values=([7], [1])), None, [7], [1]),
        (LONG_TABLE, None, [0, 9801], [1 / 5050, 100 / 5050]),
    ],
)
def test_samples_and_density_give_each_value_its_probability(
    distribution, bounds, values, probabilities
):
    target = pxm.Target.posterior(len, [distribution], bounds=bounds and [bounds])
    x = target.prior.sample(4096, np.random.default_rng(0))
    frequencies = np.isclose(target.to_parameters(x), values, rtol=0).mean(axis=0)
    np.testing.assert_allclose(frequencies, probabilities, atol=1e-3)
    np.testing.assert_allclose(target.prior.map_from_uniform(target.prior.map_to_uniform(x)), x)
    grid = target.layout.grids[0]
    low, _, high = grid.get_cells(grid.find_indices(np.array(values, dtype=float)))
    nodes = low + np.outer((np.arange(2000) + 0.5) / 2000, high - low)
    densities = np.exp(target.prior.logpdf(nodes.reshape(-1, 1))).reshape(nodes.shape)
    np.testing.assert_allclose(densities.mean(axis=0) * (high - low), probabilities, rtol=1e-6)


@pytest.mark.parametrize("vectorized", [False, True])
def test_likelihood_gets_integers_only_where_the_prior_is_positive(vectorized):
    def log_likelihood(p):
        assert np.all(p["scale"] == 0.5)
        return np.array([10.0, 20.0, 30.0])[p["k"]] * p["scale"]

    prior = {"k": stats.randint(0, 3), "scale": TABLE}
    target = pxm.Target.posterior(log_likelihood, prior, vectorized=vectorized)
    x = np.array([[-0.4, 0.4], [1.49, 0.6], [1.51, 0.5], [1.0, 2.0], [2.6, 0.5]])
    values = Evaluator(target)(x)
    assert values[:3] - target.prior.logpdf(x[:3]) == pytest.approx([5, 10, 15])
    assert values[3:].tolist() == [-np.inf] * 2


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([65], []), ([64], [0]), ([9, 8, 2], [2, 1]), ([2] * 9, list(range(8))), ([10**9] * 40, [])],
)
def test_parameters_with_fewest_values_are_enumerated(counts, expected):
    distributions = {count: stats.randint(0, count) for count in set(counts)}
    prior = pxm.Target.posterior(len, [distributions[count] for count in counts]).prior
    assert list(prior.enumerated) == expected


def test_gradient_needs_no_entry_for_discrete_parameter():
    prior = {"a": stats.uniform(), "k": stats.randint(1, 4)}
    target = pxm.Target.posterior(len, prior, grad=lambda p: {"a": p["k"]})
    assert Evaluator(target).gradient(np.array([[0.5, 2.0]])).tolist() == [[2, 0]]


@pytest.mark.parametrize(
    ("distribution", "bounds", "message"),
    [
        (stats.poisson, None, "lacks its parameters"),
        (stats.Binomial, None, "with its parameters"),
        (stats.poisson(-1), None, "SciPy rejects"),
        (stats.poisson([1, 2]), None, "array parameters"),
        (stats.yulesimon(0.05), None, "sum to 0.8"),
        (stats.poisson(3), (0.2, 0.8), "contain no value"),
        (stats.randint(1, 4), (5, 9), "contain no value"),
        (TABLE, (1, 3), "contain no value"),
    ],
)
def test_invalid_discrete_prior_is_rejected(distribution, bounds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pxm.Target.posterior(len, [distribution], bounds=bounds and [bounds])
