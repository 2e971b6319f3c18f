"""Fits to heavy-tailed rows, which are searched on a coreset."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture as SklearnMixture

import proxymix as pxm
from proxymix._em.coreset import compute_variance_ratio, draw_coreset
from proxymix._em.data import Dataset

STANDARD_NORMAL = pxm.GaussianMixture([1.0], np.zeros((1, 3)), np.eye(3)[None]).components


def test_variance_ratio_is_one_for_gaussian_rows():
    data = Dataset(np.random.default_rng(0).normal(size=(20_000, 3)))
    assert compute_variance_ratio(STANDARD_NORMAL, data) == pytest.approx(1, abs=0.06)


def test_coreset_reproduces_the_second_moment_of_heavy_tails():
    rng = np.random.default_rng(0)
    x = rng.standard_t(2.5, size=(20_000, 3))
    coreset = draw_coreset(STANDARD_NORMAL, Dataset(x), 1500, rng)
    assert len(coreset) <= 1500
    actual = np.average(np.square(coreset.x).sum(axis=1), weights=coreset.weights)
    assert actual == pytest.approx(np.square(x).sum(axis=1).mean(), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_fit_to_student_t_rows_has_no_collapsed_component(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20_000, 5)) / np.sqrt(rng.chisquare(3, size=(20_000, 1)) / 3)
    training, held_out = np.split(x, 2)
    fit = pxm.fit(training, 4, rng=seed)
    expected = SklearnMixture(4, random_state=seed).fit(training).score_samples(held_out)
    assert not fit.flagged
    differences = fit.mixture.logpdf(held_out) - expected
    assert differences.mean() > -3 * differences.std() / np.sqrt(len(held_out))


@pytest.mark.parametrize("n_rare", [5, 40])
def test_fit_to_heavy_tails_finds_a_rare_cluster(n_rare):
    rng = np.random.default_rng(0)
    x = np.r_[rng.standard_t(5, size=(10_000, 2)), 200 + rng.normal(size=(n_rare, 2))]
    g = pxm.fit(x, 5, rng=0).mixture
    assert g.weights[-1] * len(x) == pytest.approx(n_rare, rel=1e-3)
    assert g.means[-1] == pytest.approx(x[-n_rare:].mean(axis=0), abs=1e-3)


def test_weighted_subsample_includes_every_heavy_row():
    rng = np.random.default_rng(0)
    weights = np.where(np.arange(5000) % 100 == 7, 1000.0, rng.random(5000))
    sample = Dataset(np.arange(5000.0)[:, None], weights).subsample(200, rng)
    assert set(range(7, 5000, 100)) <= set(sample.x[:, 0])
