"""Detection of the graph, sparse linear algebra and conditional Gaussians, against dense ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from proxymix._hierarchy.conditional import SkewedGaussians
from proxymix._hierarchy.forest import Forest
from proxymix._hierarchy.graph import InteractionTest, find_hubs


def make_graph(dim, edges):
    adjacency = np.zeros((dim, dim), dtype=bool)
    adjacency[*np.transpose(edges)] = True
    return adjacency | adjacency.T


def make_precision(adjacency, rng):
    couplings = np.triu(adjacency * rng.uniform(0.5, 1, adjacency.shape))
    return couplings + couplings.T + np.diag(1.0 + adjacency.sum(axis=1))


def make_test(log_f, dim, rng):
    return InteractionTest.at_best_point(log_f, rng.normal(size=(1, dim)), np.ones(dim), rng)


def to_dense(forest, matrices):
    return forest.multiply(matrices, np.eye(len(forest.depths))).T


STAR = make_graph(13, [(hub, leaf) for hub in (3, 12) for leaf in range(12) if leaf != hub])
NESTED = make_graph(21, [(j, (j - 1) // 4) for j in range(1, 21)])
CROSSED = make_graph(14, [(row, column) for row in range(4) for column in range(4, 14)])
CHAIN = make_graph(31, [(j, j + 1) for j in range(30)])
GRAPHS = {"star": STAR, "nested": NESTED, "crossed": CROSSED, "chain": CHAIN}


@pytest.mark.parametrize("name", GRAPHS)
def test_find_graph_returns_sparsity_of_precision(name):
    adjacency, rng = GRAPHS[name], np.random.default_rng(0)
    precision = make_precision(adjacency, rng)
    test = make_test(lambda x: -np.vecdot(x @ precision, x) - 1e3, len(adjacency), rng)
    assert_array_equal(test.find_graph(), adjacency)


def test_dense_target_is_rejected_in_few_evaluations():
    counts = []

    def log_f(x):
        counts.append(len(x))
        return -np.log1p(np.square(x).sum(axis=1))

    assert not make_test(log_f, 50, np.random.default_rng(0)).has_independent_pair()
    assert sum(counts) <= 17


def test_hubs_have_independent_neighbours():
    assert_array_equal(np.flatnonzero(find_hubs(STAR)), [3, 12])
    assert not find_hubs(CHAIN).any()


@pytest.mark.parametrize(
    ("name", "max_height"), [("star", 3), ("nested", 3), ("crossed", 5), ("chain", 6)]
)
def test_factor_inverse_matches_dense_inverse(name, max_height):
    adjacency, rng = GRAPHS[name], np.random.default_rng(1)
    forest = Forest.from_graph(adjacency, np.zeros(len(adjacency), dtype=bool))
    precision = make_precision(adjacency, rng)
    entries = np.take_along_axis(precision, forest.ancestors, axis=1) * forest.pattern
    factors = forest.factor_inverse(entries[None], 0.0)
    dense, vectors = to_dense(forest, factors), rng.normal(size=(1, len(adjacency)))
    assert forest.height <= max_height
    assert_allclose(dense @ dense.T, np.linalg.inv(precision), atol=1e-12)
    assert_allclose(forest.multiply_transposed(factors, vectors), vectors @ dense)
    assert_allclose(forest.solve(factors, vectors)[0], np.linalg.solve(dense, vectors[0]))
    assert_allclose(to_dense(forest, forest.compose(factors, factors)), dense @ dense, atol=1e-12)


def test_skewed_gaussian_is_normalised_and_inverts_its_samples():
    forest = Forest.from_graph(np.zeros((1, 1), dtype=bool), np.zeros(1, dtype=bool))
    y, step = np.linspace(-8, 12, 4001, retstep=True)
    whitenings, offsets, skews = np.full((len(y), 1, 1), 2.0), *np.full((2, len(y), 1), 0.6)
    gaussians = SkewedGaussians(forest, whitenings, offsets, skews)
    u, log_jacobians = gaussians.map_to_normal(y[:, None])
    masses = stats.norm.pdf(u[:, 0]) * np.exp(log_jacobians) * step
    assert_allclose(gaussians.map_from_normal(u)[:, 0], y, atol=1e-12)
    assert_allclose([masses.sum(), masses @ y], [1, 0.6 / 2], atol=1e-4)
