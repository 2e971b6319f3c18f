"""Targets that show other quantities than their own coordinates."""

import numpy as np
import pytest

import proxymix as pxm

LOG_RATE = pxm.Target(lambda x: -((x[:, 0] - 1) ** 2) * 2, names=["log(rate)"], vectorized=True)


def compute_rate_and_time(x):
    np.exp(x, out=x)
    return np.hstack([x, 1 / x])


@pytest.fixture(scope="module")
def fit():
    return pxm.fit(LOG_RATE.with_outputs(compute_rate_and_time, ["rate", "time"]), rng=0)


def test_draws_are_the_outputs_and_the_mixture_is_not(fit):
    assert fit.draws.names == ("rate", "time")
    assert fit.draws.mean() == pytest.approx(np.exp([1.125, -0.875]), rel=0.02)
    assert "time" in fit.summary()
    assert fit.mixture.names == fit.mixture_draws.names == ("log(rate)",)
    assert fit.mixture.mean() == pytest.approx([1], abs=0.01)
    assert np.exp(fit.mixture_draws.points[:, 0]) == pytest.approx(fit.draws.points[:, 0])
    assert LOG_RATE.outputs is None


def test_outputs_survive_saving_and_refining(fit, tmp_path):
    pxm.save(fit, tmp_path / "fit.npz")
    loaded = pxm.load(tmp_path / "fit.npz")
    interval = loaded.ensemble(40, rng=0).interval(lambda g: g.mean()[0])
    assert 0.9 < interval.low < 1 < interval.high < 1.1
    assert loaded.draws.names == fit.refine(min_ess=3000).draws.names == ("rate", "time")


def test_fit_with_outputs_is_rejected_as_prior(fit):
    with pytest.raises(ValueError, match=r"Pass its `mixture`.*log\(rate\)"):
        pxm.Target.posterior(np.sum, fit)


def test_wrong_output_shape_is_rejected_before_fit():
    with pytest.raises(ValueError, match=r"shape \(2, 2\), expected \(2, 1\)"):
        LOG_RATE.with_outputs(compute_rate_and_time, ["rate"])
