"""The blocked log-density and the EM step, against plain formulas and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture as SklearnMixture

import proxymix as pxm
from proxymix._em import compute_sufficient_statistics, run_em_step
from proxymix._em.data import Dataset
from proxymix._numerics import kalman, linalg
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_moments
from tests.helpers.random_mixtures import random_mixture, scipy_log_terms

SIZES = [
    (1, 1, 1),
    (3, 2, 40),
    (2, 8, 25_000),
    (10, 2, 7000),
    (10, 12, 4000),
    (33, 12, 1100),
    (60, 3, 4500),
]


def shift_means(g, shifts):
    return pxm.GaussianMixture(g.weights, g.means + shifts, g.covariances)


@pytest.mark.parametrize(("dim", "size", "n"), SIZES)
@pytest.mark.parametrize("distance", [0, 100, 1e9])
def test_density_and_statistics_match_the_formulas(dim, size, n, distance):
    rng = np.random.default_rng(0)
    g = shift_means(random_mixture(rng, dim, size), distance * (1 + np.eye(size, 1)))
    x, weights = g.sample(n, rng), rng.normal(size=n)
    log_terms = scipy_log_terms(g, x)
    log_density = logsumexp(log_terms, axis=0)
    assert_allclose(g.components.log_terms(x), log_terms, rtol=1e-10)
    assert_allclose(g.logpdf(x), log_density, rtol=1e-10)

    responsibilities, offsets = weights * np.exp(log_terms - log_density), x - g.means[:, None]
    weighted, actual = (
        responsibilities[:, :, None] * offsets,
        compute_sufficient_statistics(g.components, x, weights),
    )
    assert_allclose(actual.mass, responsibilities.sum(axis=1), atol=1e-11 * n)
    assert_allclose(actual.first, weighted.sum(axis=1), atol=1e-11 * n)
    assert_allclose(actual.second, weighted.mT @ offsets, atol=1e-11 * n)
    assert actual.log_likelihood == pytest.approx(weights @ log_density, abs=1e-11 * n)


def test_narrow_correlated_component_is_accurate():
    rng = np.random.default_rng(0)
    factors = np.array([[[1, 0], [1, 1e-7]]] + 3 * [np.eye(2)])
    g = Components(np.full(4, 0.25), np.zeros((4, 2)), factors)
    z = rng.normal(size=(5000, 2))
    assert_allclose(g.squared_distances(z @ factors[0].T)[0], (z**2).sum(axis=1), atol=1e-7)


@pytest.mark.parametrize(("dim", "size"), [(2, 1), (2, 8), (40, 2)])
@pytest.mark.parametrize("tail", [0, 0.1])
def test_distant_points_do_not_affect_their_block(dim, size, tail):
    rng = np.random.default_rng(0)
    g = random_mixture(rng, dim, size)
    x = g.sample(3000, rng)
    far = np.outer([1e100, 1e200, np.inf], rng.normal(size=dim))
    actual = g.components.logpdf(np.vstack([far, x]), tail)
    assert_allclose(actual[3:], g.components.logpdf(x, tail), rtol=1e-12)
    assert_allclose(actual[0], g.components.logpdf(far[:1], tail), rtol=1e-12)
    assert np.isfinite(actual[0])
    assert_array_equal(actual[1:3], -np.inf)


@pytest.mark.parametrize("n", [10, 5000])
@pytest.mark.parametrize("tail", [0.2, 1.0])
def test_tail_components_match_student_t(n, tail):
    rng = np.random.default_rng(0)
    g, x = random_mixture(rng, 3, 4), rng.standard_cauchy((n, 3))
    copies = [
        stats.multivariate_t(m, c, df=4).pdf(x) for m, c in zip(g.means, g.covariances, strict=True)
    ]
    expected = (1 - tail) * g.pdf(x) + tail * (g.weights @ copies)
    assert_allclose(g.components.logpdf(x, tail), np.log(expected), rtol=1e-11)


@pytest.mark.parametrize("tail", [0, 0.3])
def test_mapped_uniform_points_follow_the_density(tail):
    rng = np.random.default_rng(0)
    g, direction = random_mixture(rng, 2, 3), np.array([0.6, -0.8])
    projection = g.affine(direction)
    samples = (
        g.components.map_from_uniform(stats.qmc.Sobol(4, rng=rng).random(2**15), tail) @ direction
    )
    grid = np.linspace(-10, 10, 21)
    heavy = projection.weights @ stats.t(
        4, projection.means, np.sqrt(projection.covariances[:, 0])
    ).cdf(grid)
    expected = (1 - tail) * projection.cdf(grid) + tail * heavy
    assert_allclose((samples[:, None] <= grid).mean(axis=0), expected, atol=3e-3)


def test_cube_corners_map_to_finite_points_of_weighted_components():
    g = Components(np.array([0, 1.0, 0]), np.array([[-1e9], [0], [1e9]]), np.ones((3, 1, 1)))
    assert (
        np.abs(g.map_from_uniform(np.array([[0.0, 0, 0], [1, 1, 1], [1, 0, 0]]), 0.1)).max() < 1e6
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dim", [2, 10, 40])
def test_em_steps_match_scikit_learn_with_weights_as_repeats(dim):
    rng = np.random.default_rng(0)
    truth, repeats = random_mixture(rng, dim, 4), rng.integers(0, 3, 3000)
    x, start = truth.sample(3000, rng), shift_means(truth, 0.2)
    reference = SklearnMixture(
        4, reg_covar=0, tol=0, max_iter=3, init_params="random", random_state=0
    )
    reference.set_params(
        weights_init=start.weights,
        means_init=start.means,
        precisions_init=np.linalg.inv(start.covariances),
    )
    reference.fit(np.repeat(x, repeats, axis=0))
    g = start.components
    for _ in range(3):
        g, _ = run_em_step(g, x, repeats.astype(float))
    assert_allclose(g.weights, reference.weights_, atol=1e-10)
    assert_allclose(g.means, reference.means_, atol=1e-10)
    assert_allclose(g.covariances, reference.covariances_, atol=1e-10)


@pytest.mark.parametrize("n", [100, 5000])
def test_em_step_is_scale_invariant(n):
    rng, units = np.random.default_rng(0), np.array([1e-30, 1, 1e30])
    g = random_mixture(rng, 3, 4)
    x, ridge = g.sample(n, rng), np.full(3, 0.01)
    plain, _ = run_em_step(g.components, x, ridge=ridge)
    scaled, _ = run_em_step(g.affine(np.diag(units)).components, x * units, ridge=ridge * units**2)
    assert_allclose(scaled.means / units, plain.means, atol=1e-11)
    assert_allclose(scaled.factors / units[:, None], plain.factors, atol=1e-11)


def test_empty_component_keeps_its_parameters():
    start = pxm.GaussianMixture([0.5, 0.5], [0, 1e6], [1, 3]).components
    g, x = start, np.array([[1.0], [3.0]])
    for _ in range(2):
        g, _ = run_em_step(g, x, ridge=0.5)
    assert_array_equal(g.weights, [1, 0])
    assert_allclose(g.means.ravel(), [2, 1e6])
    assert_allclose(g.covariances.ravel(), [1.5, 3])


@pytest.mark.parametrize("copies", [7, 2000])
def test_collapse_onto_repeated_rows_stays_finite(copies):
    corners = np.array([[0.0, 0], [1, 0], [0, 1]])
    g = Components.from_covariances(
        np.full(3, 1 / 3), corners + 0.1, np.array(3 * [0.1 * np.eye(2)])
    )
    for _ in range(100):
        g, statistics = run_em_step(g, np.repeat(corners, copies, axis=0))
    assert np.isfinite(statistics.log_likelihood)
    assert_allclose(g.weights, 1 / 3)
    assert_allclose(g.means, corners, atol=1e-12)


def test_jitter_is_relative_to_each_variance():
    units = np.array([1e-20, 1e20])
    singular = np.outer(units, units)
    factor = linalg.jittered_cholesky(singular)
    assert factor[1, 1] > 0
    assert_allclose(factor @ factor.T, singular, rtol=1e-13)


def test_weighted_moments_are_accurate_after_a_large_shift():
    x, weights = 1e9 + np.array([[0.0], [1], [2], [10]]), 1e-12 * np.array([1, 2, 3, 0])
    mean, covariance = weighted_moments(x, weights)
    assert_allclose([mean[0], covariance[0, 0]], [1e9 + 4 / 3, 5 / 9], rtol=1e-12)


def test_one_factorisation_conditions_many_rows():
    rng = np.random.default_rng(0)
    g, rows = random_mixture(rng, 3, 2), rng.normal(size=(5, 2))
    conditional = kalman.condition_on_coordinates(
        g.means, g.components.factors, np.array([2, 0]), np.array([1])
    )
    means, _, _ = conditional.condition(rows[:, None])
    assert_allclose(means, [g.condition([2, 0], row).means for row in rows])


@pytest.mark.parametrize(("dim", "size"), [(2, 8), (10, 2), (40, 2)])
@pytest.mark.parametrize("distance", [0, 30, 1e9])
def test_float32_statistics_have_five_digits_at_any_scale(dim, size, distance):
    rng, units = np.random.default_rng(0), np.geomspace(1e-60, 1e60, dim)
    g = shift_means(random_mixture(rng, dim, size), 1e6 + distance * np.eye(size, 1))
    x, weights = g.sample(6000, rng), rng.random(6000)
    exact = compute_sufficient_statistics(g.components, x, weights)
    actual, _ = (
        Dataset(x * units, weights).to_float32().run_e_step(g.affine(np.diag(units)).components)
    )
    tolerance = 6000 * (1e-5 if distance < 1e9 else 1e-6)
    assert_allclose(actual.mass, exact.mass, atol=tolerance)
    assert_allclose(actual.first / units, exact.first, atol=tolerance)
    assert_allclose(actual.second / np.outer(units, units), exact.second, atol=tolerance)
    assert actual.log_likelihood == pytest.approx(exact.log_likelihood, abs=10 * tolerance)


@pytest.mark.parametrize("distance", [0, 1e9])
def test_diagonal_components_need_no_cross_terms(distance):
    rng = np.random.default_rng(0)
    means, variances = (
        rng.normal(size=(3, 60)) + distance * np.eye(3, 1),
        1 + rng.random((3, 1, 60)),
    )
    g = pxm.GaussianMixture([0.2, 0.3, 0.5], means, variances * np.eye(60))
    x = g.sample(2000, rng)
    assert_allclose(g.logpdf(x), logsumexp(scipy_log_terms(g, x), axis=0), rtol=1e-10)
    actual, exact = (
        compute_sufficient_statistics(g.components.pack(), x),
        compute_sufficient_statistics(g.components, x),
    )
    assert_allclose(actual.first, exact.first, atol=1e-8)
    assert_allclose(linalg.diagonal(actual.second), linalg.diagonal(exact.second))


@pytest.mark.parametrize("count", [1, 500])
def test_invert_lower_inverts_small_and_large_batches(count):
    rng = np.random.default_rng(0)
    factors = np.tril(rng.normal(size=(count, 2, 9, 9)), -1) + 2 * np.eye(9)
    assert_allclose(linalg.invert_lower(factors), np.linalg.inv(factors), atol=1e-12)
