"""Point masses, and ties that are not point masses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from proxymix._em.data import Dataset
from proxymix._em.point_masses import find_point_masses
from tests.helpers.sample_tables import (
    sample_zero_inflated,
)


@pytest.mark.parametrize(("n", "fraction"), [(3000, 0.6), (3000, 0.05), (50_000, 0.999)])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-8, 1e-5)])
def test_exact_zeros_get_their_own_component(n, fraction, scale, shift):
    g = pxm.fit(scale * sample_zero_inflated(n, fraction) + shift, rng=0).mixture
    t = np.array([-0.001, 0.001, 0.3, 1, 3, 10])
    truth = fraction * (t > 0) + (1 - fraction) * stats.lognorm(1).cdf(t)
    assert_allclose(g.cdf(scale * t + shift), truth, atol=0.025)


def test_exact_zeros_are_detected_under_importance_weights():
    x, weights = sample_zero_inflated(2000), np.random.default_rng(1).uniform(0.5, 1.5, 2000)
    g = pxm.fit(x, 3, weights=weights, rng=0).mixture
    assert g.cdf(1e-3) - g.cdf(-1e-3) == pytest.approx(np.average(x == 0, weights=weights), 0.01)


def test_censored_rows_keep_their_conditional_mean():
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    x = np.c_[z, np.minimum(z + rng.normal(size=3000), 1)]
    g, full = pxm.fit(x, rng=0).mixture, stats.norm(0, np.sqrt(2))
    assert np.mean(abs(g.sample(20_000, 0)[:, 1] - 1) < 1e-4) == pytest.approx(full.sf(1), abs=0.02)
    assert g.condition(1, 1.0).mean()[0] == pytest.approx(full.pdf(1) / full.sf(1), abs=0.06)


@pytest.mark.parametrize(("columns", "size", "covariance"), [(1, 3, "tied"), (6, None, "full")])
def test_unfitted_point_mass_is_flagged(columns, size, covariance):
    x = sample_zero_inflated((500, columns), 0.65)
    with pytest.warns(pxm.FitWarning, match=r"exactly 0 in 6\d% of the rows"):
        assert pxm.fit(x, size, covariance=covariance, rng=0).flagged


def test_rounding_indicators_and_large_weights_are_not_point_masses():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=3000), rng.normal(size=3000).round(1), rng.random(3000) < 0.05]
    assert not find_point_masses(Dataset(x))
    assert not find_point_masses(Dataset(x[:, :1], np.r_[60.5, rng.random(2999)]))
    assert find_point_masses(Dataset(x[:, :1], np.r_[60, np.ones(2999)])) == ((0, x[0, 0]),)


def test_selected_size_does_not_collapse_onto_ties():
    fit = pxm.fit(np.random.default_rng(0).poisson(3, size=(1000, 2)), rng=0)
    assert np.linalg.eigvalsh(fit.mixture.covariances).min() > 0.05


@pytest.mark.parametrize("seed", range(4))
def test_zero_inflated_column_causes_no_overflow(seed):
    rng = np.random.default_rng(seed)
    spending = rng.lognormal(size=500) * (rng.random(500) < 0.6)
    x = np.c_[spending, np.log(rng.gamma(2, size=500))]
    with np.errstate(over="raise", invalid="raise"):
        g = pxm.fit(x, rng=0).mixture
    below, above = g.marginal(0).cdf([-1e-4, 1e-4])
    assert above - below == pytest.approx(np.mean(spending == 0), abs=0.002)
