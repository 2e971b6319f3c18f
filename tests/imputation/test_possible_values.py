"""Imputation of bounded, skewed and whole-numbered columns, against their true distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import proxymix as pxm
from benchmarks.imputation import SEPARATED, SKEWED_SETTINGS, mask_last_column, simulate_copula
from proxymix.imputation import Censored, NotAtRandom, sensitivity

DISTRIBUTIONS = {
    "income": stats.lognorm(0.8, scale=3e4),
    "count": stats.nbinom(2, 0.3),
    "proportion": stats.beta(0.8, 1.5),
    "percentage": stats.beta(3, 1, scale=100),
    "binary": stats.bernoulli(0.3),
}


def remove_values(table, kind, rng):
    """Return the mask of the missing values of the last column, and their mechanism."""
    x, y = table.T
    if kind == "censored":
        limit = np.quantile(y, 0.25)
        return y < limit, Censored(1, below=limit)
    if kind == "at random":
        return rng.random(len(y)) < special.expit(-x - 0.5), None
    slope = -0.8 / y.std()
    return rng.random(len(y)) < special.expit(slope * (y - y.mean()) - 0.5), NotAtRandom(1, slope)


def assert_possible(draws, distribution):
    density = distribution.pmf if hasattr(distribution, "pmf") else distribution.pdf
    assert (density(draws) > 0).all()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name in DISTRIBUTIONS
        for kind in ("at random", "not at random", "censored")
        if (name, kind) != ("binary", "censored")
    ],
)
def test_draws_are_possible_and_match_the_removed_values(name, kind):
    rng = np.random.default_rng(0)
    table = simulate_copula(DISTRIBUTIONS[name], rng, 1000)
    is_missing, mechanism = remove_values(table, kind, rng)
    result = pxm.impute(mask_last_column(table, is_missing), 5, mechanism=mechanism, rng=0)
    draws = np.array(result.completions)[:, is_missing, 1].ravel()
    assert_possible(draws, DISTRIBUTIONS[name])
    expected = table[is_missing, 1]
    assert draws.mean() == pytest.approx(expected.mean(), abs=0.2 * table[:, 1].std())
    if kind != "censored":  # The data do not determine the shape within a censored range.
        assert stats.ks_2samp(draws, expected).statistic < 0.13


def test_sensitivity_analyses_only_possible_values():
    rng, distribution = np.random.default_rng(0), DISTRIBUTIONS["count"]
    data = mask_last_column(simulate_copula(distribution, rng, 150), rng.random(150) < 0.3)

    def estimate_mean(table):
        assert_possible(table[:, 1], distribution)
        assert table[:, 1].max() <= 30
        return table[:, 1].mean(), table[:, 1].var() / len(table)

    results = sensitivity(
        data, 1, [-0.3, 0.3], 3, analysis=estimate_mean, bounds={1: (0, 30)}, rng=0
    )
    assert results.estimate.is_monotonic_increasing


def test_interval_for_censored_log_normal_mean_covers():
    setting, scores = SKEWED_SETTINGS["Log-normal, censored"], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        pooled = pxm.impute(setting.simulate(rng), 8, mechanism=setting.mechanism, rng=rng).mean(1)
        scores.append((pooled.estimate - setting.true_value) / pooled.se)
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.6


@pytest.mark.parametrize(
    "distribution",
    [stats.lognorm(1), stats.gamma(2), stats.weibull_min(0.8), stats.lognorm(0.7, loc=10)],
)
def test_censored_tail_is_extrapolated(distribution):
    y, limit = distribution.ppf((np.arange(2000) + 0.5) / 2000), distribution.ppf(0.8)
    result = pxm.impute(np.where(y > limit, np.nan, y), mechanism=Censored(0, above=limit), rng=0)
    excess = np.array(result.completions)[:, y > limit] - limit
    expected = distribution.ppf([0.9, 0.98]) - limit
    assert_allclose(np.quantile(excess, [0.5, 0.9]), expected, rtol=0.15)
    assert result.transformed_mixture.sf(limit) == pytest.approx(0.2, abs=0.01)


def test_log_likelihood_is_in_the_original_coordinates():
    y = stats.lognorm(1).ppf((np.arange(300) + 0.5) / 300)
    result = pxm.impute(np.r_[y, np.nan], 2, rng=0)
    expected = stats.lognorm(np.log(y).std()).logpdf(y).sum()
    assert result.log_likelihood == pytest.approx(expected, abs=0.1)
    assert result.mixture.mean().item() == pytest.approx(y.mean(), rel=0.01)


def test_zero_inflated_income_keeps_exact_zeros_and_its_tail():
    rng = np.random.default_rng(0)
    table = simulate_copula(DISTRIBUTIONS["income"], rng, 1500)
    table[rng.random(1500) < 0.3, 1] = 0
    is_missing = rng.random(1500) < 0.4
    result = pxm.impute(mask_last_column(table, is_missing), 5, rng=0)
    draws = np.array(result.completions)[:, is_missing, 1]
    assert np.mean(draws == 0) == pytest.approx(0.3, abs=0.05)
    assert stats.kstest(draws[draws != 0], DISTRIBUTIONS["income"].cdf).statistic < 0.06


def test_linear_relation_to_skewed_predictor_is_preserved():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=600)
    data = mask_last_column(np.c_[x, 5 + x + rng.normal(size=600)], rng.random(600) < 0.5)
    tables = pxm.impute(data, 5, rng=0).completions
    assert_allclose(np.polyfit(*np.concatenate(tables).T, 1), [1, 5], atol=0.15)


def test_positive_clusters_get_no_map():
    rng = np.random.default_rng(0)
    table = SEPARATED.sample(600, rng) + 6
    data = mask_last_column(table, rng.random(600) < special.expit(table[:, 0] - 6))
    model = pxm.impute(data, 2, rng=0).transformed_mixture
    assert model.n_components == 2
    assert model.maps[1].is_affine


@pytest.mark.parametrize(("first_missing", "limit"), [(6, 5), (5, 5), (5, 4.5)])
def test_censored_counts_start_at_the_first_unobserved_value(first_missing, limit):
    y = np.random.default_rng(0).poisson(4, 400)
    data = np.where(y >= first_missing, np.nan, y)
    result = pxm.impute(data, 3, mechanism=Censored(0, above=limit), rng=0)
    assert np.array(result.completions)[:, y >= first_missing].min() == first_missing


def test_censored_binary_column_stays_binary():
    x = np.random.default_rng(0).normal(size=100)
    data = np.c_[x, np.where(x > 0.5, np.nan, 0)]
    result = pxm.impute(data, 3, mechanism=Censored(1, above=0), rng=0)
    assert (np.array(result.completions)[..., 1] == (x > 0.5)).all()


def test_no_component_collapses_on_the_zeros_of_a_count():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        table = simulate_copula(stats.geom(0.2, loc=-1), rng)
        data = mask_last_column(table, rng.random(300) < special.expit(table[:, 0] - 0.5))
        assert pxm.impute(data, 2, rng=rng).mixture.covariances[:, 1, 1].min() > 0.01


def test_stated_bounds_hold_for_a_labelled_column():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"correlation": rng.uniform(-1, 1, 200), "x": rng.normal(size=200)})
    frame.loc[:80, "correlation"] = np.nan
    result = pxm.impute(frame, bounds={"correlation": (-1, 1)}, rng=0)
    assert all(table.correlation.abs().max() < 1 for table in result.completions)


def test_extrapolation_across_an_inferred_bound_warns_and_is_kept():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(4, 1, 200), rng.normal(-3, 1, 50)]
    data = mask_last_column(np.c_[x, x + 0.1 * rng.normal(size=250)], x < 0.5)
    with pytest.warns(pxm.FitWarning, match="They are imputed there"):
        result = pxm.impute(data, 3, rng=0)
    assert_allclose(result.completions[0][:, 1], x, atol=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, 1)}, "`bounds` must be a dict"),
        ({"bounds": {"y": (0, 1)}}, "A key of `bounds` is 'y'"),
        ({"bounds": {0: (9, 0)}}, "with low < high"),
        ({"bounds": {0: (0, np.nan)}}, "NaN"),
        ({"bounds": {0: (2, 9)}}, "1 observed values lie outside"),
        ({"bounds": {0: (0, 4)}, "mechanism": Censored(0, above=5)}, "outside the `bounds`"),
    ],
)
def test_invalid_bounds_raise(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pxm.impute([1.5, 2.5, 3.5, np.nan], **options)
