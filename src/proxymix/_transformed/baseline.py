"""A plain mixture confined to a box, with as little change as possible."""

from dataclasses import replace

import numpy as np

from proxymix._em.data import Dataset
from proxymix._numerics import linalg
from proxymix._numerics.bounds import Box
from proxymix._numerics.components import Components
from proxymix._numerics.gaussian import normal_logpdf
from proxymix._numerics.truncated_normal import TruncatedNormal
from proxymix._transformed.joint_selection import Candidate
from proxymix._transformed.maps import CoordinateMap, apply_maps
from proxymix._utils.types import Floats

# All empirical; check changes with `benchmarks.transformed`.
_MARGINS = 0.5 ** np.arange(2, 9)  # In standard deviations of a typical component.
_MIN_SPLIT_MASS = 1e-4  # A lighter part of a component stays with the rest.
_DISTANT_BOUND = 3.0  # In the same units. No margin changes the density so far from a bound.
_N_ARCS = 25


def make_bounding_maps(data: Dataset, box: Box) -> tuple[CoordinateMap, ...]:
    """Return maps with the bounds of `box`, and each angle cut where its density is lowest."""
    maps = []
    for x, low, high, periodic in zip(
        data.x.T, box.low.tolist(), box.high.tolist(), box.periodic, strict=True
    ):
        cut = _find_cut(x, data.counts, low, high) if periodic else low
        end = cut + (high - low) if periodic else high
        maps.append(CoordinateMap(cut, end, periodic_range=(low, high) if periodic else None))
    return tuple(maps)


def _find_cut(x: Floats, weights: Floats, low: float, high: float) -> float:
    """Return the middle of the widest arc between two of `_N_ARCS` evenly spaced quantiles.

    The period that starts there has its centre inside (`low`, `high`).
    """
    period, levels = high - low, (np.arange(_N_ARCS) + 0.5) / _N_ARCS
    starts = np.quantile(x, levels, weights=weights, method="inverted_cdf")
    widths = np.diff(starts, append=starts[0] + period)
    centre = starts[widths.argmax()] + (widths.max() + period) / 2
    return float(low + (centre - low) % period - period / 2)


def confine_mixture(g: Components, maps: tuple[CoordinateMap, ...], data: Dataset) -> Candidate:
    """Return `g` behind the bounding `maps`, with the margins that maximise the likelihood.

    The mass that `g` has beyond a bound moves to within a few margins of it. Far from the bounds,
    the density is that of `g`.
    """
    for j, each in enumerate(maps):
        if each.periodic_range is not None:
            g = _wrap_components(g, j, each.low, each.high)
    sds = np.exp(g.weights @ np.log(linalg.diagonal(g.covariances)) / 2).tolist()
    chosen = [
        replace(each, margin=_MARGINS.item(-1) * sd) if each.is_bounded else each
        for each, sd in zip(maps, sds, strict=True)
    ]
    z = apply_maps(tuple(chosen), data.x)[0]
    for j, (each, sd) in enumerate(zip(maps, sds, strict=True)):
        distances = np.minimum(z[:, j] - each.low, each.high - z[:, j])
        rows = np.flatnonzero(distances < _DISTANT_BOUND * sd)
        if not len(rows):
            continue
        trials, points, scores = (
            [replace(each, margin=m * sd) for m in _MARGINS.tolist()],
            z[rows],
            [],
        )
        for trial in trials:
            points[:, j], log_jacobians = trial.forward(data.x[rows, j])
            scores.append(data.counts[rows] @ (g.logpdf(points) + log_jacobians))
        chosen[j] = trials[int(np.argmax(scores))]
        z[:, j] = chosen[j].forward(data.x[:, j])[0]
    return Candidate(g, tuple(chosen))


def _wrap_components(g: Components, j: int, low: float, high: float) -> Components:
    """Shift coordinate `j` into the period (`low`, `high`), and split components at its ends."""
    means, sds = g.means.copy(), np.sqrt(g.covariances[:, j, j])
    means[:, j] = low + (means[:, j] - low) % (high - low)
    is_upper = means[:, j] > (low + high) / 2
    cuts = (np.where(is_upper, high, low) - means[:, j]) / sds
    loadings, parts = g.covariances[:, j] / sds[:, None], []
    for sign in -1, 1:
        log_mass = TruncatedNormal(sign * cuts, np.full(g.size, np.inf)).log_mass
        hazards = np.exp(normal_logpdf(cuts**2, log_mass, 1))
        reductions = (hazards * (hazards - sign * cuts)).clip(0, 1)[:, None, None]
        part_means = means + sign * hazards[:, None] * loadings
        part_means[:, j] -= sign * (high - low) * (is_upper == (sign > 0))
        covariances = g.covariances - reductions * loadings[:, None] * loadings[..., None]
        kept = log_mass > np.log(_MIN_SPLIT_MASS)
        parts.append(
            [each[kept] for each in (g.weights * np.exp(log_mass), part_means, covariances)]
        )
    weights, means, covariances = map(np.concatenate, zip(*parts, strict=True))
    return Components(weights / weights.sum(), means, linalg.jittered_cholesky(covariances))
