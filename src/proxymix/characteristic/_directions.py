"""Directions along which a mixture is fitted and validated."""

import numpy as np
from scipy.special import ndtri

from proxymix._mixture import GaussianMixture
from proxymix._numerics.components import Components
from proxymix._numerics.qmc import sample_sobol
from proxymix._utils.types import Floats
from proxymix.characteristic._standardization import StandardizedCF

# All empirical; check changes with benchmarks/characteristic.py.
_DIRECTIONS_PER_COVARIANCE_ENTRY, _EXTRA_DIRECTIONS = 8, 16
# The random search for the directions of largest error.
_SEARCH_RADII = np.geomspace(0.5, 200, 16)
_N_INITIAL, _N_STARTS, _N_PROPOSALS = 256, 4, 8
_STEP_SIZES = np.geomspace(0.3, 0.002, 16)  # radians


def make_training_directions(cf: StandardizedCF, rng: np.random.Generator) -> Floats:
    """Return unit directions (m, dim) of z: the axes of x, and quasi-random ones."""
    dim = len(cf.centre)
    if dim == 1:
        return np.ones((1, 1))
    count = _DIRECTIONS_PER_COVARIANCE_ENTRY * dim * (dim + 1) // 2 + _EXTRA_DIRECTIONS
    return _normalize_rows(np.concatenate([cf.factor, ndtri(sample_sobol(count, dim, rng))]))


def find_worst_directions(cf: StandardizedCF, g: Components, rng: np.random.Generator) -> Floats:
    """Return unit directions (m, dim) that locally maximize the error of `g`, a mixture for z.

    An edge or a cusp of the density affects only the projections near its normal, which random
    directions miss. The objective is ∫ |φ(t a) − φ_g(t a)| dt / t, which bounds π times the
    Kolmogorov distance along a (Gil-Pelaez, 1951), and costs far less than an inversion.
    """
    mixture = GaussianMixture.from_components(g)

    def compute_errors(directions: Floats) -> Floats:
        frequencies = np.multiply.outer(_SEARCH_RADII, directions)
        return np.asarray(np.abs(cf(frequencies) - mixture.cf(frequencies)).sum(axis=0))

    initial = sample_frequencies(g.dim, np.ones(_N_INITIAL), rng)
    best = initial[np.argsort(compute_errors(initial))[-_N_STARTS:]]
    for step_size in _STEP_SIZES:
        steps = step_size / np.sqrt(g.dim) * rng.normal(size=(_N_PROPOSALS, *best.shape))
        candidates = _normalize_rows(np.concatenate([best[None], best + steps]))
        best = candidates[compute_errors(candidates).argmax(axis=0), np.arange(_N_STARTS)]
    return best


def sample_frequencies(dim: int, radii: Floats, rng: np.random.Generator) -> Floats:
    """Return frequencies (n, dim) with the norms `radii` (n,), in uniformly random directions."""
    return _normalize_rows(rng.normal(size=(len(radii), dim))) * radii[:, None]


def _normalize_rows(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True))
