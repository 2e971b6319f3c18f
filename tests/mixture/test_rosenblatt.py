import numpy as np
import pytest
from scipy import stats

import proxymix as pxm

COVARIANCES = [[[1, 0.8, 0], [0.8, 2, 0.3], [0, 0.3, 1]], np.diag([0.01, 4, 9]), np.eye(3) / 4]
MIXTURE = pxm.GaussianMixture([0.5, 0.3, 0.2], [[0, 0, 0], [1, -3, 2], [30, 5, 5]], COVARIANCES)


def test_to_uniform_equals_conditional_cdfs():
    for x in MIXTURE.sample(5, rng=0):
        expected = [
            MIXTURE.marginal([0]).cdf(x[0]),
            MIXTURE.condition([0], x[:1]).marginal([0]).cdf(x[1]),
            MIXTURE.condition([0, 1], x[:2]).cdf(x[2]),
        ]
        np.testing.assert_allclose(MIXTURE.to_uniform(x), expected, rtol=1e-12)


def test_samples_become_independent_and_uniform():
    u = MIXTURE.to_uniform(MIXTURE.sample(40_000, rng=0))
    counts, _ = np.histogramdd(u, bins=4, range=[(0, 1)] * 3)
    assert stats.chisquare(counts.ravel()).pvalue > 0.001


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_round_trip_keeps_relative_accuracy_in_both_tails(scale):
    g = MIXTURE.affine(scale * np.eye(3))
    levels = [1e-300, 1e-20, 0.3, 0.8, 0.8 + 1e-9, 1 - 1e-13]
    u = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, 3)
    result = g.to_uniform(g.from_uniform(u))
    np.testing.assert_allclose(np.minimum(result, 1 - result), np.minimum(u, 1 - u), rtol=1e-9)


def test_upper_tail_matches_survival_function():
    g = MIXTURE.marginal([1])
    assert g.sf(g.from_uniform(1 - 2.0**-50)) == pytest.approx(2.0**-50, rel=1e-10, abs=0)


def test_result_has_shape_of_argument():
    univariate = pxm.GaussianMixture([1.0], [2.0], [9.0])
    for shape in (), (1,), (4,), (4, 1), (0,):
        x = univariate.from_uniform(np.full(shape, 0.9))
        assert x.shape == univariate.to_uniform(x).shape == shape
        np.testing.assert_allclose(x, stats.norm(2, 3).ppf(0.9))
    assert MIXTURE.from_uniform([0.1, 0.2, 0.3]).shape == (3,)


def test_faces_of_cube_are_finite_and_values_outside_raise():
    assert np.isfinite(MIXTURE.from_uniform([0, 1, 0])).all()
    with pytest.raises(ValueError, match="`u` must lie from 0 to 1"):
        MIXTURE.from_uniform([0.5, 1.5, 0.5])
