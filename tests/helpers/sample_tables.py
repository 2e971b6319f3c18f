"""Mixtures and tables for the tests of fits to samples."""

import numpy as np
from numpy.testing import assert_allclose

import proxymix as pxm
from tests.helpers.random_mixtures import random_mixture


def make_separated_mixture(rng, dim, size, distance=3):
    g = random_mixture(rng, dim, size)
    return pxm.GaussianMixture(g.weights, distance * g.means, g.covariances)


def sample_zero_inflated(shape, fraction=0.6):
    rng = np.random.default_rng(0)
    return np.where(rng.random(shape) < fraction, 0, rng.lognormal(size=shape))


def assert_mixtures_close(g, h, tolerance):
    for part in ("weights", "means", "covariances"):
        assert_allclose(getattr(g, part), getattr(h, part), rtol=tolerance, atol=tolerance)
