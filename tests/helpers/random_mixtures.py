"""Random, asymmetric mixtures, and their log-densities by SciPy."""

import numpy as np
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import proxymix as pxm

generators = st.integers(0, 2**32).map(np.random.default_rng)


def random_covariance(rng, dim):
    factor = rng.normal(size=(dim, dim)) / np.sqrt(dim)
    return factor @ factor.T + 0.3 * np.eye(dim)


def random_mixture(rng, dim, size=None, names=None):
    size = size or rng.integers(1, 5)
    covariances = [random_covariance(rng, dim) for _ in range(size)]
    weights, means = rng.dirichlet(np.full(size, 3.0)), 1.5 * rng.normal(size=(size, dim))
    return pxm.GaussianMixture(weights, means, covariances, names)


def scipy_log_terms(g, x):
    parts = zip(g.means, g.covariances, strict=True)
    log_densities = [multivariate_normal(np.zeros(g.dim), c).logpdf(x - m) for m, c in parts]
    return np.log(g.weights)[:, None] + np.reshape(log_densities, (len(g.weights), len(x)))
