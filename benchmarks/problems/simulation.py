"""Shared parts of the problems on simulated data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from .problem import Array, Function, Problem

PHASE_PRIOR = stats.uniform(0, 2 * np.pi)
QUADRATURE_SE = 1e-3  # bounds the change of a reference when its grid is refined


def make_problem(
    prior: Sequence[Any],
    log_likelihood: Function,
    log_z: float,
    log_z_se: float = QUADRATURE_SE,
    periodic: Sequence[int] = (),
) -> Problem:
    """Return a problem whose log Z is known and whose moments are not."""
    unknown = np.full(len(prior), np.nan)
    return Problem(
        prior=tuple(prior),
        log_likelihood=log_likelihood,
        log_z=float(log_z),
        log_z_se=log_z_se,
        mean=unknown,
        sd=unknown,
        periodic=tuple(periodic),
    )


def shuffle_parameters(problem: Problem, seed: int) -> Problem:
    """Return a problem from `make_problem` with its parameters in a random order."""
    order = np.random.default_rng(seed).permutation(problem.dim)
    positions = np.argsort(order)
    return replace(
        problem,
        prior=tuple(problem.prior[index] for index in order),
        log_likelihood=lambda x: problem.log_likelihood(x[:, positions]),
        periodic=tuple(sorted(int(positions[index]) for index in problem.periodic)),
    )


def split_columns(x: Array) -> Array:
    """Return the parameters of points (n, dim) as columns (n, 1), which broadcast against data."""
    return x.T[:, :, None]


def scale_to_snr(signal: Array, snr: float) -> Array:
    """Return `signal` scaled to a matched-filter signal-to-noise ratio of `snr` in unit noise."""
    return snr * signal / np.linalg.norm(signal)


def compute_gaussian_profile(offset: Array, width: Array | float) -> Array:
    """Return a Gaussian of height 1 and standard deviation `width`."""
    return np.exp(-0.5 * (offset / width) ** 2)
