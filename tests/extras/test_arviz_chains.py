"""The evidence from ArviZ's objects, old and new."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import stats

import proxymix as pxm
from proxymix.models import from_pymc

SCALES = np.array([1.0, 2.0, 3.0])
LOG_Z = np.log(SCALES * np.sqrt(2 * np.pi)).sum()


def log_density(x):
    return -np.square(x / SCALES).sum(axis=-1) / 2


TARGET = pxm.Target(log_density, names=["mu", "theta[0]", "theta[1]"], vectorized=True)
X = np.random.default_rng(0).standard_normal((4, 300, 3)) * SCALES


def make_inference_data(lp):
    groups = {
        "posterior": {"theta": X[..., 1:], "derived": X**2, "mu": X[..., 0]},
        "sample_stats": {"lp": lp},
    }
    return az.from_dict(groups)


FORMS = {
    "as ArviZ makes it": lambda data: data,
    "posterior group": lambda data: data.posterior,
    "stacked": az.extract,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_gives_the_evidence_of_the_plain_array(form):
    result = pxm.evidence_from_draws(form(make_inference_data(log_density(X) + 5)), TARGET, rng=0)
    assert result == pxm.evidence_from_draws(X, TARGET, rng=0)
    assert result.log_z == pytest.approx(LOG_Z, abs=3 * result.se)


def test_the_stored_log_density_is_checked():
    with pytest.warns(pxm.FitWarning, match="stored with the draws"):
        assert pxm.evidence_from_draws(make_inference_data(-log_density(X)), TARGET).flagged


def test_a_pymc_trace_on_the_models_scale_gives_the_models_evidence():
    counts = np.array([7, 2, 11])
    with pytensor.config.change_flags(mode="FAST_COMPILE"), pm.Model():
        pm.Multinomial("counts", 20, pm.Dirichlet("shares", np.ones(3)), observed=counts)
        target = from_pymc()
        trace = pm.sample(200, tune=100, chains=1, random_seed=0, progressbar=False)
    result = pxm.evidence_from_draws(trace, target, n=300, rng=0)
    truth = stats.dirichlet_multinomial.logpmf(counts, np.ones(3), 20)
    assert result.log_z == pytest.approx(truth, abs=3 * result.se)
    assert result.se < 0.1

    shares = trace.posterior["shares"].to_numpy()[0]
    frame = pd.DataFrame(shares, columns=target.outputs.names)
    assert pxm.evidence_from_draws(frame, target, n=300, rng=0) == result
    with pytest.raises(ValueError, match="on the target's own coordinates"):
        pxm.evidence_from_draws(shares[:, :2], target, n=300, rng=0)
