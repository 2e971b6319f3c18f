"""The evidence from draws that have a discrete parameter."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import proxymix as pxm
from tests.helpers.posteriors import log_normal


@pytest.mark.parametrize("distribution", [stats.randint(1, 4), stats.poisson(3)])
def test_whole_values_give_the_sum_over_values(distribution):
    def log_likelihood(p):
        return log_normal(p["a"], p["k"] * p["step"], 1)

    rng, values = np.random.default_rng(0), np.arange(50)
    log_terms = distribution.logpmf(values) + log_normal(values / 2, 0, np.sqrt(2))
    k = rng.choice(values, 1200, p=softmax(log_terms))
    draws = {"k": k, "step": np.full(1200, 0.5), "a": rng.normal(k / 4, np.sqrt(0.5))}
    stored = log_likelihood(draws) + distribution.logpmf(k) + log_normal(draws["a"], 0, 1)
    prior = {"k": distribution, "step": 0.5, "a": stats.norm()}
    target = pxm.Target.posterior(log_likelihood, prior, vectorized=True)
    result = pxm.evidence_from_draws(draws, target, log_density=stored, rng=0)
    assert not result.flagged
    assert abs(result.log_z - logsumexp(log_terms)) < 3 * result.se < 0.06
