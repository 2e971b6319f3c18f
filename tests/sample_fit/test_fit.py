"""The interface and the result of a fit to samples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr, softmax
from sklearn.datasets import load_iris
from threadpoolctl import threadpool_limits

import proxymix as pxm
from tests.helpers.random_mixtures import random_mixture, scipy_log_terms
from tests.helpers.sample_tables import (
    assert_mixtures_close,
)


def test_small_variances_keep_their_precision():
    g = pxm.fit(np.float32(30_000 + np.repeat([-0.5, -0.25, 0, 0.25, 0.5], 200)), 1).mixture
    assert_allclose([g.mean()[0], g.cov()[0, 0]], [30_000, 0.125], rtol=1e-9)
    assert pxm.fit(1e-9 * np.arange(-2, 3), 1).mixture.logpdf(0) == pytest.approx(19.4578, abs=1e-4)


@pytest.mark.parametrize(("n", "size"), [(400, 3), (400, None), (30_000, 3)])
@pytest.mark.parametrize("covariance", ["full", "diag", "tied"])
def test_fit_is_equivariant_to_column_units(n, size, covariance):
    rng, units = np.random.default_rng(1), np.array([1e-40, 1, 1e40])
    x = random_mixture(rng, 3, 3).sample(n, rng)
    plain = pxm.fit(x, size, covariance=covariance, rng=0).mixture
    scaled = pxm.fit((x + 1e3) * units, size, covariance=covariance, rng=0).mixture
    assert_mixtures_close(scaled.affine(np.diag(1 / units), -1e3).canonical(), plain, 1e-4)


def test_bic_and_icl_match_their_formulas():
    x = pxm.targets.mixture().sample(500, 0)
    fit = pxm.fit(x, 3, rng=0)
    entropy = entr(softmax(scipy_log_terms(fit.mixture, x), axis=0)).sum()
    assert fit.bic == pytest.approx(17 * np.log(500) - 2 * fit.mixture.logpdf(x).sum())
    assert fit.icl == pytest.approx(fit.bic + 2 * entropy)


def test_too_few_distinct_rows_raise_or_flag():
    x = np.repeat([[0, 0], [1, 0], [0, 1]], 100, axis=0)
    with pytest.raises(ValueError, match="3 distinct rows"):
        pxm.fit(x, 5)
    with pytest.warns(pxm.FitWarning, match="3 of 3 components collapsed"):
        fit = pxm.fit(x, 3, rng=0)
    assert_allclose(fit.mixture.weights, 1 / 3)
    assert fit.mixture.quality.flagged


@pytest.mark.parametrize("size", [1, 2, None])
def test_constant_and_dependent_columns_are_flagged(size):
    t = np.arange(100)
    x = pd.DataFrame(
        {"t": t, "c": 7, "u": 2 * t + 1, "free": np.random.default_rng(0).normal(size=100)}
    )
    with pytest.warns(pxm.FitWarning, match=r"\['t', 'c', 'u'\]"):
        fit = pxm.fit(x, size, rng=0)
    assert_allclose(fit.mixture.mean()[:3], [49.5, 7, 100])
    assert fit.mixture.cov()[0, 0] == pytest.approx(833.25)
    assert np.isfinite(fit.mixture.logpdf(x)).all()
    assert "collapsed" in fit.summary()


@pytest.mark.parametrize("distance", [1e6, 1e100])
def test_extreme_outlier_is_flagged(distance):
    x = np.r_[pxm.targets.mixture().sample(20_000, 0), [[distance, -distance]]]
    with pytest.warns(pxm.FitWarning, match="collapsed"):
        fit = pxm.fit(x, 3, rng=0)
    assert fit.log_likelihood == pytest.approx(fit.mixture.logpdf(x).sum(), rel=1e-3)


def test_frames_masks_and_memory_maps_are_read(tmp_path):
    x = np.random.default_rng(0).integers(0, 99, size=(50, 2))
    incomplete = np.where(np.eye(50, 2), np.nan, x)
    expected = pxm.fit(incomplete, 1).mixture
    from_frame = pxm.fit(pd.DataFrame(incomplete, columns=["a", "b"]).astype("Int64"), 1).mixture
    assert from_frame.names == ("a", "b")
    assert_mixtures_close(from_frame, expected, 1e-12)
    assert_mixtures_close(pxm.fit(np.ma.array(x, mask=np.eye(50, 2)), 1).mixture, expected, 1e-12)
    large = pxm.targets.mixture().sample(30_000, 0).astype(np.float32)
    np.save(tmp_path / "x.npy", large)
    mapped = pxm.fit(np.load(tmp_path / "x.npy", mmap_mode="r"), 3, rng=0)
    assert_mixtures_close(mapped.mixture, pxm.fit(large.astype(float), 3, rng=0).mixture, 1e-9)


def test_thread_count_does_not_change_the_result():
    x, fits = pxm.targets.mixture().sample(200_000, 0), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            fits.append(pxm.fit(x, 3, rng=0).mixture)
    assert_mixtures_close(*fits, 0)


@pytest.mark.parametrize(
    ("samples", "keywords", "message"),
    [
        ([1, 2, 3], {"weights": [1, -1, 1]}, "`weights` must be positive"),
        ([1, 2, 3], {"weights": [0, 0, 0]}, "not all zero"),
        ([1, 2, 3], {"weights": [1, np.nan, 1]}, "NaN"),
        ([1, 2, 3], {"weights": [1, 1]}, r"expected \(3,\)"),
        ([1, 2, 3], {"n_components": 0}, "`n_components`"),
        ([1, 2, 3], {"n_components": 1.5}, "`n_components`"),
        ([1, 2, 3], {"covariance": "diagonal"}, "`covariance`"),
        (np.eye(3), {"covariance": 3}, "below the dimension"),
        ([1, np.inf, 3], {}, "inf in column 0"),
        ([1e-170, 2e-170, 4e-170], {}, "rescale"),
        ([[1, np.nan], [2, np.nan]], {}, r"columns \[1\] .* no values"),
        (np.zeros((2, 3, 4)), {}, "reshape"),
        (np.zeros((2, 5000)), {}, "one point per row"),
        ([], {}, "shape"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), {}, r"columns \['b'\]"),
        (pd.DataFrame({"a": pd.to_datetime(["2020", "2021"])}), {}, r"columns \['a'\]"),
    ],
)
def test_invalid_input_raises_with_its_cause(samples, keywords, message):
    with pytest.raises(ValueError, match=message):
        pxm.fit(samples, **keywords)


@pytest.mark.parametrize("name", ["fit.json", "fit.npz"])
def test_fit_round_trips_through_a_file(tmp_path, name):
    fit = pxm.fit(load_iris(as_frame=True).data, rng=0)
    pxm.save(fit, tmp_path / name)
    loaded = pxm.load(tmp_path / name)
    assert (loaded.summary(), loaded.sizes) == (fit.summary(), fit.sizes)
    assert_mixtures_close(loaded.mixture, fit.mixture, 0)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_matched_moments_are_exact(size):
    g = random_mixture(np.random.default_rng(0), 3)
    matched = pxm.match_moments(g.mean(), g.cov(), size)
    assert len(np.unique(matched.means, axis=0)) == size
    assert_allclose(matched.mean(), g.mean())
    assert_allclose(matched.cov(), g.cov())
