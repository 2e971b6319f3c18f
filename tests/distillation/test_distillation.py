"""Mixtures distilled from known flows, and their divergences, against closed forms."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from proxymix._distillation.growth import add_defensive_component, grow_mixture
from proxymix._distillation.refinement import minimize_forward_kl, minimize_reverse_kl
from proxymix._distillation.scoring import DivergenceEstimator
from proxymix._distillation.surrogate import Surrogate
from proxymix._em.splitting import split_components
from proxymix._flows.component import FlowComponent
from proxymix._flows.layers import QuadraticShift, make_identity_layers
from proxymix._importance_sampling.proposal import Proposal
from proxymix._numerics.bijector import Bijector
from proxymix._numerics.bounds import Box
from proxymix._numerics.components import Components


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_normal(mean, sds):
    return Components(np.ones(1), np.array([mean], float), np.diag(sds)[None].astype(float))


def make_flow(mean=(0.0, 0.0), curvature=0.0, low=-np.inf):
    """Return a unit normal whose x₁ is shifted by curvature (x₀² − 1), with the bound x₀ > low."""
    box = Box(np.array([low, -np.inf]), np.full(2, np.inf), np.zeros(2, bool))
    flow = FlowComponent.gaussian(
        Bijector.centred_on(box, np.zeros(2)), np.array(mean), np.eye(2), 0.0
    )
    shift = QuadraticShift(np.array([1]), np.array([0]), np.array([[curvature]]))
    return replace(flow, layers=(shift, *make_identity_layers()[1:]), df=1e6)


def make_surrogate(flow, log_f, rng, n=8192):
    """Return `flow` as the surrogate of exp(`log_f`), with a history from its heavy-tailed copy."""
    proposal, inside = Proposal.from_components((flow,), tail=0.5), flow.inside_fraction
    x = proposal.sample(n, rng)
    log_q = proposal.logpdf(x) + np.log(n)
    weights = np.exp(log_f(x) - log_q)
    history = SimpleNamespace(
        x=x,
        log_f=log_f(x),
        log_q=log_q,
        weights=weights / weights.sum(),
        pooled_log_z=np.log(weights.sum()),
        ess=weights.sum() ** 2 / (weights @ weights),
    )
    return Surrogate(Proposal.from_components((flow,), tail=0.0), inside, history)


def log_standard_normal(x):
    return 5 + stats.norm.logpdf(x).sum(axis=1)


@pytest.mark.parametrize("surrogate_mean", [0.0, 0.3], ids=["exact", "biased"])
def test_divergences_match_closed_forms(rng, surrogate_mean):
    surrogate = make_surrogate(make_flow((surrogate_mean, 0)), log_standard_normal, rng)
    estimator = DivergenceEstimator.from_samples(surrogate, surrogate.history, rng)
    mean, sd = 0.5, 1.3
    g = make_normal([mean, 0], [sd, 1])
    result, outside = estimator.estimate_divergences(g, rng)
    forward = np.log(sd) + (1 + mean**2) / (2 * sd**2) - 0.5
    reverse = -np.log(sd) + (sd**2 + mean**2) / 2 - 0.5
    hellinger = 1 - np.sqrt(2 * sd / (1 + sd**2)) * np.exp(-(mean**2) / (4 * (1 + sd**2)))
    assert abs(result.forward - forward) < 3 * result.forward_se < 0.03
    assert abs(result.reverse - reverse) < 3 * result.reverse_se < 0.05
    assert abs(result.hellinger - hellinger) < 3 * result.hellinger_se < 0.01
    assert estimator.estimate_forward_kl(g) == pytest.approx(forward, abs=3 * result.forward_se)
    assert outside == 0


def test_mass_outside_bounds_counts_only_in_forward_kl(rng):
    surrogate = make_surrogate(make_flow(low=0.0), log_standard_normal, rng)
    estimator = DivergenceEstimator.from_samples(surrogate, surrogate.history, rng)
    result, outside = estimator.estimate_divergences(make_normal([0, 0], [1, 1]), rng)
    assert_allclose([result.forward, result.reverse, outside], [np.log(2), 0, 0.5], atol=0.01)


def test_growth_stops_at_one_component_for_normal(rng):
    path, _ = grow_mixture(make_surrogate(make_flow(), log_standard_normal, rng), None, rng)
    assert [g.size for g in path] == [1]


def test_growth_lowers_kl_of_curved_target_at_each_size(rng):
    flow = make_flow(curvature=0.5)
    surrogate = make_surrogate(flow, flow.log_values, rng)
    path, _ = grow_mixture(surrogate, 4, rng)
    x = surrogate.sample(2**14, rng)
    kls = [np.mean(flow.log_values(x) - g.logpdf(x)) for g in path]
    assert [g.size for g in path] == [1, 2, 3, 4]
    assert kls[0] == pytest.approx(np.log(1.5) / 2, abs=0.01)  # the variance of x₁ is 1.5
    assert (np.diff(kls) < 0).all()
    assert kls[-1] < 0.03


def test_forward_refinement_corrects_biased_surrogate(rng):
    surrogate = make_surrogate(make_flow((0.3, 0)), log_standard_normal, rng)
    g = minimize_forward_kl(surrogate.match_moments(), surrogate.sample(4096, rng), surrogate)
    assert_allclose(g.means[0], 0, atol=0.01)
    assert_allclose(g.covariances[0], np.eye(2), atol=0.02)


def test_reverse_refinement_reaches_known_optimum(rng):
    flow = make_flow(curvature=0.5)
    surrogate = make_surrogate(flow, flow.log_values, rng, n=1024)
    g = minimize_reverse_kl(make_normal([0, 0], [1, 1.2]), surrogate, rng)
    variance = (np.sqrt(5) - 1) / 2  # minimises v / 2 + v² / 4 − log(v) / 2
    assert_allclose(g.means[0], [0, (variance - 1) / 2], atol=0.02)
    assert_allclose(g.covariances[0], np.diag([variance, 1]), atol=0.02)


def test_split_separates_bimodal_component_and_keeps_normal_one(rng):
    bimodal = rng.normal(size=(2000, 2)) * [1, 0.3] + np.outer(rng.choice([-1, 1], 2000), [0, 1])
    x = np.vstack([bimodal, rng.normal(20, 1, (2000, 2))])
    g = Components(np.full(2, 0.5), np.array([[0.0, 0], [20, 20]]), np.array([np.eye(2)] * 2))
    result = split_components(g, x, 1)
    assert_allclose(
        result.means[np.argsort(result.means[:, 1])], [[0, -1], [0, 1], [20, 20]], atol=0.25
    )


def test_defensive_component_covers_only_distant_mass(rng):
    g = make_normal([0, 0], [1, 1])
    history = make_surrogate(make_flow(), log_standard_normal, rng).history
    assert add_defensive_component(g, history) is g
    x = np.vstack([rng.normal(size=(990, 2)), rng.normal(30, 1, (10, 2))])
    log_f = np.logaddexp(g.logpdf(x) + np.log(0.99), g.logpdf(x - 30) + np.log(0.01))
    history = SimpleNamespace(x=x, log_f=log_f, pooled_log_z=0.0, weights=np.full(1000, 1e-3))
    result = add_defensive_component(g, history)
    assert result.weights[1] == pytest.approx(0.01, rel=0.2)
    assert np.mean(log_f - result.logpdf(x)) < 0.1
