"""Fits to characteristic functions, against distributions with known CDFs."""

import numpy as np
import pytest
from scipy import stats

import proxymix as pxm
from benchmarks.characteristic import (
    compute_kolmogorov_distance,
    gamma_plus_uniform_cdf,
    gamma_plus_uniform_cf,
)
from proxymix.characteristic import fit_elliptical, fit_sources, kolmogorov_bounds

SCATTER = np.array([[2, 0.5], [0.5, 1]])
BIVARIATE = pxm.GaussianMixture(
    [0.4, 0.6], [[-1, 0.5], [1.5, -0.5]], [[[1, 0.3], [0.3, 0.5]], [[0.8, -0.4], [-0.4, 1.2]]]
)


def make_univariate(phi):
    return pxm.CharacteristicFunction(phi, 1)


def gamma_cf(t):
    return (1 - 1j * t) ** -3


def test_mixture_cf_matches_reference_value():
    assert BIVARIATE.cf([0.7, -0.4]) == pytest.approx(0.3296828812 + 0.1238732744j, abs=1e-10)


@pytest.mark.parametrize(
    ("phi", "cdf"),
    [
        (gamma_plus_uniform_cf, gamma_plus_uniform_cdf),
        (lambda t: 1 / (1 - 1j * t), stats.expon.cdf),
        (lambda t: np.exp(-np.abs(t)), stats.cauchy.cdf),
    ],
)
def test_automatic_count_meets_tolerance_within_reported_bounds(phi, cdf):
    fit = pxm.fit(make_univariate(phi), rng=0)
    assert fit.converged
    assert (
        fit.distance.lower
        <= compute_kolmogorov_distance(fit.mixture, cdf)
        <= fit.distance.upper
        < 0.001
    )


def test_fit_returns_requested_component_count():
    g = pxm.fit(make_univariate(gamma_plus_uniform_cf), 4, rng=0).mixture
    assert g.n_components == 4
    assert compute_kolmogorov_distance(g, gamma_plus_uniform_cdf) < 0.0024


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (-3e-5, 1e-9), (1e12, 1e8)])
def test_fit_is_accurate_at_any_shift_and_scale(shift, scale):
    fit = pxm.fit(make_univariate(lambda t: gamma_cf(scale * t) * np.exp(1j * shift * t)), rng=0)
    assert compute_kolmogorov_distance(fit.mixture, stats.gamma(3, shift, scale).cdf) < 0.001


@pytest.mark.parametrize("fitter", [pxm.fit, fit_elliptical])
def test_tail_quantiles_of_stable_distribution_are_accurate(fitter):
    g = fitter(make_univariate(lambda t: np.exp(-(np.abs(t) ** 1.5))), rng=0).mixture
    assert g.quantile([0.99, 0.999]) == pytest.approx([7.736, 34.321], rel=0.01)


def test_fit_finds_distant_low_mass_mode():
    expected = pxm.GaussianMixture([0.99, 0.01], [0, 200], [1, 0.04])
    fit = pxm.fit(make_univariate(expected.cf), rng=0)
    assert fit.converged
    assert fit.mixture.quantile(0.995) == pytest.approx(200, abs=0.02)


def test_compound_poisson_has_accurate_quantiles_and_atom_warning():
    with pytest.warns(pxm.FitWarning, match="atom.*0.05"):
        fit = pxm.fit(make_univariate(lambda t: np.exp(3 * ((1 - 1j * t) ** -2 - 1))), rng=0)
    levels, claims = np.array([0.5, 0.995, 0.999]), np.arange(1, 60)
    tail_probabilities = stats.gamma.sf(fit.mixture.quantile(levels)[:, None], 2 * claims)
    assert tail_probabilities @ stats.poisson.pmf(claims, 3) == pytest.approx(1 - levels, rel=0.02)
    assert not fit.converged


@pytest.mark.parametrize("n_components", [None, 3])
def test_fit_recovers_ill_conditioned_mixture(n_components):
    rng = np.random.default_rng(5)
    factors = rng.normal(size=(3, 3, 3))
    standard = pxm.GaussianMixture(
        [0.2, 0.3, 0.5], 2 * rng.normal(size=(3, 3)), factors @ factors.mT / 3 + 0.2 * np.eye(3)
    )
    transform = np.diag([1e6, 1, 1e-6]) @ stats.ortho_group.rvs(3, random_state=rng) * [1, 1e-3, 30]
    expected = standard.affine(transform, [1e9, -1e4, 0])
    source = pxm.CharacteristicFunction(expected.cf, 3, names=["a", "b", "c"])
    g = pxm.fit(source, n_components, rng=0).mixture
    x = expected.sample(500, rng=1)
    assert g.names == ("a", "b", "c")
    assert g.logpdf(x) == pytest.approx(expected.logpdf(x), abs=0.01)


def test_fit_meets_tolerance_across_oblique_cusp():
    mixing = np.array([[1, 0.6], [0.4, -1]])
    source = pxm.CharacteristicFunction(lambda t: (1 / (1 + (t @ mixing) ** 2)).prod(axis=1), 2)
    fit = pxm.fit(source, rng=0)
    assert fit.converged
    for row in np.linalg.inv(mixing):
        distance = compute_kolmogorov_distance(fit.mixture.affine(row), stats.laplace.cdf)
        assert distance <= fit.distance.upper < 0.001


def test_reported_distance_includes_direction_of_oblique_edge():
    mixing = np.array([[1, 0.6], [0.4, -1]])

    def phi(t):  # an exponential source and a normal one
        u, v = (t @ mixing).T
        return np.exp(-v * v / 2) / (1 - 1j * u)

    fit = pxm.fit(pxm.CharacteristicFunction(phi, 2), 4, rng=0)
    across_edge = fit.mixture.affine(np.linalg.inv(mixing)[0])
    distance = compute_kolmogorov_distance(across_edge, stats.expon.cdf)
    assert fit.distance.upper == pytest.approx(distance, rel=0.1)


def test_bounds_contain_distance_within_gap():
    normal = pxm.GaussianMixture([1], [3], [3])
    for gap in [1e-2, 1e-3, 2e-5]:
        bounds = kolmogorov_bounds(make_univariate(gamma_cf), normal, gap=gap)
        assert bounds.lower <= 0.07706980565 <= bounds.upper <= bounds.lower + gap


@pytest.mark.parametrize("rate", [2, 1000])
def test_bounds_contain_distance_for_poisson_counts(rate):
    normal = pxm.GaussianMixture([1], [rate], [rate])
    k = np.arange(2 * rate + 20)
    expected = np.abs(stats.poisson.cdf([k, k - 1], rate) - normal.cdf(k)).max()
    bounds = kolmogorov_bounds(
        make_univariate(lambda t: np.exp(rate * np.expm1(1j * t))), normal, gap=1e-3
    )
    assert expected / 2 < bounds.lower <= expected <= bounds.upper < 3 * expected


def test_bounds_depend_on_direction():
    source, other = (
        pxm.CharacteristicFunction(BIVARIATE.cf, 2),
        BIVARIATE.affine(np.eye(2), [0.2, 0.2]),
    )
    assert kolmogorov_bounds(source, other, [1, -1]).upper < 1e-4
    bounds = kolmogorov_bounds(source, other, [2, 1])
    assert (
        bounds.lower
        <= compute_kolmogorov_distance(other.affine([2, 1]), BIVARIATE.affine([2, 1]).cdf)
        <= bounds.upper
    )


def test_elliptical_fit_recovers_centre_scatter_and_tails():
    def cauchy_cf(t):
        return np.exp(1j * t[:, 0] - np.sqrt(np.vecdot(t @ SCATTER, t)))

    g = fit_elliptical(pxm.CharacteristicFunction(cauchy_cf, 2), rng=0).mixture
    assert g.means == pytest.approx(np.tile([1, 0], (g.n_components, 1)), abs=1e-9)
    assert g.covariances[0] / g.covariances[0, 1, 1] == pytest.approx(SCATTER)
    assert g.marginal(0).quantile(0.99) == pytest.approx(46.001, rel=0.005)


@pytest.mark.parametrize(
    ("fitter", "message"), [(fit_elliptical, "not elliptical"), (fit_sources, "not a linear map")]
)
def test_distribution_of_wrong_form_warns(fitter, message):
    with pytest.warns(pxm.FitWarning, match=message):
        fit = fitter(pxm.CharacteristicFunction(BIVARIATE.cf, 2), 2, rng=0)
    assert not fit.converged
    assert message in fit.summary()


def test_fit_sources_recovers_mixing_matrix_under_noise():
    noise = 0.3
    mixing, centre = np.random.default_rng(3).normal(size=(3, 3)), np.array([500, 0, -20])

    def phi(t):
        u, v, w = (t @ mixing).T
        normal = np.exp(1j * t @ centre - noise * np.vecdot(t, t) / 2)
        return gamma_cf(u) / (1 + v * v) * np.cos(2 * w) * np.exp(-w * w / 8) * normal

    fit = fit_sources(pxm.CharacteristicFunction(phi, 3), rng=0)
    assert fit.error < 0.003
    with pytest.raises(ValueError, match="in dimension 3"):
        fit.sample(4 * 10**8)
    overlap = np.abs(np.linalg.solve(mixing, fit.mixing))
    assert np.sort(overlap / overlap.max(axis=0), axis=None)[-4] < 1e-4

    rng, n = np.random.default_rng(1), 50_000
    signs = rng.choice([-2, 2], n)
    sources = np.column_stack([rng.gamma(3, size=n), rng.laplace(size=n), rng.normal(signs, 0.5)])
    expected = centre + sources @ mixing.T + rng.normal(0, np.sqrt(noise), (n, 3))
    for a in np.array([[1, -2, 0.5], np.linalg.inv(mixing)[0]]):
        assert stats.kstest(expected @ a, fit.project(a).cdf).pvalue > 0.001
        assert stats.kstest(expected @ a, fit.sample(n, rng=2) @ a).pvalue > 0.001


def test_seeded_fit_is_reproducible_after_save_and_load(tmp_path):
    first, second = (pxm.fit(make_univariate(gamma_cf), 3, rng=7) for _ in range(2))
    pxm.save(first, tmp_path / "fit.json")
    loaded = pxm.load(tmp_path / "fit.json")
    assert loaded.summary() == second.summary()
    assert np.array_equal(loaded.mixture.means, second.mixture.means)


@pytest.mark.parametrize(
    ("phi", "dim", "message"),
    [
        (lambda t: np.exp(-t * t), 2, "one number for each row"),
        (lambda t: 2 * np.exp(-t * t), 1, "modulus at most 1"),
        (lambda t: t * np.nan, 1, "returned .nan"),
        (lambda t: np.exp(-t * t) / 2, 1, "does not tend to 1"),
        (lambda t: np.exp(3j * t), 1, "one point or plane"),
        (lambda t: np.exp(-(t.sum(axis=1) ** 2)), 2, "one point or plane"),
        (lambda t: np.exp(-((t @ [1, 0.37]) ** 2)), 2, "one point or plane"),
    ],
)
def test_invalid_or_singular_cf_raises(phi, dim, message):
    with pytest.raises(pxm.TargetError, match=message):
        pxm.fit(pxm.CharacteristicFunction(phi, dim), rng=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pxm.CharacteristicFunction(1.0, 1), "`phi`"),
        (lambda: pxm.CharacteristicFunction(gamma_cf, 0), "`dim`"),
        (lambda: pxm.CharacteristicFunction(gamma_cf, 10**9), "limit is 10,000"),
        (lambda: pxm.fit(pxm.CharacteristicFunction(gamma_cf, 13)), "limit is 12"),
        (lambda: pxm.fit(make_univariate(gamma_cf), 0), "`n_components`"),
        (lambda: pxm.fit(make_univariate(gamma_cf), 500), "limit is 200"),
        (lambda: pxm.fit(make_univariate(gamma_cf), tol=0), "`tol`"),
        (lambda: fit_elliptical(gamma_cf), "wrap it"),
        (lambda: fit_sources(make_univariate(gamma_cf)), "expected at least 2"),
        (lambda: kolmogorov_bounds(make_univariate(gamma_cf), BIVARIATE), "dimension"),
        (
            lambda: kolmogorov_bounds(make_univariate(gamma_cf), BIVARIATE.marginal(0), [0]),
            "`direction`",
        ),
        (
            lambda: kolmogorov_bounds(make_univariate(gamma_cf), BIVARIATE.marginal(0), gap=0),
            "`gap`",
        ),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
