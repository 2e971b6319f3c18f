"""Conversion of user arguments to validated arrays. `argument` is the name for error messages."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxymix._numerics import linalg
from proxymix._numerics.components import Components
from proxymix._utils.types import Floats, Ints

type Dims = int | str | Sequence[int | str] | Ints
type Names = tuple[str, ...] | None

MAX_ARRAY_SIZE = 500_000_000  # Elements in one array of samples: 4 GB of float64.
MAX_DIMENSION = 10_000  # One covariance matrix then takes 800 MB.

# Both accept float32 rounding.
_SUM_TOLERANCE = 1e-6
_SYMMETRY_TOLERANCE = 1e-6  # In units of correlation.


def as_real_array(value: ArrayLike, argument: str) -> Floats:
    """Return an array of real numbers, which may be infinite but not NaN."""
    floats = _as_floats(value, argument)
    if np.isnan(floats).any() or np.ma.is_masked(value):
        raise ValueError(f"`{argument}` contains NaN or masked values; drop or fill them.")
    return floats


def as_array_with_missing(value: Any, argument: str) -> Floats:
    """Return an array of finite numbers, with NaN where one is missing or masked."""
    if hasattr(value, "isna") and value.isna().to_numpy().any():
        value = value.astype(object).mask(value.isna(), np.nan)
    floats = _as_floats(value, argument)
    if np.ma.is_masked(value):
        floats = np.where(value.mask, np.nan, floats)
    if np.isinf(floats).any():
        raise ValueError(f"`{argument}` contains an infinite value; use NaN for a missing one.")
    return floats


def _as_floats(value: ArrayLike, argument: str) -> Floats:
    try:
        array = np.asarray(value)
        if value is None or array.dtype.kind not in "biufO":
            raise TypeError(f"got {value!r:.60}")
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{argument}` must be an array of real numbers: {error}.") from None


def as_finite_array(value: ArrayLike, argument: str) -> Floats:
    """Return an array of finite numbers."""
    array = as_real_array(value, argument)
    if np.isinf(array).any():
        raise ValueError(f"`{argument}` contains an infinite value; all must be finite.")
    return array


def check_count(value: object, minimum: int, argument: str, maximum: int | None = None) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum` inclusive."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"`{argument}` must be a whole number, {minimum} or more; got {value!r}.")
    if maximum is not None and value > maximum:
        raise ValueError(f"`{argument}` is {value:,}, and the limit is {maximum:,}.")
    return int(value)


def check_dim(value: object, argument: str = "dim") -> int:
    """Return `value` as an int, if it is a dimension from 1 to `MAX_DIMENSION`."""
    return check_count(value, 1, argument, MAX_DIMENSION)


def check_sample_count(value: object, dim: int, minimum: int = 0, argument: str = "n") -> int:
    """Return `value` as an int, if an array (value, dim) has at most `MAX_ARRAY_SIZE` elements."""
    count = check_count(value, minimum, argument)
    if count * dim > MAX_ARRAY_SIZE:
        raise ValueError(
            f"`{argument}` is {count:,}, and the limit is {MAX_ARRAY_SIZE // dim:,} in dimension "
            f"{dim} ({MAX_ARRAY_SIZE:,} values in all); split the work into several calls."
        )
    return count


def check_choice(value: object, choices: Collection[str], argument: str) -> None:
    """Raise `ValueError` unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"`{argument}` must be one of {list(choices)}; got {value!r}.")


def check_level(level: float) -> None:
    """Raise `ValueError` unless `level`, an interval's probability, is in (0, 1)."""
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1; for 95%, pass 0.95, not {level}.")


def as_quantile_levels(value: ArrayLike) -> Floats:
    """Return the probabilities `q` of quantiles, which must be in (0, 1)."""
    array = as_real_array(value, "q")
    if ((array <= 0) | (array >= 1)).any():
        raise ValueError("`q` must lie strictly between 0 and 1; for 5%, pass 0.05.")
    return array


def as_vector(value: ArrayLike, length: int, argument: str) -> Floats:
    """Return a finite array (length,). A scalar is a vector of length one."""
    array = np.atleast_1d(as_finite_array(value, argument))
    if array.shape != (length,):
        raise ValueError(f"`{argument}` has shape {array.shape}, expected ({length},).")
    return array


def as_scales(value: ArrayLike, dim: int, argument: str) -> Floats:
    """Return a positive scale for each coordinate, (dim,). A scalar is broadcast."""
    array = as_finite_array(value, argument)
    if array.shape not in ((), (dim,)) or (array <= 0).any():
        raise ValueError(f"`{argument}` must be one positive number, or {dim}; got {array}.")
    return np.full(dim, array)


def as_direction(value: ArrayLike, dim: int) -> Floats:
    """Return the nonzero coefficient vector (dim,) of a projection."""
    array = as_vector(value, dim, "direction")
    if not array.any():
        raise ValueError("`direction` is zero; give the coefficients of a projection.")
    return array


def as_offset(b: ArrayLike | None, length: int) -> Floats:
    """Return the offset `b` (length,) of an affine map. A scalar is broadcast; None is zero."""
    array = as_finite_array(0.0 if b is None else b, "b")
    return as_vector(array if array.ndim else np.full(length, array), length, "b")


def as_matrix(value: ArrayLike, dim: int) -> Floats:
    """Return the matrix `A` (m, dim) of an affine map. A vector is one row."""
    array = np.atleast_2d(as_finite_array(value, "A"))
    if array.ndim != 2 or array.shape[1] != dim or not len(array):
        raise ValueError(
            f"`A` has shape {array.shape}, expected (m, {dim}): one column for each coordinate."
        )
    return array


def select_by_name(value: Any, names: Names, argument: str) -> Any:
    """Return the columns `names` of a data frame, or those entries of a series.

    A value without string labels is returned unchanged, as is a series if there is only one name.
    """
    if names is None:
        return value
    if hasattr(value, "columns"):
        kind, labels = "columns", list(value.columns)
    elif hasattr(value, "iloc") and len(names) > 1:
        kind, labels = "labels", list(value.index)
    else:
        return value
    if not any(isinstance(label, str) for label in labels):
        return value
    if missing := [name for name in names if name not in labels]:
        raise ValueError(
            f"`{argument}` lacks the {kind} {missing}; rename its {kind}, or pass an array."
        )
    return value[list(names)]


def as_points(value: Any, dim: int, names: Names, argument: str) -> tuple[Floats, tuple[int, ...]]:
    """Return points (n, dim), and the shape of a result that has one number per point.

    If `dim` is 1, (n,) is n points; otherwise (dim,) is one. See `select_by_name` for `names`.
    """
    array = as_real_array(select_by_name(value, names, argument), argument)
    if dim == 1 and array.ndim <= 1:
        return array.reshape(-1, 1), array.shape
    if array.shape[-1:] != (dim,):
        raise ValueError(
            f"`{argument}` has shape {array.shape}, but its points must have dimension {dim}; "
            f"pass one point per row, in shape (n, {dim})."
        )
    return array.reshape(-1, dim), array.shape[:-1]


def resolve_dims(dims: Dims, dim: int, names: Names) -> Ints:
    """Convert indices or names to distinct indices. Negative indices count from the end."""
    if isinstance(dims, set | frozenset):
        raise TypeError("`dims` is a set, which has no order; pass a list.")
    items = list(dims) if isinstance(dims, Iterable) and not isinstance(dims, str) else [dims]
    indices = [_resolve_dim(item, dim, names) for item in items]
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"`dims` must list at least one coordinate, and none twice; got {items}.")
    return np.array(indices, dtype=np.intp)


def complement_dims(known: Ints, dim: int) -> Ints:
    """Return the indices that are not in `known`; raise `ValueError` if there are none."""
    if len(known) == dim:
        raise ValueError("`dims` lists every coordinate; leave one free, or use `logpdf`.")
    return np.delete(np.arange(dim), known)


def resolve_disjoint_dims(a: Dims, b: Dims, dim: int, names: Names) -> tuple[Ints, Ints]:
    """Convert `a` and `b` to indices; raise `ValueError` if they overlap."""
    first, second = resolve_dims(a, dim, names), resolve_dims(b, dim, names)
    if np.isin(first, second).any():
        raise ValueError(f"`a` and `b` must not share a coordinate; got {a!r} and {b!r}.")
    return first, second


def get_display_names(names: Names, dim: int) -> tuple[str, ...]:
    """Return `names`, or x0, x1, ... if it is None."""
    return names or tuple(f"x{j}" for j in range(dim))


def select_names(names: Names, index: Ints) -> Names:
    """Return the names of the coordinates at `index`."""
    return None if names is None else tuple(names[i] for i in index)


def _resolve_dim(item: object, dim: int, names: Names) -> int:
    if isinstance(item, str):
        if names is None or item not in names:
            known = f"the names are {list(names)}" if names else "it has no names; use indices"
            raise ValueError(f"`dims`: the mixture has no coordinate {item!r}; {known}.")
        return names.index(item)
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise TypeError(f"`dims` must hold indices or names; got {item!r}.")
    if not -dim <= item < dim:
        raise ValueError(f"`dims` holds {item}, but indices run from 0 to {dim - 1}.")
    return int(item) % dim


def check_names(names: Iterable[str] | None, dim: int) -> Names:
    """Return `names` as a tuple of `dim` distinct strings, or None."""
    if names is None:
        return None
    items = [names] if isinstance(names, str) else list(names)
    all_strings = all(isinstance(name, str) for name in items)
    if not (all_strings and len(set(items)) == len(items) == dim):
        raise ValueError(
            f"`names` must be {dim} different strings, one per coordinate; got {items}."
        )
    return tuple(map(str, items))


def as_weights(value: ArrayLike) -> Floats:
    """Return non-negative weights (k,) that are not all zero."""
    weights = np.atleast_1d(as_finite_array(value, "weights"))
    if weights.ndim != 1:
        raise ValueError(f"`weights` has shape {weights.shape}, expected (k,).")
    if (weights < 0).any() or not weights.any():
        raise ValueError(f"`weights` must be positive or zero, and not all zero; got {weights}.")
    return weights


def as_probabilities(value: ArrayLike) -> Floats:
    """Return non-negative weights (k,) that sum to one."""
    weights = as_weights(value)
    total = math.fsum(weights)
    if abs(total - 1) > _SUM_TOLERANCE:
        raise ValueError(f"`weights` sum to {total:.8g}, not 1; divide them by their sum.")
    return weights if abs(total - 1) <= len(weights) * linalg.EPS else weights / total


def as_components(weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> Components:
    """Return validated components. In one dimension, means and variances may have shape (k,)."""
    weights = as_probabilities(weights)
    means = as_finite_array(means, "means")
    covariances = as_finite_array(covariances, "covariances")
    size = len(weights)
    if means.shape == (size,):
        means = means[:, None]
    if means.ndim != 2 or len(means) != size or not means.size:
        raise ValueError(
            f"`means` has shape {means.shape}, expected ({size}, dim): one row for each weight."
        )
    dim = means.shape[1]
    if dim == 1 and covariances.shape == (size,):
        covariances = covariances[:, None, None]
    if covariances.shape != (size, dim, dim):
        raise ValueError(
            f"`covariances` has shape {covariances.shape}, expected {(size, dim, dim)}: "
            "one matrix for each component."
        )
    covariances = _symmetrize(covariances, "covariances")
    try:
        return Components.from_covariances(weights, means, covariances)
    except np.linalg.LinAlgError:
        index = next(k for k in range(size) if not linalg.is_positive_definite(covariances[k]))
        raise ValueError(
            f"`covariances[{index}]` is not positive definite; its variances must be positive, "
            "and no coordinate may be an exact combination of the others."
        ) from None


def as_gaussian_noise(value: ArrayLike, dim: int) -> Components:
    """Return zero-mean noise from a variance, `dim` variances or a covariance.

    The covariance may be singular, so the result's `factors` is a square root but not triangular.
    """
    covariance = as_finite_array(value, "noise")
    if covariance.shape in ((), (dim,)):
        covariance = covariance * np.eye(dim)
    if covariance.shape != (dim, dim):
        raise ValueError(
            f"`noise` has shape {covariance.shape}; expected one variance, variances of shape "
            f"({dim},), a covariance of shape ({dim}, {dim}), or a mixture."
        )
    try:
        root = linalg.factor_semidefinite(_symmetrize(covariance, "noise"))
    except np.linalg.LinAlgError:
        raise ValueError(
            "`noise` is not a covariance: it has a negative variance in some direction."
        ) from None
    return Components(np.ones(1), np.zeros((1, dim)), root[None])


def _symmetrize(matrices: Floats, argument: str) -> Floats:
    scales = np.sqrt(np.abs(linalg.diagonal(matrices)))[..., None]
    if (np.abs(matrices - matrices.mT) > _SYMMETRY_TOLERANCE * scales * scales.mT).any():
        raise ValueError(f"`{argument}` must be symmetric; pass covariances, not their factors.")
    return (matrices + matrices.mT) / 2
