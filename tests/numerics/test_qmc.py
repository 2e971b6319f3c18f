import numpy as np
import pytest
from scipy import stats

from proxymix._numerics.qmc import sample_sobol


@pytest.mark.parametrize(("n", "dim"), [(0, 2), (1, 1), (7, 3), (1000, 102), (70_000, 2)])
def test_any_number_of_points_lies_strictly_inside_the_cube(n, dim):
    points = sample_sobol(n, dim, np.random.default_rng(0))
    assert points.shape == (n, dim)
    assert ((points > 0) & (points < 1)).all()


@pytest.mark.parametrize("columns", [1, 4, 16, 256])
def test_every_elementary_interval_contains_one_point(columns):
    points = sample_sobol(256, 2, np.random.default_rng(0))
    cells = (points * [columns, 256 // columns]).astype(int)
    assert len(np.unique(cells, axis=0)) == 256


def test_each_point_is_uniform_over_calls():
    rng = np.random.default_rng(0)
    fifth = np.array([sample_sobol(11, 2, rng)[4] for _ in range(4000)])
    counts, *_ = np.histogram2d(*fifth.T, bins=8, range=[(0, 1)] * 2)
    assert stats.chisquare(counts.ravel()).pvalue > 1e-3


def test_integration_error_is_comparable_to_scipy():
    def integration_error(points):
        return np.prod(np.exp(points) / (np.e - 1), axis=1).mean() - 1

    rng = np.random.default_rng(0)
    errors = [integration_error(sample_sobol(1024, 4, rng)) for _ in range(300)]
    scipy_errors = [integration_error(stats.qmc.Sobol(4, rng=rng).random(1024)) for _ in range(300)]
    assert np.linalg.norm(errors) < 1.5 * np.linalg.norm(scipy_errors)
