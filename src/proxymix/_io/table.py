"""The interface between the readers of each format and the selection of samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proxymix._io.limits import check_shape
from proxymix._utils.types import Floats

type Label = str | int
"""A column's name, or its zero-based index if the file has no names."""


@dataclass(frozen=True, eq=False)
class Table:
    """An open file of samples, and the roles that its format gives to its columns and rows.

    Attributes:
        path: The file.
        labels: All columns.
        n_rows: The number of rows, including warm-up.
        read_columns: Returns the given columns, indexed by line or row number. A text column
            keeps a non-numeric dtype.
        parameters: The columns to fit by default. None marks a plain table, of which every
            numeric column is fitted.
        weight: The column of weights.
        log_weight_factors: Shape (n_rows,). Reweights a tempered chain to temperature 1.
        n_warmup: The number of leading rows that are not draws.
        n_chains: The number of equally long chains, stored one after another.
        is_nested: Whether the rows come from nested sampling, which has no burn-in.
        ambiguity: The error to raise unless the user chooses the columns.
        read_row_labels: Returns the text that identifies each row, or None.
        row_unit: What error messages call a row.
        notes: Decisions of the reader that the user should see.
    """

    path: Path
    labels: list[Label]
    n_rows: int
    read_columns: Callable[[Sequence[Label]], pd.DataFrame]
    parameters: list[Label] | None = None
    weight: Label | None = None
    log_weight_factors: Floats | None = None
    n_warmup: int = 0
    n_chains: int = 1
    is_nested: bool = False
    ambiguity: str | None = None
    read_row_labels: Callable[[], pd.Series[str] | None] = lambda: None
    row_unit: str = "row"
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_frame(cls, path: Path, frame: pd.DataFrame, **roles: Any) -> Table:
        """Wrap a data frame that is already in memory. `roles` are the optional attributes."""
        labels: list[Any] = list(frame)
        return cls(path, labels, len(frame), lambda chosen: frame[list(chosen)], **roles)

    @classmethod
    def from_array(cls, path: Path, array: NDArray[Any], **roles: Any) -> Table:
        """Wrap an array of shape (n, dim) or (chains, n, dim), which may be memory-mapped."""
        n_chains = len(array) if array.ndim == 3 else 1
        n_rows, n_columns = n_chains * array.shape[-2], array.shape[-1]
        check_shape(path, 0, n_columns)

        def read_columns(labels: Sequence[Label]) -> pd.DataFrame:
            rows = array[..., np.array(labels)].reshape(n_rows, len(labels))
            return pd.DataFrame(rows, columns=list(labels), dtype=float)

        labels: list[Label] = list(range(n_columns))
        return cls(path, labels, n_rows, read_columns, labels, n_chains=n_chains, **roles)


def choose_weight_label(parameters: Sequence[Label]) -> str:
    """Return a name for an unnamed column of weights that no parameter has."""
    return "weight__" if "weight" in parameters else "weight"
