"""Statistics of weighted draws, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from proxymix._target import Outputs

PERIOD = 2 * np.pi
ANGLES = (np.arange(20_000) + 0.5) / 20_000 * PERIOD


def make_angle_draws(density):
    """Return a regular grid on (0, 2π), weighted by `density`."""
    weights = density / density.sum()
    return pxm.Draws(ANGLES[:, None], weights, np.log(density), ("phi",), ((0, 0.0, PERIOD),))


@pytest.mark.parametrize("center", [0.1, 1.2, 3.0, 6.2])
def test_angle_statistics_do_not_depend_on_position_of_bounds(center):
    draws = make_angle_draws(stats.vonmises.pdf(ANGLES, 8, center))
    offsets = ANGLES - np.pi
    variance = np.average(offsets**2, weights=np.exp(8 * np.cos(offsets)))
    interval = stats.vonmises.interval(0.95, 8, center)
    assert_allclose(draws.mean(), center, atol=1e-3)
    assert_allclose(draws.cov(), variance, rtol=1e-3)
    assert_allclose(draws.quantile([0.025, 0.975])[:, 0], interval, atol=1e-3)


def test_uniform_angle_keeps_declared_range():
    draws = make_angle_draws(np.random.default_rng(0).exponential(size=len(ANGLES)))
    assert draws.centred_ranges == draws.periodic_ranges
    assert_allclose(draws.mean(), np.pi, atol=0.05)


def test_centred_range_does_not_split_opposite_modes():
    draws = make_angle_draws(np.exp(20 * np.cos(2 * ANGLES)))
    [(_, low, _)] = draws.centred_ranges
    assert low % np.pi == pytest.approx(np.pi / 2, abs=1e-3)


def test_only_affine_outputs_of_angle_stay_periodic():
    outputs = Outputs(
        lambda x: np.c_[np.cos(x), 360 - np.degrees(x), 0 * x, np.inf * x], tuple("abcd")
    )
    draws = make_angle_draws(stats.vonmises.pdf(ANGLES, 8, 0.1)).map_to_outputs(outputs)
    assert_allclose(draws.periodic_ranges, [(1, 0, 360)], atol=1e-9)


def test_resample_refuses_count_beyond_limit():
    with pytest.raises(ValueError, match="the limit is"):
        make_angle_draws(np.ones(len(ANGLES))).resample(10**12)
