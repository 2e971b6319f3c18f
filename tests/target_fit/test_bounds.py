"""Posteriors with bounds, constraints, angles or extreme scales, and a known evidence."""

import numpy as np
import pytest
from scipy import special, stats

import proxymix as pxm
from tests.helpers.posteriors import (
    assert_log_z_close,
    assert_moments_close,
    estimate_probability,
    fit_posterior,
    log_normal,
    make_uniform_prior,
)


def test_fit_respects_constraint_inside_prior():
    result = fit_posterior(
        lambda x: np.where(x[:, 0] > x[:, 1], log_normal(x, 0, 1).sum(axis=1), -np.inf),
        make_uniform_prior((-5, 5)) * 2,
    )
    assert_log_z_close(result, np.log(0.5 / 100))
    assert (result.draws.points[:, 0] > result.draws.points[:, 1]).all()
    assert result.draws.mean()[0] == pytest.approx(1 / np.sqrt(np.pi), abs=0.05)


def test_fit_handles_truncation_in_one_dimension():
    result = fit_posterior(
        lambda x: np.where(x[:, 0] < -1, -np.inf, log_normal(x[:, 0], 0, 1)),
        make_uniform_prior((-5, 5)),
    )
    assert_log_z_close(result, np.log(stats.norm.sf(-1) / 10))


@pytest.mark.parametrize("penalty", [-np.inf, -1e300, -1e10])
def test_constant_penalty_everywhere_raises_without_start(penalty):
    def log_likelihood(x):
        return np.where(np.linalg.norm(x - 0.3, axis=1) < 0.001, 0.0, penalty)

    with pytest.raises(pxm.TargetError, match=r"No usable point was found in \d+ calls"):
        fit_posterior(log_likelihood, make_uniform_prior((0, 1)) * 3)
    assert_log_z_close(
        fit_posterior(log_likelihood, make_uniform_prior((0, 1)) * 3, start=[0.3] * 3),
        np.log(4e-9 * np.pi / 3),
    )


@pytest.mark.parametrize("penalty", [-np.inf, -1e300])
def test_fit_finds_support_on_thousandth_of_prior(penalty):
    def log_likelihood(x):
        inside = (np.abs(x - 0.62) < 0.05).all(axis=1)
        return np.where(inside, log_normal(x, 0.6, 0.04).sum(axis=1), penalty)

    mass = stats.norm(0.6, 0.04).cdf(0.67) - stats.norm(0.6, 0.04).cdf(0.57)
    assert_log_z_close(
        fit_posterior(log_likelihood, make_uniform_prior((0, 1)) * 3), 3 * np.log(mass)
    )


def test_fit_handles_piecewise_constant_likelihood():
    prior = [stats.norm(), stats.uniform(2, 3)]
    flat = fit_posterior(lambda x: np.zeros(len(x)), prior)
    assert_log_z_close(flat, 0.0)
    assert_moments_close(flat, [0, 3.5], [1, 3 / np.sqrt(12)])
    step = fit_posterior(lambda x: np.log(3) * (x[:, 1] > 4), prior)
    assert_log_z_close(step, np.log(5 / 3))
    assert estimate_probability(step, lambda x: x[:, 1] > 4) == pytest.approx(0.6, abs=0.03)


def test_additive_constant_changes_only_log_z():
    evaluation_counts = []
    for constant in -1e9, 0, 1e6:
        result = fit_posterior(
            lambda x, c=constant: c + log_normal(x, [1, -1], 0.5).sum(axis=1),
            [stats.norm(0, 3)] * 2,
        )
        assert_log_z_close(result, constant + 2 * log_normal(1, 0, np.sqrt(9.25)))
        assert_moments_close(result, [9 / 9.25, -9 / 9.25], [0.4932] * 2)
        assert "nan" not in result.summary()
        evaluation_counts.append(result.n_evals)
    assert max(evaluation_counts) < 1.1 * min(evaluation_counts)


def test_fit_handles_very_different_units():
    mean, sd = np.array([3e-19, 2e30, 2459000.25]), np.array([1e-21, 1e27, 1e-6])
    prior = make_uniform_prior((0, 1e-18), (0, 1e31), (2459000, 2459001))
    result = fit_posterior(lambda x: log_normal(x, mean, sd).sum(axis=1), prior)
    assert_log_z_close(result, -np.log(1e13))
    assert_moments_close(result, mean, sd)


def test_fit_handles_density_that_diverges_at_corner():
    def log_likelihood(x):
        assert ((x > 0) & (x < 1)).all()
        return -0.7 * np.log(x[:, 0]) - 0.5 * np.log1p(-x[:, 1])

    result = fit_posterior(log_likelihood, make_uniform_prior((0, 1)) * 2)
    assert_log_z_close(result, -np.log(0.3 * 0.5))
    marginals = stats.beta(0.3, 1), stats.beta(1, 0.5)
    assert_moments_close(
        result,
        [marginal.mean() for marginal in marginals],
        [marginal.std() for marginal in marginals],
    )


@pytest.mark.parametrize("periodic", [None, [0]])
def test_fit_handles_mode_across_periodic_boundary(periodic):
    result = fit_posterior(
        lambda t: 50 * np.cos(t[:, 0] - 0.05), make_uniform_prior((0, 2 * np.pi)), periodic=periodic
    )
    assert_log_z_close(result, 50 + np.log(special.i0e(50)))
    assert estimate_probability(result, lambda t: t[:, 0] > np.pi) == pytest.approx(
        0.3622, abs=0.03
    )
    assert result.mixture.sf([np.pi])[0] == pytest.approx(0.3622, abs=0.03)
    assert ((result.draws.points >= 0) & (result.draws.points < 2 * np.pi)).all()


@pytest.mark.parametrize("periodic", [None, [0, 1]])
def test_fit_handles_ridge_around_two_angles(periodic):
    result = fit_posterior(
        lambda t: 30 * np.cos(t.sum(axis=1) - 1),
        make_uniform_prior((0, 2 * np.pi)) * 2,
        periodic=periodic,
    )
    assert_log_z_close(result, 30 + np.log(special.i0e(30)))


@pytest.mark.parametrize(("centre", "width"), [(1e6, 1e-3), (-3e-20, 1e-22), (5e15, 1e14)])
def test_fit_finds_location_and_scale_without_bounds(centre, width):
    target = pxm.Target(lambda x: log_normal(x, centre, width).sum(axis=1), 2, vectorized=True)
    result = pxm.fit(target, rng=0)
    assert_log_z_close(result, 0.0)
    assert_moments_close(result, [centre] * 2, [width] * 2)


def test_fit_finds_undeclared_support():
    target = pxm.Target(lambda x: stats.gamma(3, loc=10).logpdf(x[:, 0]), 1, vectorized=True)
    assert_log_z_close(pxm.fit(target, rng=0), 0.0)


def test_fit_handles_single_precision_likelihood():
    data = np.random.default_rng(0).normal(2, 1, (400, 3)).astype(np.float32)

    def log_likelihood(x):
        return -0.5 * ((data - x.astype(np.float32)[:, None]) ** 2).sum(axis=(1, 2))

    exact = data.astype(float)
    max_log_likelihood = -0.5 * ((exact - exact.mean(axis=0)) ** 2).sum()
    log_z = max_log_likelihood + 3 * (0.5 * np.log(2 * np.pi / 400) - np.log(20))
    assert_log_z_close(fit_posterior(log_likelihood, make_uniform_prior((-10, 10)) * 3), log_z)


def test_fit_handles_ordered_parameters_without_bounds():
    def log_density(x):
        return np.where((np.diff(x) > 0).all(axis=1), log_normal(x, 0, 1).sum(axis=1), -np.inf)

    assert_log_z_close(pxm.fit(pxm.Target(log_density, 3, vectorized=True), 1, rng=0), -np.log(6))


def test_mass_within_rounding_error_of_bound_is_flagged():
    with pytest.warns(pxm.FitWarning) as caught:
        result = fit_posterior(
            lambda x: np.zeros(len(x)), [stats.beta(1, 0.05)], n_components=1, max_evals=8000
        )
    assert any("as close to a bound" in str(each.message) for each in caught)
    assert result.evidence.flagged
