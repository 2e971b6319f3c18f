"""The choice of each coordinate's map by its gain within a mixture.

A marginal can be skewed because its modes have unequal weights, or because it depends nonlinearly
on another coordinate. The map that makes it normal then distorts the components.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.initialization import init_from_responsibilities
from proxymix._em.model import CovarianceModel
from proxymix._em.resolution import compute_ridge
from proxymix._em.solver import run_em
from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._numerics.weights import normalize_log_weights
from proxymix._transformed.map_selection import MapFit
from proxymix._transformed.maps import CoordinateMap, apply_maps
from proxymix._utils.types import Floats

# All empirical; check changes with `benchmarks.transformed`.
_EM_STEPS, _MAX_SWEEPS = 8, 3
_UNSEEN_TAIL_LOSS = 10.0  # Log-likelihood, summed over a new sample of the same size.
_MAX_HEAVY_SHAPE = 5.0  # That of a Student t with 10 degrees of freedom.
_MIN_HEAVY_WIDTH = 50.0  # In scales. Narrower bounds leave no tail beyond the sample.


class Candidate(NamedTuple):
    """The unvalidated parameters of a transformed mixture."""

    components: Components
    maps: tuple[CoordinateMap, ...]

    @property
    def tail_bonus(self) -> float:
        """For polynomial tails, what Gaussian ones would lose beyond the sample's farthest row."""
        return _UNSEEN_TAIL_LOSS * any(
            min(each.shapes) < _MAX_HEAVY_SHAPE
            and each.high - each.low > _MIN_HEAVY_WIDTH * each.scale
            for each in self.maps
            if each.heavy_tails and each.shapes
        )

    def logpdf(self, x: Floats) -> Floats:
        """Return the log-density (n,) at points `x` (n, dim) inside the bounds."""
        z, log_jacobians = apply_maps(self.maps, x)
        return np.asarray(self.components.logpdf(z) + log_jacobians.sum(axis=1))


def list_options(ranked: Sequence[MapFit]) -> list[MapFit]:
    """Return those of the `ranked` maps that are best, best without bounds, or without shapes."""
    unbounded = next((fit for fit in ranked if not fit.map.is_bounded), None)
    return [fit for fit in ranked if fit is ranked[0] or fit is unbounded or not fit.map.shapes]


def fit_components(
    data: Dataset, maps: tuple[CoordinateMap, ...], responsibilities: Floats
) -> Candidate:
    """Run a few steps of EM behind `maps`, from `responsibilities` (k, n).

    The covariances are shrunk towards their mean.
    """
    z = apply_maps(maps, data.x)[0]
    model = CovarianceModel("full", compute_ridge(z), sample_fraction=np.nextafter(1, 0))
    start = init_from_responsibilities(z, (responsibilities * data.counts)[None], model)[0]
    result = run_em(start, Dataset(z, data.weights), model, max_iter=_EM_STEPS)
    return Candidate(result.components, maps)


def select_maps(
    data: Dataset, start: Candidate, options: Sequence[Sequence[MapFit]], information: float = 1.0
) -> Candidate:
    """Alternate EM with the choice of each coordinate's map from its `options`.

    In the BIC of a map, each row counts as `information` rows.
    """
    best = start
    for _ in range(_MAX_SWEEPS):
        z = apply_maps(best.maps, data.x)[0]
        responsibilities = normalize_log_weights(best.components.log_terms(z))
        weights = responsibilities * (information * data.counts)
        maps = tuple(
            _select_map(data.x[:, j], _predict_column(best.components, z, j), weights, each)
            if len(each) > 1
            else each[0].map
            for j, each in enumerate(options)
        )
        if maps == best.maps:
            break
        best = fit_components(data, maps, responsibilities)
    return best


def _predict_column(g: Components, z: Floats, j: int) -> Floats:
    """Return each component's regression (k, n) of column `j` on the others, up to a constant."""
    precisions = np.vecmat(g.inverse_factors[:, :, j], g.inverse_factors)
    slopes = -precisions / precisions[:, j, None]
    slopes[:, j] = 0.0
    return np.asarray(slopes @ z.T)


def _select_map(
    x: Floats, predictions: Floats, weights: Floats, options: Sequence[MapFit]
) -> CoordinateMap:
    """Return the map of lowest BIC for a linear regression on `predictions` in each component.

    `weights` (k, n) are the responsibilities times the counts of the rows.
    """
    mass, counts = weights.sum(axis=1) + linalg.TINY, weights.sum(axis=0)

    def centre(values: Floats) -> Floats:
        return np.asarray(values - (np.vecdot(weights, values) / mass)[:, None])

    predictions = centre(predictions)
    weighted = weights * predictions
    norms = np.vecdot(weighted, predictions) + linalg.TINY

    def compute_bic(option: MapFit) -> float:
        z, log_jacobians = option.map.forward(x)
        offsets = centre(z)
        residuals = offsets - (np.vecdot(weighted, offsets) / norms)[:, None] * predictions
        squares = np.vecdot(weights, residuals**2) + linalg.TINY
        variances = (squares + squares.sum() / mass.sum()) / (mass + 1)  # With one pooled row.
        n_parameters = option.n_parameters + option.map.n_bounds
        penalty = n_parameters * math.log(mass.sum())
        return float(mass @ np.log(variances) - 2 * counts @ log_jacobians + penalty)

    return min(options, key=compute_bic).map
