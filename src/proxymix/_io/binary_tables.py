"""Tables in NPY, Parquet and xlsx files."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd

from proxymix._io.limits import check_byte_count, check_shape
from proxymix._io.numerals import is_number
from proxymix._io.table import Label, Table
from proxymix._utils.optional import import_optional

_SAMPLE_ROWS = 100  # read from each sheet, to tell data from notes


def open_npy(path: Path) -> Table:
    """Open an array of shape (n,), (n, dim) or (chains, n, dim), or an array of records."""
    try:
        array = np.lib.format.open_memmap(path, "r")
        if not 1 <= array.ndim <= 3 or not (array.dtype.kind in "biuf" or array.dtype.names):
            raise ValueError(f"it has dtype {array.dtype} and shape {array.shape}")
    except ValueError as error:
        raise ValueError(f"{path} does not hold a table of real numbers: {error}") from None
    if not array.dtype.names:
        return Table.from_array(path, array[:, None] if array.ndim == 1 else array)
    check_shape(path, array.size, len(array.dtype.names))
    frame = pd.DataFrame(array.ravel()).astype(float)
    return Table.from_frame(path, frame, n_chains=len(array) if array.ndim == 2 else 1)


def open_parquet(path: Path) -> Table:
    """Open a Parquet file. The index that pandas stores in one is not a column."""
    with import_optional("pyarrow.parquet", "parquet").ParquetFile(path) as file:
        n_rows, schema = file.metadata.num_rows, file.schema_arrow
    labels: list[Label] = [str(label) for label in schema.empty_table().to_pandas()]
    decimals = [field.name for field in schema if str(field.type).startswith("decimal")]

    def read_columns(columns: Sequence[Label]) -> pd.DataFrame:
        frame = pd.read_parquet(path, columns=list(map(str, columns))).rename(columns=str)
        return frame.reset_index(drop=True).astype({c: float for c in decimals if c in columns})

    return Table(path, labels, n_rows, read_columns)


def convert_xlsx_to_text(path: Path, sheet: str | None) -> bytes:
    """Return a sheet as tab-separated text, so that it gets the checks of a text table.

    `sheet=None` selects the only sheet that has numbers.
    """
    import_optional("openpyxl", "xlsx")
    with ZipFile(path) as archive:
        check_byte_count(path, sum(member.file_size for member in archive.infolist()))
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # on styles
        pd.ExcelFile(path, engine="openpyxl") as book,
    ):
        for worksheet in book.book.worksheets:
            check_shape(path, worksheet.max_row or 0, worksheet.max_column or 0)

        def read_sheet(name: int | str, n_rows: int | None = None) -> pd.DataFrame:
            return pd.read_excel(book, name, header=None, dtype=str, na_filter=False, nrows=n_rows)

        def has_numbers(name: int | str) -> bool:
            return any(
                is_number(str(cell)) for cell in read_sheet(name, _SAMPLE_ROWS).to_numpy().flat
            )

        names: list[int | str] = [name for name in book.sheet_names if name == sheet]
        if sheet is None:
            names = list(filter(has_numbers, book.sheet_names)) or book.sheet_names[:1]
        if len(names) != 1:
            raise ValueError(
                f"{path} has the sheets {book.sheet_names}; choose one with `--sheet`."
            )
        # pandas reads a formula's error as NaN, which must not pass for an empty cell.
        cells = read_sheet(names[0]).fillna("#ERROR!")
    return cells.to_csv(sep="\t", header=False, index=False).encode()
