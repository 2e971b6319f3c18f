import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import proxymix as pxm


def fit_product(distributions):
    def log_density(x):
        return sum(each.logpdf(column) for each, column in zip(distributions, x.T, strict=True))

    bounds = [each.support() for each in distributions]
    fit = pxm.fit(pxm.Target(log_density, bounds=bounds, vectorized=True), 4, rng=0)
    rng = np.random.default_rng(1)
    x = np.column_stack([each.rvs(10_000, random_state=rng) for each in distributions])
    return fit, x, log_density(x)


def fit_posterior(log_likelihood, prior, **options):
    target = pxm.Target.posterior(log_likelihood, prior, vectorized=True, **options)
    return pxm.fit(target, 4, rng=0)


@pytest.fixture(scope="module")
def beta_fit():
    return fit_product([stats.beta(1, 3), stats.beta(4, 2), stats.beta(2, 5)])


def test_bounded_product_has_small_kl_and_no_mass_outside(beta_fit):
    fit, x, log_f = beta_fit
    t = fit.transformed_mixture
    assert np.mean(log_f - t.logpdf(x)) < 0.005 < np.mean(log_f - fit.mixture.logpdf(x))
    assert t.quality.kl < 0.005
    samples = t.sample(10_000, rng=0)
    assert ((samples > 0) & (samples < 1)).all()


def test_cusps_and_skew_have_small_kl_in_any_units():
    fit, x, log_f = fit_product([stats.laplace(3e-8, 1e-8), stats.loggamma(1, scale=1e8)])
    assert np.mean(log_f - fit.transformed_mixture.logpdf(x)) < 0.003


def test_size_is_not_limited_by_requested_component_count():
    target = pxm.targets.banana()
    t, x = pxm.fit(target, 1, rng=0).transformed_mixture, target.sample(10_000, rng=0)
    log_f = stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1], (x[:, 0] ** 2 - 1) / 2)
    assert np.mean(log_f - t.logpdf(x)) < 0.01


def test_student_t_has_polynomial_tail():
    t = fit_product([stats.t(3)])[0].transformed_mixture
    assert t.sf(100) == pytest.approx(stats.t(3).sf(100), rel=0.5)


def test_constrained_target_is_no_worse_than_plain_mixture():
    fit = fit_posterior(lambda x: np.where(x[:, 0] < x[:, 1], 0, -np.inf), [stats.norm()] * 2)
    x = np.sort(np.random.default_rng(0).normal(size=(10_000, 2)))
    assert np.mean(fit.transformed_mixture.logpdf(x) - fit.mixture.logpdf(x)) > -0.002
    assert fit.transformed_mixture.quality.outside == pytest.approx(fit.outside)


def test_angle_is_smooth_across_its_bounds_and_serves_as_prior():
    fit = fit_posterior(lambda x: 4 * np.cos(x[:, 0]), [stats.uniform(0, 2 * np.pi)], periodic=[0])
    t, expected, x = fit.transformed_mixture, stats.vonmises(4), np.linspace(-1, 1, 9)
    np.testing.assert_allclose(t.pdf(x), expected.pdf(x), rtol=0.02)
    assert t.cdf(1.0) == pytest.approx(expected.cdf(1) - 0.5, abs=0.005)
    target = pxm.Target.posterior(len, t)
    assert target.periodic.all()
    assert target.prior.logpdf(np.array([[6.0]])) == pytest.approx(t.logpdf(6.0))


def test_sequential_evidence_is_exact_for_bounded_skewed_parameters():
    def make_binomial(k, n):
        return lambda p: np.log(p) @ k + np.log1p(-p) @ (n - k)

    first_counts, second_counts = np.array([0, 18]), np.array([0, 29])
    first = fit_posterior(make_binomial(first_counts, 20), [stats.uniform()] * 2)
    total = first_counts + second_counts
    expected = special.betaln(1 + total, 51 - total).sum()
    second = fit_posterior(make_binomial(second_counts, 30), first)
    se = np.hypot(first.evidence.se, second.evidence.se)
    assert first.evidence.log_z + second.evidence.log_z == pytest.approx(expected, abs=3 * se)


def test_prior_is_renormalised_within_narrower_bounds(beta_fit):
    t = beta_fit[0].transformed_mixture
    prior = pxm.Target.posterior(len, t, bounds=[(0.1, 2), (0, 1), (-1, 0.3)]).prior
    assert prior.mass == pytest.approx(stats.beta(1, 3).sf(0.1) * stats.beta(2, 5).cdf(0.3), 0.02)
    x = np.array([[0.2, 0.7, 1e-3], [0.5, 0.5, 0.25]])
    steps = 1e-8 * np.eye(3)
    expected = (t.logpdf(x[:, None] + steps) - t.logpdf(x[:, None] - steps)) / 2e-8
    np.testing.assert_allclose(prior.gradient(x), expected, rtol=1e-4)


def test_result_is_same_after_saving_and_pickling(beta_fit, tmp_path):
    fit, x, _ = beta_fit
    pxm.save(fit, tmp_path / "fit.npz")
    pxm.save(fit.transformed_mixture, tmp_path / "mixture.json")
    for copy in (
        pxm.load(tmp_path / "fit.npz").transformed_mixture,
        pxm.load(tmp_path / "mixture.json"),
        pickle.loads(pickle.dumps(fit)).transformed_mixture,
    ):
        np.testing.assert_array_equal(copy.logpdf(x), fit.transformed_mixture.logpdf(x))


def test_version_1_file_has_transformed_mixture():
    fit = pxm.load(Path(__file__).parents[1] / "data" / "target_fit_v1.json")
    x, weights = fit.draws.points, fit.draws.weights
    assert weights @ (fit.transformed_mixture.logpdf(x) - fit.mixture.logpdf(x)) > -0.002


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_expectation_interval_covers_where_mixture_is_wrong(level):
    """One Gaussian is far from a gamma, so an interval for sampling error alone would miss."""
    gamma = stats.gamma(3)
    target = pxm.Target(lambda x: gamma.logpdf(x[:, 0]), bounds=[(0, np.inf)], vectorized=True)
    fit = pxm.fit(target, n_components=1, rng=0)
    for function, expected in [
        (lambda p: p[:, 0] > 8, gamma.sf(8)),
        (lambda p: p[:, 0] < 3, gamma.cdf(3)),
        (lambda p: np.log(p["x0"]), special.digamma(3)),
        (lambda p: p[:, 0] ** 3, 60),
    ]:
        interval = fit.bound_expectation(function, level, rng=0)
        assert interval.low < expected < interval.high
        assert interval.value != pytest.approx(expected, rel=0.01)


def test_expectation_interval_is_narrow_and_calibrated_for_matched_moments():
    target = pxm.Target(lambda x: -np.sum(x**4, axis=1) / 4, dim=1, vectorized=True)
    expected, n_covered = 2 * special.gamma(0.75) / special.gamma(0.25), 0
    for seed in range(10):
        interval = pxm.fit(target, 1, rng=seed).bound_expectation(lambda p: p[:, 0] ** 2, rng=seed)
        assert interval.high - interval.low < 0.15
        n_covered += interval.low < expected < interval.high
    assert n_covered >= 9
