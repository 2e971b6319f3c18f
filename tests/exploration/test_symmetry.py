"""The group of a symmetry: its elements, and the canonical image of a point."""

import math
from itertools import permutations

import numpy as np
import pytest

from proxymix._exploration.symmetry import Involution, SourceSet, Symmetry
from proxymix._numerics.bounds import Box

pytestmark = pytest.mark.usefixtures("in_fitter_context")


def make_symmetry(n_sources, has_involutions):
    """Return a group on (position, amplitude, phase) sources in (−1, 1), and points to test it."""
    dim = 3 * n_sources
    table, is_phase = np.arange(dim).reshape(-1, 3), np.arange(dim) % 3 == 2
    x = np.random.default_rng(n_sources).uniform(-1, 1, (40, dim))
    box, masks = Box(np.full(dim, -1.0), np.ones(dim), is_phase), np.eye(dim, dtype=bool)
    involutions = [Involution(box, np.zeros(dim), masks[a], masks[p]) for _, a, p in table]
    symmetry = Symmetry((SourceSet.from_point(table, x[0]),), tuple(involutions) * has_involutions)
    return symmetry.fit_labels(x, is_phase), x


def list_images(symmetry, point):
    return symmetry.get_images(np.tile(point, (symmetry.order, 1)), np.arange(symmetry.order))


@pytest.mark.parametrize("n_sources", [2, 3, 4, 5])
def test_get_images_enumerates_all_permutations(n_sources):
    symmetry, x = make_symmetry(n_sources, has_involutions=False)
    expected = [tuple(np.ravel(order)) for order in permutations(x[0].reshape(-1, 3))]
    assert sorted(map(tuple, list_images(symmetry, x[0]))) == sorted(expected)


@pytest.mark.parametrize("n_sources", [2, 3])
def test_images_with_involutions_are_distinct_and_give_same_signal(n_sources):
    symmetry, x = make_symmetry(n_sources, has_involutions=True)
    images = list_images(symmetry, x[0])
    signals = (images[:, 1::3] * np.sin(3 * images[:, 0::3] + np.pi * images[:, 2::3])).sum(axis=1)
    assert len(np.unique(images.round(9), axis=0)) == math.factorial(n_sources) * 2**n_sources
    np.testing.assert_allclose(signals, signals[0])


@pytest.mark.parametrize(
    ("n_sources", "has_involutions"), [(2, False), (2, True), (3, True), (4, False), (5, False)]
)
def test_exactly_one_image_is_canonical(n_sources, has_involutions):
    symmetry, x = make_symmetry(n_sources, has_involutions)
    for point in x:
        images = list_images(symmetry, point)
        (canonical,) = images[symmetry.is_canonical(images)]
        np.testing.assert_allclose(symmetry.canonicalize(images) - canonical, 0, atol=1e-12)


def test_randomize_uses_each_element_equally_often():
    symmetry, x = make_symmetry(3, has_involutions=False)
    images = symmetry.randomize(np.tile(x[0], (600, 1)), np.random.default_rng(0))
    assert np.unique(images, axis=0, return_counts=True)[1].tolist() == [100] * 6


def test_detected_source_keeps_label_while_undetected_source_crosses_it():
    rng, table = np.random.default_rng(0), np.array([[0, 1], [2, 3]])
    detected = rng.normal([0.5, 5], [0.002, 0.3], (400, 2))
    x = np.column_stack([detected, rng.random(400), rng.normal(0, 0.3, 400)])
    symmetry = Symmetry((SourceSet.from_point(table, x[0]),))
    shuffled = symmetry.randomize(x, rng)
    canonical = symmetry.fit_labels(shuffled, np.zeros(4, dtype=bool)).canonicalize(shuffled)
    assert np.mean(canonical[:, 1] > 2.5) in (0, 1)
