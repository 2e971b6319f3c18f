"""The choice of the imputation model: one map per column, and the number of components.

Missingness distorts the distribution of a column's observed values, so their normality is only a
first guess. A column that is missing at random is judged by its likelihood given the other columns,
and the column of a mechanism by the likelihood of the whole model.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from proxymix._em.discrete import find_level_spacing
from proxymix._numerics.linalg import TINY
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats, Ints
from proxymix.imputation._mapped_fit import MappedFit, Maps, SourceTable
from proxymix.imputation._maps import (
    IDENTITY,
    MapFamily,
    MapPosterior,
    compute_map_posterior,
    list_families,
)
from proxymix.imputation._selection_data import SelectedDataset

# All empirical; check changes with benchmarks/imputation.py.
_MAX_REGRESSION_ROWS = 5000
_MIN_ROWS = 20  # Fewer observed values do not determine a map.
_MAX_PREDICTOR_LOSS = 2.0  # In conditional BIC, from mapping a complete column.


class _SelectedColumn:
    """The candidate maps of a mechanism's `column`, and the fits behind them, each made once."""

    def __init__(self, column: int, families: list[MapFamily]) -> None:
        self.families = families
        self.refit = cache(lambda fit, candidate: MappedFit.replace_map(fit, column, candidate))

    def compute_posterior(self, fit: MappedFit) -> MapPosterior:
        """Return the posterior of the map, given the other maps and the size of `fit`."""

        def compute_log_likelihood(candidate: CoordinateMap) -> float:
            trial = self.refit(fit, candidate)
            if (
                trial.latent.has_collapsed
            ):  # It then has a negligible probability, with a finite log.
                return fit.log_likelihood - len(fit.source.data)
            return trial.log_likelihood

        return compute_map_posterior(self.families, compute_log_likelihood)


def select_model(
    source: SourceTable, n_components: int | None, m: int, rng: np.random.Generator
) -> tuple[MappedFit, list[MappedFit]]:
    """Return the best fit, and the fit behind each of `m` completed tables.

    The imputed values of a mechanism's column are extrapolated by its map, so each table gets a
    draw from that map's posterior distribution.
    """
    data, families = source.data, _list_column_families(source)
    maps, selected = _guess_maps(source, families), None
    if isinstance(data, SelectedDataset) and data.column in families:
        selected = _SelectedColumn(data.column, families.pop(data.column))
    if maps != source.identity_maps or selected:
        # The maps come first, or extra components would fit the skew.
        gaussian = source.fit(maps, 1, rng)
        if selected:
            gaussian = selected.refit(gaussian, selected.compute_posterior(gaussian).best)
        maps = _unmap_predictors(_reselect_maps(gaussian, families)).maps
    best = source.fit(maps, n_components, rng)
    if maps != source.identity_maps:
        # If one component suffices behind the maps, a plain mixture has no misfit to improve on.
        is_gaussian = best.components.size == 1
        plain = source.fit(source.identity_maps, 1 if is_gaussian else n_components, rng)
        mapped = best if is_gaussian else _reselect_maps(best, families)
        best = min(plain, mapped, key=lambda fit: (fit.latent.has_collapsed, fit.conditional_bic))
    if not selected:
        return best, [best] * m
    posterior = selected.compute_posterior(best)
    replicates = [selected.refit(best, each) for each in posterior.sample(m, rng)]
    return selected.refit(best, posterior.best), replicates


def _list_column_families(source: SourceTable) -> dict[int, list[MapFamily]]:
    """Return the candidate maps of the column of a mechanism, and of columns near a bound.

    Matching imputes a discrete column, which therefore needs no map unless it is censored.
    """
    data, families = source.data, {}
    for column, support in enumerate(source.supports):
        rows = source.is_continuous[:, column]
        if rows.sum() < _MIN_ROWS or not np.ptp(data.x[rows, column]):
            continue
        if support.is_censored or not find_level_spacing(data.x[rows, column]):
            candidates = list_families(source.dequantized[rows, column], support)
            is_selected = isinstance(data, SelectedDataset) and column == data.column
            if is_selected or candidates[0].base.is_bounded:
                families[column] = candidates
    return families


def _guess_maps(source: SourceTable, families: dict[int, list[MapFamily]]) -> Maps:
    """Return the map under which each column's observed values are most nearly normal."""
    maps = list(source.identity_maps)
    for column, candidates in families.items():
        values = source.dequantized[_select_rows(source, column), column]
        ones = np.ones((1, len(values)))
        score = _make_regression_score(values, ones.T, ones)
        maps[column] = compute_map_posterior(candidates, score).best
    return tuple(maps)


def _reselect_maps(fit: MappedFit, families: dict[int, list[MapFamily]]) -> MappedFit:
    """Choose each incomplete column's map by its regression on the others, in each component."""
    maps, z = list(fit.maps), fit.latent.information.x.copy()
    for column in families:
        if not fit.source.is_complete[column]:
            rows = _select_rows(fit.source, column)
            others = np.delete(z[rows], column, axis=1)
            design = np.column_stack([np.ones(len(rows)), others - others.mean(axis=0)])
            responsibilities = fit.latent.information.responsibilities[:, rows]
            values = fit.source.dequantized[rows, column]
            score = _make_regression_score(values, design, responsibilities)
            maps[column] = compute_map_posterior(families[column], score).best
            z[:, column] = maps[column].forward(fit.completion[:, column])[0]
    return fit.refit(tuple(maps))


def _unmap_predictors(fit: MappedFit) -> MappedFit:
    """Remove the map of each complete column that predicts the others better without it."""
    for column in np.flatnonzero(fit.source.is_complete).tolist():
        trial = fit.replace_map(column, IDENTITY)
        if trial.conditional_bic < fit.conditional_bic - _MAX_PREDICTOR_LOSS:
            fit = trial
    return fit


def _select_rows(source: SourceTable, column: int) -> Ints:
    rows = np.flatnonzero(source.is_continuous[:, column])
    return rows[:: 1 + len(rows) // _MAX_REGRESSION_ROWS]


def _make_regression_score(
    values: Floats, design: Floats, responsibilities: Floats
) -> Callable[[CoordinateMap], float]:
    """Return the profile log-likelihood of a map of `values` (n,), as in Box and Cox (1964).

    Each component has a normal regression on `design` (n, p), weighted by `responsibilities`
    (k, n). A component with too few rows to leave residuals is ignored.
    """
    weights = responsibilities[responsibilities.sum(axis=1) > design.shape[1] + 1]
    scales, counts, row_weights = np.sqrt(weights), weights.sum(axis=1), weights.sum(axis=0)
    bases = np.linalg.qr(scales[..., None] * design).Q

    def compute_log_likelihood(coordinate_map: CoordinateMap) -> float:
        z, log_jacobians = coordinate_map.forward(values)
        responses = scales * (z - z.mean())
        residuals = responses - np.matvec(bases, np.vecmat(responses, bases))
        log_squares = np.log(np.vecdot(residuals, residuals) + TINY)
        return float(row_weights @ log_jacobians - counts @ log_squares / 2)

    return compute_log_likelihood
