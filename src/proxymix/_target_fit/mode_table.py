"""Assignment of a fit's draws to its modes, by agglomerating the components of its mixture."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from proxymix._estimators.draws import Draws
from proxymix._mixture import GaussianMixture
from proxymix._numerics.weights import normalize_log_weights
from proxymix._target_fit.boundary import Boundary, find_boundaries, smooth_mixture, wrap_points
from proxymix._target_fit.draw_mixture import fit_weighted_points
from proxymix._target_fit.relabeling import sort_sources
from proxymix._target_fit.statistics import ColumnStatistics, compute_statistics
from proxymix._utils.types import Floats, Mask

if TYPE_CHECKING:
    from pandas import DataFrame

    from proxymix._target_fit.result import TargetFit

MIN_MODE_PROBABILITY = 1e-3  # as in the fitter's count of modes
# The overlap of two groups is their shared responsibility, as a fraction of the lighter one's mass.
# Groups are never merged below the minimum, and always above the maximum. Empirical: two equal
# normals have these overlaps when they are about 7.5 and 2 sd apart.
_MIN_OVERLAP, _MAX_OVERLAP = 1e-4, 0.22


class Mode(NamedTuple):
    """The posterior probability of a mode, and the statistics of the draws that belong to it."""

    probability: float
    columns: list[ColumnStatistics]


def make_mode_frame(fit: "TargetFit") -> "DataFrame":
    """Return a row for each mode: its probability, its log Z, and each column's mean and sd."""
    import pandas as pd

    draws, mixture_draws, _ = sort_sources(fit)
    return pd.DataFrame(
        {
            "probability": probability,
            "log_z": fit.evidence.log_z + math.log(probability),
            **{f"mean({column.name})": column.mean for column in columns},
            **{f"sd({column.name})": column.sd for column in columns},
        }
        for probability, columns in summarize_modes(fit, draws, mixture_draws)
    )


def summarize_modes(fit: "TargetFit", draws: Draws, mixture_draws: Draws) -> list[Mode]:
    """Return the modes, the most probable first. The two sets of draws are from `sort_sources`."""
    points, weights = mixture_draws.points, draws.weights
    masks = _assign_modes(fit, fit.mixture, points)
    if len(masks) < fit.n_modes and fit.settings.n_components:  # too few to resolve the modes
        masks = _assign_modes(fit, fit_weighted_points(points, weights, None, rng=0), points)
    return [
        Mode(float(weights[mask].sum() / weights.sum()), compute_statistics(draws.take(mask)))
        for mask in masks
    ]


def _assign_modes(fit: "TargetFit", mixture: GaussianMixture, points: Floats) -> list[Mask]:
    """Return a mask (n,) over `points` for each mode that `mixture` resolves."""
    weights, record = fit.draws.weights, fit.search_record
    points = record.signature.layout.round(points) if record else points
    responsibilities = _compute_responsibilities(mixture, find_boundaries(fit), points)
    groups = _merge_components(responsibilities * weights @ responsibilities.T, fit.n_modes)
    labels = (groups @ responsibilities).argmax(axis=0)
    masses = np.bincount(labels, weights)
    return [labels == k for k in np.argsort(-masses) if masses[k] >= MIN_MODE_PROBABILITY]


def _compute_responsibilities(
    mixture: GaussianMixture, boundaries: list[Boundary], points: Floats
) -> Floats:
    """Return (n_components, n), using the periodic image of each point nearest to a component."""
    components = smooth_mixture(mixture, boundaries).components
    half_periods = np.array([boundary.period for boundary in boundaries]) / 2
    log_terms = [
        components.take(np.array([k])).log_terms(wrap_points(points, start, boundaries))
        for k, start in enumerate(components.means - half_periods)
    ]
    return normalize_log_weights(np.vstack(log_terms))


def _merge_components(shared: Floats, n_modes: int) -> Floats:
    """Merge the two groups that overlap most, until `n_modes` remain.

    `shared`, (n_components, n_components), is the expected product of two responsibilities. Return
    the indicator matrix of the groups, (n_groups, n_components).
    """
    groups = np.eye(len(shared))[shared.sum(axis=1) > 0]
    while True:
        grouped = groups @ shared @ groups.T
        masses = grouped.sum(axis=1)
        overlaps = np.triu(grouped / np.minimum.outer(masses, masses), 1)
        has_excess = (masses >= MIN_MODE_PROBABILITY).sum() > n_modes
        if overlaps.max() <= (_MIN_OVERLAP if has_excess else _MAX_OVERLAP):
            return groups
        first, second = np.unravel_index(overlaps.argmax(), overlaps.shape)
        groups[first] += groups[second]
        groups = np.delete(groups, second, axis=0)
