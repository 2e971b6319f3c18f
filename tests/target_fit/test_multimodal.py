"""Posteriors with several modes, or one that is hard to find, and a known evidence."""

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from benchmarks.problems import multimodal, shapes, synthetic
from tests.helpers.posteriors import (
    assert_log_z_close,
    estimate_probability,
    fit_posterior,
    log_normal,
    make_uniform_prior,
)


def test_fit_finds_narrow_mode_in_wide_prior():
    mean, sd = np.array([617.3, -12]), np.array([0.002, 0.001])
    result = fit_posterior(
        lambda x: log_normal(x, mean, sd).sum(axis=1), make_uniform_prior((0, 1000), (-50, 50))
    )
    assert_log_z_close(result, -np.log(1e5))


def test_fit_finds_narrow_mode_from_start():
    def log_likelihood(x):
        return np.logaddexp(0, np.log(9) + log_normal(x[:, 0], 0.6173, 1e-5))

    assert_log_z_close(
        fit_posterior(log_likelihood, make_uniform_prior((0, 1)), start=[0.6173]), np.log(10)
    )


def test_small_search_finds_mode_with_small_basin():
    def log_likelihood(x):
        wide, narrow = log_normal(x, -4, 1).sum(axis=1), log_normal(x, 5, 0.15).sum(axis=1)
        return np.logaddexp(np.log(0.7) + wide, np.log(0.3) + narrow)

    result = fit_posterior(log_likelihood, make_uniform_prior((-10, 10)) * 4, search=0.0005)
    assert_log_z_close(result, -4 * np.log(20))
    assert estimate_probability(result, lambda x: x[:, 0] > 0) == pytest.approx(0.3, abs=0.02)
    assert result.n_modes == 2


def test_fit_finds_two_modes_without_bounds():
    def log_density(x):
        return np.logaddexp(log_normal(x, -6, 0.5).sum(axis=1), log_normal(x, 6, 0.5).sum(axis=1))

    assert_log_z_close(pxm.fit(pxm.Target(log_density, 3, vectorized=True), rng=0), np.log(2))


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_fit_finds_two_modes_on_half_line_in_any_unit(unit):
    def log_density(x):
        return np.logaddexp(*(log_normal(x[:, 0], mean * unit, unit / 2) for mean in (10, 25)))

    target = pxm.Target(log_density, bounds=[(0, None)], vectorized=True)
    assert_log_z_close(pxm.fit(target, rng=0), np.log(2))


@pytest.mark.parametrize("seed", [72, 1070, 1093, 1113, 4135])
def test_fit_finds_modes_masked_by_curved_mode_or_in_corner(seed):
    problem = multimodal.make_problem(seed)
    result = fit_posterior(
        problem.log_likelihood, problem.prior, periodic=problem.periodic or None, n_components=1
    )
    assert abs(result.evidence.log_z - problem.log_z) < 4 * result.evidence.se + 0.01


def test_light_side_modes_do_not_distort_mixture():
    times = np.linspace(0, 10, 25)

    def log_likelihood(x):
        return -0.5 * (((np.sin(x * times) - np.sin(3 * times)) / 1.1) ** 2).sum(axis=1)

    grid = np.linspace(0.1, 7, 20_001)
    log_z = np.log(np.exp(log_likelihood(grid[:, None])).mean())
    result = fit_posterior(log_likelihood, make_uniform_prior((0.1, 7)))
    assert_log_z_close(result, log_z)
    posterior = log_likelihood(grid[:, None]) - log_z - np.log(6.9)
    assert np.trapezoid(np.exp(posterior) * (posterior - result.mixture.logpdf(grid)), grid) < 0.02


@pytest.mark.parametrize(
    ("dim", "narrow", "width"), [(10, 10, 0.1), (10, 5, 0.05), (10, 2, 0.01), (20, 20, 0.3)]
)
def test_fit_finds_slab_under_spike(dim, narrow, width):
    widths = np.where(np.arange(dim) < narrow, width, 1)

    def log_likelihood(x):
        return np.logaddexp(np.log(4) + log_normal(x, 0, widths).sum(1), log_normal(x, 0, 1).sum(1))

    assert_log_z_close(
        fit_posterior(log_likelihood, make_uniform_prior((-10, 10)) * dim), np.log(5 / 20**dim)
    )


@pytest.mark.parametrize("seed", range(3))
def test_fit_finds_mode_beside_funnel(seed):
    funnel = synthetic.make_funnel(6, spread=2)

    def log_likelihood(x):
        return np.logaddexp(funnel.log_likelihood(x), log_normal(x, [-8, *[30] * 5], 1).sum(axis=1))

    assert_log_z_close(
        fit_posterior(log_likelihood, funnel.prior, seed, n_components=1), funnel.log_z + np.log(2)
    )


@pytest.mark.parametrize("seed", range(3))
def test_mixture_keeps_narrow_peak_on_plateau(seed):
    def log_density(x):
        return np.log(0.92 + 0.08 * stats.norm.pdf(x[:, 0], 0.5, 0.005))

    target = pxm.Target(log_density, bounds=[(0, 1)], start=[0.5], vectorized=True)
    peak = np.array([[0.5]])
    assert pxm.fit(target, rng=seed).mixture.logpdf(peak) == pytest.approx(
        log_density(peak), abs=0.1
    )


@pytest.mark.parametrize("seed", [37, 10053])
def test_narrow_mode_beside_a_funnel_is_found(seed):
    problem = shapes.make_problem(seed)
    target = pxm.Target.posterior(problem.log_likelihood, problem.prior, vectorized=True)
    assert_log_z_close(pxm.fit(target, 1, rng=seed), problem.log_z)
