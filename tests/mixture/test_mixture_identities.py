"""The operators agree with each other, with SciPy and with quadrature, on random mixtures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import simpson
from scipy.special import logsumexp

import proxymix as pxm
from tests.helpers.random_mixtures import (
    generators,
    random_covariance,
    random_mixture,
    scipy_log_terms,
)

GRID = np.linspace(-30, 30, 3001)
dims = st.integers(1, 5)


def integrate(values):
    return np.trapezoid(values, GRID)


def assert_same_distribution(g, h, rng):
    x = g.sample(20, rng)
    assert_allclose(g.logpdf(x), h.logpdf(x), rtol=1e-9, atol=1e-9)


@given(generators, dims)
def test_logpdf_matches_scipy(rng, dim):
    g, x = random_mixture(rng, dim), 10 * rng.normal(size=(7, dim))
    assert_allclose(g.logpdf(x), logsumexp(scipy_log_terms(g, x), axis=0), rtol=1e-12)


@given(generators)
def test_moments_cdf_and_cf_are_integrals_of_the_density(rng):
    g, t = random_mixture(rng, 1), rng.normal()
    density, mean = g.pdf(GRID), g.mean()[0]
    assert integrate(density) == pytest.approx(1, rel=1e-10)
    assert integrate(GRID * density) == pytest.approx(mean, abs=1e-10)
    assert integrate((GRID - mean) ** 2 * density) == pytest.approx(g.cov()[0, 0], rel=1e-10)
    assert integrate(np.exp(1j * t * GRID) * density) == pytest.approx(g.cf(t), abs=1e-10)
    below = np.linspace(-30, t, 6001)
    assert simpson(g.pdf(below), x=below) == pytest.approx(g.cdf(t), abs=1e-9)
    assert g.cdf(t) + g.sf(t) == pytest.approx(1, rel=1e-14)


@given(generators)
def test_quantile_inverts_cdf(rng):
    g, q = random_mixture(rng, 1), rng.random(9) ** 3
    assert_allclose(g.cdf(g.quantile(q)), q, rtol=1e-11)


@given(generators)
def test_marginal_integrates_out_a_coordinate(rng):
    g, (a, c) = random_mixture(rng, 3), rng.normal(size=2)
    points = np.column_stack(np.broadcast_arrays(a, GRID, c))
    assert g.marginal([2, 0]).pdf([c, a]) == pytest.approx(integrate(g.pdf(points)), rel=1e-9)


@given(generators, st.integers(2, 10))
def test_joint_is_marginal_times_conditional(rng, dim):
    g, x = random_mixture(rng, dim), rng.normal(size=dim)
    known = rng.permutation(dim)[: rng.integers(1, dim)]
    conditional = g.condition(known, x[known]).logpdf([np.delete(x, known)])
    assert_allclose(g.marginal(known).logpdf([x[known]]) + conditional, g.logpdf(x), rtol=1e-10)


@given(generators, dims, dims, st.booleans())
def test_observe_is_bayes_rule(rng, dim, m, has_mixture_noise):
    g, x = random_mixture(rng, dim), rng.normal(size=(6, dim))
    A, b, y = rng.normal(size=(m, dim)), rng.normal(size=m), rng.normal(size=m)
    R = random_covariance(rng, m)
    noise_distribution = (
        random_mixture(rng, m) if has_mixture_noise else stats.multivariate_normal(np.zeros(m), R)
    )
    noise = noise_distribution if has_mixture_noise else R
    update = g.observe(A, y, noise, b)
    joint = g.logpdf(x) + noise_distribution.logpdf(y - x @ A.T - b)
    assert_allclose(update.mixture.logpdf(x) + update.log_z, joint, rtol=1e-10)
    assert_allclose(update.log_z, g.affine(A, b, noise).logpdf(y), rtol=1e-10)


@given(generators, dims)
def test_sequential_observations_equal_a_joint_observation(rng, dim):
    g, A, y = random_mixture(rng, dim), rng.normal(size=(2, dim)), rng.normal(size=2)
    first = g.observe(A[0], y[0], 0.5)
    second, both = first.mixture.observe(A[1], y[1], 2.0), g.observe(A, y, [0.5, 2.0])
    assert first.log_z + second.log_z == pytest.approx(both.log_z, rel=1e-10)
    assert_same_distribution(second.mixture, both.mixture, rng)


@given(generators, dims)
def test_product_multiplies_densities(rng, dim):
    g, h, x = random_mixture(rng, dim), random_mixture(rng, dim), rng.normal(size=(6, dim))
    update = g.product(h)
    assert_allclose(update.mixture.logpdf(x) + update.log_z, g.logpdf(x) + h.logpdf(x), rtol=1e-10)


@given(generators)
def test_convolution_matches_quadrature(rng):
    g, h, x = random_mixture(rng, 1), random_mixture(rng, 1), rng.normal()
    assert g.convolve(h).pdf(x) == pytest.approx(integrate(g.pdf(GRID) * h.pdf(x - GRID)), rel=1e-9)


@given(generators, dims, dims)
def test_affine_map_transforms_the_characteristic_function(rng, dim, m):
    g, noise = random_mixture(rng, dim), random_mixture(rng, m)
    A, b, t = rng.normal(size=(m, dim)), rng.normal(size=m), 0.3 * rng.normal(size=(6, m))
    expected = g.cf(t @ A) * np.exp(1j * t @ b) * noise.cf(t)
    assert_allclose(g.affine(A, b, noise).cf(t), expected, atol=1e-12)


@given(generators)
def test_affine_accepts_singular_noise(rng):
    g, A, noise_direction = (
        random_mixture(rng, 3),
        rng.normal(size=(3, 3)),
        rng.normal(size=3) * [1, 0, 1],
    )
    R = np.outer(noise_direction, noise_direction)
    assert_allclose(g.affine(A, noise=R).cov(), A @ g.cov() @ A.T + R, atol=1e-11)


@given(generators, dims)
def test_mix_averages_densities(rng, dim):
    g, h, x = random_mixture(rng, dim), random_mixture(rng, dim), rng.normal(size=(6, dim))
    assert_allclose(pxm.mix([g, h]).pdf(x), (g.pdf(x) + h.pdf(x)) / 2, rtol=1e-12)
    assert_allclose(pxm.mix([g, h], [0, 2]).pdf(x), h.pdf(x), rtol=1e-12)


@given(generators)
def test_operators_are_scale_invariant(rng):
    g, units, x = random_mixture(rng, 3), 10.0 ** rng.uniform(-30, 30, 3), rng.normal(size=3)
    scaled = pxm.GaussianMixture(g.weights, g.means * units, g.covariances * np.outer(units, units))
    assert_allclose(scaled.logpdf(x * units) + np.log(units).sum(), g.logpdf(x), rtol=1e-11)
    conditional = scaled.condition(1, x[1] * units[1]).affine(np.diag(1 / units[::2]))
    assert_same_distribution(conditional, g.condition(1, x[1]), rng)
    R = random_covariance(rng, 3)
    update = scaled.observe(np.eye(3), x * units, R * np.outer(units, units))
    assert_same_distribution(
        update.mixture.affine(np.diag(1 / units)), g.observe(np.eye(3), x, R).mixture, rng
    )


def test_samples_follow_the_mixture():
    rng = np.random.default_rng(0)
    g, direction = random_mixture(rng, 3, 4), rng.normal(size=3)
    assert stats.kstest(g.sample(50_000, rng) @ direction, g.affine(direction).cdf).pvalue > 1e-3


def test_samples_are_not_grouped_by_component():
    samples = pxm.GaussianMixture([0.5, 0.5], [-10, 10], [1, 1]).sample(10_000, rng=0)
    positives = (samples.reshape(50, 200) > 0).sum(axis=1)
    assert 70 <= positives.min() <= positives.max() <= 130
