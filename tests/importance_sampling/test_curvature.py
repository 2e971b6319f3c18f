"""Trial components on a thin ridge, of which the sample has only a few points."""

import numpy as np
import pytest
from scipy import stats

from proxymix._importance_sampling.curvature import propose_by_curvature
from proxymix._importance_sampling.proposal import Proposal
from tests.helpers.stages import make_student_mixture, make_training_sample

pytestmark = pytest.mark.usefixtures("in_fitter_context")

AXES = np.linalg.qr(np.array([[1.0, 0, 0], [2, 1, 0], [-1, 0, 1]]))[0]
LENGTH, WIDTH = 0.5, 0.01
RIDGE = stats.multivariate_normal(np.zeros(3), AXES * [LENGTH**2, WIDTH**2, WIDTH**2] @ AXES.T)


def get_log_density(mixture):
    return Proposal.from_components(mixture.to_components(0.0)).logpdf


def propose_trials(current, x, log_f=RIDGE.logpdf):
    log_g = get_log_density(current)
    sample = make_training_sample(x, RIDGE.logpdf, log_g)
    return list(propose_by_curvature(current, sample, log_f, log_g, 100, np.random.default_rng(0)))


@pytest.fixture
def spherical():
    return make_student_mixture([1], [[0, 0, 0]], [0.03**2 * np.eye(3)])


def test_trial_from_one_point_has_direction_and_width_of_ridge(spherical):
    first = propose_trials(spherical, 0.2 * AXES.T[:1] + 0.005)[0]
    variances, directions = np.linalg.eigh(first.covariances[0])
    assert abs(directions[:, 2] @ AXES[:, 0]) > 0.999
    np.testing.assert_allclose(np.sqrt(variances[:2]), WIDTH, rtol=0.25)
    assert np.sqrt(variances[2]) > 5 * WIDTH


def test_trials_extend_along_ridge_beyond_sample(spherical):
    trials = propose_trials(spherical, np.outer([-0.2, 0.2], AXES[:, 0]))[-1]
    x = RIDGE.rvs(1000, random_state=0)
    old, new = (np.mean(RIDGE.logpdf(x) - get_log_density(g)(x) < 2) for g in (spherical, trials))
    assert old < 0.2
    assert new > 0.9


def test_no_trials_if_proposal_matches_target():
    exact = make_student_mixture([1], [RIDGE.mean], [RIDGE.cov])
    assert propose_trials(exact, RIDGE.rvs(500, random_state=0)) == []


def test_trials_stay_finite_at_edge_of_support(spherical):
    def log_truncated(x):
        return np.where(x @ AXES[:, 0] < 0.201, RIDGE.logpdf(x), -np.inf)

    trials = propose_trials(spherical, 0.2 * AXES.T[:1], log_truncated)[-1]
    assert np.isfinite(trials.means).all()
    assert (np.linalg.eigvalsh(trials.covariances) > 0).all()
