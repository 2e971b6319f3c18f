"""The fit of a transformed mixture to the rows of a table."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from proxymix._em.data import Dataset
from proxymix._em.fit import fit_dataset
from proxymix._em.model import Covariance, CovarianceModel
from proxymix._em.point_masses import PointMass, find_point_masses, limit_point_masses
from proxymix._em.resolution import compute_ridge
from proxymix._mixture import GaussianMixture
from proxymix._numerics.weights import normalize_log_weights
from proxymix._transformed.joint_selection import (
    Candidate,
    fit_components,
    list_options,
    select_maps,
)
from proxymix._transformed.logistic_beta import MAX_SHAPE
from proxymix._transformed.map_selection import MapFit, rank_maps
from proxymix._transformed.maps import CoordinateMap, apply_maps, invert_maps
from proxymix._transformed.mixture import TransformedMixture

# All empirical; check changes with `benchmarks.transformed`.
_MAX_ROWS, _MAX_VALUES = 20_000, 2**21  # The copy takes at most 16 MiB.
_MIN_ROWS_PER_DIM = 5  # With fewer, a covariance cannot show the gain of a map.
_MIN_DISTORTION = 20.0  # Log-likelihood; above what a few steps of EM leave unconverged.


class _Fit(NamedTuple):
    """`score` is the log-likelihood less Akaike's estimate of the overfit."""

    candidate: Candidate
    score: float


def copy_rows(data: Dataset) -> Dataset:
    """Return a subsample for `fit_to_rows` that shares no memory with the user's table."""
    rows = data.subsample(min(_MAX_ROWS, _MAX_VALUES // data.dim), np.random.default_rng(0))
    return type(rows)(np.array(rows.x, dtype=float), rows.weights) if rows is data else rows


def fit_to_rows(
    plain: GaussianMixture, data: Dataset, covariance: Covariance, n_fitted: float
) -> TransformedMixture:
    """Return a transformed mixture if it predicts better than `plain`, and otherwise `plain`.

    `data` is a subsample of the `n_fitted` rows that gave `plain`. The result is deterministic.
    """
    identity, rng = TransformedMixture.from_mixture(plain), np.random.default_rng(0)
    if data.total_weight < _MIN_ROWS_PER_DIM * data.dim:
        return identity
    point_masses = find_point_masses(data)
    options = [_list_map_options(data, j, point_masses) for j in range(data.dim)]
    if tuple(each[0].map for each in options) == identity.maps:
        return identity
    if n_fitted > data.total_weight and _keeps_identity(data, plain, options, rng):
        return identity
    ridge, kept_masses = compute_ridge(data.x), limit_point_masses(point_masses)
    model = CovarianceModel(covariance, ridge, point_masses=kept_masses)
    plain_penalty = model.count_parameters(plain.n_components) * data.total_weight / n_fitted
    plain_score = data.compute_statistics(plain.components).log_likelihood - plain_penalty
    fits = {identity.maps: _Fit(Candidate(plain.components, identity.maps), plain_score)}

    def fit_maps(maps: tuple[CoordinateMap, ...]) -> Candidate:
        if maps not in fits:
            fits[maps] = _fit_behind_maps(data, maps, model, rng)
        return fits[maps].candidate

    # Shapes and bounds can imitate a second cluster, so the search also starts without either.
    for maps in zip(*map(_list_initial_maps, options), strict=True):
        start = fit_maps(maps)
        fit_maps(select_maps(_complete_rows(data, start, rng), start, options).maps)
    plain_fit = fits.pop(identity.maps)
    best, score = max(fits.values(), key=lambda fit: fit.score)
    if score + best.tail_bonus <= plain_fit.score:
        return identity
    quality = plain.quality and replace(plain.quality, kl=None, kl_se=None)
    latent = GaussianMixture.from_components(best.components, plain.names, quality)
    return TransformedMixture(latent.canonical(), best.maps)


def _keeps_identity(
    data: Dataset,
    plain: GaussianMixture,
    options: Sequence[Sequence[MapFit]],
    rng: np.random.Generator,
) -> bool:
    """Return whether the best maps only distort the components, and have no bound or heavy tail.

    A mixture of a subsample is then unlikely to beat `plain`, which was fitted to more rows.
    """
    if any(fit.map.is_bounded or fit.map.heavy_tails for each in options for fit in each):
        return False
    identity = Candidate(plain.components, (CoordinateMap(),) * data.dim)
    rows = _complete_rows(data, identity, rng)
    responsibilities = normalize_log_weights(plain.components.log_terms(rows.x))
    mapped = fit_components(rows, tuple(each[0].map for each in options), responsibilities)
    is_worse = rows.counts @ (mapped.logpdf(rows.x) - identity.logpdf(rows.x)) < -_MIN_DISTORTION
    return bool(is_worse) and select_maps(rows, mapped, options).maps == identity.maps


def _list_map_options(data: Dataset, j: int, point_masses: Sequence[PointMass]) -> list[MapFit]:
    """An affine map changes nothing, and another would change the arbitrary density of a tie."""
    is_observed, identity = ~np.isnan(data.x[:, j]), MapFit(CoordinateMap(), math.nan, 0)
    values = data.x[is_observed, j]
    if len(np.unique(values)) < 3 or any(each.column == j for each in point_masses):
        return [identity]
    ranked = rank_maps(values, data.counts[is_observed])
    return [identity if each.map.is_affine else each for each in list_options(ranked)]


def _list_initial_maps(options: Sequence[MapFit]) -> tuple[CoordinateMap, ...]:
    """Return the best map, the best without shapes, and the best without bounds."""
    maps = [fit.map for fit in options]
    shapeless = next(each for each in maps if not each.shapes)
    return maps[0], shapeless, next(each for each in maps if not each.is_bounded)


def _map_rows(data: Dataset, maps: tuple[CoordinateMap, ...]) -> tuple[Dataset, float]:
    """Return the mapped rows, and the total log Jacobian of their observed values."""
    z, log_jacobians = apply_maps(maps, data.x)
    total = data.counts @ log_jacobians.sum(axis=1, where=~np.isnan(data.x))
    return type(data)(z, data.weights), float(total)


def _complete_rows(data: Dataset, candidate: Candidate, rng: np.random.Generator) -> Dataset:
    """Return the rows, with each missing value drawn from `candidate`."""
    z = _map_rows(data, candidate.maps)[0].sample_completion(candidate.components, rng).x
    return Dataset(np.where(np.isnan(data.x), invert_maps(candidate.maps, z), data.x), data.weights)


def _fit_behind_maps(
    data: Dataset, maps: tuple[CoordinateMap, ...], model: CovarianceModel, rng: np.random.Generator
) -> _Fit:
    """Fit the mixture of lowest BIC. Each bound and shape was selected, and gets its penalty."""
    mapped, log_jacobian = _map_rows(data, maps)
    g = fit_dataset(mapped, None, replace(model, ridge=compute_ridge(mapped.x)), rng)[0].components
    n_choices = sum(each.n_bounds + _count_shapes(each) for each in maps)
    penalty = model.count_parameters(g.size) + n_choices * math.log(data.total_weight) / 2
    log_likelihood = mapped.compute_statistics(g).log_likelihood + log_jacobian
    return _Fit(Candidate(g, maps), log_likelihood - penalty)


def _count_shapes(coordinate_map: CoordinateMap) -> int:
    """Return the number of free shapes: those that are distinct, and not at the normal limit."""
    return sum(not math.isclose(shape, MAX_SHAPE) for shape in set(coordinate_map.shapes or ()))
