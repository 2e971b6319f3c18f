"""Imputation of values that are missing at random, pooling, and the scikit-learn transformer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils import estimator_checks

import proxymix as pxm
from benchmarks import imputation as benchmark
from proxymix.imputation import Censored, NotAtRandom, pool
from proxymix.sklearn import MixtureImputer


def simulate_two_clusters(seed=0):
    return benchmark.simulate_at_random(np.random.default_rng(seed))


def test_pool_matches_rubins_rules():
    pooled = pool([1, 1.2, 0.9, 1.1], [0.04, 0.05, 0.045, 0.055])
    actual = pooled.estimate, pooled.se, pooled.df, pooled.missing_information
    assert_allclose(actual, [1.05, 0.2614064524, 32.2752, 0.3048780488], rtol=1e-9)
    assert_allclose([pooled.low, pooled.high], stats.t(32.2752, 1.05, 0.2614064524).interval(0.95))


def test_pool_applies_small_sample_degrees_of_freedom():
    observed = 11 / 13 * 10 * (1 - 0.3048780488)
    pooled = pool([1, 1.2, 0.9, 1.1], [0.04, 0.05, 0.045, 0.055], df=10)
    assert pooled.df == pytest.approx(32.2752 * observed / (32.2752 + observed))


def test_pool_handles_zero_and_total_missing_information():
    equivalent = pool([2, 2, 2], [4, 4, 4], level=0.9)
    assert_allclose([equivalent.low, equivalent.high], stats.norm(2, 2).interval(0.9))
    assert pool([2, 2], [0, 0]).high == 2
    assert pool([1, 2], [0, 0], df=5).high == np.inf


def test_pool_reads_labelled_vectors_and_covariances():
    estimates = [pd.Series({"a": a, "b": b}) for a, b in [(1, 5), (2, 7), (4, 6)]]
    frame = pool(estimates, [[[1, 0.5], [0.5, 3]]] * 3).to_frame()
    assert frame.se["b"] == pytest.approx(np.sqrt(3 + 4 / 3))
    with pytest.raises(ValueError, match="labels"):
        pool([estimates[0], estimates[1][::-1]], np.ones((2, 2)))


def test_variances_are_matched_to_estimates_by_label():
    estimates = [pd.Series({"a": 1.0, "b": 2.0})] * 2
    variances = pd.Series({"b": 100.0, "a": 4.0})
    covariance = pd.DataFrame([[100, 1], [1, 4]], index=["b", "a"], columns=["b", "a"])
    assert_allclose(pool(estimates, [variances] * 2).se, [2, 10])
    assert_allclose(pool(estimates, [covariance] * 2).se, [2, 10])
    assert_allclose(pool(pd.DataFrame(estimates), pd.DataFrame([variances] * 2)).se, [2, 10])
    assert_allclose(pool(estimates, [pd.Series([4, 100])] * 2).se, [2, 10])


@pytest.mark.parametrize("name", benchmark.SETTINGS)
def test_pooled_standard_errors_are_calibrated(name):
    setting, scores = benchmark.SETTINGS[name], []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        result = pxm.impute(setting.simulate(rng), 8, mechanism=setting.mechanism, rng=rng)
        pooled = setting.estimate(np.array(result.completions))
        scores.append(stats.t.cdf((pooled.estimate - setting.true_value) / pooled.se, pooled.df))
    assert stats.kstest(scores, "uniform").pvalue > 0.001
    assert 0.001 < stats.chi2.cdf(np.square(stats.norm.ppf(scores)).sum(), 25) < 0.999


def test_between_imputation_variance_matches_standard_error():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=200), rng.normal(4, 0.5, 800)]
    y = np.r_[x[:200] + rng.normal(size=200), np.full(800, np.nan)]
    regression = stats.linregress(x[:200] - x[200:].mean(), y[:200])
    tables = np.array(pxm.impute(np.c_[x, y], 200, n_components=1, rng=0).completions)
    means = tables[:, 200:, 1].mean(axis=1)
    assert means.mean() == pytest.approx(regression.intercept, abs=0.08)
    assert means.std() == pytest.approx(regression.intercept_stderr, rel=0.2)


def test_between_imputation_variance_is_unbiased_on_few_rows():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(40):
        x = rng.normal(size=(76, 8))
        x[36:] = [3, *np.zeros(6), np.nan]
        design, new_row = np.c_[np.ones(36), x[:36, :-1]], np.r_[1, x[-1, :-1]]
        residual_variance = np.linalg.lstsq(design, x[:36, -1])[1].item() / (36 - 8)
        leverage = new_row @ np.linalg.solve(design.T @ design, new_row)
        expected = residual_variance * (leverage + 1 / 40)
        tables = np.array(pxm.impute(x, 20, n_components=1, rng=rng).completions)
        ratios.append(tables[:, 36:, -1].mean(axis=1).var(ddof=1) / expected)
    assert np.mean(ratios) == pytest.approx(1, abs=0.17)


def test_residual_variance_is_unbiased_on_few_rows():
    rng, variances = np.random.default_rng(0), []
    for _ in range(30):
        x = rng.normal(size=(80, 8))
        x[40:] = [*np.zeros(7), np.nan]
        tables = np.array(pxm.impute(x, 5, n_components=1, rng=rng).completions)
        variances.append(tables[:, 40:, -1].var(axis=1, ddof=1).mean())
    assert np.mean(variances) == pytest.approx(1, abs=0.15)


def test_clusters_are_found_despite_indicator_columns():
    rng = np.random.default_rng(0)
    x = np.concatenate([simulate_two_clusters(seed) for seed in range(4)])
    kind, rare = rng.integers(2, size=2000), np.zeros(2000)
    rare[np.argsort(x[:, 0])[:120]] = 1
    table = np.c_[x[:, 0], kind, rare, np.ones(2000), x[:, 1] + 2 * kind]
    result = pxm.impute(table, rng=0)
    assert result.mixture.n_components > 1
    y = np.mean(result.completions, axis=0)[:, -1]
    errors = y - 2 * kind - benchmark.SEPARATED.regression(0).mean(x[:, 0])[:, 0]
    for level in (0, 1):
        assert abs(errors[np.isnan(x[:, 1]) & (kind == level)].mean()) < 0.2
    with pytest.warns(pxm.FitWarning, match="drop one level"):
        pxm.impute(np.c_[1 - kind, table], 2, rng=0)


def test_linearly_dependent_columns_are_imputed_exactly():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(200, 2))
    full = np.c_[parts, parts.sum(axis=1)]
    x = np.where(rng.integers(6, size=(200, 1)) == np.arange(3), np.nan, full)
    assert_allclose(pxm.impute(x, 2, rng=0).completions[0], full, atol=0.01)


@pytest.mark.parametrize("kind", ["at random", "censored", "not at random"])
def test_imputation_is_invariant_to_units(kind):
    x = (
        benchmark.simulate_censored(np.random.default_rng(0))
        if kind == "censored"
        else simulate_two_clusters()
    )

    def impute_rescaled(scales, shifts):
        mechanism = {
            "censored": Censored(1, below=shifts[1]),
            "not at random": NotAtRandom(1, 0.3 / scales[1]),
        }.get(kind)
        result = pxm.impute(x * scales + shifts, 3, mechanism=mechanism, rng=0)
        return (np.array(result.completions) - shifts) / scales

    assert_allclose(
        impute_rescaled([1e8, 1e-8], [-1e13, 1e-3]), impute_rescaled([1, 1], [0, 0]), atol=1e-5
    )


def test_data_frame_keeps_labels_dtypes_and_observed_values():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "single": rng.normal(size=120).astype(np.float32),
            "large": 2**60 + rng.integers(2**50, size=120),
            "count": pd.array(rng.poisson(30, 120), dtype="UInt8"),
            "nullable": pd.array(rng.normal(size=120), dtype="Float64"),
            7: rng.random(120) < 0.5,
        },
        index=pd.Index(list("abc") * 40, name="site"),
    )
    for column in (0, 2, 3):
        frame.iloc[rng.random(120) < 0.2, column] = np.nan
    before = frame.copy()
    result = pxm.impute(frame, 3, rng=0)
    pd.testing.assert_frame_equal(frame, before)
    for table in result.completions:
        assert table.notna().all(axis=None)
        assert table["count"].between(5, 60).all()
        pd.testing.assert_frame_equal(table.mask(frame.isna()), frame, check_exact=True)
    assert not result.completions[0].equals(result.completions[1])
    assert result.mean("count").estimate == pytest.approx(30, abs=2)
    stacked = result.stacked()
    assert stacked.index.names == [".imp", ".id"]
    assert stacked["count"].isna().groupby(".imp").any().tolist() == [True, False, False, False]


def test_series_and_arrays_keep_their_type():
    x = simulate_two_clusters()[:100]
    series = pd.Series(x[:, 1], index=np.arange(100)[::-1], name="y")
    filled = pxm.impute(series, 2, rng=0).completions[0]
    pd.testing.assert_series_equal(filled.mask(series.isna()), series)
    assert filled.notna().all()
    assert pxm.impute(x.astype(np.float32), 2, rng=0).completions[0].dtype == np.float32
    expected = pxm.impute(x, 2, rng=0).completions
    masked = np.ma.masked_equal(np.nan_to_num(x, nan=-999), -999)
    for equivalent in (masked, np.where(np.isnan(x), None, x).tolist(), np.asfortranarray(x)):
        assert_allclose(pxm.impute(equivalent, 2, rng=0).completions, expected)


def test_table_without_complete_rows_is_imputed():
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[np.arange(300), np.arange(300) % 3] = x[:5] = np.nan
    tables = np.array(pxm.impute(x, 5, rng=0).completions)
    assert tables[:, np.isnan(x)].std() == pytest.approx(1, abs=0.15)


def test_complete_table_is_copied_with_warning():
    x = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.warns(pxm.FitWarning, match="no missing values") as caught:
        assert_array_equal(pxm.impute(x, 2).completions, [x, x])
    assert caught[0].filename == __file__


def test_unidentified_parameters_warn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    x[:100, 0] = x[100:, 1] = np.nan
    with pytest.warns(pxm.FitWarning, match="never observed in the same row"):
        pxm.impute(x, 2, rng=0)
    x = rng.normal(size=(200, 2))
    x[100:] += [20, np.nan]
    assert pxm.impute(x, 2, rng=0).mixture.n_components == 1
    with pytest.warns(pxm.FitWarning, match=r"observed values in the columns \[1\]"):
        assert pxm.impute(x, 2, n_components=2, rng=0).doubts


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: pxm.impute(x, 1), "`m` must be"),
        (lambda x: pxm.impute(x, 10**9), "the limit is"),
        (lambda x: pxm.impute(np.tile(x, (500, 1)), 10_000), "`m` × rows × columns"),
        (lambda x: pxm.impute(x, n_components=0), "`n_components`"),
        (lambda x: pxm.impute(x, n_components=400), "too few values"),
        (lambda x: pxm.impute(x * [1, np.nan]), r"\[1\] of `data` have too few"),
        (lambda x: pxm.impute(x * np.inf), "infinite"),
        (lambda x: pxm.impute(x * 1e200), "rescale"),
        (lambda x: pxm.impute(x[None]), "`data` has shape"),
        (lambda x: pxm.impute(np.ones((2, 501))), "the limit is 500"),
        (lambda x: pxm.impute(pd.DataFrame(x).assign(kind="a")), r"\['kind'\].*not numeric"),
        (lambda x: pxm.impute(pd.DataFrame(x, columns=["a", "a"])), "rename"),
        (lambda x: pxm.impute(x, 2).pool(np.mean), "`analysis` must return"),
        (lambda x: pool([1], [1]), "m ≥ 2"),
        (lambda x: pool([1, 2], [1]), "`variances` has shape"),
        (lambda x: pool([1, 2], [1, -1]), "negative"),
        (lambda x: pool([1, 2], [1, 1], level=95), "`level`"),
        (lambda x: pool([1, 2], [1, 1], df=0), "`df`"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(simulate_two_clusters())


@pytest.mark.filterwarnings("ignore::proxymix.FitWarning")
def test_imputer_passes_scikit_learn_checks():
    results = estimator_checks.check_estimator(MixtureImputer(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_imputer_predicts_regression_line():
    x = np.array([[0, 1], [1, 1], [2, 4], [3, 4], [4, np.nan], [5, np.nan]])
    assert_allclose(MixtureImputer().fit_transform(x)[4:, 1], [5.5, 6.7], atol=0.1)


def test_imputer_predicts_conditional_means_for_new_patterns():
    imputer = MixtureImputer(random_state=0).set_output(transform="pandas")
    g = imputer.fit(pd.DataFrame(simulate_two_clusters(), columns=["x", "y"])).mixture_
    new = pd.DataFrame({"x": [np.nan, 0.3, np.nan], "y": [1, np.nan, np.nan]}, index=[5, 3, 9])
    filled = imputer.transform(new)
    assert g.n_components == 2
    assert filled.x[5] == pytest.approx(g.condition("y", 1).mean().item())
    assert filled.y[3] == pytest.approx(g.condition("x", 0.3).mean().item())
    assert_allclose(filled.loc[9], g.mean())
