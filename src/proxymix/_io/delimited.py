"""The layout of a text table: its separator, comments, header and rows. pandas reads the cells."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from proxymix._io.limits import check_shape
from proxymix._io.numerals import MISSING, is_number, is_text_column, parse_numbers
from proxymix._io.sample_output import unescape_name
from proxymix._io.table import Label, Table
from proxymix._io.text_lines import Lines, split_lines
from proxymix._utils.types import Ints

_SPACES_BETWEEN_NUMBERS = re.compile(r"(?:\d  +|\.\d+ )[-+.]?\d")  # but not as in 1 234
_YEARS = range(1800, 2200)

_SAMPLE_SIZE = 100  # the lines, and the cells of each, from which the layout is inferred
_MIN_SAMPLE_LINES, _SAMPLE_BYTES = 8, 200_000  # A wide table has fewer lines sampled.

# pandas 3.0, which anesthetic requires, otherwise reads 0.000000000000000001 as 0.
_EXACT_FLOATS = {"float_precision": "round_trip"} if pd.__version__.startswith("3.0.") else {}


@dataclass(frozen=True, eq=False)
class TextTable:
    """A text table whose layout is known and whose cells are not yet parsed.

    Attributes:
        decimal: The decimal mark, or None to infer it.
        positions: The index of each column in a row. Row labels are omitted.
        head: The cells of the first rows.
        body: The lines below the header.
        line_numbers: The line on which each row ends.
        comments: By line number.
        notes: Decisions on the layout that the user should see.
    """

    path: Path
    separator: str
    decimal: str | None
    positions: dict[Label, int]
    head: list[list[str]]
    body: Lines
    line_numbers: Ints
    comments: dict[int, str]
    notes: list[str]

    def to_table(self, **roles: Any) -> Table:
        """Return the `Table` with these columns. `roles` are its optional attributes."""
        roles.setdefault("notes", self.notes)
        labels, n_rows = list(self.positions), len(self.line_numbers)
        return Table(
            self.path,
            labels,
            n_rows,
            self.read_columns,
            read_row_labels=self._read_row_labels,
            row_unit="line",
            **roles,
        )

    def read_columns(self, labels: Sequence[Label]) -> pd.DataFrame:
        """Return the columns, indexed by line number: text as strings, and the others as floats."""
        positions = [self.positions[label] for label in labels]
        decimal = "," if self._has_decimal_commas(positions) else "."
        frame = self._read_csv(positions, na_values=MISSING, decimal=decimal)
        frame.columns = pd.Index(labels)
        unparsed = [label for label in labels if frame[label].dtype.kind not in "iuf"]
        text = [label for label in unparsed if is_text_column(map(str, frame[label].dropna()))]
        numeric = [label for label in labels if label not in text]
        positions = [self.positions[label] for label in numeric]
        if len(text) < len(unparsed) or self._may_have_thousands_points(positions):
            cells = self._read_csv(positions, dtype=object).set_axis(numeric, axis=1)
            frame[numeric] = parse_numbers(cells, self.decimal, self.separator, self.path)
        return frame.astype(dict.fromkeys(text, str)) if text else frame

    @cached_property
    def _has_points(self) -> bool:
        return self.body.data.find(b".", self.body.offset) >= 0

    def _has_decimal_commas(self, positions: list[int]) -> bool:
        """Return True if there are no points, and a comma is certainly decimal, as in 0,5."""
        cells = (row[j] for row in self.head for j in positions)
        is_shown = (is_number(cell, ",") and not is_number(cell, ".") for cell in cells)
        return not self._has_points and (self.decimal == "," if self.decimal else any(is_shown))

    def _may_have_thousands_points(self, positions: list[int]) -> bool:
        """Return False if a point is certainly a decimal mark in the columns, as in 0.5."""
        if not positions or not self._has_points:
            return False
        if self.decimal:
            return self.decimal == ","
        cells = (row[j].strip() for row in self.head for j in positions)
        return all(is_number(cell, ",") for cell in cells if cell not in MISSING)

    def _read_row_labels(self) -> pd.Series[str] | None:
        for j in range(min(_SAMPLE_SIZE, *map(len, self.head))):
            if is_text_column(row[j] for row in self.head):
                return self._read_csv([j], dtype=str)[j]
        return None

    def _read_csv(self, positions: list[int], **options: Any) -> pd.DataFrame:
        options.update(_EXACT_FLOATS)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame: pd.DataFrame = pd.read_csv(
                self.body.open(),
                sep=self.separator,
                header=None,
                usecols=positions,
                skipinitialspace=True,
                keep_default_na=False,
                **options,
            )
        return frame[positions].set_axis(self.line_numbers)


def parse_layout(data: bytes, path: Path, decimal: str | None) -> TextTable:
    """Infer the layout of the text table `data`, read from `path`, and check every row against it.

    Raises:
        ValueError: If `data` is not a table, or a line is ambiguous or has the wrong length.
    """
    lines, comments = split_lines(data, path)
    if not lines.data:
        raise ValueError(f"{path} is empty.")
    tail = lines.data[-_SAMPLE_BYTES:].decode(errors="ignore").split("\n")[-_SAMPLE_SIZE - 1 : -1]
    separator = _infer_separator(tail, decimal)
    if separator == " ":
        lines = lines.collapse_whitespace()
    n_sampled = _MIN_SAMPLE_LINES + len(tail)
    head_lines = dict(zip(lines.numbers[:n_sampled].tolist(), lines, strict=False))
    check_shape(path, 0, max(line.count(separator) for line in head_lines.values()) + 1)

    records = dict(islice(lines.split_cells(separator), n_sampled))
    header_line = _find_header_line(records, head_lines)
    lines = lines.drop_through(header_line)
    head = [cells for number, cells in records.items() if number > header_line]
    if not head:
        raise ValueError(f"{path} has a header, but no rows of numbers.")
    first_line = int(lines.numbers[0])
    names = [cell.strip() for cell in records.get(header_line, [])]
    names = names or _parse_commented_names(comments.get(first_line - 1, ""), separator, head)
    positions = _locate_columns(names, head, head_lines[first_line].startswith('"'), path)
    n_columns = max(positions.values(), default=0) + 1
    line_numbers = lines.check_row_lengths(separator, n_columns)
    if is_text_column(cells[0] for cells in head):
        below_header = {number: line for number, line in comments.items() if number > header_line}
        _reject_hash_labels(below_header, separator, n_columns, path)

    notes = [f"Line {n} is a title, and was skipped." for n in records if n < header_line]
    if not any(names):
        notes.append(f"No header was found, so line {first_line} is a row, of {n_columns} cells.")
    elif any(map(is_number, names[:_SAMPLE_SIZE])):
        notes.append(f"Line {header_line} has numbers, but was taken as the header.")
    if 0 not in positions.values():
        notes.append("The first column has no name, and was left out as row labels.")
    if any(cell.endswith("%") and is_number(cell) for row in head for cell in row[:_SAMPLE_SIZE]):
        notes.append("Percentages keep their digits: 12.5% was read as 12.5.")
    return TextTable(
        path, separator, decimal, positions, head, lines, line_numbers, comments, notes
    )


def _infer_separator(lines: list[str], decimal: str | None) -> str:
    """Return the first candidate that most lines contain outside quotes; " " is any whitespace."""
    unquoted = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in lines]
    candidates = [mark for mark in "\t;,| " if mark != decimal]
    if 2 * sum(bool(_SPACES_BETWEEN_NUMBERS.search(line)) for line in unquoted) > len(lines):
        candidates.remove("\t")  # MontePython mixes spaces and tabs.
    counts = {mark: sum(mark in line for line in unquoted) for mark in candidates}
    return next((mark for mark in candidates if 2 * counts[mark] > len(lines)), "\t")


def _count_columns(rows: list[list[str]]) -> int:
    """Return the number of columns, without empty ones at the end."""
    filled = (j for j in reversed(range(max(map(len, rows)))) if _has_values(rows, j))
    return next(filled, -1) + 1


def _has_values(rows: list[list[str]], index: int) -> bool:
    return any(cells[index].strip() for cells in rows if index < len(cells))


def _find_header_line(records: dict[int, list[str]], lines: dict[int, str]) -> int:
    """Return the number of the line with the most cells above the data, or 0 if there is none."""
    numbers = list(records)
    rows = [[cell.strip() for cell in cells[:_SAMPLE_SIZE]] for cells in records.values()]
    first = next((i for i, cells in enumerate(rows) if _is_data_row(cells)), len(rows))
    if first + 1 < len(rows):
        # `proxymix sample` and R quote the names, and not the numbers.
        n_quotes, *n_quotes_below = (lines.get(n, "").count('"') for n in numbers[first:])
        is_quoted = n_quotes >= 2 * len(rows[first]) and not any(n_quotes_below)
        first += is_quoted or _has_numeric_names(rows[first:])
    scores = {n: (sum(map(bool, rows[i])), n + 1 in records) for i, n in enumerate(numbers[:first])}
    return max(scores, key=scores.__getitem__, default=0)


def _is_data_row(cells: list[str]) -> bool:
    has_number = any(is_number(cell) and not cell.isalpha() for cell in cells)  # "inf" is a name.
    return has_number or set(cells) <= set(MISSING) or all(map(is_number, cells))


def _has_numeric_names(rows: list[list[str]]) -> bool:
    """Return True if row 0 has increasing integers above fractions, or years above other values."""
    columns = [j for j, cell in enumerate(rows[0]) if is_number(cell)]
    if not columns or not all(rows[0][j].isdecimal() for j in columns):
        return False
    values = [int(rows[0][j]) for j in columns]
    is_increasing = values == sorted(set(values)) and (len(rows[0]) > 1 or values == [0])
    below = [cells[j] for cells in rows[1:] for j in columns if j < len(cells)]
    if len(values) > 1 and all(value in _YEARS for value in values):
        n_similar = sum(cell.isdecimal() and int(cell) in _YEARS for cell in below)
    else:
        n_similar = sum(cell.lstrip("-").isdecimal() for cell in below)
    return is_increasing and 2 * n_similar < len(rows) - 1


def _parse_commented_names(comment: str, separator: str, rows: list[list[str]]) -> list[str]:
    """Return the names in the comment above the rows, where NumPy and Cobaya write them."""
    text = comment.strip().lstrip("#")
    for names in (text.split(separator), text.split()):
        if text and len(names) == _count_columns(rows) and not re.search(r"[:=]", text):
            return [name.strip() for name in names]
    return []


def _locate_columns(
    names: list[str], rows: list[list[str]], is_quoted: bool, path: Path
) -> dict[Label, int]:
    n_columns, names = _count_columns(rows), names[: _count_columns([names])]
    if not names:
        return {j: j for j in range(n_columns)}
    first_column = [cells[0] for cells in rows]
    is_counter = n_columns > 2 and first_column == [str(i + 1) for i in range(len(rows))]
    if n_columns == len(names) + 1 and (is_quoted or is_counter or is_text_column(first_column)):
        names = ["", *names]  # R's write.table has no header cell for its row labels.
    for name, count in Counter(names).items():
        if name and count > 1:
            raise ValueError(f"{path} has two columns called {name!r}; rename one.")
    return {
        unescape_name(name) or f"x{j}": j
        for j, name in enumerate(names)
        if name or (j and _has_values(rows, j))
    }


def _reject_hash_labels(
    comments: dict[int, str], separator: str, n_columns: int, path: Path
) -> None:
    """In a table whose rows start with labels, `#12,3.5` is as likely a row as a comment."""
    for number, line in comments.items():
        cells = line.split(None if separator == " " else separator)
        if re.match(r"#\w", line) and len(cells) >= n_columns and any(map(is_number, cells)):
            raise ValueError(
                f"{path}, line {number} could be a comment, or the row {cells[0]!r}; put "
                "a space after the # of a comment, or quotes around the label of a row."
            )
