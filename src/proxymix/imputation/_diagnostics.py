"""Checks of a table before imputation, and warning messages about the result."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from proxymix._em.discrete import find_level_spacing
from proxymix._numerics import linalg
from proxymix._sample_fit.data import MAX_ABS_VALUE
from proxymix._transformed.maps import CoordinateMap
from proxymix._utils.types import Floats, Mask
from proxymix._validation.arrays import check_count
from proxymix.imputation._fitting import IncompleteFit
from proxymix.imputation._mapped_fit import MappedFit
from proxymix.imputation._mechanisms import Censored, NotAtRandom
from proxymix.imputation._selection_data import SelectedDataset
from proxymix.imputation._support import Bound, Support

_MAX_COLUMNS = 500  # each missingness pattern costs O(columns³) per EM step
_SLOPE_P_VALUE = 1e-4  # for the least probable observation, with a Bonferroni correction
_MAX_STEEPNESS = 20.0  # slope × sd; the quadrature of `LinkSelection` resolves no steeper link
# A column's draws contradict an inferred bound if more than both cross it in a table. Empirical.
_MAX_CROSSING_FRACTION, _MAX_CROSSING_COUNT = 0.1, 5
_MIN_UNBOUNDED_PROBABILITY = 0.9  # It then outweighs prior odds of 9 to 1 for the bound.


def check_n_components(
    n_components: object, x: Floats, labels: Sequence[Hashable], argument: str
) -> int | None:
    """Return `n_components`, if the table `x` (n, d) can determine that many, or one for None."""
    count = None if n_components is None else check_count(n_components, 1, "n_components")
    dim = x.shape[1]
    if dim > _MAX_COLUMNS:
        raise ValueError(
            f"`{argument}` has {dim:,} columns, and the limit is {_MAX_COLUMNS}; keep those that "
            "the analysis uses or that predict the missing values."
        )
    if (is_too_large := np.any(np.abs(x) > MAX_ABS_VALUE, axis=0)).any():
        raise ValueError(
            f"The columns {_select_labels(is_too_large, labels)} of `{argument}` have values "
            f"beyond ±{MAX_ABS_VALUE}; rescale them, and mark missing values with NaN."
        )
    min_observed = (count or 1) * (dim + 1)
    if (is_too_sparse := (~np.isnan(x)).sum(axis=0) < min_observed).any():
        raise ValueError(
            f"The columns {_select_labels(is_too_sparse, labels)} of `{argument}` have too few "
            f"values: {dim} columns and {count or 1} component(s) require {min_observed} in each. "
            "Use fewer columns or components."
        )
    return count


def diagnose_table(x: Floats, labels: Sequence[Hashable]) -> Iterator[str]:
    """Yield a warning message for each property of `x` (n, d) that a mixture imputes poorly."""
    observed = ~np.isnan(x)
    if observed.all():
        yield "`data` has no missing values, so the completions are copies; mark them with NaN."
    indicators = x[:, [not np.isnan(c).any() and find_level_spacing(c) > 0 for c in x.T]]
    indicators = indicators[:, np.ptp(indicators, axis=0) > 0]
    if indicators.size and not linalg.has_full_rank((indicators - indicators.mean(axis=0)).T):
        yield (
            "Some indicator columns are linearly dependent, so the mixture may split on them and "
            "miss real clusters; drop one level of each category."
        )
    disjoint_pairs = np.argwhere(observed.T.astype(np.float32) @ observed == 0)
    for first, second in disjoint_pairs[:1].tolist():
        yield (
            f"The columns {labels[first]!r} and {labels[second]!r} are never observed in the same "
            "row, so their correlation in the completions is arbitrary."
        )


def diagnose_fit(fit: IncompleteFit, converged: bool, labels: Sequence[Hashable]) -> Iterator[str]:
    """Yield a warning message for each fault of `fit`."""
    data, model, g = fit.data, fit.search.model, fit.em_result.components
    if not converged:
        yield "EM stopped before it converged; use fewer columns or components."
    # A linear dependence that many complete rows confirm is real, and is not a collapse.
    if (1 - data.incomplete_fraction) * data.total_weight >= 2 * model.min_rows:
        collapsed = fit.search.find_collapsed(fit.em_result)
    else:
        collapsed = model.find_collapsed(g, data.total_weight)
    is_sparse = fit.observed_counts.min(axis=0) < model.min_rows
    if collapsed.any():
        yield (
            "A component collapsed onto too few rows, so the variance of its imputations is too "
            "small; use fewer columns or components."
        )
    elif g.size > 1 and is_sparse.any():
        yield (
            f"A component has fewer than {model.min_rows} observed values in the columns "
            f"{_select_labels(is_sparse, labels)}, so its imputations are arbitrary; use fewer "
            "components."
        )


def diagnose_slope(fit: MappedFit, labels: Sequence[Hashable]) -> Iterator[str]:
    """Yield a warning message if the slope of a `NotAtRandom` mechanism is implausibly steep."""
    data = fit.latent.data
    if not (isinstance(data, SelectedDataset) and isinstance(data.mechanism, NotAtRandom)):
        return
    steepness = abs(data.mechanism.slope) * np.nanstd(fit.source.data.x[:, data.column])
    log_observed = data.compute_log_observed(data.make_selection(fit.components)).min()
    if steepness > _MAX_STEEPNESS or log_observed < math.log(_SLOPE_P_VALUE / len(data)):
        yield (
            "At this `slope`, some values near the observed ones would be missing with probability "
            f"near 1. The slope is for one unit of {labels[data.column]!r}; use a smaller one, or "
            "`Censored` for a sharp limit."
        )


def diagnose_censored_atoms(fit: MappedFit, labels: Sequence[Hashable]) -> Iterator[str]:
    """Yield a warning message if a censored column has atoms, which its draws cannot have."""
    data = fit.latent.data
    if not (isinstance(data, SelectedDataset) and isinstance(data.mechanism, Censored)):
        return
    atoms = fit.latent.unmodelled_atoms.get(data.column)
    if atoms is not None and not fit.source.supports[data.column].is_whole:
        values = np.unique(fit.source.data.x[np.isin(data.x[:, data.column], atoms), data.column])
        yield (
            f"The column {labels[data.column]!r} has atoms at {values.tolist()}, but `mechanism` "
            "imputes it as continuous, which biases the frequencies of those values."
        )


def review_inferred_bounds(
    support: Support, maps: list[CoordinateMap], draws: Floats, label: Hashable
) -> tuple[Support, list[str]]:
    """Check the inferred bounds against `draws` (m, n_missing), made behind the m `maps`.

    Return the support, and a warning message for each bound that most of the maps lack and many of
    their draws cross. If nearly all lack it, it is dropped, unless the column holds counts.
    """
    bounds, messages = [support.low, support.high], []
    is_unbounded = np.isinf([(each.low, each.high) for each in maps]).T
    max_count = max(_MAX_CROSSING_FRACTION * draws.shape[1], _MAX_CROSSING_COUNT)
    for side, (sign, direction) in enumerate([(-1, "below"), (1, "above")]):
        (value, padding, is_inferred), probability = bounds[side], is_unbounded[side].mean()
        if not is_inferred or probability <= 0.5:
            continue
        counts = (sign * (draws[is_unbounded[side]] - value) > padding).sum(axis=1)
        if counts.mean() <= max_count:
            continue
        is_dropped = probability >= _MIN_UNBOUNDED_PROBABILITY and not support.is_whole
        outcome = "They are imputed there" if is_dropped else "They are kept within that bound"
        messages.append(
            f"The model puts {counts.mean() / draws.shape[1]:.0%} of the missing values of "
            f"{label!r} {direction} {value:g}, but no observed value is. {outcome}, which biases "
            "the results if it is wrong. State the column's range, as in "
            f"`bounds={{{label!r}: {support.low.value, support.high.value}}}`, with an infinite "
            "end where it has no bound."
        )
        if is_dropped:
            bounds[side] = Bound(sign * math.inf)
    return replace(support, low=bounds[0], high=bounds[1]), messages


def _select_labels(mask: Mask, labels: Sequence[Hashable]) -> list[Hashable]:
    return [labels[column] for column in np.flatnonzero(mask).tolist()]
