"""The modes of mixtures, against known ones and grids."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import proxymix as pxm
from tests.helpers.random_mixtures import generators, random_mixture


def make_polygon_mixture(n_vertices, variance):
    angles = 2 * np.pi * np.arange(n_vertices) / n_vertices
    means = np.column_stack([np.cos(angles), np.sin(angles)])
    return pxm.GaussianMixture(
        np.full(n_vertices, 1 / n_vertices), means, [variance * np.eye(2)] * n_vertices
    )


def test_modes_are_sorted_by_density():
    g = pxm.GaussianMixture([0.3, 0.7], [-1, 2], [0.25, 1.44])
    modes = g.modes()
    assert_allclose(modes.points, [[-0.9768104998], [1.999999729]], rtol=1e-9)
    assert_allclose(modes.log_densities, g.logpdf(modes.points))


@pytest.mark.parametrize("scales", [(1, 1), (1e-8, 1e8)])
def test_modes_can_outnumber_components(scales):
    g = make_polygon_mixture(3, 0.52).affine(np.diag(scales), 1e3 * np.array(scales))
    radii = np.linalg.norm(g.modes().points / scales - 1e3, axis=1)
    assert_allclose(np.sort(radii), [0] + 3 * [0.6404238707], atol=1e-9)


@pytest.mark.parametrize("variance", [0.3, 0.49, 0.5])
def test_local_minimum_or_flat_saddle_is_not_a_mode(variance):
    assert len(make_polygon_mixture(3, variance).modes().points) == 3


def test_narrow_components_have_a_mode_where_they_cross():
    covariances = [np.diag([1, 1e-10]), np.diag([1e-10, 1])]
    modes = pxm.GaussianMixture([0.5, 0.5], [[1, 0], [0, 1]], covariances).modes()
    assert len(modes.points) == 3
    assert_allclose(modes.points[0], 0, atol=1e-8)


@pytest.mark.parametrize(
    ("half_distance", "count"), [(0, 1), (0.999, 1), (1, 1), (1.001, 2), (1e9, 2)]
)
def test_equal_components_become_bimodal_at_two_standard_deviations(half_distance, count):
    g = pxm.GaussianMixture([0.5, 0.5], [-half_distance, half_distance], [1, 1])
    assert len(g.modes().points) == count


@pytest.mark.parametrize("n_vertices", [8, 16])
def test_shallow_modes_on_a_curved_ridge_are_found(n_vertices):
    assert len(make_polygon_mixture(n_vertices, 0.08).modes().points) == n_vertices


@given(generators)
def test_univariate_modes_match_a_fine_grid(rng):
    g = pxm.GaussianMixture(rng.dirichlet(np.ones(8)), rng.normal(size=8), rng.lognormal(-3, 2, 8))
    x = np.linspace(-5, 5, 100_001)
    increasing = np.diff(g.logpdf(x)) > 0
    assert_allclose(
        np.sort(g.modes().points[:, 0]), x[1:-1][increasing[:-1] & ~increasing[1:]], atol=1e-4
    )


def test_low_weight_mode_is_found_in_high_dimension():
    g = random_mixture(np.random.default_rng(0), 40, 3)
    g = pxm.GaussianMixture([1 - 1e-12, 1e-12, 0], 10 * g.means, g.covariances)
    assert_allclose(g.modes().points, g.means[:2], atol=1e-9)
