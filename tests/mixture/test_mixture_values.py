"""Values known from closed forms and quadrature, to ten digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proxymix as pxm

U = pxm.GaussianMixture([0.3, 0.7], [-1, 2], [0.25, 1.44])
V = pxm.GaussianMixture([0.6, 0.4], [0, 3], [1, 0.5])
G = pxm.GaussianMixture(
    [0.4, 0.6], [[-1, 0.5], [1.5, -0.5]], [[[1, 0.3], [0.3, 0.5]], [[0.8, -0.4], [-0.4, 1.2]]]
)


def assert_matches(actual, expected):
    assert_allclose(np.ravel(actual), expected, rtol=1e-8)


def test_density_matches_reference_near_and_far():
    assert_matches(G.pdf([0.2, -0.3]), 0.04293135227)
    assert_matches(G.logpdf([40, -40]), -1133.674631)


def test_moments_match_reference():
    assert_matches(G.mean(), [0.5, -0.1])
    assert_matches(G.cov(), [2.38, -0.72, -0.72, 1.16])


def test_variance_is_accurate_after_a_large_shift():
    assert_matches(U.affine(1, 1e9).cov(), 2.973)


def test_tails_and_quantiles_match_reference():
    assert_matches(U.cdf(0.5), 0.3735498722)
    assert_matches(U.sf(14), 5.333897117e-24)
    assert_matches(U.quantile([0.05, 0.5, 0.99]), [-1.492214308, 1.320864027, 4.627219707])


def test_characteristic_function_matches_reference():
    assert_matches(G.cf([0.7, -0.4]), 0.3296828812 + 0.1238732744j)


def test_marginal_matches_reference():
    assert_matches(G.marginal([1]).pdf(0.1), 0.3803812895)


def test_conditional_matches_reference():
    g = G.condition([1], [0.25])
    assert_matches(g.weights[0], 0.5508595572)
    assert_matches(g.means, [-1.15, 1.25])
    assert_matches(g.covariances, [0.82, 2 / 3])


def test_affine_with_noise_matches_reference():
    g = G.affine([[2, -1]], [0.5], [[0.3]])
    assert_matches(g.means, [-2, 4])
    assert_matches(g.covariances, [3.6, 6.3])
    assert_matches(g.cdf(1), 0.4468300575)


def test_observe_matches_reference():
    update = G.observe([[1, 0]], [0.8], [[0.04]])
    assert_matches(update.mixture.weights[0], 0.1445159213)
    assert_matches(update.mixture.mean(), [0.8185111876, 0.00471439383])
    assert_matches(update.log_z, -1.478166334)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_extreme_observation_is_exact_and_warns(unit):
    with pytest.warns(pxm.PriorConflictWarning, match="conflicts with the prior"):
        update = U.affine(unit).observe(1, 70 * unit, unit**2)
    assert_matches(update.mixture.mean() / unit, 42.13114754)
    assert_matches(update.mixture.cov() / unit**2, 0.5901639344)
    assert_matches(update.log_z + np.log(unit), -949.2625961)


def test_product_matches_reference():
    update = U.product(V)
    assert_matches(update.log_z, -1.881957265)
    assert_matches(update.mixture.mean(), 1.144211988)
    assert_matches(update.mixture.cov(), 2.531330683)


def test_convolution_matches_reference():
    g = U.convolve(V)
    assert_matches(g.mean(), 2.3)
    assert_matches(g.cov(), 5.933)
    assert_matches(g.cdf(2), 0.4537188702)


@pytest.mark.parametrize("weights", [[0.25, 0.75], [1e-300, 3e-300]])
def test_mix_matches_reference(weights):
    g = pxm.mix([U, V], weights)
    assert_matches(g.pdf(1), 0.1531190969)
    assert_matches(g.mean(), 1.175)
    assert_matches(g.cov(), 2.965125)


def test_conditional_is_accurate_in_the_extreme_tail():
    g = pxm.GaussianMixture([0.5, 0.5], [[0, 0], [1, 5]], [[[1, 0.5], [0.5, 1]]] * 2)
    conditional = g.condition([0], [60])
    assert_allclose(np.log(conditional.weights), [-59.5, 0], atol=1e-9)
    assert_matches(conditional.means, [30, 34.5])
    assert_matches(conditional.covariances, [0.75, 0.75])
    assert g.marginal([0]).logpdf(60) == pytest.approx(-1742.1121, abs=5e-5)


def test_observe_matches_conjugate_normal_update():
    update = pxm.GaussianMixture([1], [0], [4]).observe(1, 1.5, 0.25)
    actual = update.log_z, update.mixture.mean()[0], np.sqrt(update.mixture.cov()[0, 0])
    assert_allclose(actual, [-1.9071, 1.4118, 0.4851], atol=5e-5)


def test_affine_and_observe_match_the_kalman_filter():
    g, mean, variance = pxm.GaussianMixture([1], [0], [2]), 0.0, 2.0
    for y in np.random.default_rng(0).normal(size=30):
        g = g.affine(0.9, 0.1, 0.3).observe(1, y, 0.5).mixture
        mean, variance = 0.9 * mean + 0.1, 0.81 * variance + 0.3
        gain = variance / (variance + 0.5)
        mean, variance = mean + gain * (y - mean), (1 - gain) * variance
    assert_allclose([g.mean()[0], g.cov()[0, 0]], [mean, variance], rtol=1e-12)


def test_filtering_with_mixture_noise_matches_reference():
    noise = pxm.GaussianMixture([0.9, 0.1], [0, 0], [0.5, 9])
    g, log_likelihood = pxm.GaussianMixture([1], [0], [2]), 0.0
    for y in [0.5, -0.2, 1.1, 0.7, 1.4, 4]:
        update = g.affine(0.9, 0.1, 0.3).observe(1, y, noise)
        g, log_likelihood = update.mixture, log_likelihood + update.log_z
    assert_matches(
        [g.mean()[0], g.cov()[0, 0], log_likelihood], [1.702318181, 0.8152179814, -10.64059469]
    )


@pytest.mark.parametrize("coordinate", [0, 1])
@pytest.mark.parametrize("noise", [1e-20, 1e20])
def test_observe_is_accurate_for_extreme_noise_variances(coordinate, noise):
    prior = pxm.GaussianMixture([1], [[0, 0]], [[[1, 0.6], [0.6, 1]]])
    posterior = prior.observe(np.eye(2)[coordinate], 0.5, noise).mixture
    assert_matches(posterior.cov()[coordinate, coordinate], noise / (1 + noise))
    assert_matches(posterior.cov()[1 - coordinate, 1 - coordinate], 1 - 0.36 / (1 + noise))
    assert posterior.mean()[coordinate] == pytest.approx(0.5 / (1 + noise), abs=1e-15)


def test_underflowed_weight_is_recovered():
    prior = pxm.GaussianMixture([0.5, 0.5], [-30, 30], [1, 1])
    first = prior.observe(1, 30, 1).mixture
    assert first.weights[0] == 0
    with pytest.warns(pxm.PriorConflictWarning):
        second = first.observe(1, -30, 1).mixture
    assert_matches(second.weights, [0.5, 0.5])


def test_quantiles_are_accurate_for_very_different_variances():
    g = pxm.GaussianMixture([0.5, 0.5], [0, 0], [1e-60, 1e60])
    q = np.array([1e-300, 1e-12, 0.1, 0.3, 0.6, 0.9])
    assert_matches(g.cdf(g.quantile(q)), q)
    assert_matches(g.sf(g.quantile(1 - 2.0**-50)), 2.0**-50)
