from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import proxymix as pxm
from proxymix._transformed.maps import CoordinateMap

FROZEN = [
    stats.uniform(-2, 5),
    stats.norm(scale=1e-8),
    stats.norm,
    stats.halfcauchy(0, 5),
    stats.halfnorm(scale=1e8),
    stats.expon(1, 2),
    stats.gamma(a=3, scale=0.5),
    stats.gamma(a=3, scale=0.5),
    stats.gamma(4, scale=0.5),
    stats.invgamma(3, 0, 2),
    stats.beta(0.5, b=3),
    stats.t(4, 1, 2),
    stats.lognorm(0.7),
    stats.loguniform(1e-3, 10),
    stats.truncnorm(-1, 2, 3, 4),
    stats.triang(0.3),
    stats.laplace(),
    stats.genextreme(0.2),
    stats.vonmises_line(2),
]
NEW_STYLE = [
    stats.Normal(),
    stats.Normal(mu=1, sigma=3),
    stats.Uniform(a=1, b=4),
    stats.truncate(stats.Normal(), 1, 3),
    stats.exp(stats.Normal()),
    2 * stats.Normal() + 1,
    stats.Mixture([stats.Normal(mu=-3), stats.Normal(mu=3)], weights=[0.2, 0.8]),
]
MIXTURE = pxm.GaussianMixture(
    [0.3, 0.7], [[0, 1], [2, -1]], [[[1, 0.8], [0.8, 1]], [[2, -0.3], [-0.3, 0.5]]], ["a", "b"]
)


def make_prior(prior, **keywords):
    return pxm.Target.posterior(len, prior, **keywords).prior


def sample_prior(prior, n=1024):
    return prior.sample(n, np.random.default_rng(0))


def integrate_moments(prior, box, nodes=120):
    """The mass and the mean over a box in the plane, by Gauss-Legendre quadrature."""
    u, w = np.polynomial.legendre.leggauss(nodes)
    axes = [(low + high + (high - low) * u) / 2 for low, high in box]
    x = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    mass = np.outer(w, w).ravel() * np.prod(np.diff(box)) / 4 * np.exp(prior.logpdf(x))
    return mass.sum(), mass @ x


@pytest.mark.parametrize("distributions", [FROZEN, NEW_STYLE])
def test_density_and_draws_agree_with_scipy(distributions):
    prior = make_prior(distributions)
    x = sample_prior(prior, 256)
    pairs = list(zip(distributions, x.T, strict=True))
    assert_allclose(prior.logpdf(x), sum(each.logpdf(column) for each, column in pairs), 1e-11)
    for each, column in pairs:
        assert stats.kstest(column, each.cdf).statistic < 1.01 / 256


@pytest.mark.parametrize(
    ("distribution", "low", "high"),
    [
        (stats.norm(1, 2), 0, np.inf),
        (stats.norm(), 40, 41),
        (stats.Normal(), -np.inf, -50),
        (stats.uniform(0, 10), 2, 3),
        (stats.cauchy(), -1, 4),
        (stats.gamma(2), 100, 120),
        (stats.exp(stats.Normal()), 2, 5),
    ],
)
def test_marginals_are_renormalised_within_the_bounds(distribution, low, high):
    prior = make_prior([distribution], bounds=[(low, high)])

    def density(x):
        return np.exp(prior.logpdf(np.array([[x]])))[0]

    assert integrate.quad(density, low, high)[0] == pytest.approx(1, abs=1e-8)
    median = np.median(sample_prior(prior))
    assert integrate.quad(density, median, high)[0] == pytest.approx(0.5, abs=2e-3)


@pytest.mark.parametrize("distribution", [*FROZEN, *NEW_STYLE, stats.exponnorm(2)])
@pytest.mark.parametrize("probabilities", [(0, 1), (0, 0.4), (0.3, 0.9), (0.999, 1)])
def test_uniform_maps_match_scipy_within_bounds(distribution, probabilities):
    quantile = getattr(distribution, "ppf", None) or distribution.icdf
    low, high = probabilities
    prior = make_prior([distribution], bounds=[quantile(np.array([low, high], dtype=float))])
    u = np.array([[1e-4], [0.02], [0.3], [0.5], [0.81], [0.9999]])
    x = prior.map_from_uniform(u)
    assert_allclose((distribution.cdf(x) - low) / (high - low), u, rtol=2e-5, atol=2e-8)
    assert_allclose(prior.map_to_uniform(x), u, atol=1e-9)


def test_uniform_maps_stay_strictly_inside():
    prior = make_prior([*FROZEN, *NEW_STYLE])
    x = prior.map_from_uniform(np.outer([0.0, 1.0], np.ones(len(prior.box.low))))
    assert prior.box.contains(x).all()
    u = prior.map_to_uniform(np.array([prior.box.low, *x, prior.box.high]))
    assert ((u > 0) & (u < 1)).all()
    assert_allclose(u.T, np.tile([0, 0, 1, 1], (u.shape[1], 1)), atol=1e-6)


def test_interpolated_quantiles_skip_gap_between_modes():
    modes = [stats.Normal(mu=-1e3, sigma=1e-3), stats.Normal(mu=5)]
    distribution = stats.Mixture(modes, weights=[0.3, 0.7])
    u = np.linspace(0, 1, 1000)[1:-1, None]
    assert_allclose(distribution.cdf(make_prior([distribution]).map_from_uniform(u)), u, atol=1e-5)


def test_one_distribution_under_different_bounds():
    prior = make_prior([stats.expon()] * 2, bounds=[(0, 1), (2, 5)])
    assert integrate_moments(prior, [(0, 1), (2, 5)])[0] == pytest.approx(1)


def test_samples_avoid_poles_at_bounds():
    prior = make_prior([stats.beta(0.01, 0.01)])
    x = sample_prior(prior)
    assert ((x > 0) & (x < 1)).all()
    assert np.isfinite(prior.logpdf(x)).all()


@pytest.mark.parametrize(
    "box", [[(-12, 14), (-9, 9)], [(0, 14), (-9, 9)], [(0, 3), (-1, 2)], [(1.5, 5), (2, 5)]]
)
@pytest.mark.parametrize("periodic", [None, ["b"]])
def test_mixture_is_renormalised_within_the_bounds(box, periodic):
    prior = make_prior(MIXTURE, bounds=box, periodic=periodic)
    mass, mean = integrate_moments(prior, box)
    assert mass == pytest.approx(1, abs=1e-4)
    assert_allclose(sample_prior(prior, 4096).mean(axis=0), mean, atol=0.03)


def test_mixture_wraps_around_a_periodic_coordinate():
    prior = make_prior(pxm.GaussianMixture([1], [[0]], [[[0.25]]]), bounds=[(0, 6)], periodic=0)
    assert_allclose(prior.logpdf(np.array([[0.2], [5.8]])), stats.norm.logpdf(0.2, 0, 0.5))


def test_fit_as_prior_keeps_bounds_in_order_of_names():
    maps = CoordinateMap(0.0, 3.0), CoordinateMap(high=2.0)
    fit = SimpleNamespace(transformed_mixture=pxm.TransformedMixture(MIXTURE, maps))
    target = pxm.Target.posterior(len, fit, names=["b", "a"])
    assert (target.low.tolist(), target.high.tolist()) == ([-np.inf, 0], [2, 3])
    x = sample_prior(target.prior, 5)
    assert_allclose(target.prior.logpdf(x), make_prior(fit).logpdf(x[:, ::-1]))


def test_fit_as_prior_keeps_periodic_coordinates():
    def log_density(x):
        return 8 * np.cos(x[:, 0] - 0.1) - x[:, 1] ** 2 / 2

    options = {"names": ["phase", "b"], "bounds": {"phase": (0, 2 * np.pi)}, "vectorized": True}
    fit = pxm.fit(pxm.Target(log_density, periodic="phase", **options), rng=0)
    target = pxm.Target.posterior(len, fit, names=["b", "phase"], start=[0, -0.2])
    assert target.periodic.tolist() == [False, True]
    x = np.array([[0, 0.3], [0, 6.1]])
    expected = stats.vonmises.logpdf(x[:, 1], 8, loc=0.1) + stats.norm.logpdf(0)
    assert_allclose(target.prior.logpdf(x), expected, atol=0.1)
    with pytest.raises(ValueError, match="'phase' cut its period"):
        pxm.Target.posterior(len, fit, bounds={"phase": (0, 3)})


def test_fit_as_prior_warns_of_mass_outside_its_support():
    mixture = pxm.GaussianMixture([1], [[1]], [[[1]]])
    quality = pxm.Quality("target", True, False, outside=stats.norm.cdf(-1))
    fitted = pxm.GaussianMixture.from_components(mixture.components, quality=quality)
    fit = SimpleNamespace(transformed_mixture=pxm.TransformedMixture.from_mixture(fitted))
    with pytest.warns(pxm.ProxymixWarning, match="16% of its mass.*Pass `bounds`"):
        assert pxm.Target.posterior(len, fit).prior_warnings
    assert not pxm.Target.posterior(len, fit, bounds=[(0, None)]).prior_warnings


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_multivariate_normal_and_its_gradient(unit):
    normal = stats.multivariate_normal([unit, 0], unit**2 * np.array([[2, 1], [1, 3]]))
    prior = make_prior(normal)
    x = sample_prior(prior, 8)
    assert_allclose(prior.logpdf(x), normal.logpdf(x))
    assert_allclose(prior.gradient(x), np.linalg.solve(normal.cov, (normal.mean - x).T).T, 1e-5)


@pytest.mark.parametrize(
    ("prior", "keywords", "message"),
    [
        ([stats.gamma], {}, "with its parameters"),
        ([stats.Normal], {}, "with its parameters"),
        ([(0, 1)], {}, "SciPy distribution"),
        ([stats.norm(0, -1)], {}, "scale > 0"),
        ([stats.uniform(0, np.inf)], {}, "finite"),
        ([stats.gamma(-1)], {}, "SciPy rejects"),
        ([stats.Normal(mu=0, sigma=-1)], {}, "SciPy rejects"),
        ([stats.norm([0, 1])], {}, "one distribution per coordinate"),
        ([stats.vonmises(2)], {}, "vonmises_line"),
        ([], {}, "`prior`"),
        (None, {}, "`prior`"),
        (np.sqrt, {"dim": 10**9}, "the limit is 10,000"),
        ([stats.expon()], {"bounds": [(-2, -1)]}, "overlap"),
        ([stats.norm()], {"bounds": [(0, 1e-15)]}, "too little"),
        ([stats.expon()], {"bounds": [(1000, 1001)]}, "too little"),
        ([stats.norm()], {"names": ["a", "b"]}, "`prior` has 1, `names` has 2"),
        (MIXTURE, {"bounds": [(20, 30), (0, 1)]}, "widen"),
        (MIXTURE, {"names": ["a", "c"]}, "same names"),
    ],
)
def test_invalid_prior_is_rejected(prior, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_prior(prior, **keywords)
