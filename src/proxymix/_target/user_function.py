"""Calling one of the user's functions, and validating what it returns.

Worker processes get this module by value and never import the package, so they start several
times faster. That holds as long as it uses nothing else from the package but `layout`, until a
call fails.
"""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from proxymix._target.layout import Layout
from proxymix._utils.types import Floats

_NOTE = "proxymix called your function"


def is_user_exception(error: BaseException) -> bool:
    """Return whether a target's own function raised `error`, so that its traceback matters."""
    return any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))


@dataclass(frozen=True, eq=False)
class UserFunction:
    """A function, called with copies of points in the form that it expects.

    Attributes:
        label: The name of the argument that supplied the function, for messages.
        shape: The shape of one result. A scalar may be −inf; a vector must be finite.
        layout: The parameters that the function gets. If it has fixed or discrete ones, a vector
            result is a gradient, whose entries for those are ignored.
        by_name: Whether the function takes a dict with the keys `layout.names`.
        batch_size: The number of rows in every call of a vectorised function; None for any.
        derived: The names of the values that the function returns beside its scalar.
        error_state: The NumPy error state for the calls; by default, that at construction.
        is_objective: Whether the scalar is to be minimised, and so may be +inf instead of −inf.
    """

    function: Callable[[Any], Any]
    label: str
    shape: tuple[int, ...]
    vectorized: bool
    layout: Layout = field(default_factory=Layout)
    by_name: bool = False
    batch_size: int | None = None
    derived: tuple[str, ...] = ()
    error_state: Any = field(default_factory=np.geterr)
    is_objective: bool = False

    def __call__(self, points: Floats) -> Floats:
        """Return the results, (n, *shape), at `points`, (n, dim)."""
        out = np.empty((len(points), len(self.derived) + math.prod(self.shape)))
        self.evaluate(points, out)
        return out if self.shape else out[:, -1]

    def evaluate(self, points: Floats, out: Floats) -> None:
        """Fill the rows of `out` in order, each with any derived values and then the result."""
        with np.errstate(**self.error_state):
            if self.vectorized:
                self._call_on_batches(points, out)
            else:
                self._call_on_rows(points, out)
        results = out[:, len(self.derived) :]
        if self.shape:
            results[:, list(self.layout.grids)] = 0.0
            is_valid, remedy = np.isfinite(results), "Return finite numbers."
        elif self.is_objective:
            is_valid = results > -np.inf
            remedy = "Return np.inf where it is undefined, or exclude such points with `bounds`."
        else:
            is_valid = results < np.inf
            remedy = (
                "Return -inf where the density is zero, as in np.where(valid, value, -np.inf), "
                "or exclude such points with `bounds`."
            )
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            value = "NaN" if np.isnan(results[row, column]) else f"{results[row, column]:+}"
            raise self._make_error(f"{value} at {self._format_point(points[row])}. {remedy}")

    @property
    def _keys(self) -> tuple[str, ...] | None:
        return self.layout.names if self.by_name else None

    def _call_on_rows(self, points: Floats, out: Floats) -> None:
        arguments = self._make_dicts(points) if self._keys else self.layout.to_array(points)
        function, is_scalar, values = self.function, not (self.shape or self.derived), out[:, -1]
        for index, argument in enumerate(arguments):
            try:
                result = function(argument)
            except Exception as error:
                error.add_note(f"{_NOTE} at {self._format_point(points[index])}.")
                raise
            if is_scalar and isinstance(result, float):
                values[index] = result
            else:
                out[index] = self._parse_result(result, (), points[index])

    def _call_on_batches(self, points: Floats, out: Floats) -> None:
        size = self.batch_size or max(len(points), 1)
        if not self.batch_size and size == len(self.derived) > 1:
            size -= 1  # A square array of derived values would not show which axis is which.
        for start in range(0, len(points), size):
            batch = points[start : start + size]
            try:
                result = self._call_on_batch(batch)
            except Exception as error:
                location = self._locate_failure(batch, type(error))
                shape = (self.batch_size or len(batch), batch.shape[1] + len(self.layout.fixed))
                error.add_note(f"{_NOTE} on a batch of points, shape {shape}; {location}.")
                raise
            rows = self._parse_result(result, (self.batch_size or len(batch),), None)
            out[start : start + size] = rows[: len(batch)]

    def _call_on_batch(self, points: Floats) -> Any:
        if self.batch_size:  # Repeat the last point, at which the function must be defined.
            points = points.take(np.arange(self.batch_size), axis=0, mode="clip")
        if keys := self._keys:
            return self.function(dict(zip(keys, self.layout.to_columns(points), strict=True)))
        return self.function(self.layout.to_array(points))

    def _make_dicts(self, points: Floats) -> Iterable[dict[str, Any]]:
        keys, columns = self.layout.names or (), self.layout.to_columns(points)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return (dict(zip(keys, row)) for row in rows)  # noqa: B905  The keyword triples the cost.

    def _locate_failure(self, points: Floats, error_type: type[Exception]) -> str:
        """Bisect a batch, to describe one point that fails on its own."""
        candidates = points
        while len(candidates) > 1:
            first, second = np.array_split(candidates, 2)
            candidates = first if self._raises_error(first, error_type) else second
        if len(points) == 1 or self._raises_error(candidates, error_type):
            return f"it fails at {self._format_point(candidates[0])}"
        return f"the first is {self._format_point(points[0])}"

    def _raises_error(self, points: Floats, error_type: type[Exception]) -> bool:
        try:
            self._call_on_batch(points)
        except Exception as error:
            return isinstance(error, error_type)
        return False

    def _parse_result(self, result: Any, batch_shape: tuple[int, ...], point: Floats | None) -> Any:
        """Return the entries of `out`, (*batch_shape, width), for the result of one call."""
        if not self.derived:
            values = self._validate_result(result, (*batch_shape, *self.shape), point)
            return values.reshape(*batch_shape, -1)
        value, derived = result if _is_pair(result) else (result, None)
        if point is not None and isinstance(value, float) and value > -math.inf:
            row = [*self._split_derived(derived, (), point), value]
            if all(isinstance(entry, float | int) for entry in row):  # needs no conversion
                return row
        rows = np.full((*batch_shape, len(self.derived) + 1), np.nan)
        rows[..., -1] = self._validate_result(value, batch_shape, point)
        if np.isfinite(rows[..., -1]).any():  # Where the density is zero, none are needed.
            columns = self._split_derived(derived, batch_shape, point)
            for index, (name, column) in enumerate(zip(self.derived, columns, strict=True)):
                rows[..., index] = self._validate_derived(name, column, batch_shape, point)
        return rows

    def _split_derived(
        self, derived: Any, batch_shape: tuple[int, ...], point: Floats | None
    ) -> Iterable[Any]:
        """Return one item for each derived name, from a dict, a sequence or an array."""
        count, shape = len(self.derived), getattr(derived, "shape", None)
        if hasattr(derived, "keys"):
            missing = [name for name in self.derived if name not in derived]
            if not missing:
                return [derived[name] for name in self.derived]
            actual = f"derived values without {missing}"
        elif derived is None:
            actual = "no derived values"
        elif shape == (count, count) == (*batch_shape, count) and count > 1:
            actual = f"an array of derived values, shape {shape}, whose axes are ambiguous,"
        elif shape == (*batch_shape, count):
            return list(np.asarray(derived).T)
        elif shape == (count, *batch_shape) or (
            isinstance(derived, tuple | list) and len(derived) == count
        ):
            return list(derived)
        elif count == 1:
            return [derived]
        else:
            actual = f"the derived values {reprlib.repr(derived)}"
        raise self._make_error(
            f"{actual} {self._format_location(batch_shape, point)}. Return (log value, dict) with "
            f"the keys {list(self.derived)}, or a list in that order in place of the dict."
        )

    def _validate_derived(
        self, name: str, column: Any, batch_shape: tuple[int, ...], point: Floats | None
    ) -> Any:
        values = _as_array(column)
        if values.dtype.kind in "bfiu" and _squeeze(values.shape) in ([], _squeeze(batch_shape)):
            return values.reshape(batch_shape if values.size > 1 else ())
        raise self._make_error(
            f"{_describe_result(column, values)} as the derived value {name!r} "
            f"{self._format_location(batch_shape, point)}, expected one real number per point. "
            "List each element of an array in `derived`."
        )

    def _validate_result(self, result: Any, shape: tuple[int, ...], point: Floats | None) -> Floats:
        """Return the result as an array of `shape`; axes of length one may differ."""
        values: Floats = _as_array(self._select_coordinates(result) if self.shape else result)
        is_real = values.dtype.kind in "fiu"
        if is_real and (values.shape == shape or _squeeze(values.shape) == _squeeze(shape)):
            return values.reshape(shape)
        actual = _describe_result(result, values)
        expected = "one number per coordinate" if self.shape else "one real number"
        has_derived = _is_pair(result) and not (self.shape or self.derived or self.is_objective)
        advice = " If it returns derived values, list their names in `derived`." * has_derived
        if point is None:
            raise self._make_error(
                f"{actual} for {shape[0]} points, expected shape {shape}: {expected} for each row. "
                f"If it takes one point at a time, omit `vectorized`.{advice}"
            )
        scalar = "the one value to minimise" if self.is_objective else "the sum of the log terms"
        raise self._make_error(
            f"{actual} at {self._format_point(point)}, expected {expected}"
            + (f", shape {shape}." if shape else f"; return {scalar}.{advice}")
        )

    def _select_coordinates(self, result: Any) -> Any:
        """Return a vector result, by name or with entries for fixed parameters, as (..., dim)."""
        layout, keys = self.layout, self._keys
        if keys and isinstance(result, Mapping) and result.keys() <= set(keys):
            names = enumerate(layout.drop_fixed(keys))
            entries = [0.0 if j in layout.grids else result.get(name) for j, name in names]
            try:
                return np.stack(np.broadcast_arrays(*entries), axis=-1)
            except ValueError:  # ragged
                return result
        values = _as_array(result)
        if layout.fixed and values.shape[-1:] == (self.shape[0] + len(layout.fixed),):
            return np.delete(values, list(layout.fixed), axis=-1)
        return values

    def _make_error(self, description: str) -> Exception:
        from proxymix._utils.exceptions import TargetError

        return TargetError(f"`{self.label}` returned {description}")

    def _format_location(self, batch_shape: tuple[int, ...], point: Floats | None) -> str:
        return (
            f"for {batch_shape[0]} points" if point is None else f"at {self._format_point(point)}"
        )

    def _format_point(self, point: Floats) -> str:
        """Format a point with all its digits, so that it can be pasted into a call."""
        if self.layout.names:
            return str(*self._make_dicts(point[None]))
        return str(self.layout.to_array(point[None])[0].tolist())


def _is_pair(result: Any) -> bool:
    """Return whether `result` can be (log value, derived values). A list of two numbers is not."""
    if isinstance(result, list) and len(result) == 2:
        return not np.isscalar(result[1])
    return isinstance(result, tuple) and len(result) == 2


def _as_array(result: Any) -> Any:
    if isinstance(result, np.ma.MaskedArray):
        return np.where(result.mask, np.nan, result.data)
    try:
        return np.asarray(result)
    except ValueError:  # ragged
        return np.array(None)


def _describe_result(result: Any, values: Any) -> str:
    is_array = values.dtype.kind in "fiu" and values.ndim
    return f"shape {values.shape}" if is_array else reprlib.repr(result)


def _squeeze(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
