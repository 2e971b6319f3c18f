"""Posteriors with curved ridges, heavy tails or vague priors, and a known evidence."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import proxymix as pxm
from tests.helpers.posteriors import (
    assert_log_z_close,
    assert_moments_close,
    fit_posterior,
    log_normal,
    make_uniform_prior,
)


def log_curved_ridge(x):
    means = np.column_stack([0 * x[:, 0], x[:, 0] ** 2, 1 + 0 * x[:, 0], -2 + 0 * x[:, 0]])
    return log_normal(x, means, np.array([1, 0.3, 0.5, 0.2])).sum(axis=1)


def test_intervals_cover_log_z_on_curved_ridge():
    prior = make_uniform_prior((-5, 5), (-5, 30), (-5, 5), (-5, 5))
    evidences = [
        fit_posterior(log_curved_ridge, prior, rng=seed, n_components=1).evidence
        for seed in range(20)
    ]
    assert sum(abs(e.log_z + np.log(35_000)) < 2 * e.se for e in evidences) >= 18


def test_fit_handles_laplace_density():
    scales = np.array([1, 0.01, 30, 2])
    target = pxm.Target(lambda x: -np.abs((x - 3) / scales).sum(axis=1), 4, vectorized=True)
    result = pxm.fit(target, rng=0)
    assert_log_z_close(result, np.log(2 * scales).sum())
    assert_moments_close(result, [3] * 4, np.sqrt(2) * scales)


def test_fit_handles_cauchy_tails():
    target = pxm.Target(lambda x: -np.log1p(x * x).sum(axis=1), 2, vectorized=True)
    assert_log_z_close(pxm.fit(target, rng=0), 2 * np.log(np.pi))


@pytest.mark.parametrize(
    "log_density", [lambda x: 0.0, lambda x: x[0] - x[1] ** 2, lambda x: -(x[0] ** 2)]
)
def test_improper_density_raises(log_density):
    with pytest.raises(pxm.TargetError, match="integral is not finite"):
        pxm.fit(pxm.Target(log_density, 2), rng=0)


def test_search_on_linear_tail_does_not_overshoot():
    def log_density(x):
        return np.log(np.exp(x[:, 0] - 30) / (1 + np.exp(x[:, 0] - 30)) ** 2)

    with np.errstate(over="ignore", divide="ignore"):
        assert_log_z_close(pxm.fit(pxm.Target(log_density, 1, vectorized=True), rng=0), 0.0)


def test_fit_handles_vague_prior_with_pole():
    def log_likelihood(x):
        return 5 * np.log(x[:, 0]) - 4 * x[:, 0]

    log_z = special.gammaln(5.001) - special.gammaln(0.001) + np.log(0.001**0.001 / 4.001**5.001)
    assert_log_z_close(fit_posterior(log_likelihood, [stats.gamma(0.001, scale=1000)]), log_z)


def test_intervals_cover_log_z_with_tail_over_decades():
    """Separated data leave a logistic slope with its Cauchy prior's tail."""
    prior, x = stats.cauchy(0, 2.5), np.array([0.3, 1.0, 2.0, 4.0])

    def log_likelihood(b):
        return special.log_expit(b[:, :1] * x).sum(axis=1) + log_normal(b[:, 1], 0, 1)

    def compute_likelihood(u):
        return special.expit(prior.ppf(u) * x).prod()

    log_z = np.log(integrate.quad(compute_likelihood, 0, 1, points=[0.5])[0]) + log_normal(
        0, 0, np.sqrt(2)
    )
    fits = [
        fit_posterior(log_likelihood, [prior, stats.norm()], seed, n_components=1)
        for seed in range(10)
    ]
    assert sum(abs(f.evidence.log_z - log_z) < 2 * f.evidence.se for f in fits) >= 9


def test_fit_handles_vague_prior_whose_samples_overflow():
    def log_likelihood(v):
        return -5 * np.log(v[:, 0]) - 4 / v[:, 0]

    log_z = special.gammaln(5.001) - special.gammaln(0.001) + np.log(0.001**0.001 / 4.001**5.001)
    assert_log_z_close(fit_posterior(log_likelihood, [stats.invgamma(0.001, scale=0.001)]), log_z)


def test_mass_over_hundreds_of_decades_is_flagged_and_finite():
    with pytest.warns(pxm.ProxymixWarning):
        result = fit_posterior(lambda x: -10 * x[:, 0], [stats.gamma(0.01, scale=100)])
    assert result.flagged
    assert np.isfinite([result.evidence.log_z, *result.mixture.weights]).all()


def test_posterior_in_far_tail_of_fitted_prior_is_flagged():
    first = fit_posterior(lambda x: stats.poisson.logpmf(1, x[:, 0]), [stats.expon()])
    with pytest.warns(pxm.FitWarning, match="far tail of the prior"):
        fit_posterior(lambda x: stats.poisson.logpmf(120, 10 * x[:, 0]), first)
    assert not fit_posterior(lambda x: stats.poisson.logpmf(15, 10 * x[:, 0]), first).flagged


def test_log_z_is_unbiased_on_long_low_density_ridge():
    """A growth curve that has barely levelled off allows a far higher and later plateau."""
    times, rng = np.linspace(0, 1, 24), np.random.default_rng(0)
    sizes = 0.4 * rng.normal(size=24) + rng.uniform(2, 4) * special.expit(6 * (times - 0.8))
    prior = [stats.loguniform(0.1, 100), stats.uniform(-1, 4), stats.norm(0, 10)]

    def log_likelihood(x):
        curves = x[:, :1] * special.expit((times - x[:, 1:2]) * x[:, 2:])
        return log_normal(sizes, curves, 0.4).sum(axis=1)

    cube = stats.qmc.Sobol(3, rng=0).random_base2(22)
    x = np.column_stack([marginal.ppf(u) for marginal, u in zip(prior, cube.T, strict=True)])
    log_z = special.logsumexp([log_likelihood(part) for part in np.split(x, 256)]) - np.log(len(x))
    errors = [
        fit_posterior(log_likelihood, prior, s, n_components=1).evidence.log_z - log_z
        for s in range(5)
    ]
    assert abs(np.mean(errors)) < 0.015
