"""Fits of posteriors with exchangeable sources, of which nothing is declared."""

import math
import re
from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import proxymix as pxm
from tests.helpers.posteriors import (
    assert_log_z_close,
    fit_posterior,
    log_normal,
    make_symmetrized_normal,
    make_uniform_prior,
)

MEANS = np.array([[0.1, 5], [0.3, 3], [0.5, 4.9], [0.7, 3.1], [0.9, 5.1]])  # position, amplitude
SD = np.array([0.01, 0.3])
SOURCE_PRIOR = make_uniform_prior((0, 1), (0, 10))


def compute_log_z(n_sources):
    return math.log(math.factorial(n_sources) / 10**n_sources)


@cache
def fit_sources(n_sources):
    prior = {
        f"{name}{index}": marginal
        for index in range(n_sources)
        for name, marginal in zip("xa", SOURCE_PRIOR, strict=True)
    }
    symmetrized = make_symmetrized_normal(MEANS[:n_sources], SD)
    return fit_posterior(lambda p: symmetrized(np.column_stack([p[name] for name in prior])), prior)


with_source_counts = pytest.mark.parametrize("n_sources", [2, 3, 5])


@with_source_counts
def test_evidence_counts_every_labelling(n_sources):
    result = fit_sources(n_sources)
    assert_log_z_close(result, compute_log_z(n_sources), n_errors=4)
    (table,) = result.exchangeable
    assert sorted(map(sorted, table)) == np.arange(2 * n_sources).reshape(-1, 2).tolist()


@with_source_counts
def test_draws_are_uniform_over_labellings(n_sources):
    draws, count = fit_sources(n_sources).draws, math.factorial(n_sources)
    labels = np.unique(draws.points[:, ::2].argsort(axis=1), axis=0, return_inverse=True)[1]
    masses = np.bincount(labels, draws.weights)
    assert len(masses) == count
    assert draws.ess * count * ((masses - 1 / count) ** 2).sum() < stats.chi2.isf(1e-4, count - 1)


@with_source_counts
def test_mixture_has_same_density_in_every_labelling(n_sources):
    result, rng = fit_sources(n_sources), np.random.default_rng(0)
    sources = rng.normal(MEANS[:n_sources], SD, (300, n_sources, 2))
    x = np.array([rng.permutation(each).ravel() for each in sources])
    log_posterior = log_normal(sources, MEANS[:n_sources], SD).sum(axis=(1, 2))
    log_ratios = log_posterior - special.gammaln(n_sources + 1) - result.mixture.logpdf(x)
    assert abs(log_ratios.mean()) < 0.1
    reordered = result.mixture.logpdf(sources.reshape(x.shape))
    np.testing.assert_allclose(reordered, result.mixture.logpdf(x), atol=1e-6)


@with_source_counts
def test_summary_tabulates_sources_in_sorted_order(n_sources):
    summary = fit_sources(n_sources).summary()
    assert "Exchangeable: (x0, a0), (x1, a1)" in summary
    rows = re.findall(r"^[xa]\d +(\S+) +(\S+)", summary, re.MULTILINE)[: 2 * n_sources]
    means, sds = np.array(rows, dtype=float).T.reshape(2, -1, 2)
    np.testing.assert_array_less(np.abs(means - MEANS[:n_sources]) / SD, 0.2)
    np.testing.assert_allclose(sds / SD, 1, atol=0.15)


def test_unit_cube_prior_counts_every_labelling():
    def transform(u):
        return np.where(np.arange(6) % 2, 10 ** (2 * u - 0.5), u)

    log_likelihood = make_symmetrized_normal(MEANS[:3], SD)
    target = pxm.Target.posterior(log_likelihood, transform, dim=6, vectorized=True)
    result = pxm.fit(target, rng=0)
    prior = stats.loguniform(10**-0.5, 10**1.5)
    masses = [stats.norm(mean, SD[1]).expect(prior.pdf, lb=1, ub=8) for mean in MEANS[:3, 1]]
    assert_log_z_close(result, np.log(6 * np.prod(masses)), n_errors=4)
    np.testing.assert_allclose(result.draws.mean()[::2], 0.3, atol=0.02)
    np.testing.assert_allclose(result.mixture.mean()[::2], 0.3, atol=0.02)
    assert "Exchangeable" in result.summary()


def test_nearly_exchangeable_sources_keep_their_unequal_masses():
    symmetrized = make_symmetrized_normal(MEANS[:2], SD)
    result = fit_posterior(
        lambda x: symmetrized(x) + np.log(1.5) * (x[:, 0] < x[:, 2]),
        SOURCE_PRIOR * 2,
        n_components=2,
    )
    assert_log_z_close(result, np.log(2.5 / 100), n_errors=4)
    assert result.exchangeable == ()
    probability, se = result.draws.expectation(lambda x: x[:, 0] < x[:, 2])
    assert probability == pytest.approx(0.6, abs=4 * se)


@pytest.mark.parametrize("error", [np.linalg.LinAlgError, None])
def test_likelihood_may_fail_where_sources_coincide(error):
    symmetrized = make_symmetrized_normal(MEANS[:2], SD)

    def log_likelihood(x):
        is_singular = x[:, 0] == x[:, 2]
        if error and is_singular.any():
            raise error
        return np.where(is_singular, np.nan, symmetrized(x))

    result = fit_posterior(log_likelihood, SOURCE_PRIOR * 2, n_components=2)
    assert_log_z_close(result, compute_log_z(2), n_errors=4)
