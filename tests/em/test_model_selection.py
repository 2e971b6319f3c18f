"""The search for the global maximum and for the number of components."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from proxymix._em.model_selection import select_component_count
from tests.helpers.sample_tables import (
    make_separated_mixture,
)


@pytest.mark.parametrize("size", [2, None])
def test_clusters_are_found_in_the_narrow_column(size):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(0, 1e4, 2000), rng.normal(np.repeat([-0.003, 0.003], 1000), 0.0005)]
    g = pxm.fit(x, size, rng=0).mixture
    assert_allclose(g.weights, 0.5, atol=1e-6)
    assert_allclose(np.sort(g.means[:, 1]), [x[:1000, 1].mean(), x[1000:, 1].mean()], rtol=1e-6)


def test_distant_narrow_clusters_keep_their_variances():
    rng = np.random.default_rng(0)
    groups = [rng.normal(m, s, n) for m, s, n in [(0, 1e-3, 5000), (1, 0.1, 3000), (1e9, 1, 2000)]]
    g = pxm.fit(np.concatenate(groups), 3, rng=0).mixture
    assert_allclose(g.covariances.ravel(), [group.var() for group in groups], rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("dim", "size", "n"), [(2, 16, 3000), (10, 6, 20_000), (40, 3, 9000)])
def test_fit_is_as_likely_as_the_true_mixture(dim, size, n, seed):
    rng = np.random.default_rng(seed)
    truth = make_separated_mixture(rng, dim, size, distance=20 / dim)
    x = truth.sample(n, rng)
    assert pxm.fit(x, size, rng=seed).mixture.logpdf(x).mean() > truth.logpdf(x).mean()


def test_crossed_and_nested_clusters_are_separated():
    for covariances in ([np.diag([9, 0.1]), np.diag([0.1, 9])], [np.eye(2), 25 * np.eye(2)]):
        truth = pxm.GaussianMixture([0.6, 0.4], np.zeros((2, 2)), covariances)
        x = truth.sample(3000, 0)
        assert pxm.fit(x, 2, rng=0).log_likelihood > truth.logpdf(x).sum()


@pytest.mark.parametrize(("dim", "size"), [(3, 1), (1, 2), (2, 5), (8, 4)])
def test_bic_selects_the_true_size(dim, size):
    rng = np.random.default_rng(0)
    fit = pxm.fit(make_separated_mixture(rng, dim, size, 6).sample(2000, rng), rng=0)
    assert fit.mixture.n_components == size
    assert min(fit.sizes, key=lambda pair: pair[1])[0] == size


@pytest.mark.parametrize("dim", [2, 3, 5, 10])
@pytest.mark.parametrize("noise_sd", [1, 20])
def test_clusters_are_found_along_an_oblique_narrow_axis(dim, noise_sd):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        labels = rng.integers(3, size=900)
        x = np.c_[rng.normal(labels, 0.1), rng.normal(0, noise_sd, (900, dim - 1))]
        rotation = stats.ortho_group.rvs(dim, random_state=rng)
        g = pxm.fit(x @ rotation, None if seed == 0 else 3, rng=seed).mixture
        assert_allclose(np.sort(g.means @ rotation[0]), [0, 1, 2], atol=0.03)


@pytest.mark.parametrize(
    ("scores", "max_failures", "expected_count", "n_tried"),
    [([5, 3, 4, 2, 6, 7, 1], 2, 4, 6), ([5, 3, 4, 2], 1, 2, 3), ([np.inf, np.inf, 1], 2, 3, 3)],
)
def test_selection_stops_after_consecutive_failures(scores, max_failures, expected_count, n_tried):
    candidates = ((i + 1, (i + 1, score)) for i, score in enumerate(scores))
    best, tried = select_component_count(candidates, lambda fit: fit[1], max_failures)
    assert (best[0], tried) == (expected_count, dict(enumerate(scores[:n_tried], 1)))
    assert len(list(candidates)) == len(scores) - n_tried


def test_size_search_on_a_large_table_reports_the_bic_of_each_size():
    rng = np.random.default_rng(0)
    centres = 5.0 * np.indices((3, 2)).reshape(2, -1).T
    fit = pxm.fit(centres[rng.integers(6, size=20_000)] + rng.normal(size=(20_000, 2)), rng=0)
    sizes, bics = np.transpose(fit.sizes)
    assert fit.mixture.n_components == 6 == sizes[bics.argmin()]
    assert sizes[:7].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert bics.min() == pytest.approx(fit.bic, abs=2)
