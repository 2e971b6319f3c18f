import numpy as np
import pytest
from scipy import integrate, stats

import proxymix as pxm
from proxymix._transformed.maps import CoordinateMap

MAPS = (
    CoordinateMap(0.0, 2.0, margin=0.7, location=1.0, shapes=(2.0, 5.0)),
    CoordinateMap(shapes=(1.5, 1.5), heavy_tails=True),
    CoordinateMap(2.0, 2.0 + 2 * np.pi, location=5.5, periodic_range=(0.0, 2 * np.pi)),
)
COVARIANCE = np.array([[1, 0.5, 0.2], [0.5, 1, -0.3], [0.2, -0.3, 1]])
LATENT = pxm.GaussianMixture(
    [0.6, 0.4], [[0, 0, 0], [1, -1, 0.5]], [COVARIANCE, np.eye(3) / 2], names=["p", "t", "angle"]
)
MIXTURE = pxm.TransformedMixture(LATENT, MAPS)


def test_log_map_of_normal_is_log_normal():
    margin = 1e12
    log = CoordinateMap(0.0, margin=margin, location=-margin * np.log(margin), scale=margin)
    t = pxm.TransformedMixture(pxm.GaussianMixture([1.0], [0.0], [4.0]), (log,))
    x, expected = np.array([1e-9, 0.5, 30.0]), stats.lognorm(2)
    np.testing.assert_allclose(t.logpdf(x), expected.logpdf(x), rtol=1e-8)
    np.testing.assert_allclose(t.cdf(x), expected.cdf(x), rtol=1e-8)
    np.testing.assert_allclose(t.sf(x), expected.sf(x), rtol=1e-8)
    np.testing.assert_allclose(t.quantile([1e-20, 0.9]), expected.ppf([1e-20, 0.9]), rtol=1e-8)


@pytest.mark.parametrize("name", MIXTURE.names)
def test_cdf_agrees_with_density_samples_and_quantiles(name):
    marginal, levels = MIXTURE.marginal([name]), np.array([0.01, 0.2, 0.5, 0.9, 0.999])
    x = marginal.quantile(levels)
    np.testing.assert_allclose([marginal.cdf(x), 1 - marginal.sf(x)], [levels] * 2, rtol=1e-9)
    grid = np.linspace(x[0], x[3], 20_001)
    assert integrate.trapezoid(marginal.pdf(grid), grid) == pytest.approx(0.89, abs=1e-4)
    samples = MIXTURE.sample(5000, rng=0)[:, MIXTURE.names.index(name)]
    assert stats.kstest(samples, marginal.cdf).pvalue > 0.001
    assert marginal.cdf([-np.inf, marginal.low[0], marginal.high[0]]).tolist() == [0, 0, 1]


def test_joint_density_is_marginal_times_conditional():
    for p, t, angle in MIXTURE.sample(3, rng=0):
        conditional = MIXTURE.condition(["angle", "p"], [angle, p]).logpdf(t)
        marginal = MIXTURE.marginal(["angle", "p"]).logpdf([angle, p])
        assert conditional + marginal == pytest.approx(MIXTURE.logpdf([p, t, angle]))


def test_density_is_zero_outside_bounds_and_periodic_in_angle():
    assert MIXTURE.pdf([[0, 0, 1], [2.5, 0, 1], [1, np.inf, 1]]).tolist() == [0, 0, 0]
    assert MIXTURE.logpdf([1, 0, -0.5]) == pytest.approx(MIXTURE.logpdf([1, 0, 2 * np.pi - 0.5]))


@pytest.mark.parametrize("value", [-0.1, 0.0, 2.0, 7.0])
def test_conditioning_outside_bounds_raises(value):
    with pytest.raises(ValueError, match=rf"p = {value}, which is on or outside its bounds"):
        MIXTURE.condition(["t", "p"], [0.0, value])


def test_uniform_round_trip():
    u = np.random.default_rng(0).random((50, 3))
    x = MIXTURE.from_uniform(u)
    np.testing.assert_allclose(MIXTURE.to_uniform(x), u, rtol=1e-9)
    np.testing.assert_allclose(MIXTURE.marginal(["p"]).cdf(x[:, 0]), u[:, 0], rtol=1e-9)
    np.testing.assert_allclose(MIXTURE.from_uniform(u[0]), x[0])
    with pytest.raises(ValueError, match="on or outside the bounds"):
        MIXTURE.to_uniform([3, 0, 0])


def test_univariate_methods_need_one_dimension():
    for method in MIXTURE.cdf, MIXTURE.sf, MIXTURE.quantile:
        with pytest.raises(ValueError, match="need one dimension"):
            method(0.5)
