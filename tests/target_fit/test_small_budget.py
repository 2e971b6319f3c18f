"""Fits whose `max_evals` allows only one mode to be searched for."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import proxymix as pxm
from benchmarks.problems import get_problem


def fit_flagged(target, max_evals, rng=0, **options):
    with pytest.warns(pxm.ProxymixWarning) as caught:
        fit = pxm.fit(target, max_evals=max_evals, rng=rng, **options)
    assert any("only one mode" in str(each.message) for each in caught)
    assert fit.evidence.flagged
    assert fit.n_evals <= max_evals
    return fit


def assert_log_z_close(fit, expected, tolerance):
    assert abs(fit.evidence.log_z - expected) < min(tolerance, 4 * fit.evidence.se)


@pytest.mark.parametrize("name", ["banana2", "logistic3", "student5", "logistic6", "gauss10"])
def test_log_z_and_mixture_are_accurate_at_25_evaluations_per_dimension(name):
    problem = get_problem(name)
    target = pxm.Target.posterior(problem.log_likelihood, problem.prior, vectorized=True)
    fit = fit_flagged(target, 25 * (problem.dim + 2))
    assert_log_z_close(fit, problem.log_z, 0.02)
    assert np.abs((fit.mixture.mean() - problem.mean) / problem.sd).max() < 0.1


def test_regression_with_unknown_noise_and_uneven_scales_matches_quadrature():
    rng = np.random.default_rng(0)
    design = rng.standard_normal((20, 3)) * [1e-3, 1, 1e3]
    prior_sds = np.array([5e3, 5, 5e-3])
    y = design @ (prior_sds / 5) + rng.standard_normal(20)

    def log_likelihood(x):
        return stats.norm.logpdf(y, x[:, :3] @ design.T, x[:, 3:]).sum(axis=1)

    def integrand(sigma):
        covariance = design * prior_sds**2 @ design.T + sigma**2 * np.eye(20)
        return stats.multivariate_normal.pdf(y, cov=covariance) * np.exp(-sigma)

    prior = [*(stats.norm(0, sd) for sd in prior_sds), stats.expon()]
    fit = fit_flagged(pxm.Target.posterior(log_likelihood, prior, vectorized=True), 150)
    assert_log_z_close(fit, np.log(integrate.quad(integrand, 0.2, 5, epsabs=0)[0]), 0.02)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_density_without_prior_or_bounds(scale):
    normal = stats.multivariate_normal([3, -5, 8], np.eye(3) + 0.9)
    target = pxm.Target(lambda x: normal.logpdf(x / scale), dim=3)
    assert_log_z_close(fit_flagged(target, 125), 3 * np.log(scale), 0.01)


def test_mode_on_a_bound():
    target = pxm.Target.posterior(lambda x: -8 * x @ x, [stats.uniform(0, 5)] * 2)
    expected = 2 * np.log(np.sqrt(np.pi / 8) / 2 / 5)
    assert_log_z_close(fit_flagged(target, 50), expected, 0.03)


def test_angle_across_its_periodic_boundary():
    prior = [stats.uniform(0, 2 * np.pi)]
    target = pxm.Target.posterior(lambda x: 20 * np.cos(x[0] - 0.1), prior, periodic=[0])
    assert_log_z_close(fit_flagged(target, 50), np.log(special.i0(20)), 0.02)


def test_likelihood_that_is_zero_at_the_priors_median():
    def log_likelihood(x):
        return stats.norm.logpdf(x, 2, 0.2).sum() if x[0] > 0.3 else -np.inf

    fit = fit_flagged(pxm.Target.posterior(log_likelihood, [stats.norm(0, 2)] * 2), 100)
    assert_log_z_close(fit, 2 * stats.norm.logpdf(2, 0, np.hypot(2, 0.2)), 0.02)


def test_huge_negative_constant_counts_as_zero_density():
    def log_likelihood(x):
        return stats.norm.logpdf(x, 0.8, 0.05).sum() if x[0] > 0.55 else -1e300

    fit = fit_flagged(pxm.Target.posterior(log_likelihood, [stats.uniform()] * 2), 100)
    assert_log_z_close(fit, 0.0, 0.02)


def test_proposal_locates_a_narrow_mode_and_refine_continues():
    def log_likelihood(x):
        return np.logaddexp(stats.norm.logpdf(x, 7, 0.01).sum(), -50)

    target = pxm.Target.posterior(log_likelihood, [stats.uniform(-10, 20)] * 2)
    fit = fit_flagged(target, 80, proposal=stats.multivariate_normal([7, 7], 0.02**2))
    assert_log_z_close(fit, -np.log(400), 0.02)
    refined = fit.refine()
    assert refined.draws.ess >= 2000
    assert_log_z_close(refined, -np.log(400), 0.02)


def test_refine_searches_for_the_other_modes():
    def log_likelihood(x):
        return np.logaddexp(*(-0.5 * (((x - mean) / 0.2) ** 2).sum() for mean in (-4, 5)))

    fit = fit_flagged(pxm.Target.posterior(log_likelihood, [stats.uniform(-10, 20)] * 2), 100)
    refined = fit.refine()
    assert (refined.n_modes, refined.flagged) == (2, False)
    assert_log_z_close(refined, np.log(2 * 2 * np.pi * 0.2**2 / 400), 0.02)


@pytest.mark.parametrize(
    "target",
    [
        pxm.Target.posterior(lambda x: -x @ x, [stats.norm(1, 3)] * 8),
        pxm.Target.posterior(lambda x: -x @ x, [stats.norm(1, 3)] * 25),
        pxm.Target(lambda x: -x @ x, dim=12),
    ],
)
def test_smallest_budget_gives_a_flagged_fit_in_many_dimensions(target):
    with pytest.warns(pxm.ProxymixWarning):
        fit = pxm.fit(target, max_evals=50, rng=0)
    assert fit.flagged
    assert fit.n_evals <= 50
