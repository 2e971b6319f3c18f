"""Relabelling of exchangeable sources by an ordering constraint, to undo label switching."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from proxymix._estimators.draws import Draws
from proxymix._exploration.symmetry import SourceSet
from proxymix._numerics.linalg import TINY
from proxymix._numerics.weights import resample_systematic
from proxymix._utils.types import Floats, Ints
from proxymix._validation.arrays import get_display_names

if TYPE_CHECKING:
    from proxymix._target_fit.result import TargetFit

TYPICAL_DRAW_COUNT, MIN_SORTED_MASS = 1000, 0.9  # empirical


class SortedDraws(NamedTuple):
    """A fit's `draws` and `mixture_draws` with their sources sorted, and a note for each set."""

    draws: Draws
    mixture_draws: Draws
    notes: list[str]


def sort_sources(fit: "TargetFit") -> SortedDraws:
    """Sort each draw's exchangeable sources by the parameter that separates them best."""
    draws, mixture_draws, notes = fit.draws, fit.mixture_draws, []
    names = np.array(get_display_names(fit.mixture.names, fit.mixture.dim))
    for table in map(np.array, fit.exchangeable):
        key, order, is_sorted = _find_order(fit.mixture_draws, table)
        mixture_draws = _permute_sources(mixture_draws, table, order)
        outputs = table if fit.unmapped is None else _match_outputs(fit.unmapped, fit.draws, table)
        treatment = "Their outputs cannot be sorted, so the tables mix the sources."
        if outputs is not None:
            draws = _permute_sources(draws, outputs, order)
            ordering = " < ".join(names[table[:, key]])
            treatment = f"The tables sort them so that {ordering}."
            if not is_sorted:
                treatment = f"The tables match them to typical values, for which {ordering}."
        sources = ", ".join(f"({', '.join(row)})" for row in names[table])
        notes.append(f"Exchangeable: {sources}. {treatment}")
    return SortedDraws(draws, mixture_draws, notes)


def _find_order(draws: Draws, table: Ints) -> tuple[int, Ints, bool]:
    """Return the column of `table` to sort by, each draw's order of sources, and if that sorts it.

    That column minimises the product of the sorted sources' variances, each relative to the
    variance of all the sources together. Sorting mixes the sources if an undetected one can lie
    anywhere, so they are matched to their typical values instead if that differs often.
    """
    values = draws.points[:, table]
    for j, low, high in draws.centred_ranges:
        columns = table[0] == j
        values[:, :, columns] = (values[:, :, columns] - low) % (high - low)
    ordered = np.sort(values, axis=1)
    means = np.tensordot(draws.weights, ordered, axes=1)
    variances = np.tensordot(draws.weights, (ordered - means) ** 2, axes=1) + TINY
    pooled_variances = variances.mean(axis=0) + means.var(axis=0)
    key = int(np.log(variances / pooled_variances).sum(axis=0).argmin())
    by_key, flat = np.argsort(values[:, :, key], axis=1), values.reshape(len(values), -1)
    typical = flat[resample_systematic(draws.weights, TYPICAL_DRAW_COUNT, np.random.default_rng(0))]
    sources = SourceSet.from_point(np.arange(table.size).reshape(table.shape), flat[0])
    sources = sources.fit(typical, np.ones(table.shape[1], dtype=bool))
    matched = sources.match(flat)[:, np.argsort(sources.centres[:, key])]
    is_sorted = bool(draws.weights @ (matched == by_key).all(axis=1) > MIN_SORTED_MASS)
    return key, by_key if is_sorted else matched, is_sorted


def _permute_sources(draws: Draws, table: Ints, order: Ints) -> Draws:
    points = draws.points.copy()
    points[:, table] = np.take_along_axis(points[:, table], order[:, :, None], axis=1)
    return replace(draws, points=points)


def _match_outputs(unmapped: Draws, draws: Draws, table: Ints) -> Ints | None:
    """Return the table of the outputs that are monotonic in the coordinates of `table`.

    Return None unless every source has the same positive number for each of its coordinates.
    """
    matches = [[_find_monotonic(unmapped.points[:, j], draws.points) for j in row] for row in table]
    counts = np.array([[len(columns) for columns in row] for row in matches])
    if not counts.all() or (counts != counts[0]).any():
        return None
    return np.array([np.concatenate(row) for row in matches])


def _find_monotonic(x: Floats, columns: Floats) -> Ints:
    """Return the indices of the non-constant `columns`, (n, m), that are monotonic in `x`, (n,)."""
    ordered = columns[np.argsort(x)]
    rises, falls = (ordered[1:] > ordered[:-1]), (ordered[1:] < ordered[:-1])
    return np.flatnonzero(rises.any(axis=0) != falls.any(axis=0))
