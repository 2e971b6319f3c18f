"""Samples and their weights, from tables, arrays and the output of samplers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxymix._io.binary_tables import convert_xlsx_to_text, open_npy, open_parquet
from proxymix._io.chain_files import identify_format
from proxymix._io.chain_paths import find_nested_root, find_sample_files, strip_compression
from proxymix._io.column_notes import describe_suspect_columns
from proxymix._io.delimited import parse_layout
from proxymix._io.limits import MAX_FITTED_COLUMNS, MAX_VALUES, check_shape, read_bytes
from proxymix._io.sampler_results import (
    open_bilby_json,
    open_hdf5,
    open_netcdf,
    open_with_anesthetic,
)
from proxymix._io.summary_rows import find_summary_row
from proxymix._io.table import Label, Table
from proxymix._utils.types import Floats

_READERS = {
    ".npy": open_npy,
    ".json": open_bilby_json,
    **dict.fromkeys([".parquet", ".pq"], open_parquet),
    **dict.fromkeys([".nc", ".nc4", ".netcdf"], open_netcdf),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], open_hdf5),
}
_ELEMENT_SUFFIX = r"(?:(?:[.:](?:\d+|real|imag))+|\[.*\])"  # Stan's z.1, z.real and z:1; z[1]
_ANESTHETIC_CSV_HEADER = re.compile(rb"(?:.*\n){1,2}\w*,weights,+\r?\n")
_MAX_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class ReadOptions:
    """What to read from the files.

    Attributes:
        columns: Names, or indices if there are none. `theta` also selects `theta.1` or `theta[1]`.
        weights: The column of weights.
        burn_in: The fraction of rows to drop from the start of each chain.
        decimal: The decimal mark of a text table. None infers it.
        sheet: The sheet of an xlsx file. None selects the only one with numbers.
        all_rows: Whether to fit rows that look like totals or means.
    """

    columns: Sequence[str] | None = None
    weights: str | None = None
    burn_in: float = 0.0
    decimal: str | None = None
    sheet: str | None = None
    all_rows: bool = False


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows of floats, their weights of shape (n,) or None, and notes on how they were read."""

    values: pd.DataFrame
    weights: Floats | None
    notes: list[str]


@dataclass(frozen=True, eq=False)
class _FileSamples(Samples):
    log_weight_factors: Floats


def read_samples(sources: Iterable[Path], options: ReadOptions) -> Samples:
    """Read and concatenate the rows of all `sources`: files, or roots of samplers' output.

    Raises:
        ValueError: If a file is damaged, ambiguous or too large, or the files' columns differ.
        ImportError: If a format needs an extra that is not installed.
    """
    paths = list(dict.fromkeys(path for source in sources for path in find_sample_files(source)))
    parts: list[_FileSamples] = []
    for path in paths:
        with _name_file_in_errors(path):
            parts.append(_select_samples(_open_table(path, options), options))
        first, last = parts[0], parts[-1]
        is_weighted_alike = (first.weights is None) == (last.weights is None)
        if set(first.values) != set(last.values) or not is_weighted_alike:
            raise ValueError(
                f"{path} and {paths[0]} have different columns; choose those that they share "
                "with `--columns`."
            )
        if sum(part.values.size for part in parts) > MAX_VALUES:
            raise ValueError(f"The files up to {path} exceed the limit of {MAX_VALUES:,} values.")
    values = pd.concat([part.values for part in parts], ignore_index=True)
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    if n_missing := int(values.isna().to_numpy().sum()):
        notes.append(f"Cells with no value, taken as missing at random: {n_missing:,}.")
    if parts[0].weights is None:
        hints = [name for name in values if re.fullmatch("(?i)weights?", str(name))]
        notes += [f"{n!r} is a coordinate; to weight by it, pass `--weights {n}`." for n in hints]
        return Samples(values, None, notes)
    weights = np.concatenate([part.weights for part in parts if part.weights is not None])
    log_factors = np.concatenate([part.log_weight_factors for part in parts])
    if log_factors.any():
        notes.append("The chain was run at another temperature, and was reweighted to 1.")
    return Samples(values, weights * np.exp(log_factors - log_factors.max()), notes)


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    """On a damaged file, each library raises its own exception types, most without the path."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{path}: {error}") from error
    except Exception as error:
        is_named = isinstance(error, ValueError | OSError) and str(path) in str(error)
        if is_named or isinstance(error, MemoryError):
            raise
        raise ValueError(
            f"{path} is damaged, or is not in the format that its name suggests: {error!r}"
        ) from error


def _open_table(path: Path, options: ReadOptions) -> Table:
    if path.is_dir():
        raise ValueError(f"{path} is a directory; pass the files of samples in it, or their root.")
    path.stat()  # A missing file gets the same error in every format.
    suffix = Path(strip_compression(path)).suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        data = convert_xlsx_to_text(path, options.sheet)
        return identify_format(parse_layout(data, path, options.decimal))
    if options.sheet is not None:
        raise ValueError(f"{path} is not an xlsx file; omit `--sheet`.")
    if suffix == ".npz":
        raise ValueError(f"{path} is not a table. If it is a saved fit, use `proxymix show`.")
    if suffix in _READERS:
        return _READERS[suffix](path)
    if (root := find_nested_root(path)) is not None:
        return open_with_anesthetic(path, root)
    data = read_bytes(path)
    if _ANESTHETIC_CSV_HEADER.match(data):
        return open_with_anesthetic(path, str(path))
    return identify_format(parse_layout(data, path, options.decimal))


def _select_samples(table: Table, options: ReadOptions) -> _FileSamples:
    weight, columns = _select_columns(table, options)
    is_kept = _select_rows(table, options.burn_in)
    frame = table.read_columns(columns if weight is None else [*columns, weight])
    is_plain, is_chosen = table.parameters is None, options.columns is not None
    unusable = _find_unusable_columns(frame)
    columns = [label for label in columns if label not in unusable]
    if unusable and (is_chosen or not is_plain or not columns or weight in unusable):
        label = weight if weight in unusable else next(iter(unusable))
        raise ValueError(_describe_unusable_column(table, frame[label].dropna()))
    frame = frame.drop(columns=list(unusable)).astype(float)
    _check_values(table, frame[is_kept], weight)
    if is_plain and not options.all_rows:
        _reject_summary_rows(table, frame)
    values, factors = frame.loc[is_kept, columns], table.log_weight_factors
    notes = [f"The column {name!r} {why}, and was left out." for name, why in unusable.items()]
    return _FileSamples(
        values,
        None if weight is None else frame[weight].to_numpy()[is_kept],
        table.notes + notes + describe_suspect_columns(values, is_chosen),
        np.zeros(len(values)) if factors is None else factors[is_kept],
    )


def _select_columns(table: Table, options: ReadOptions) -> tuple[Label | None, list[Label]]:
    """Return the column of weights, and the columns to fit."""
    weight = table.weight if options.weights is None else _match_columns(options.weights, table)[0]
    if options.columns is not None:
        names = [
            name
            for text in options.columns
            for name in ([text] if text in table.labels else re.split(r",(?![^\[]*\])", text))
        ]
        labels = [label for name in names for label in _match_columns(name, table)]
    elif table.ambiguity:
        raise ValueError(table.ambiguity)
    else:
        labels = table.labels if table.parameters is None else table.parameters
    columns = [label for label in dict.fromkeys(labels) if label != weight]
    if not columns:
        raise ValueError(f"{table.path} has no columns to fit, besides weights and diagnostics.")
    if len(columns) > MAX_FITTED_COLUMNS:
        raise ValueError(
            f"{table.path} has {len(columns):,} columns to fit, and the limit is "
            f"{MAX_FITTED_COLUMNS:,}; choose some with `--columns`."
        )
    check_shape(table.path, table.n_rows, len(columns))
    return weight, columns


def _match_columns(name: str, table: Table) -> list[Label]:
    """Return the column `name`; or else that name in any case; or else that array's elements."""
    exact, labels = re.escape(name.strip()), table.labels
    for pattern in map(re.compile, (exact, f"(?i){exact}", exact + _ELEMENT_SUFFIX)):
        if found := [label for label in labels if pattern.fullmatch(str(label))]:
            return found
    listed = ", ".join(map(repr, labels[:_MAX_LISTED_COLUMNS]))
    ellipsis = ", ..." * (len(labels) > _MAX_LISTED_COLUMNS)
    raise ValueError(f"{table.path} has no column {name!r}; it has {listed}{ellipsis}.")


def _select_rows(table: Table, burn_in: float) -> NDArray[np.bool]:
    """Return the mask, shape (n_rows,), of the rows after each chain's warm-up and burn-in."""
    if table.n_rows <= table.n_warmup:
        raise ValueError(f"{table.path} has no rows of samples.")
    if burn_in and table.is_nested:
        raise ValueError(
            f"{table.path} holds nested samples, which have no burn-in; omit `--burn-in`."
        )
    length = table.n_rows // table.n_chains
    start = table.n_warmup + int(burn_in * (length - table.n_warmup))
    return np.tile(np.arange(length) >= start, table.n_chains)


def _find_unusable_columns(frame: pd.DataFrame) -> dict[Any, str]:
    """Return the reason, by label, for each column that has no numbers."""
    return {
        label: "has no values" if is_empty else "holds text"
        for label, column in frame.items()
        if (is_empty := column.isna().all()) or column.dtype.kind not in "iuf"
    }


def _describe_unusable_column(table: Table, present: pd.Series[Any]) -> str:
    remedy = "choose columns of numbers with `--columns`"
    if present.empty:
        return f"{table.path}: the column {present.name!r} has no values; {remedy}."
    return (
        f"{table.path}, {table.row_unit} {present.index[0]}, column {present.name!r}: "
        f"{present.iloc[0]!r} is text, like all its column; {remedy}."
    )


def _check_values(table: Table, frame: pd.DataFrame, weight: Label | None) -> None:
    for label, column in frame.items():
        values = column.to_numpy()
        is_invalid = np.isinf(values) | (~(values >= 0) if label == weight else False)
        for index in np.flatnonzero(is_invalid)[:1].tolist():
            expected = "a weight, zero or more" if label == weight else "finite"
            raise ValueError(
                f"{table.path}, {table.row_unit} {frame.index[index]}, column {label!r}: "
                f"{values[index]} is not {expected}; correct it, or delete the {table.row_unit}."
            )


def _reject_summary_rows(table: Table, frame: pd.DataFrame) -> None:
    if (index := find_summary_row(frame.to_numpy(), table.read_row_labels())) is not None:
        raise ValueError(
            f"{table.path}, {table.row_unit} {frame.index[index]} holds the total, mean or SD of "
            "other rows; delete it, and any others like it. If it is data, pass `--all-rows`."
        )
