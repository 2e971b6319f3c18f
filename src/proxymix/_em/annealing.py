"""Deterministic annealing (Rose, 1998): cluster centres split as a temperature falls.

At temperature T, responsibilities are those of components with covariance T I. A centre is
stable until T falls below the largest variance of its rows, and then it splits along that axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.initialization import init_by_kmeans, init_from_labels, standardize_columns
from proxymix._em.model import CovarianceModel
from proxymix._em.steps import run_em_step
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.moments import weighted_moments
from proxymix._utils.types import Floats

# All empirical. The three distances are in units of √T, and the schedule of the critical T.
_MAX_ITER = 30
_PERTURBATION, _MERGE_DISTANCE, _SHIFT_TOL = 0.2, 0.5, 1e-3
_INIT_SCHEDULE = np.geomspace(1, 1e-4, 60)


@dataclass(frozen=True, eq=False)
class Phase:
    """The distinct `centres` (k, d) at one temperature T, and −T times the mean log-density."""

    temperature: float
    centres: Floats
    free_energy: float


def compute_critical_temperature(data: Dataset) -> float:
    """Return the temperature of the first split, which is the largest variance of `data`."""
    return float(np.linalg.eigvalsh(weighted_moments(data.x, data.weights)[1])[-1])


def run_annealing(data: Dataset, temperatures: Floats, max_centres: int) -> Iterator[Phase]:
    """Yield the phase at each of the decreasing `temperatures`."""
    mean, covariance = weighted_moments(data.x, data.weights)
    weights, centres, covariances = np.ones(1), mean[None], covariance[None]
    for temperature in temperatures:
        sd = temperature**0.5
        weights, centres = _split_unstable(weights, centres, covariances, temperature, max_centres)
        factors = np.broadcast_to(sd * np.eye(data.dim), (*centres.shape, data.dim))
        for _ in range(_MAX_ITER):
            g, statistics = run_em_step(Components(weights, centres, factors), data.x, data.weights)
            shift = np.abs(g.means - centres).max()
            weights, centres = g.weights, g.means
            if shift < _SHIFT_TOL * sd:
                break
        weights, centres, covariances = _merge_coincident(g, _MERGE_DISTANCE * sd)
        free_energy = -temperature * statistics.log_likelihood / data.total_weight
        yield Phase(temperature, centres, free_energy)


def _split_unstable(
    weights: Floats, centres: Floats, covariances: Floats, temperature: float, max_centres: int
) -> tuple[Floats, Floats]:
    """Return the weights and centres, with each unstable centre replaced by a perturbed pair."""
    variances, axes = np.linalg.eigh(covariances)
    order = np.argsort(-variances[:, -1])[: max_centres - len(weights)]
    unstable = order[variances[order, -1] > temperature]
    offsets, weights = np.zeros(centres.shape), weights.copy()
    offsets[unstable] = _PERTURBATION * temperature**0.5 * axes[unstable, :, -1]
    weights[unstable] /= 2
    new_centres = (centres - offsets)[unstable]
    return np.r_[weights, weights[unstable]], np.r_[centres + offsets, new_centres]


def _merge_coincident(g: Components, max_distance: float) -> tuple[Floats, Floats, Floats]:
    """Return the weights, means and covariances after merging means within `max_distance`."""
    is_close = np.linalg.norm(g.means - g.means[:, None], axis=2) <= max_distance
    groups = np.unique(is_close.argmax(axis=1), return_inverse=True)[1]
    fractions = (groups == np.arange(groups.max() + 1)[:, None]) * (g.weights + linalg.TINY)
    weights = fractions.sum(axis=1)
    fractions /= weights[:, None]
    return weights, fractions @ g.means, np.einsum("jk,kab->jab", fractions, g.covariances)


def init_by_annealing(
    data: Dataset, size: int, model: CovarianceModel, n_starts: int, rng: np.random.Generator
) -> list[Components]:
    """Return the start from the first phase with `size` centres, and then the k-means starts."""
    standardized = Dataset(standardize_columns(data.x), data.weights)
    starts = init_by_kmeans(data, size, model, n_starts, rng)
    critical = compute_critical_temperature(standardized)
    for phase in run_annealing(standardized, critical * _INIT_SCHEDULE, size) if critical else ():
        if len(phase.centres) == size:
            squared_norms = np.square(phase.centres).sum(axis=1)
            scores = phase.centres @ standardized.x.T - squared_norms[:, None] / 2
            return init_from_labels(data, scores.argmax(axis=0)[None], size, model) + starts
    return starts
