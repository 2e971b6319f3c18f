"""Likelihoods that are undefined far from the prior's mass, or are not deterministic."""

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from tests.helpers.posteriors import assert_log_z_close, fit_posterior, log_normal

MEAN, SD = 0.315, 0.007
MAX_SCORE = stats.norm.isf(1e-15)
LIKELIHOODS = {
    "flat": lambda x: log_normal(x[:, 1], 70, 1),
    "correlated": lambda x: log_normal(x[:, 1] * np.sqrt(x[:, 0]), 39, 2),
    "rugged": lambda x: 10 * np.cos(3 * x[:, 1]) + log_normal(x[:, 1] * np.sqrt(x[:, 0]), 39, 2),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.parametrize("seed", range(2))
def test_evaluations_stay_within_extreme_prior_quantiles(name, seed):
    def log_likelihood(x):
        assert np.abs(x[:, 0] - MEAN).max() / SD < MAX_SCORE + 0.01
        return LIKELIHOODS[name](x)

    prior = [stats.norm(MEAN, SD), stats.uniform(50, 40)]
    assert not fit_posterior(log_likelihood, prior, seed, n_components=1).flagged


@pytest.mark.parametrize("seed", range(3))
def test_fit_follows_posterior_fifteen_prior_sd_away(seed):
    observed, noise_sd = MEAN + 15 * SD, SD / 10

    def log_likelihood(x):
        return log_normal(x[:, 0], observed, noise_sd) + log_normal(x[:, 1], 70, 1)

    result = fit_posterior(log_likelihood, [stats.norm(MEAN, SD), stats.uniform(50, 40)], seed)
    log_z = log_normal(observed, MEAN, np.hypot(SD, noise_sd)) - np.log(40)
    assert_log_z_close(result, log_z, n_errors=4)
    assert result.draws.mean()[0] == pytest.approx(MEAN + 15 * SD / 1.01, abs=0.1 * noise_sd)


@pytest.mark.parametrize("seed", range(6))
def test_likelihood_on_random_subsample_is_flagged(seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(1, 2, 1000)

    def log_likelihood(x):
        subsamples = rng.choice(data, (len(x), 20))
        return 50 * log_normal(subsamples, x[:, :1], x[:, 1:]).sum(axis=1)

    with pytest.warns(pxm.ProxymixWarning):
        result = fit_posterior(log_likelihood, [stats.norm(0, 5), stats.halfnorm(0, 5)], seed)
    assert result.evidence.flagged
    assert any("between calls at one point" in message for message in result.doubts)
