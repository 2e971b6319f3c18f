"""The samples of a proposal follow the density that their batch reports."""

import numpy as np
import pytest
from scipy import stats

from proxymix._exploration.symmetry import SourceSet, Symmetry
from proxymix._importance_sampling.proposal import Proposal, Support
from proxymix._importance_sampling.student_mixture import ScoreSpace, StudentMixture
from tests.helpers.stages import make_scores

pytestmark = pytest.mark.usefixtures("in_fitter_context")

ORDERED = Symmetry((SourceSet.from_point(np.array([[0], [1]]), np.array([0.2, 0.8])),))
MIDPOINTS = (np.arange(400) + 0.5) / 400
GRID = np.stack(np.meshgrid(MIDPOINTS, MIDPOINTS + 1e-9), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize(
    ("periodic", "symmetry"), [(None, Symmetry()), ([0], Symmetry()), (None, ORDERED)]
)
def test_batch_density_is_normalized_and_matches_its_samples(periodic, symmetry):
    scores = make_scores([stats.uniform()] * 2, periodic=periodic)
    covariances = np.array([[[0.09, 0.04], [0.04, 0.1]], [[0.05, 0], [0, 0.2]]])
    means, space = np.array([[0.05, 0.3], [0.7, -0.2]]), ScoreSpace(scores, scores.box)
    components = StudentMixture(space, np.array([0.7, 0.3]), means, covariances).to_components(3.0)
    proposal = Proposal.from_components(components, Support(scores.box, symmetry))
    batch, x = proposal.draw_batch(8000, np.random.default_rng(0))
    grid = GRID[symmetry.is_canonical(GRID)]
    masses = np.exp(batch.evaluate(grid)) / len(GRID)
    assert len(x) == batch.size == 8000
    assert proposal.support.contains(x).all()
    assert masses.sum() == pytest.approx(1, abs=0.005 + 4 * np.sqrt(batch.normalizer_variance))
    options = {"bins": 5, "range": [(0, 1)] * 2}
    expected = np.histogramdd(grid, weights=8000 * masses / masses.sum(), **options)[0]
    counts = np.histogramdd(x, **options)[0]
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected) + 3).all()
