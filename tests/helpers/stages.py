"""Inputs for single stages of the fitter."""

import numpy as np
from scipy import stats

from proxymix._exploration.normal_scores import NormalScores
from proxymix._exploration.population import PopulationSearch
from proxymix._exploration.symmetry import Symmetry
from proxymix._importance_sampling.student_mixture import ScoreSpace, StudentMixture
from proxymix._importance_sampling.training_sample import TrainingSample
from proxymix._mode_search.objective import Objective, SearchDomain
from proxymix._numerics.bounds import Box
from tests.helpers.posteriors import make_posterior


def make_scores(prior, **options):
    return NormalScores.from_prior(make_posterior(lambda x: 0 * x[:, 0], prior, **options)[0].prior)


def propose_no_jumps(_best, population, _scores, _rng):
    return population[:0]


def make_search(log_likelihood, prior, symmetry=None, propose_jumps=propose_no_jumps):
    target, log_f = make_posterior(log_likelihood, prior)
    scores = NormalScores.from_prior(target.prior)
    return PopulationSearch(log_f, scores, target.periodic, symmetry or Symmetry(), propose_jumps)


def make_objective(function, scale, low=-np.inf, high=np.inf, periodic=False, gradient=None):
    """Return `function` on a domain whose prior is centred on 0 with the widths `scale` (dim,)."""
    dim = len(scale)
    box = Box(np.full(dim, low, float), np.full(dim, high, float), np.full(dim, periodic))
    return Objective(
        SearchDomain(box, np.zeros(dim), np.array(scale, float), box), function, gradient
    )


def make_student_mixture(weights, means, covariances):
    """Return a mixture under a standard normal prior, whose normal scores are the coordinates."""
    scores = make_scores([stats.norm()] * len(means[0]))
    arrays = (np.array(each, dtype=float) for each in (weights, means, covariances))
    return StudentMixture(ScoreSpace(scores, scores.box), *arrays)


def make_training_sample(x, log_p, log_g):
    """Return exact samples x of the density `log_p`, under the proposal `log_g`."""
    ratios = np.exp(np.minimum(log_p(x) - log_g(x), 4))
    return TrainingSample(x, np.full(len(x), 1 / len(x)), log_p(x), ratios, len(x))
