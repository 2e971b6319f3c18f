"""The modes that the local searches register, and the test for a simple posterior."""

import numpy as np
import pytest
from scipy import special

from proxymix._evaluation.options import ExecutionOptions
from proxymix._mode_search.initial_design import sample_initial_design
from proxymix._mode_search.multistart import MultistartSteps, run_multistart
from proxymix._mode_search.simplicity import Difficulty, classify_modes
from tests.helpers.posteriors import log_normal, make_posterior, make_uniform_prior


def search_modes(log_likelihood, dim):
    """Return the registry and the difficulty, under a uniform prior on (−10, 10)."""
    target, _ = make_posterior(log_likelihood, make_uniform_prior((-10, 10)) * dim)
    with ExecutionOptions(None, None, progress=False).open(target, 10**5, 0) as (evaluator, rng):
        design, registry = sample_initial_design(evaluator, 512, rng)
        best = design.log_f.argmax(keepdims=True)
        first = registry.search_from(design.x[best], design.log_f[best], evaluator)
        *_, registry = first, *run_multistart(first, design, evaluator, MultistartSteps(), rng)
        return registry, classify_modes(registry, design)


def test_normal_posterior_has_one_mode_and_is_simple():
    registry, difficulty = search_modes(lambda x: log_normal(x, 2, 0.3).sum(axis=1), 4)
    assert len(registry.modes) == 1
    assert difficulty == Difficulty.SIMPLE


def test_each_component_of_separated_mixture_is_registered_with_its_mass():
    means, weights = np.array([[-6, 1, 4], [0, -5, -3], [5, 6, 0]]), np.array([0.2, 0.5, 0.3])

    def log_likelihood(x):
        return special.logsumexp(log_normal(x[:, None], means, 0.4).sum(axis=2), axis=1, b=weights)

    modes = sorted(search_modes(log_likelihood, 3)[0].modes, key=lambda mode: mode.x[0])
    np.testing.assert_allclose([mode.x for mode in modes], means, atol=0.1)
    np.testing.assert_allclose([np.exp(m.log_mass) * 20**3 for m in modes], weights, rtol=0.1)


@pytest.mark.parametrize("dim", [1, 3])
def test_posterior_with_many_unequal_maxima_is_rugged(dim):
    difficulty = search_modes(lambda x: (20 * np.cos(5 * x) - x**2).sum(axis=1), dim)[1]
    assert difficulty == Difficulty.RUGGED
