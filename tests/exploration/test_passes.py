"""Agreement between independent searches, when the modes that each has found are known."""

from dataclasses import dataclass, fields

import numpy as np
import pytest
from scipy import special, stats

from proxymix._exploration.passes import Exploration, run_pass
from proxymix._exploration.population import PopulationSearch, WeightedPoints
from proxymix._exploration.symmetry import SourceSet, Symmetry
from tests.helpers.posteriors import log_normal
from tests.helpers.stages import make_search

pytestmark = pytest.mark.usefixtures("in_fitter_context")

SD, POINT_COUNT = 0.01, 400
MEANS = {"main": [0.2, 0.7], "swapped": [0.7, 0.2], "faint": [0.5, 0.5]}
LOG_MASSES = {"main": 0.0, "swapped": 0.0, "faint": -30.0}


def log_likelihood(x):
    terms = [LOG_MASSES[name] + log_normal(x, MEANS[name], SD).sum(axis=1) for name in MEANS]
    return special.logsumexp(terms, axis=0)


def sample_mode(name, rng):
    x = rng.normal(MEANS[name], SD, (POINT_COUNT, 2))
    log_weights = np.full(POINT_COUNT, LOG_MASSES[name] - np.log(POINT_COUNT))
    return WeightedPoints(x, log_likelihood(x), log_weights)


@dataclass(frozen=True, eq=False)
class SingleModeSearch(PopulationSearch):
    """A search whose pass returns exact samples of one mode."""

    mode: str

    def run(self, n_chains, rng):
        return sample_mode(self.mode, rng)


def explore(local_mode, pass_modes, symmetry=None, min_passes=1, trusts_local=False):
    rng, search = np.random.default_rng(0), make_search(log_likelihood, [stats.uniform()] * 2)
    arguments = {field.name: getattr(search, field.name) for field in fields(search)}
    exploration = Exploration(
        searches=(sample_mode(local_mode, rng),),
        symmetry=symmetry or Symmetry(),
        n_chains=64,
        min_passes=min_passes,
        trusts_local=trusts_local,
    )
    for mode in pass_modes:
        exploration = run_pass(exploration, SingleModeSearch(**arguments, mode=mode), rng)
    return exploration


@pytest.mark.parametrize(
    ("local_mode", "pass_modes", "expected"),
    [
        ("main", ["main"], True),
        ("main", ["swapped"], False),
        ("faint", ["main"], False),
        ("faint", ["main", "main"], True),
        ("faint", ["faint", "faint", "main"], False),
        ("main", ["main", "swapped"], False),
        ("main", ["main", "swapped", "swapped"], True),
    ],
)
def test_searches_agree_only_if_each_heavy_mode_was_found_twice(local_mode, pass_modes, expected):
    assert explore(local_mode, pass_modes).has_agreed == expected


def test_agreement_requires_min_passes():
    assert not explore("main", ["main"], min_passes=2).has_agreed
    assert explore("main", ["main", "main"], min_passes=2).has_agreed


def test_trusted_local_mode_needs_no_confirmation():
    assert explore("main", ["faint"], trusts_local=True).has_agreed
    assert not explore("main", ["faint"]).has_agreed


def test_searches_in_different_labellings_agree_under_symmetry():
    symmetry = Symmetry((SourceSet.from_point(np.array([[0], [1]]), np.array(MEANS["main"])),))
    assert explore("main", ["swapped"], symmetry).has_agreed


def test_pooled_points_keep_mode_that_only_one_pass_found():
    pooled = explore("faint", ["faint", "faint", "main"]).pool_points()
    assert pooled.log_z == pytest.approx(0, abs=1e-9)
    assert np.exp(pooled.log_weights) @ (pooled.x[:, 0] < 0.35) > 0.95
