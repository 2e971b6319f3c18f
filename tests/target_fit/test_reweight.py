"""`TargetFit.reweight`, against evidences in closed form."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import proxymix as pxm
from tests.helpers.conjugate import NormalLikelihood, assert_within_error, make_prior, reload
from tests.helpers.posteriors import fit_posterior, log_normal, make_symmetrized_normal

NORMAL, UNIFORM = stats.norm(0, 2), stats.uniform(-5, 10)
LIKELIHOOD = NormalLikelihood()


@functools.cache
def _fit_once(distribution):
    return LIKELIHOOD.fit(distribution)


def get_fit(distribution=NORMAL):
    fit = _fit_once(distribution)
    LIKELIHOOD.call_count = 0
    return fit


def make_observation(value, sd):
    """Return a further measurement of "a", and log Z with it under the prior `NORMAL`."""
    variance = 1 / (1 / 0.2**2 + 1 / 4)
    log_predictive = log_normal(value, 0.5 / 0.2**2 * variance, np.sqrt(variance + sd**2))
    return lambda p: log_normal(value, p["a"], sd), LIKELIHOOD.compute_log_z(
        NORMAL
    ) + log_predictive


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NORMAL, stats.norm(0, 0.6)),
        (NORMAL, stats.norm(0.5, 2.2)),
        (UNIFORM, stats.norm(0, 2)),
        (UNIFORM, stats.uniform(-0.95, 3)),
    ],
)
def test_prior_within_search_needs_no_evaluations(old, new, is_loaded, tmp_path):
    fit = reload(get_fit(old), tmp_path) if is_loaded else get_fit(old)
    result = fit.reweight(make_prior(new), rng=0)
    assert (LIKELIHOOD.call_count, result.n_evals) == (0, fit.n_evals)
    assert_within_error(result, LIKELIHOOD.compute_log_z(new))
    draws = result.draws
    assert_allclose(draws.log_likelihood, LIKELIHOOD(draws), atol=1e-9)
    assert_allclose(draws.log_density - draws.log_likelihood, new.logpdf(draws.points).sum(axis=1))
    assert_allclose(result.mixture.mean(), draws.mean(), atol=0.02)
    assert (result.low[0], result.high[0]) == new.support()


@pytest.mark.parametrize("is_loaded", [False, True])
def test_error_is_calibrated_over_seeds(is_loaded):
    extra, expected = make_observation(0.7, 0.2)
    errors = []
    for seed in range(8):
        fit = LIKELIHOOD.fit(NORMAL, rng=seed, n_components=1)
        result = (pickle.loads(pickle.dumps(fit)) if is_loaded else fit).reweight(None, extra, seed)
        assert LIKELIHOOD.call_count == 0
        errors.append((result.evidence.log_z - expected) / result.evidence.se)
    assert np.sqrt(np.mean(np.square(errors))) < 1.3


@pytest.mark.parametrize(("value", "sd"), [(0.6, 0.02), (1.1, 0.1), (3.0, 0.05)])
def test_low_ess_is_topped_up(value, sd, tmp_path):
    extra, expected = make_observation(value, sd)
    fit = get_fit()
    result = fit.reweight(extra_log_likelihood=extra)
    assert result.n_evals == fit.n_evals + LIKELIHOOD.call_count > fit.n_evals
    assert_within_error(result, expected)
    assert result.evidence.se <= 0.01
    assert result.draws.ess >= 2000
    assert result.kl.forward < 0.05
    with pytest.raises(ValueError, match=r"was loaded.*proposal=this_fit"):
        reload(fit, tmp_path, ".json").reweight(extra_log_likelihood=extra)


@pytest.mark.parametrize(
    ("means", "log_weights", "old", "new"),
    [
        ([(0, 0), (8, 8)], 0, UNIFORM, stats.uniform(-10, 20)),
        ([(0, 0), (8, 8)], 0, stats.norm(0, 1), stats.norm(0, 10)),
        ([(0, 0), (4, 4)], [0, -30], UNIFORM, stats.norm(4, 0.7)),
        ([(4.9, 0)], 0, UNIFORM, stats.uniform(-5, 10.04)),
        ([(0, 0), (7, 0)], [0, 12], UNIFORM, stats.norm(0, 1.6)),
    ],
    ids=["outside support", "outside design", "light mode", "beyond bound", "slope at bound"],
)
def test_mass_without_draws_is_found(means, log_weights, old, new, tmp_path):
    likelihood = NormalLikelihood(means, log_weights=log_weights)
    fit = likelihood.fit(old)
    assert_within_error(fit.reweight(make_prior(new)), likelihood.compute_log_z(new))
    with pytest.raises(ValueError, match="was loaded"):
        reload(fit, tmp_path).reweight(make_prior(new))


def test_extra_likelihood_that_lifts_a_light_mode_is_found():
    likelihood = NormalLikelihood([(0, 0), (4, 4)], log_weights=[0, -25])
    result = likelihood.fit(UNIFORM).reweight(
        extra_log_likelihood=lambda p: 25.0 * (np.hypot(p["a"] - 4, p["b"] - 4) < 1)
    )
    assert_within_error(result, np.log(2 / 100))


def test_small_steps_accumulate():
    likelihood = NormalLikelihood([(0, 0), (3, 0)], log_weights=[0, -12])
    fit = likelihood.fit(UNIFORM)
    for _ in range(6):
        fit = fit.reweight(extra_log_likelihood=lambda p: 2.0 * (p["a"] > 1.5))
    assert_within_error(fit, np.log(2 / 100))


def test_restored_support_is_searched_again():
    narrow = get_fit(UNIFORM).reweight(make_prior(stats.uniform(-1, 3)))
    assert_within_error(narrow.reweight(make_prior(UNIFORM)), LIKELIHOOD.compute_log_z(UNIFORM))


def test_chain_can_be_refined_and_maximised():
    extra, expected = make_observation(0.7, 0.15)
    first = get_fit(UNIFORM).add_derived({"c": lambda p: 2 * p["a"]}).reweight(None, extra)
    second = first.reweight({"a": stats.truncnorm(-2.5, 2.5, 0, 2)}).reweight({"b": stats.norm()})
    assert LIKELIHOOD.call_count == 0
    assert "`refine` reaches `tol`" in second.summary()
    expected += log_normal(-1, 0, np.hypot(0.2, 1)) - log_normal(-1, 0, np.hypot(0.2, 2))
    refined = second.refine(tol=0.003)
    assert_within_error(refined, expected - np.log(1 - 2 * stats.norm.sf(2.5)))
    assert refined.evidence.se <= 0.003
    assert_allclose(refined.draws["c"], 2 * refined.draws["a"])
    mean = (0.5 / 0.2**2 + 0.7 / 0.15**2) / (1 / 0.2**2 + 1 / 0.15**2)
    assert refined.find_maximum("likelihood").point == pytest.approx({"a": mean, "b": -1}, abs=1e-4)


@pytest.mark.parametrize(("sd", "is_loaded"), [(0.5, False), (0.5, True), (0.02, False)])
def test_extra_likelihood_gets_derived_fixed_and_discrete_values(sd, is_loaded, tmp_path):
    def log_likelihood(p):
        return log_normal(p["a"], 0, 0.3) + np.log(p["k"]), {"total": p["a"] + p["offset"]}

    prior = {"a": UNIFORM, "offset": 3.0, "k": stats.randint(1, 3)}
    fit = pxm.fit(pxm.Target.posterior(log_likelihood, prior, derived=["total"]), rng=0)
    result = (reload(fit, tmp_path) if is_loaded else fit).reweight(
        prior | {"k": stats.bernoulli(0.3, loc=1)}, lambda p: log_normal(p["total"], 3.1, sd), 0
    )
    assert_within_error(result, np.log(1.3 / 10) + log_normal(0.1, 0, np.hypot(0.3, sd)))
    assert_allclose(result.draws["total"], result.draws["a"] + 3)
    assert result.draws.weights @ (result.draws["k"] == 2) == pytest.approx(0.6 / 1.3, abs=0.03)


@pytest.mark.parametrize(
    ("b", "expected"), [(-1.2, log_normal(0.2, 0, 0.2)), (UNIFORM, -np.log(10))]
)
def test_changing_or_freeing_a_fixed_parameter_evaluates_again(b, expected):
    target = pxm.Target.posterior(LIKELIHOOD, {"a": UNIFORM, "b": -1.0}, vectorized=True)
    assert_within_error(pxm.fit(target, rng=0).reweight({"b": b}), expected - np.log(10))


def test_bounds_are_kept_and_renormalise_the_new_prior(tmp_path):
    fit = pxm.fit(LIKELIHOOD.make_target(NORMAL, bounds={"b": (None, 0)}), rng=0)
    for source in fit, reload(fit, tmp_path):
        result = source.reweight(make_prior(stats.norm()), rng=0)
        assert_within_error(result, LIKELIHOOD.compute_log_z(stats.norm()) + np.log(2))


def test_prior_from_unit_cube_takes_extra_likelihood_and_new_prior():
    def transform(u):
        return np.cumsum(special.ndtri(u), axis=1)

    def log_likelihood(x):
        return log_normal(x[:, 0], 1, 0.5)

    fit = pxm.fit(pxm.Target.posterior(log_likelihood, transform, dim=2, vectorized=True), 1, rng=0)
    result = fit.reweight(extra_log_likelihood=lambda x: log_normal(x[:, 1], 1, 1))
    assert result.n_evals == fit.n_evals
    assert_within_error(result, stats.multivariate_normal.logpdf([1, 1], cov=[[1.25, 1], [1, 3]]))
    assert_within_error(fit.reweight([NORMAL] * 2), log_normal(1, 0, np.hypot(2, 0.5)))


def test_change_that_breaks_exchangeability_weights_the_labellings():
    log_likelihood = make_symmetrized_normal(np.array([[-2.0, 1.0], [2.0, -1.0]]), 0.1)
    fit = fit_posterior(log_likelihood, [UNIFORM] * 4)
    assert fit.exchangeable
    result = fit.reweight(extra_log_likelihood=lambda x: np.log(3) * (x[:, 0] > 0))
    assert (result.n_evals, result.exchangeable) == (fit.n_evals, ())
    for each in result, result.refine(min_ess=4000):
        assert_within_error(each, np.log(4 / 10**4))
        assert each.mixture.marginal([0]).sf(0) == pytest.approx(0.75, abs=0.03)


@pytest.mark.filterwarnings("ignore::proxymix.ProxymixWarning")
def test_fit_with_small_budget_is_reweighted_and_stays_flagged(tmp_path):
    fit, (extra, expected) = LIKELIHOOD.fit(NORMAL, max_evals=100), make_observation(0.6, 0.4)
    for source in fit, reload(fit, tmp_path):
        result = source.reweight(None, extra, rng=0)
        assert (result.flagged, result.n_evals) == (True, fit.n_evals)
        assert abs(result.evidence.log_z - expected) < 3 * result.evidence.se < 0.15


def test_max_evals_is_never_exceeded():
    fit, wide = LIKELIHOOD.fit(UNIFORM, max_evals=3100), stats.uniform(-10, 20)
    with pytest.raises(ValueError, match="Pass a larger `max_evals`"):
        fit.reweight(make_prior(wide), max_evals=fit.n_evals + 10)
    with pytest.warns(pxm.FitWarning, match="budget ran out"):
        assert fit.reweight(None, make_observation(0.6, 0.02)[0]).n_evals <= 3100


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"prior": {"c": NORMAL}}, ValueError, "same names"),
        ({"extra_log_likelihood": 1.0}, TypeError, "must be a function"),
        ({"extra_log_likelihood": lambda p: p["a"] * np.nan}, pxm.TargetError, "returned NaN"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, error, message):
    with pytest.raises(error, match=message):
        get_fit().reweight(**arguments)


@pytest.mark.parametrize("vectorized", [False, True])
def test_extra_log_likelihood_gets_the_values_of_add_derived(vectorized):
    prior = {"a": stats.norm(), "scale": 2.0}
    target = pxm.Target.posterior(lambda p: log_normal(1, p["a"], 1), prior, vectorized=vectorized)
    fit = pxm.fit(target, 1, rng=0).add_derived({"b": lambda p: p["scale"] * p["a"]})
    changed = fit.reweight(extra_log_likelihood=lambda p: log_normal(2, p["b"], 3))
    expected = log_normal(1, 0, np.sqrt(2)) + log_normal(2, 1, np.sqrt(11))
    assert_within_error(changed, expected)
    assert_within_error(changed.refine(min_ess=4000), expected)
