"""Fits to hierarchical posteriors with known evidence."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import proxymix as pxm
from benchmarks.problems import hierarchies, shapes
from benchmarks.problems.multilevel import simulate_model
from proxymix._evaluation.options import ExecutionOptions
from proxymix._importance_sampling.hierarchical import initialize_hierarchy
from proxymix._mode_search.initial_design import sample_initial_design
from tests.helpers.posteriors import (
    assert_log_z_close,
    estimate_probability,
    fit_posterior,
    log_normal,
)


def is_accepted(log_likelihood, prior, seed=0):
    """Return whether the fitter would use a hierarchical proposal."""
    target = pxm.Target.posterior(log_likelihood, prior, vectorized=True)
    with ExecutionOptions(None, None, False).open(target, 10**6, seed) as (evaluator, rng):
        design, registry = sample_initial_design(evaluator, 512, rng)
        arguments = design, registry.domain, design.to_history(), target.start, rng
        return initialize_hierarchy(evaluator, *arguments) is not None


@pytest.mark.parametrize(
    "make_problem", [hierarchies.make_centred_hierarchy, hierarchies.make_noncentred_hierarchy]
)
def test_fit_integrates_normal_hierarchy_without_gradients(make_problem):
    problem = make_problem(1)
    result = fit_posterior(problem.log_likelihood, problem.prior, n_components=1)
    assert_log_z_close(result, problem.log_z)
    assert result.n_evals < 1500 * problem.dim


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson"},
        {"family": "logistic", "form": "noncentred", "scale": 1.5},
        {"form": "zero-mean", "scale": 0.02},
        {"second_term": "slopes"},
        {"second_term": "crossed", "form": "noncentred"},
        {"second_term": "nested"},
    ],
    ids=str,
)
def test_fit_integrates_mixed_model_with_gradients(options):
    model = simulate_model(15, **options)
    target = pxm.Target.posterior(
        model.log_likelihood, model.prior, grad=model.grad, vectorized=True
    )
    result = pxm.fit(target, 1, rng=0)
    assert_log_z_close(result, model.log_z, n_errors=4)
    assert result.trace[-1].efficiency > 0.7


def test_fit_covers_neck_of_funnel_in_210_dimensions():
    def log_density(x):
        sds = np.exp(x[:, :1].clip(-300, 300) / 2)
        return log_normal(x[:, 0], 0, 3) + log_normal(x[:, 1:], 0, sds).sum(axis=1)

    def grad(x):
        scaled = x[:, 1:] * np.exp(-x[:, :1].clip(-300, 300))
        return np.column_stack([(scaled * x[:, 1:] - 1).sum(axis=1) / 2 - x[:, 0] / 9, -scaled])

    result = pxm.fit(pxm.Target(log_density, 210, grad=grad, vectorized=True), 1, rng=0)
    assert_log_z_close(result, 0)
    neck_mass = estimate_probability(result, lambda x: x[..., 0] < -6)
    assert neck_mass == pytest.approx(special.ndtr(-2), abs=0.01)


def test_fit_integrates_bounded_effects():
    """Binomial counts whose probabilities have a beta distribution with an unknown mean."""
    counts, size, precision = np.random.default_rng(0).binomial(20, np.full(12, 0.15)), 20, 15.0

    def log_likelihood(x):
        a, b, p = precision * x[:, :1], precision * (1 - x[:, :1]), x[:, 1:]
        return (stats.beta.logpdf(p, a, b) + stats.binom.logpmf(counts, size, p)).sum(axis=1)

    def marginalize(mean):
        return stats.betabinom.pmf(counts, size, precision * mean, precision * (1 - mean)).prod()

    result = fit_posterior(log_likelihood, [stats.uniform()] * 13, n_components=1)
    assert_log_z_close(result, np.log(integrate.quad(marginalize, 0, 0.5, epsabs=0)[0]))


def test_scale_of_either_sign_is_rejected():
    data = np.random.default_rng(0).normal(0, 3, 30)

    def log_likelihood(x):
        return log_normal(data, x[:, :1] * x[:, 1:], 1).sum(axis=1)

    assert is_accepted(log_likelihood, [stats.halfnorm(0, 2)] + [stats.norm()] * 30)
    assert not is_accepted(log_likelihood, [stats.norm(0, 2)] + [stats.norm()] * 30)


@pytest.mark.parametrize("index", [0, 5])
def test_second_mode_of_mean_or_of_one_effect_is_rejected(index):
    """The data of one coordinate have two explanations, of which one has a small basin."""

    def log_likelihood(x):
        modes = log_normal(x[:, index, None], np.array([0, 1.8]), np.array([0.3, 0.05]))
        effects = log_normal(0, 0.1 * x[:, :1] + x[:, 1:2] * x[:, 2:], 3).sum(axis=1)
        return effects + special.logsumexp(modes, axis=1)

    assert not is_accepted(log_likelihood, [stats.norm(), stats.halfnorm()] + [stats.norm()] * 10)


@pytest.mark.parametrize("seed", [4, 33, 41, 53, 59])
def test_funnel_beside_another_mode_is_rejected(seed):
    problem = shapes.make_problem(seed)
    assert not is_accepted(problem.log_likelihood, problem.prior, seed)
