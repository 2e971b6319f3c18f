"""Numbers that pandas does not parse, and the choice of the decimal mark."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MISSING = [
    *("", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>"),
    *("NaN", "nan", "NAN", "-nan", "NULL", "null", "None"),
]

_TO_ASCII = str.maketrans("−－．", "--.", "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'’")
_NUMBER_WITH_UNIT = re.compile(r"(?!#)\W*\d[\d,]*\.?\d*\D*")  # such as 171 cm, $5 or (3)
_THOUSANDS_MARKS = {".": ",", ",": "."}  # by decimal mark


def _compile_grammar(decimal: str) -> re.Pattern[str]:
    point, thousands = re.escape(decimal), re.escape(_THOUSANDS_MARKS[decimal])
    integer = rf"(?:\d+|[1-9]\d?\d?(?:{thousands}\d\d\d)+)"
    exponent = r"(?:[eE][+-]?\d+|[dD][+-]\d+)"  # Fortran writes D.
    mantissa = rf"(?:{integer}(?:{point}\d*)?|{point}\d+)"
    return re.compile(rf"[+-]?(?:{mantissa}{exponent}?|[iI]nf(?:inity)?)")


_GRAMMARS = {decimal: _compile_grammar(decimal) for decimal in _THOUSANDS_MARKS}


def is_number(cell: str, decimal_marks: Iterable[str] = ".,") -> bool:
    """Return True if `cell` is a number or a percentage with one of the `decimal_marks`."""
    return any(_GRAMMARS[mark].fullmatch(_normalize(cell)) for mark in decimal_marks)


def is_text_column(cells: Iterable[str]) -> bool:
    """Return True if the cells contain words, and nothing that could be meant as a number."""
    present = {cell.strip() for cell in cells} - set(MISSING)
    if any(map(is_number, present)):
        return False
    return 2 * sum(bool(_NUMBER_WITH_UNIT.fullmatch(cell)) for cell in present) < len(present)


def parse_numbers(
    cells: pd.DataFrame, decimal: str | None, separator: str, path: Path
) -> pd.DataFrame:
    """Convert a frame of strings, indexed by line number, to floats.

    If `decimal` is None, the decimal mark is the one that makes a number of every cell. A
    percentage keeps its digits: 12.5% is 12.5.

    Raises:
        ValueError: If a cell is not a number, or the two marks give plausible, different values.
    """
    codes, unique = pd.factorize(cells.to_numpy().ravel())
    strings = pd.Series([_normalize(cell) for cell in unique], dtype=object)
    is_present = ~strings.isin(MISSING)

    def expand(values: pd.Series[bool]) -> NDArray[np.bool]:
        return values.to_numpy(bool)[codes].reshape(cells.shape)

    def reject_cells(mask: NDArray[np.bool], reason: str) -> None:
        for row, column in np.argwhere(mask)[:1].tolist():
            raise ValueError(
                f"{path}, line {cells.index[row]}, column {list(cells)[column]!r}: "
                f"{cells.iat[row, column]!r} {reason}."
            )

    invalid = {
        mark: expand(is_present & ~strings.str.fullmatch(_GRAMMARS[mark]))
        for mark in decimal or _GRAMMARS
    }
    mark = min(invalid, key=lambda mark: invalid[mark].sum())
    reject_cells(
        invalid[mark],
        "is not a number; correct or empty the cell, delete the line, or choose other columns "
        "with `--columns`",
    )
    present, percent = expand(is_present), expand(pd.Series(unique).str.contains("%"))
    reject_cells(present & ~percent & percent.any(axis=0), "has no % sign, unlike its column")
    if not decimal and not invalid[","].any() and not invalid["."].any():
        # 1.234 is taken as a fraction, unless semicolons or integers in its column suggest 1234.
        has_point = expand(is_present & strings.str.contains(".", regex=False))
        is_suspect = (present & ~has_point).any(axis=0) | (separator == ";")
        reject_cells(
            expand(strings.str.contains(",")) | (has_point & is_suspect),
            "could have a decimal mark or a thousands mark; pass `--decimal .` or `--decimal ,`",
        )
    to_python = str.maketrans({mark: ".", _THOUSANDS_MARKS[mark]: None, "d": "e", "D": "e"})
    numbers = np.array(
        [float(text.translate(to_python)) for text in strings.where(is_present, "nan")]
    )
    return pd.DataFrame(numbers[codes].reshape(cells.shape), cells.index, cells.columns)


def _normalize(cell: str) -> str:
    text = cell.strip().translate(_TO_ASCII)
    return text.removesuffix("%").rstrip() or text
