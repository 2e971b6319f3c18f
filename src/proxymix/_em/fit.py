"""The fit of a whole table: a search on a subsample, then EM on increasingly many rows."""

from dataclasses import replace

import numpy as np

from proxymix._em.coreset import compute_variance_ratio, draw_coreset
from proxymix._em.data import Dataset
from proxymix._em.initialization import init_by_kmeans
from proxymix._em.model import CovarianceModel
from proxymix._em.model_selection import (
    ROUGH_TOL,
    SUBSAMPLE_GROWTH,
    Initializer,
    ModelSearch,
    count_start_rows,
    fit_gaussian,
)
from proxymix._em.rare_clusters import propose_rare_components
from proxymix._em.solver import MAX_ITER, EMResult, compute_tolerance, scale_tolerance
from proxymix._numerics.components import Components
from proxymix._utils.threads import use_thread_pool

# All empirical; check changes with `benchmarks.samples`.
_MAX_SEARCH_ROWS = 50_000
_MAX_SUBSAMPLE_ITER = 100
_MAX_SUBSAMPLE_FLOATS = 2**23  # 64 MiB
_FAST_ITER = 2  # EM converges in so many steps if the components are separated.
_MAX_RARE_CLUSTER_ROUNDS = 3  # A very distant cluster masks nearer ones until it is fitted.
# The `compute_variance_ratio` from which tails are heavy, and up to which the tolerances grow.
_MIN_VARIANCE_RATIO, _MAX_VARIANCE_RATIO = 1.5, 4.0
_MIN_CORESET_GROWTH = 1.5  # The rows of a coreset over those of the first sample.


@use_thread_pool()
def fit_dataset(
    data: Dataset,
    size: int | None,
    model: CovarianceModel,
    rng: np.random.Generator,
    initializer: Initializer = init_by_kmeans,
    max_iter: int = MAX_ITER,
) -> tuple[EMResult, dict[int, float]]:
    """Return the fit with `size` components or, for None, that of minimum BIC.

    The second result maps each size that was compared to its BIC; it is empty for a given `size`.
    """
    full = ModelSearch(data, model, rng, None, max_iter, initializer)
    bics: dict[int, float] = {}
    if size is None:
        result, n_searched, bics = _select_size(full)
    else:
        result, n_searched = _fit_given_size(full, size)
    for _ in range(_MAX_RARE_CLUSTER_ROUNDS if n_searched < len(data) else 0):
        if (start := propose_rare_components(full, result, size)) is None:
            break
        previous, trial = result, _converge_on_all_rows(start, full)
        if full.compute_robust_bic(trial) >= full.compute_robust_bic(previous):
            break
        result = trial
        if size is None:  # The subsample's BICs did not decide the size.
            bics = {fit.components.size: full.compute_robust_bic(fit) for fit in (previous, result)}
    return replace(result, components=result.components.unpack()), bics


def _select_size(full: ModelSearch) -> tuple[EMResult, int, dict[int, float]]:
    """Return the fit of minimum BIC, the number of rows that were searched, and the BICs."""
    search = replace(full, data=full.data.subsample(_MAX_SEARCH_ROWS, full.rng).to_float32())
    result, bics = search.fit_by_bic()
    if result.components.size == 1:
        result = fit_gaussian(full.data, full.model)
    elif search.data is not full.data:
        result = _extend_to_all_rows(result, len(search.data), full)
    return result, len(search.data), bics


def _fit_given_size(full: ModelSearch, size: int) -> tuple[EMResult, int]:
    """Return the fit, and the number of rows that were searched."""
    data = full.data
    if size == 1:
        return fit_gaussian(data, full.model), len(data)
    search = _make_stage(full, data.subsample(count_start_rows(data, size, full.model), full.rng))
    if (n := len(search.data)) == len(data):
        result = search.fit_size(size)
        return (result if search.data is data else _extend_to_all_rows(result, n, full)), n
    search = replace(search, tol=scale_tolerance(ROUGH_TOL, data.dim))
    start = search.select_start(size)
    is_complete = not data.incomplete_fraction
    ratio = compute_variance_ratio(start.components, search.data) if is_complete else 1.0
    if ratio > _MIN_VARIANCE_RATIO:
        rows = data.subsample(max(_MAX_SEARCH_ROWS, SUBSAMPLE_GROWTH * n), full.rng)
        n_coreset = max(int(_MIN_CORESET_GROWTH * n), len(rows) // SUBSAMPLE_GROWTH)
        if coreset := draw_coreset(start.components, rows, n_coreset, full.rng):
            return _fit_from_coreset(start, coreset, len(rows), ratio, full), len(rows)
    return _extend_to_all_rows(search.refine_fit(start), n, full), n


def _fit_from_coreset(
    start: EMResult, coreset: Dataset, n_searched: int, variance_ratio: float, full: ModelSearch
) -> EMResult:
    """Search on a `coreset` of `n_searched` rows, and then converge on all the rows.

    The sampling error is `variance_ratio` times that of Gaussian rows, and so are the tolerances.
    """
    factor = min(variance_ratio, _MAX_VARIANCE_RATIO)
    tol = factor * scale_tolerance(ROUGH_TOL, coreset.dim)
    search = replace(full, data=coreset.to_float32(), tol=tol)
    result = search.run_split_merge(search.run_em(start.components))
    tol = factor * compute_tolerance(full.data, full.model, result.components.size)
    if n_searched == len(full.data):
        return _converge_on_all_rows(result.components, replace(full, tol=tol))
    return _extend_to_all_rows(result, n_searched, replace(full, tol=tol))


def _make_stage(full: ModelSearch, sample: Dataset) -> ModelSearch:
    """Return the search on a `sample` of the rows, in single precision."""
    fraction = min(sample.total_weight / full.data.total_weight, 1.0)
    max_iter = min(full.max_iter, _MAX_SUBSAMPLE_ITER) if len(sample) < len(full.data) else None
    model = replace(full.model, sample_fraction=fraction)
    return replace(full, data=sample.to_float32(), model=model, max_iter=max_iter or full.max_iter)


def _extend_to_all_rows(result: EMResult, n_searched: int, full: ModelSearch) -> EMResult:
    """Refit `result`, from `n_searched` rows, on growing subsamples and then on all the rows.

    Each stage starts within sampling error of its maximum, so the last, costly passes are few.
    """
    data = full.data
    row_counts = [min(len(data) // SUBSAMPLE_GROWTH, _MAX_SUBSAMPLE_FLOATS // data.dim)]
    while row_counts[-1] > 1.5 * n_searched:
        row_counts.append(row_counts[-1] // SUBSAMPLE_GROWTH)
    for n in reversed(row_counts[:-1]):
        stage = _make_stage(full, data.subsample(n, full.rng))
        result = stage.run_em(result.components)
        result = stage.run_split_merge(result) if n <= _MAX_SEARCH_ROWS else result
    if n_searched == len(data) or len(result.lower_bounds) <= _FAST_ITER:
        result = full.run_em(result.components, _FAST_ITER)
        if result.converged:
            return result
    # EM is slow, so components overlap. One may be redundant, if few rows chose them.
    split_merge = len(row_counts) == 1 and n_searched < len(data) <= _MAX_SEARCH_ROWS
    return _converge_on_all_rows(result.components, full, split_merge)


def _converge_on_all_rows(
    start: Components, full: ModelSearch, split_merge: bool = False
) -> EMResult:
    """Run EM in single precision, and finish in double precision."""
    stage = replace(full, data=full.data.to_float32())
    result = stage.run_em(start)
    return full.run_em((stage.run_split_merge(result) if split_merge else result).components)
