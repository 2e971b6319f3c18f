"""Censored values and those missing not at random, against quadrature and direct likelihoods."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import proxymix as pxm
from proxymix._em.missing import IncompleteDataset
from proxymix._transformed.maps import CoordinateMap
from proxymix.imputation import Censored, NotAtRandom, sensitivity
from proxymix.imputation._maps import IDENTITY
from proxymix.imputation._selection_data import SelectedDataset
from tests.helpers.random_mixtures import random_mixture

LINKS = {"logit": special.expit, "probit": special.ndtr}


def make_normal(mean, variance):
    return pxm.GaussianMixture([1], [mean], [variance])


def make_selection(mechanism, g, coordinate_map=IDENTITY):
    return mechanism._make_selection(g.components, coordinate_map, np.array([0.3]))


def compute_moments(selection, mean, sd):
    log_mass, shift, variance = selection.compute_moments(
        np.full((1, 1, 1), mean), np.full((1, 1, 1), sd)
    )
    return np.exp(log_mass.item()), mean + sd * shift.item(), sd**2 * variance.item()


def test_censoring_gives_truncated_normal_moments():
    below = make_selection(Censored(0, below=0.3), make_normal(1, 4))
    assert_allclose(
        compute_moments(below, 1.0, 2.0), [0.3631693488, -1.066475864, 1.176210609], rtol=1e-9
    )
    far = make_selection(Censored(0, above=40), make_normal(0, 1))
    assert compute_moments(far, 0.0, 1.0)[1] == pytest.approx(40.02496885, abs=1e-8)
    between = make_selection(Censored(0, above=2, below=5), make_normal(1, 4))
    assert_allclose(compute_moments(between, 1.0, 2.0)[1:], stats.truncnorm(0.5, 2, 1, 2).stats())


def test_logistic_selection_matches_reference_moments():
    actual = make_selection(NotAtRandom(0, 0.7), make_normal(1, 4))
    selection = replace(actual, thresholds=np.array([[0.5]]))
    assert_allclose(
        compute_moments(selection, 1.0, 2.0), [0.5364248695, 1.947784908, 2.981928842], rtol=1e-7
    )


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("slope", [-10, 0, 0.7])
@pytest.mark.parametrize("is_log_normal", [False, True])
def test_selection_moments_match_quadrature(link, slope, is_log_normal):
    log_map = CoordinateMap(low=0, margin=1e12, location=-1e12 * np.log(1e12), scale=0.5e12)
    mechanism, coordinate_map = NotAtRandom(0, slope, link), log_map if is_log_normal else IDENTITY
    selection = make_selection(mechanism, make_normal(1, 4), coordinate_map)
    z = np.linspace(-19, 21, 20_001)
    y = np.exp(z / 2) if is_log_normal else z
    density = stats.norm(1, 2).pdf(z) * LINKS[link](slope * y - selection.thresholds.item())
    mass, first, second = (integrate.trapezoid(density * z**power, z) for power in range(3))
    assert mass == pytest.approx(0.3, rel=1e-4)
    expected = mass, first / mass, second / mass - (first / mass) ** 2
    assert_allclose(compute_moments(selection, 1.0, 2.0), expected, rtol=2e-3)


def test_intercept_matches_missing_rate():
    g = pxm.GaussianMixture([0.3, 0.7], [-1, 2], [0.25, 1.44])
    assert_allclose(-make_selection(NotAtRandom(0, 0.7), g).thresholds, -1.882019164, atol=2e-8)


@pytest.mark.parametrize("mechanism", [Censored(2, below=0.2), NotAtRandom(2, -1.5)])
def test_joint_draws_match_rejection_sampling(mechanism):
    rng = np.random.default_rng(0)
    g, x = random_mixture(rng, 3, 3), np.tile([[np.nan, 0.5, np.nan], [1, 0, 1]], (4000, 1))
    data = SelectedDataset(x, mechanism=mechanism, column=2)
    draws = data.sample_completion(g.components, rng).x[::2, [0, 2]]
    proposals = g.condition(1, 0.5).sample(100_000, rng)
    if isinstance(mechanism, Censored):
        accepted = proposals[proposals[:, 1] < 0.2]
    else:
        accepted = proposals[
            -1.5 * proposals[:, 1] + rng.logistic(size=100_000)
            > data.make_selection(g.components).thresholds[0, 0]
        ]
    for direction in ([1, 0], [0, 1], [1, -1]):
        assert stats.ks_2samp(draws @ direction, accepted @ direction).pvalue > 0.001


@pytest.mark.parametrize("mechanism", [None, Censored(1, below=-9), NotAtRandom(1, 0.8)])
def test_batched_e_step_matches_separate_e_steps(mechanism):
    rng = np.random.default_rng(0)
    mixtures = [random_mixture(rng, 3, 3) for _ in range(2)]
    x = np.where(rng.random((60, 3)) < 0.3, np.nan, rng.normal(size=(60, 3)))
    data = SelectedDataset(x, mechanism=mechanism, column=1) if mechanism else IncompleteDataset(x)
    weights = 60 * rng.dirichlet(np.ones(60), 2)
    batched, _ = data.with_weights(weights).run_e_step(pxm.mix(mixtures, [0.5, 0.5]).components)
    separate = [
        data.with_weights(w).run_e_step(g.components)[0]
        for w, g in zip(weights, mixtures, strict=True)
    ]
    for name in ("mass", "first", "second"):
        expected = np.concatenate([getattr(each, name) for each in separate])
        assert_allclose(getattr(batched, name), expected, atol=1e-9)


def test_one_censored_component_matches_tobit_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = 0.3 + x + rng.normal(size=2000)
    is_missing = y < 0

    def compute_loss(theta):
        distribution = stats.norm(theta[0] + theta[1] * x, theta[2])
        return -np.where(is_missing, distribution.logcdf(0), distribution.logpdf(y)).sum()

    tobit = optimize.minimize(compute_loss, [0, 1, 1], method="Nelder-Mead")
    result = pxm.impute(
        np.c_[x, np.where(is_missing, np.nan, y)], mechanism=Censored(1, below=0), rng=0
    )
    regression = result.mixture.regression(0)
    actual = (
        regression.mean(0.0).item(),
        regression.slopes.item(),
        np.sqrt(regression.cov(0.0).item()),
    )
    assert_allclose(actual, tobit.x, atol=0.005)
    covariate_log_likelihood = stats.norm(x.mean(), x.std()).logpdf(x).sum()
    assert result.log_likelihood == pytest.approx(covariate_log_likelihood - tobit.fun, abs=0.05)
    assert all((table[is_missing, 1] < 0).all() for table in result.completions)


@pytest.mark.parametrize("kind", ["censored", "logit", "probit"])
def test_moments_are_recovered_with_other_columns_missing_at_random(kind):
    rng = np.random.default_rng(0)
    covariance = [[1, 0.5, 0.3], [0.5, 1, 0.6], [0.3, 0.6, 1]]
    full = rng.multivariate_normal(np.zeros(3), covariance, 5000)
    if kind == "censored":
        mechanism, is_missing = Censored(1, above=0.3), full[:, 1] > 0.3
    else:
        mechanism, is_missing = (
            NotAtRandom(1, 1, kind),
            rng.random(5000) < LINKS[kind](full[:, 1] - 0.5),
        )
    x = np.where(np.c_[rng.random(5000) < 0.2, is_missing, rng.random(5000) < 0.2], np.nan, full)
    result = pxm.impute(x, 5, mechanism=mechanism, rng=0)
    tables = np.concatenate(result.completions)
    assert_allclose(tables.mean(axis=0), full.mean(axis=0), atol=0.04)
    assert_allclose(np.cov(tables.T), np.cov(full.T), atol=0.07)
    assert_allclose(result.mixture.cov(), np.cov(full.T), atol=0.07)


def test_single_censored_column_matches_scipy_fit():
    y = np.random.default_rng(0).normal(5, 2, 1000)
    result = pxm.impute(np.where(y < 4, np.nan, y), mechanism=Censored(0, below=4), rng=0)
    mean, sd = stats.norm.fit(stats.CensoredData(y[y >= 4], left=np.full((y < 4).sum(), 4)))
    assert_allclose(
        [result.mixture.mean()[0], result.mixture.cov().item()], [mean, sd**2], rtol=0.01
    )
    assert result.completions[0].shape == (1000,)


def simulate_detection_limit(distribution, sign, limit=0.6):
    y = distribution.rvs(1000, random_state=0)
    return sign * np.where(y < limit, np.nan, y), y < limit


@pytest.mark.parametrize(
    ("sign", "limits"),
    [(1, {"below": 0.6}), (1, {"below": 0.6, "above": 0}), (-1, {"above": -0.6})],
)
def test_log_normal_beyond_detection_limit_keeps_its_sign_and_distribution(sign, limits):
    distribution = stats.lognorm(1)
    y, is_missing = simulate_detection_limit(distribution, sign)
    result = pxm.impute(y, 10, mechanism=Censored(0, **limits), rng=0)
    draws = sign * np.array(result.completions)[:, is_missing]
    assert 0 < draws.min() < draws.max() < 0.6
    assert np.median(draws) == pytest.approx(distribution.ppf(distribution.cdf(0.6) / 2), rel=0.15)


def test_normal_column_that_crosses_zero_warns_unless_its_range_is_stated():
    distribution = stats.norm(1, 1)
    y, is_missing = simulate_detection_limit(distribution, 1)
    with pytest.warns(pxm.FitWarning, match=r"below 0, but no observed.*bounds=\{0: \(0.0, inf\)"):
        assert pxm.impute(y, mechanism=Censored(0, below=0.6), rng=0).mixture.quality.flagged
    for options in (
        {"mechanism": Censored(0, below=0.6, above=-np.inf)},
        {"mechanism": Censored(0, below=0.6), "bounds": {0: (-np.inf, np.inf)}},
    ):
        negative = np.array(pxm.impute(y, rng=0, **options).completions)[:, is_missing] < 0
        expected = distribution.cdf(0) / distribution.cdf(0.6)
        assert negative.mean() == pytest.approx(expected, abs=0.05)


def simulate_selection(n=600):
    rng = np.random.default_rng(0)
    full = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], n)
    is_missing = rng.random(n) < special.expit(full[:, 1] - 0.5)
    return full, np.c_[full[:, 0], np.where(is_missing, np.nan, full[:, 1])]


def test_sensitivity_spans_missing_at_random_and_true_mean():
    full, x = simulate_selection()
    results = sensitivity(x, 1, [0, 0.5, 1, 1.5], rng=0)
    assert results.index.tolist() == [0, 0.5, 1, 1.5]
    assert results.estimate.is_monotonic_increasing
    assert results.high[0.0] < full[:, 1].mean() < results.high[1.0]
    assert results.low[1.0] < full[:, 1].mean()
    at_random, missing_rate = pxm.impute(x, rng=0), np.isnan(x[:, 1]).mean()
    assert results.estimate[0.0] == pytest.approx(at_random.mean(1).estimate, abs=0.04)
    indicator_entropy = len(x) * stats.bernoulli(missing_rate).entropy()
    assert results.log_likelihood[0.0] == pytest.approx(
        at_random.log_likelihood - indicator_entropy, abs=0.05
    )


def test_default_slopes_are_scale_invariant_for_any_analysis():
    def estimate_means(table):
        return table.mean(axis=0), table.var(axis=0) / len(table)

    _, x = simulate_selection(200)
    reference, scaled = (
        sensitivity(x * c, 1, m=3, analysis=estimate_means, rng=0) for c in (1, 1e6)
    )
    assert reference.index.names == ["slope", "term"]
    assert len(reference) == 10
    assert_allclose(scaled.estimate, 1e6 * reference.estimate, rtol=1e-6)


def test_no_component_diverges_with_the_missing_rows():
    _, x = simulate_selection(200)
    for seed in range(3):
        result = pxm.impute(x, 3, mechanism=NotAtRandom(1, -1.1), rng=seed)
        assert -1 < result.mean(1).estimate < np.nanmean(x[:, 1])


def test_slope_inconsistent_with_data_warns():
    with pytest.warns(pxm.FitWarning) as caught:
        pxm.impute(
            1e4 * simulate_selection(60)[1], 2, mechanism=NotAtRandom(1, 1), n_components=1, rng=0
        )
    assert any("for one unit of 1" in str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Censored(1), "at least one finite"),
        (lambda x: Censored(1, below=0, above=1), "at least one finite"),
        (lambda x: Censored(1, below=np.nan), "`below` contains NaN"),
        (lambda x: Censored(1, below=[0, 1]), "one number"),
        (lambda x: NotAtRandom(1, np.inf), "`slope`"),
        (lambda x: NotAtRandom(1, 1, "cloglog"), "`link`"),
        (lambda x: pxm.impute(x, mechanism=Censored(1, above=-9)), "censored range"),
        (lambda x: pxm.impute(x, mechanism=Censored(0, below=-9)), "no missing values"),
        (lambda x: pxm.impute(x, mechanism=NotAtRandom("y", 1)), r"has the columns \[0, 1\]"),
        (lambda x: pxm.impute(x, mechanism="censored"), "`mechanism` must be"),
        (lambda x: sensitivity(x, 1, []), "`slopes`"),
        (lambda x: sensitivity(x, 1, np.zeros(10**6)), "1 to 1,000"),
    ],
)
def test_invalid_mechanisms_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(simulate_selection(50)[1])
