"""Conversion of a sampler's output to an array of draws on the target's coordinates."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._target import IndependentPrior, Target
from proxymix._utils.labels import group_columns, make_labels
from proxymix._utils.types import Floats, Ints
from proxymix._validation.arrays import as_finite_array, as_vector
from proxymix._validation.frames import align_rows, get_row_index

MIN_DISTINCT_DRAWS = 100
MIN_CORRELATION_EIGENVALUE = 1e-12  # below it, the columns are linearly dependent
MIN_DEPENDENT_LOADING = 1e-3  # in that eigenvector, for a column to be named in the error


def read_draws(
    draws: Any, log_density: ArrayLike | None, target: Target
) -> tuple[Floats, Floats | None]:
    """Return the draws (n, dim), strictly inside the bounds, and any stored log-densities.

    The values of a discrete parameter are spread over their cells, as the target's density is.
    """
    points, stored = _extract_draws(draws, target)
    x = _clip_to_interior(_concatenate_chains(points, target.dim), target)
    if log_density is not None:
        stored = align_rows(log_density, get_row_index(draws), "log_density")
    if stored is not None:
        stored = as_vector(np.ravel(stored), len(x), "log_density")
    order = _group_duplicates(x)
    if target.layout.grids and isinstance(prior := target.prior, IndependentPrior):
        x = prior.add_jitter(x, np.random.default_rng(len(x)))
        stored = None if stored is None else stored + prior.compute_log_jitter(x)
    _check_full_rank(x)
    return x[order], None if stored is None else stored[order]


def format_coordinate_advice(target: Target) -> str:
    """Return which coordinates `draws` must use if the target has outputs, and otherwise ''."""
    if target.outputs is None:
        return ""
    names = list(target.names or range(target.dim))
    return (
        f"An array of draws must be on the target's own coordinates, {reprlib.repr(names)}, and "
        f"not on those of its outputs, {reprlib.repr(list(target.outputs.names))}."
    )


def _extract_draws(draws: Any, target: Target) -> tuple[Any, Any]:
    """Return the points on the target's coordinates, and the stored log-densities or None."""
    if hasattr(draws, "columns") and all(isinstance(name, str) for name in draws.columns):
        draws = {name: np.asarray(draws[name]) for name in draws.columns}
    if hasattr(draws, "posterior"):
        points = _extract_draws(draws.posterior, target)[0]
        stored = getattr(getattr(draws, "sample_stats", None), "lp", None)
        return points, None if stored is None else _stack_chains(stored)
    if hasattr(draws, "data_vars"):
        arrays = {str(name): _stack_chains(array) for name, array in draws.data_vars.items()}
        return _select_columns(arrays, target), None
    if isinstance(draws, Mapping):
        arrays = {name: np.asarray(values) for name, values in draws.items() if name[-2:] != "__"}
        return _select_columns(arrays, target), draws.get("lp__")
    return draws, None


def _stack_chains(array: Any) -> Floats:
    """Return an xarray's values with shape (n_chains × n_draws, ...)."""
    leading = [name for name in ("chain", "draw", "sample") if name in array.dims]
    values = np.asarray(array.transpose(*leading, ...))
    return values.reshape(-1, *values.shape[len(leading) :])


def _select_columns(arrays: dict[str, Any], target: Target) -> Floats:
    """Return the target's coordinates from named arrays of shape (n, ...)."""
    lengths = {name: array.shape[:1] for name, array in arrays.items()}
    if len(set(lengths.values())) != 1 or () in lengths.values():
        raise ValueError(
            f"`draws` must hold arrays with one row for each draw; their lengths are {lengths}."
        )
    names = make_labels({name: array.shape[1:] for name, array in arrays.items()})
    values = [column for array in arrays.values() for column in array.reshape(len(array), -1).T]
    columns = dict(zip(names, values, strict=True))
    missing = [name for name in target.names or () if name not in columns]
    if missing and hasattr(target, "unconstrain"):
        numeric = [name for name in names if columns[name].dtype.kind in "fiu"]
        table = np.column_stack([columns[name] for name in numeric])
        return np.asarray(target.unconstrain(group_columns(table, numeric)))
    if missing:
        raise ValueError(
            f"`draws` lacks the target's {reprlib.repr(missing)}; it has {reprlib.repr(names)}. "
            + (format_coordinate_advice(target) or "Rename them, or pass an array.")
        )
    if target.names is None and len(names) != target.dim:
        raise ValueError(
            f"`draws` has the {len(names)} columns {reprlib.repr(names)}, and the target has "
            f"{target.dim} coordinates; give the target `names`, to select among them."
        )
    return np.column_stack([columns[name] for name in target.names or names])


def _concatenate_chains(points: ArrayLike, dim: int) -> Floats:
    x = as_finite_array(points, "draws")
    if dim == 1 and (x.ndim == 1 or (x.ndim == 2 and len(x) < x.shape[1])):
        x = x[..., None]
    if x.ndim not in (2, 3) or x.shape[-1] != dim:
        raise ValueError(f"`draws` has shape {x.shape}, expected (n, {dim}) or (chains, n, {dim}).")
    return x.reshape(-1, dim)


def _clip_to_interior(x: Floats, target: Target) -> Floats:
    """Replace a value that was rounded onto a bound by the nearest interior value in its column."""
    x = target.wrap(x)
    for row, j in np.argwhere((x < target.low) | (x > target.high)):
        raise ValueError(
            f"`draws` has {x[row, j]} in the column {target.names[j] if target.names else j}, "
            f"outside the target's bounds, {target.low[j]} to {target.high[j]}. "
            + (format_coordinate_advice(target) or "Check the order and the scale of the columns.")
        )
    is_interior = (x > target.low) & (x < target.high)
    low = x.min(axis=0, where=is_interior, initial=np.inf)
    high = x.max(axis=0, where=is_interior, initial=-np.inf)
    return np.where(is_interior.any(axis=0), x.clip(low, high), x)


def _group_duplicates(x: Floats) -> Ints:
    """Return the order of first occurrence, so that resampled duplicates count as correlated."""
    _, first_rows, inverse = np.unique(x, axis=0, return_index=True, return_inverse=True)
    if len(first_rows) < (required := max(MIN_DISTINCT_DRAWS, 2 * x.shape[1])):
        raise ValueError(
            f"`draws` has {len(first_rows)} distinct rows, expected at least {required}; "
            "run longer chains."
        )
    return np.argsort(first_rows[inverse.ravel()], kind="stable")


def _check_full_rank(x: Floats) -> None:
    columns, problem = np.ptp(x, axis=0) == 0, "constant"
    if not columns.any():
        eigenvalues, axes = np.linalg.eigh(np.atleast_2d(np.corrcoef(x.T)))
        if eigenvalues[0] > MIN_CORRELATION_EIGENVALUE:
            return
        columns, problem = np.abs(axes[:, 0]) > MIN_DEPENDENT_LOADING, "linearly dependent"
    raise ValueError(
        f"The columns {np.flatnonzero(columns).tolist()} of `draws` are {problem}. Remove fixed "
        "and derived quantities from the draws and the target."
    )
