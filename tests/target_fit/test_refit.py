"""`fit(target, proposal=fit)`: its cost, and its result when the target has changed."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proxymix as pxm
from tests.helpers.conjugate import NormalLikelihood, assert_within_error, make_prior, reload
from tests.helpers.posteriors import log_normal

UNIFORM = stats.uniform(-5, 10)


@functools.cache
def fit_first():
    return NormalLikelihood().fit(UNIFORM)


@pytest.fixture(params=["in memory", "loaded"])
def first(request, tmp_path):
    return reload(fit_first(), tmp_path) if request.param == "loaded" else fit_first()


@pytest.mark.parametrize(
    ("likelihood", "prior"),
    [
        (NormalLikelihood(), UNIFORM),
        (NormalLikelihood(log_weights=-1e4), stats.norm(0, 1.5)),
        (NormalLikelihood([(0.54, -1.02)], sd=0.18), UNIFORM),
    ],
    ids=["same target", "new prior", "more data"],
)
def test_refit_costs_under_half(first, likelihood, prior):
    likelihood.call_count = 0
    result = pxm.fit(likelihood.make_target(prior), proposal=first, rng=1)
    assert result.n_evals == likelihood.call_count < first.n_evals / 2
    assert result.draws.ess >= 2000
    assert_allclose(result.draws.log_likelihood, likelihood(result.draws), atol=1e-8)
    for each in result, result.refine(tol=0.002):
        assert_within_error(each, likelihood.compute_log_z(prior))


@pytest.mark.parametrize(
    ("likelihood", "prior"),
    [
        (NormalLikelihood([(0.5, -1), (-4, 4)]), UNIFORM),
        (NormalLikelihood([(0.5, -1), (0.7, -1)]), UNIFORM),
        (NormalLikelihood([(0.5, -1), (12, 12)]), stats.uniform(-15, 30)),
        (NormalLikelihood([(3, 3)]), UNIFORM),
        (NormalLikelihood(sd=2), UNIFORM),
        (NormalLikelihood(), stats.uniform(-0.95, 4)),
    ],
    ids=["new mode", "new shape", "mode outside support", "moved", "wider", "peak excluded"],
)
def test_changed_target_gets_its_own_evidence(first, likelihood, prior):
    result = pxm.fit(likelihood.make_target(prior), proposal=first, rng=1)
    assert_within_error(result, likelihood.compute_log_z(prior))
    assert_allclose(result.draws.log_likelihood, likelihood(result.draws), atol=1e-8)


def test_cut_inside_the_posterior_is_detected(first):
    def log_likelihood(p):
        return np.where(abs(p["a"] - 0.5) < 0.01, -np.inf, NormalLikelihood()(p))

    target = pxm.Target.posterior(log_likelihood, make_prior(UNIFORM), vectorized=True)
    assert_within_error(
        pxm.fit(target, proposal=first, rng=1), np.log(2 * stats.norm.sf(0.05) / 100)
    )


def test_new_start_is_searched(first):
    def log_likelihood(p):
        needle = log_normal(p["a"], 0.9, 1e-4) + log_normal(p["b"], -0.2, 1e-4)
        return np.logaddexp(NormalLikelihood()(p), needle)

    prior, start = make_prior(UNIFORM), [0.9, -0.2]
    target = pxm.Target.posterior(log_likelihood, prior, start=start, vectorized=True)
    assert_within_error(pxm.fit(target, proposal=first, rng=1), np.log(2 / 100))


@pytest.mark.parametrize("factor", [2, 3])
def test_derived_values_are_those_of_the_new_target(factor, tmp_path):
    def make_target(factor):
        return pxm.Target.posterior(
            lambda p: (NormalLikelihood()(p), {"c": factor * p["a"]}),
            make_prior(UNIFORM),
            derived=["c"],
            vectorized=True,
        )

    fit = pxm.fit(make_target(2), 1, rng=0)
    for source in fit, reload(fit, tmp_path):
        draws = pxm.fit(make_target(factor), 1, proposal=source, rng=1).draws
        assert_allclose(draws["c"], factor * draws["a"])


@pytest.mark.parametrize("mode_count", [1, 2])
def test_wider_prior_keeps_the_draws_unless_it_has_another_mode(mode_count):
    likelihood, wide = NormalLikelihood([(0.5, -1), (12, 12)][:mode_count]), stats.uniform(-15, 30)
    earlier = likelihood.fit(UNIFORM)
    refit = pxm.fit(likelihood.make_target(wide), proposal=earlier, rng=1)
    reweighted = earlier.reweight(make_prior(wide))
    for result, n_evals in (
        (refit, refit.n_evals),
        (reweighted, reweighted.n_evals - earlier.n_evals),
    ):
        assert_within_error(result, likelihood.compute_log_z(wide))
        assert (result.n_modes, n_evals < earlier.n_evals / 2) == (mode_count, mode_count == 1)
