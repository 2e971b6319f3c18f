"""Priors that are functions from the unit cube."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import ndtri

import proxymix as pxm
from tests.helpers.posteriors import log_normal


def log_one_observation(x):
    return log_normal(x[0], 1.5, 0.5)


def assert_evidence_close(evidence, expected):
    assert abs(evidence.log_z - expected) < 3 * evidence.se + 0.001


def test_transform_may_modify_its_argument():
    def transform_in_place(u):
        u[0] = 2 * ndtri(u[0])
        return u

    plain, mutating = (
        pxm.fit(pxm.Target.posterior(log_one_observation, prior, dim=1), rng=0)
        for prior in (lambda u: 2 * ndtri(u), transform_in_place)
    )
    assert_evidence_close(plain.evidence, log_normal(1.5, 0, np.hypot(2, 0.5)))
    assert plain.mixture.mean() == pytest.approx([1.4118], abs=0.005)
    assert np.sqrt(plain.draws.cov()[0, 0]) == pytest.approx(0.4851, abs=0.005)
    assert plain.evidence == mutating.evidence
    assert np.array_equal(plain.draws.points, mutating.draws.points)


def test_uniform_and_normal_outputs_are_detected_but_not_truncated_normal():
    def transform(u):
        return np.array([3 - 2 * u[0], 5 + 2 * ndtri(u[1])])

    point, expected = np.array([[2.0, 4.0]]), stats.norm(5, 2).logpdf(4) - np.log(2)
    target = pxm.Target.posterior(np.sum, transform, dim=2)
    assert (target.low[0], target.high[0]) == pytest.approx((1, 3))
    assert target.prior.logpdf(point) == pytest.approx([expected], abs=1e-12)
    truncated = pxm.Target.posterior(np.sum, stats.truncnorm(-6, 6).ppf, dim=1, vectorized=True)
    assert truncated.prior.logpdf(np.array([[6.5]])) == -np.inf


def transform_hierarchy(u):
    """Return a log-normal scale, and a normal of that scale."""
    scale = np.exp(0.5 * ndtri(u[:, 0]))
    return np.column_stack([scale, scale * ndtri(u[:, 1])])


def log_likelihood_near_one(x):
    return log_normal(x[:, 1], 1, 0.7)


def log_hierarchy(x):
    return (
        stats.lognorm.logpdf(x[:, 0], 0.5)
        + log_normal(x[:, 1], 0, x[:, 0])
        + log_likelihood_near_one(x)
    )


DEPENDENT = pxm.Target.posterior(
    log_likelihood_near_one, transform_hierarchy, names=["scale", "x"], vectorized=True
)
LOG_Z = np.log(
    integrate.quad(
        lambda s: stats.lognorm.pdf(s, 0.5) * np.exp(log_normal(1, 0, np.hypot(s, 0.7))), 0, 50
    )[0]
)


@pytest.fixture(scope="module")
def dependent():
    return pxm.fit(DEPENDENT, 1, rng=0)


def test_dependent_prior_gives_results_in_output_coordinates(dependent):
    assert_evidence_close(dependent.evidence, LOG_Z)
    assert dependent.mixture.names == dependent.draws.names == ("scale", "x")
    points = dependent.draws.points
    assert dependent.draws.log_density == pytest.approx(log_hierarchy(points), abs=2e-3)
    assert dependent.mixture.mean() == pytest.approx(dependent.draws.mean(), abs=0.02)


@pytest.mark.parametrize("size", [1, 4])
def test_divergences_are_those_of_the_mixture_on_the_outputs(dependent, size):
    fit = dependent.resize(size)
    axes = np.meshgrid(np.arange(0.01, 12, 0.02), np.arange(-4, 6, 0.02))
    grid = np.column_stack([axis.ravel() for axis in axes])
    log_f, log_g = log_hierarchy(grid) - LOG_Z, fit.mixture.logpdf(grid)
    forward = np.exp(log_f) @ (log_f - log_g) * 0.02**2
    hellinger = 1 - np.exp((log_f + log_g) / 2).sum() * 0.02**2
    assert abs(fit.kl.forward - forward) < 3 * fit.kl.forward_se + 0.002
    assert abs(fit.kl.hellinger - hellinger) < 3 * fit.kl.hellinger_se + 0.002
    scale, x = fit.mixture.sample(10**5, rng=0).T
    is_outside = (scale < np.exp(-4)) | (np.abs(x) > 8 * scale)  # Floats in the cube reach 8 sd.
    assert fit.outside == pytest.approx(is_outside.mean(), abs=0.002)
    fresh = pxm.kl(fit.mixture, DEPENDENT, rng=0)
    assert abs(fresh.forward - forward) < 3 * fresh.forward_se + 0.02


def test_other_estimators_use_density_of_outputs(dependent):
    refined = dependent.refine(min_ess=4000)
    assert refined.evidence.ess >= 4000
    assert_evidence_close(refined.evidence, LOG_Z)
    assert_evidence_close(pxm.evidence(refined.resize(4).mixture, DEPENDENT, rng=0), LOG_Z)
    assert_evidence_close(pxm.fit(DEPENDENT, 1, proposal=dependent, rng=1).evidence, LOG_Z)


def transform_to_order_statistics(u):
    return 10 * (1 - np.cumprod((1 - u) ** (1 / np.arange(5, 0, -1)), axis=1))


@pytest.mark.parametrize(
    "ordered", [lambda u: np.sort(10 * u, axis=1), transform_to_order_statistics]
)
def test_ordered_priors_have_one_mode(ordered):
    centres = np.arange(1.0, 10, 2)

    def log_likelihood(x):
        return log_normal(x, centres, 0.15).sum(axis=1)

    fit = pxm.fit(pxm.Target.posterior(log_likelihood, ordered, dim=5, vectorized=True), rng=0)
    assert_evidence_close(fit.evidence, math.log(120 / 10**5))
    assert fit.n_modes == 1
    assert fit.mixture.mean() == pytest.approx(centres, abs=0.01)
    assert fit.kl.forward < 0.02


def test_start_is_in_output_coordinates():
    def log_narrow_and_wide(x):
        return np.logaddexp(log_normal(x[:, 0], 7e5, 1e-2), log_normal(x[:, 0], 2e5, 1e4))

    target = pxm.Target.posterior(
        log_narrow_and_wide, lambda u: 1e6 * u**2, dim=1, start=7e5, vectorized=True
    )
    fit = pxm.fit(target, rng=0)
    assert_evidence_close(
        fit.evidence, math.log(0.5 / 0.7**0.5 + 0.5005 / 0.2**0.5) - math.log(1e6)
    )
    assert fit.kl.forward < 0.02


def test_transform_that_returns_dict_names_coordinates():
    target = pxm.Target.posterior(
        lambda p: log_normal(p["rate"], 1e-3, 1e-5),
        lambda u: {"rate": 10 ** (10 * u[0] - 5)},
        dim=1,
    )
    fit = pxm.fit(target, rng=0)
    assert_evidence_close(fit.evidence, -math.log(1e-3 * 10 * math.log(10)))
    assert fit.mixture.names == ("rate",)


@pytest.mark.parametrize(
    ("transform", "mean"),
    [
        (lambda u: np.abs(2 * u - 1), [0.5, 0.5]),
        (lambda u: np.log(u) / np.log(u).sum(axis=1, keepdims=True), [0.5, 0.5]),
        (lambda u: np.column_stack([u[:, 0], np.floor(3 * u[:, 1])]), [0.5, 1]),
        (lambda u: np.column_stack([u, u.sum(axis=1)]), [0.5, 0.5, 1]),
    ],
)
def test_noninvertible_transform_gives_evidence_and_draws(transform, mean):
    with pytest.warns(pxm.ProxymixWarning, match="could not be inverted"):
        target = pxm.Target.posterior(lambda x: 0 * x[:, 0], transform, dim=2, vectorized=True)
    fit = pxm.fit(target, rng=0)
    assert_evidence_close(fit.evidence, 0)
    assert fit.draws.mean() == pytest.approx(mean, abs=0.03)
    assert fit.mixture.names == ("probit(u0)", "probit(u1)")


def test_posterior_beyond_cube_precision_is_flagged():
    target = pxm.Target.posterior(
        lambda x: log_normal(x[:, 0], np.sinh(7.8), 30),
        lambda u: np.sinh(ndtri(u)),
        dim=1,
        vectorized=True,
    )
    with pytest.warns(pxm.ProxymixWarning):
        fit = pxm.fit(target, max_evals=3000, rng=0)
    assert any("face of the unit cube" in message for message in fit.doubts)


def test_error_shows_transformed_point():
    target = pxm.Target.posterior(lambda x: np.nan, lambda u: 100 + u, dim=1)
    with pytest.raises(pxm.TargetError, match=r"NaN at \[100\."):
        pxm.fit(target)


def transform_first_row(u):
    u[0] = 10 * u[0]
    return u


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (ndtri, {"dim": None}, "pass the cube's `dim`"),
        (ndtri, {"bounds": [(0, 1)] * 2}, "`bounds` does not go with"),
        (ndtri, {"periodic": 0}, "`periodic` does not go with"),
        (ndtri, {"grad": np.negative}, "`grad` does not go with"),
        (ndtri, {"names": ["a"]}, "returns 2 numbers, but there are 1 `names`"),
        (np.sort, {"start": [0.6, 0.3]}, "which `prior` never gives"),
        (lambda u: None, {}, "returned None"),
        (lambda u: np.log(u - 0.5), {}, "`prior` returned NaN at"),
        (transform_first_row, {"vectorized": True}, r"coordinate j is u\[:, j\]"),
    ],
)
def test_invalid_argument_is_named_in_error(transform, options, message):
    with pytest.raises(ValueError, match=message), np.errstate(invalid="ignore"):
        pxm.Target.posterior(np.sum, transform, **{"dim": 2, **options})


def test_reverse_objective_raises():
    with pytest.raises(ValueError, match='use "forward"'):
        pxm.fit(DEPENDENT, objective="reverse")
