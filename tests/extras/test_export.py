"""Fits as ArviZ and GetDist read them."""

from dataclasses import replace

import arviz
import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from proxymix.export import to_arviz, to_frame, to_getdist, to_weighted_frame
from tests.helpers import report_fits as fits


@pytest.fixture(scope="module")
def fit():
    """A half-normal scale, and a location whose posterior is N(1, 1/2)."""
    prior = {"the scale": stats.halfnorm(), "mu": stats.norm()}
    return pxm.fit(pxm.Target.posterior(lambda p: -((p["mu"] - 2) ** 2) / 2, prior), 1, rng=0)


def make_named_draws(names):
    points = np.arange(len(names)) + np.zeros((4, 1))
    return pxm.Draws(points, np.full(4, 0.25), np.zeros(4), tuple(names))


def test_derived_values_reach_every_export():
    def compute_log_likelihood(p):
        return -(p["x"] ** 2), {
            "twice x": 2 * p["x"],
            "root": p["x"] ** 0.5 if p["x"] > 0 else np.nan,
        }

    prior = {"x": stats.uniform(-3, 6), "fixed": 1.0}
    target = pxm.Target.posterior(compute_log_likelihood, prior, derived=["twice x", "root"])
    fit = pxm.fit(target, 1, min_ess=500, rng=0)
    for table in to_frame(fit, rng=0), to_weighted_frame(fit), to_arviz(fit, rng=0).posterior:
        np.testing.assert_array_equal(table["twice x"], 2 * table["x"])
    samples = to_getdist(fit, labels=["x"])
    assert samples.paramNames.getDerivedNames() == ["twice_x", "root"]
    np.testing.assert_array_equal(samples["twice_x"], 2 * samples["x"])
    assert (samples.getLower("x"), samples.getLower("twice_x")) == (-3, None)


def test_arviz_summary_matches_posterior(fit):
    data = to_arviz(fit, rng=0)
    table = arviz.summary(data, kind="stats", round_to="none")
    np.testing.assert_allclose(table["mean"], [np.sqrt(2 / np.pi), 1], atol=0.05)
    np.testing.assert_allclose(table["sd"], np.sqrt([1 - 2 / np.pi, 0.5]), atol=0.05)
    assert data.posterior["mu"].shape == (1, np.ceil(fit.draws.ess))
    assert data.posterior.attrs["log_z"] == fit.evidence.log_z


def test_arviz_joins_elements_of_complete_array():
    names = ["a[1,0]", "a[0,0]", "a[0,1]", "a[1,1]", "b[1]", "b[2]", "c", "c[0]", "d[9999999999]"]
    posterior = to_arviz(make_named_draws(names), 3).posterior
    assert set(posterior.data_vars) == {"a", *names[4:]}
    np.testing.assert_array_equal(posterior["a"][0, 0], [[1, 2], [0, 3]])


def test_arviz_refuses_reserved_name():
    with pytest.raises(ValueError, match=r"\['draw'\]"):
        to_arviz(make_named_draws(["win", "draw"]))


def test_getdist_gets_weights_bounds_and_negative_log_density(fit):
    samples = to_getdist(fit, label="mine")
    assert samples.getParamNames().list() == ["the_scale", "mu"]
    np.testing.assert_allclose(samples.getMeans(), fit.draws.mean())
    assert (samples.getLower("the_scale"), samples.getUpper("the_scale")) == (0, None)
    assert samples.get1DDensity("the_scale").Prob(0.01) > 0.9
    np.testing.assert_allclose(samples.samples[samples.loglikes.argmin()], [0, 1], atol=0.2)
    assert samples.label == "mine"


def test_getdist_names_stay_distinct():
    draws = make_named_draws(["a b", "a_b", "a*b", "a_b_2", "c\nd", "#n", "=1+1"])
    draws = replace(draws, points=np.random.default_rng(0).normal(size=(4, 7)))
    expected = ["a_b_3", "a_b", "a_b_4", "a_b_2", "c_d", "#n", "=1+1"]
    assert to_getdist(draws).getParamNames().list() == expected


def test_exports_record_periodic_parameters():
    fit = fits.fit_angle()
    for frame in (to_frame(fit, rng=0), to_weighted_frame(fit)):
        assert frame.attrs["periodic"] == {"phi": (0, 2 * np.pi)}
        assert frame.phi.between(0, 2 * np.pi).all()
    samples = to_getdist(fit)
    assert samples.ranges.periodic == {"phi"}
    assert (samples.getLower("phi"), samples.getUpper("phi")) == (0, 2 * np.pi)
    posterior = to_arviz(fit, rng=0).posterior
    assert posterior.attrs["periodic"] == ["phi"]
    moments = [posterior["phi"].mean(), posterior["phi"].std()]
    np.testing.assert_allclose(moments, [0.1, fits.ANGLE_SD], atol=0.025)


def test_getdist_gets_no_bounds_for_outputs():
    target = pxm.Target(lambda x: -x @ x / 2, bounds=[(-9, 0)]).with_outputs(np.exp, ["rate"])
    fit = pxm.fit(target, 1, rng=0)
    samples = to_getdist(fit)
    assert samples.getUpper("rate") is None
    assert samples.mean("rate") == pytest.approx(2 * np.exp(0.5) * stats.norm.cdf(-1), abs=0.02)
