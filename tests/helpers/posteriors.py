"""Posteriors with evidences in closed form, and assertions on their fits."""

from itertools import permutations

import numpy as np
from scipy import special, stats

import proxymix as pxm


def log_normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def make_uniform_prior(*intervals):
    return [stats.uniform(low, high - low) for low, high in intervals]


def make_posterior(log_likelihood, prior, **options):
    """Return the target, and its vectorised log-density."""
    target = pxm.Target.posterior(log_likelihood, prior, vectorized=True, **options)
    return target, lambda x: target.prior.logpdf(x) + log_likelihood(x)


def make_symmetrized_normal(means, sd):
    """Return the log of the sum of a normal density over all permutations of the rows of `means`.

    Its argument holds the parameters of one source after another. It integrates to n_sources!.
    """
    labels = np.arange(len(means))
    orders = np.array(list(permutations(labels)))

    def log_likelihood(x):
        terms = log_normal(x.reshape(-1, len(means), 1, means.shape[1]), means, sd).sum(axis=3)
        return special.logsumexp(terms[:, labels, orders].sum(axis=2), axis=1)

    return log_likelihood


def fit_posterior(log_likelihood, prior, rng=0, start=None, periodic=None, **options):
    target = pxm.Target.posterior(
        log_likelihood, prior, vectorized=True, start=start, periodic=periodic
    )
    return pxm.fit(target, rng=rng, **options)


def assert_log_z_close(result, expected, n_errors=3):
    """Assert that the fit converged, is not flagged, and is within `n_errors` standard errors."""
    assert result.converged
    assert not result.flagged
    assert result.evidence.se <= 0.01
    assert abs(result.evidence.log_z - expected) < n_errors * result.evidence.se + 0.001


def assert_moments_close(result, mean, sd):
    for summary in result.draws, result.mixture:
        np.testing.assert_array_less(np.abs(summary.mean() - mean), 0.1 * np.array(sd))
        np.testing.assert_allclose(np.sqrt(np.diag(summary.cov())), sd, rtol=0.07)


def estimate_probability(result, event):
    return result.draws.expectation(event)[0]
