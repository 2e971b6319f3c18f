"""Candidates from EM, and the rule that keeps a component if it lowers the weights' variance."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from proxymix._importance_sampling.candidates import propose_by_em
from proxymix._importance_sampling.proposal import Proposal, Support
from proxymix._importance_sampling.selection import minimize_variance, select_components
from tests.helpers.posteriors import log_normal
from tests.helpers.stages import make_student_mixture, make_training_sample

pytestmark = pytest.mark.usefixtures("in_fitter_context")

MEANS, WEIGHTS, SD = np.array([[-1.0, 0.0], [1.0, 0.5]]), np.array([0.9, 0.1]), 0.1


def log_target(x):
    return special.logsumexp(log_normal(x[:, None], MEANS, SD).sum(axis=2), axis=1, b=WEIGHTS)


def make_mixture(means):
    count = len(means)
    return make_student_mixture([1 / count] * count, means, [SD**2 * np.eye(2)] * count)


def sample_target(current, rng):
    x = rng.normal(np.repeat(MEANS, (2000 * WEIGHTS).astype(int), axis=0), SD)
    return make_training_sample(x, log_target, Proposal.from_components(current).logpdf)


def select_from(groups, sample):
    return select_components(groups, sample, Support(groups[0][0][0].bijector.box), 0.0)


def test_selection_keeps_needed_components_and_drops_useless_ones():
    components = make_mixture([[0, 2], *MEANS, [-1, -1]]).to_components(0.0)
    sample = sample_target(components, np.random.default_rng(0))
    kept = select_from([(components, np.ones(len(sample.x), dtype=bool))], sample)
    np.testing.assert_allclose([each.affine.centre for each in kept], MEANS)
    np.testing.assert_allclose([np.exp(each.log_mass) for each in kept], WEIGHTS, atol=0.01)


def test_em_candidates_cover_mode_that_proposal_misses():
    rng, current = np.random.default_rng(0), make_mixture(MEANS[:1])
    sample = sample_target(current.to_components(0.0), rng)
    groups = [(current.to_components(0.0), np.ones(len(sample.x), dtype=bool))]
    groups += [(g.to_components(0.0), mask) for g, mask in propose_by_em(current, sample, rng)]
    log_g = Proposal.from_components(select_from(groups, sample)).logpdf
    x = sample_target(groups[0][0], rng).x
    assert np.exp(log_target(x) - log_g(x)).mean() < 1.3  # 1 + the variance of the weights


def test_minimize_variance_matches_constrained_optimizer():
    x = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    ratios = stats.norm.pdf(x, np.c_[[-1.2, 0.2, 1.5]], 0.7) / stats.norm.pdf(x)

    def compute_second_moment(weights):
        return np.mean(1 / (weights @ ratios))

    expected = optimize.minimize(
        lambda logits: compute_second_moment(special.softmax(logits)), np.zeros(3)
    )
    indices, weights = minimize_variance(ratios, np.full(2000, 1 / 2000), np.ones(3))
    assert indices.tolist() == [0, 1, 2]
    assert compute_second_moment(weights) == pytest.approx(expected.fun, rel=0.01)


def test_minimize_variance_keeps_one_of_identical_components():
    indices, weights = minimize_variance(np.ones((4, 100)), np.full(100, 0.01), np.ones(4))
    assert len(indices) == 1
    assert weights == pytest.approx([1])
