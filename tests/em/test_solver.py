"""The EM loop, and the splitting of components."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.mixture import GaussianMixture as SklearnMixture

import proxymix as pxm
from proxymix._em.data import Dataset
from proxymix._em.model import CovarianceModel
from proxymix._em.solver import run_em
from proxymix._em.splitting import split_components
from proxymix._em.steps import SufficientStatistics
from tests.helpers.random_mixtures import random_mixture


def test_plain_steps_match_scikit_learn():
    rng = np.random.default_rng(0)
    x, start = pxm.targets.mixture().sample(300, rng), random_mixture(rng, 2, 3)
    model = CovarianceModel("full", np.full(2, 0.01))
    result = run_em(start.components, Dataset(x), model, 0.0, 7, accelerate=False)
    reference = SklearnMixture(3, tol=0, reg_covar=0.01, max_iter=7, weights_init=start.weights)
    reference.set_params(means_init=start.means, precisions_init=np.linalg.inv(start.covariances))
    with pytest.warns(UserWarning, match="did not converge"):
        reference.fit(x)
    assert_allclose(result.components.covariances, reference.covariances_, rtol=1e-7)
    assert_allclose(np.divide(result.lower_bounds, len(x)), reference.lower_bounds_)


def test_prior_acts_as_pseudo_rows_about_the_current_mean():
    start, model = (
        pxm.GaussianMixture([1], [0], [1]).components,
        CovarianceModel("full", np.zeros(1)),
    )
    prior = SufficientStatistics(np.array([2.0]), np.zeros((1, 1)), np.array([[[18.0]]]), 0.0)
    x = np.array([[1.0], [2.0], [6.0]])
    g = run_em(start, Dataset(x), model, 0.0, 1, accelerate=False, prior=prior).components
    augmented = [1, 2, 6, -3, 3]
    assert_allclose([g.means.item(), g.covariances.item()], [np.mean(augmented), np.var(augmented)])


def test_split_cuts_across_the_curved_axis():
    rng = np.random.default_rng(0)
    z, rotation = rng.normal(size=(2000, 6)), stats.ortho_group.rvs(6, random_state=rng)
    z[:, 1] += 1.5 * z[:, 0] ** 2
    x = z @ rotation
    difference = np.subtract(*split_components(pxm.fit(x, 1).mixture.components, x, 1).means)
    assert abs(difference @ rotation[0]) > 0.9 * np.linalg.norm(difference)


def test_split_selects_the_bimodal_component_and_tolerates_an_empty_one():
    x = pxm.GaussianMixture([0.25, 0.25, 0.5], [-3, 3, 50], [1, 1, 1]).sample(2000, 0)
    g = pxm.GaussianMixture([0.49, 0.5, 0.01], [0, 50, 1000], [10, 1, 1]).components
    assert_allclose(split_components(g, x, 1).means[:2, 0], [50, 1000])
    assert split_components(g, x, 3).size == 6
