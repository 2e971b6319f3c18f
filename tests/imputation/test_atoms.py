"""Imputation of point masses and discrete columns, against the values that were removed."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import proxymix as pxm
from proxymix.imputation import Censored, NotAtRandom


def simulate_zero_inflated(rng, n=2000, n_columns=1):
    """Return x, and columns that are 0 more often where x is small, and otherwise near 4 + x."""
    x = rng.normal(size=(n, 1))
    is_zero = rng.random((n, n_columns)) > special.expit(x)
    return np.c_[x, np.where(is_zero, 0, 4 + x + rng.normal(size=(n, n_columns)))]


def impute_last_column(full, is_missing, **options):
    """Return the draws (m, n_missing) for the last column where `is_missing`, and the result."""
    data = np.c_[full[:, :-1], np.where(is_missing, np.nan, full[:, -1])]
    result = pxm.impute(data, 10, rng=0, **options)
    return np.array(result.completions)[:, is_missing, -1], result


@pytest.mark.parametrize(
    ("n_columns", "n_components"), [(1, None), (1, 1), (1, 3), (2, None), (6, None)]
)
def test_zero_inflated_columns_keep_their_zeros(n_columns, n_components):
    rng = np.random.default_rng(0)
    full = simulate_zero_inflated(rng, n_columns=n_columns)
    is_missing = rng.random(2000) < special.expit(full[:, 0] - 0.5)
    draws, _ = impute_last_column(full, is_missing, n_components=n_components)
    x, expected = full[is_missing].T[[0, -1]]
    for rows in (x < 0.5, x > 0.5):
        assert np.mean(draws[:, rows] == 0) == pytest.approx(
            special.expit(-x[rows]).mean(), abs=0.06
        )
    assert stats.ks_2samp(draws[draws != 0], expected[expected != 0]).statistic < 0.1


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e3, 1e-3), (0, 1e9)])
def test_top_coded_column_keeps_its_maximum_in_any_units(shift, scale):
    rng = np.random.default_rng(0)
    full = shift + scale * np.minimum(rng.normal(size=(1000, 1)), 0.5)
    draws, _ = impute_last_column(full, rng.random(1000) < 0.3)
    assert np.mean(draws == full.max()) == pytest.approx(stats.norm.sf(0.5), abs=0.05)


def test_point_mass_in_predictor_does_not_prevent_clustering():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(1000) < 0.4, 0, rng.normal(size=1000))
    full = np.c_[x, np.where(x == 0, 5, x) + 0.1 * rng.normal(size=1000)]
    is_missing = rng.random(1000) < 0.3
    draws, _ = impute_last_column(full, is_missing)
    assert np.abs(draws - full[is_missing, 1]).max() < 1


def test_point_mass_is_imputed_when_missing_not_at_random():
    rng = np.random.default_rng(0)
    full = simulate_zero_inflated(rng)
    is_missing = rng.random(2000) < special.expit(0.3 * full[:, 1] - 1)
    draws, _ = impute_last_column(full, is_missing, mechanism=NotAtRandom(1, 0.3))
    assert np.mean(draws == 0) == pytest.approx(np.mean(full[is_missing, 1] == 0), abs=0.05)


def test_point_mass_at_censoring_limit_does_not_absorb_censored_rows():
    full = np.random.default_rng(0).normal(size=(1000, 1)).round(3)
    full[:200] = 1
    with pytest.warns(pxm.FitWarning, match="has atoms at"):
        draws, _ = impute_last_column(full, full[:, 0] > 1, mechanism=Censored(0, above=1))
    assert np.median(draws) > 1.1


def test_matching_keeps_extrapolated_draws_beyond_donors():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=900), np.full(100, 8.0) + rng.normal(size=100)]
    y = np.where(np.arange(1000) < 20, 0, x + 0.3 * rng.normal(size=1000))
    draws, _ = impute_last_column(np.c_[x, y], np.arange(1000) >= 900, n_components=1)
    assert draws.mean() == pytest.approx(8, abs=0.5)


def test_discrete_column_keeps_its_levels_and_their_frequencies():
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=15_000), np.array([-1.0, 0.5, 7.0])
    full = np.c_[x, levels[np.digitize(x + rng.normal(size=15_000), [0, 2])]]
    is_missing = rng.random(15_000) < special.expit(x - 1)
    draws, _ = impute_last_column(full, is_missing)
    assert set(np.unique(draws)) == set(levels)
    for level in levels:
        expected = np.mean(full[is_missing, 1] == level)
        assert np.mean(draws == level) == pytest.approx(expected, abs=0.04)


def test_boolean_column_keeps_its_dtype_and_follows_its_predictor():
    x = np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"x": x, "high": pd.array(x > 0, dtype="boolean")})
    frame.loc[:39, "high"] = pd.NA
    table = pxm.impute(frame, 2, rng=0).completions[0]
    assert table.high.dtype == "boolean"
    assert (table.high == (x > 0))[:40].mean() > 0.85
