"""The lines of a text file, without its comments and blank lines.

The rows stay in one byte string: a list of lines would take longer than pandas takes to parse them.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from proxymix._utils.types import Ints

_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # A spreadsheet's #DIV/0! is a cell.
_IGNORED = re.compile(rf'{_COMMENT.pattern}|(?:[\s,;]|"")*+$|sep=.$|```')
_IGNORED_FIRST_BYTES = list(b'\n\t #,;"s`\x0c\xc2')


@dataclass(frozen=True, eq=False)
class Lines:
    """Lines of the file `path`.

    Attributes:
        data: UTF-8, in which every line ends in a line feed.
        numbers: The number of each line in the file, from 1.
        offset: The index in `data` at which the first line starts.
    """

    path: Path
    data: bytes
    numbers: Ints
    offset: int = 0

    def __iter__(self) -> Iterator[str]:
        return map(bytes.decode, self.open())

    def open(self) -> io.BytesIO:
        """Return a stream of the lines, which shares the memory of `data`."""
        stream = io.BytesIO(self.data)
        stream.seek(self.offset)
        return stream

    def drop_through(self, number: int) -> Lines:
        """Return the lines after line `number`."""
        n_dropped = int(np.searchsorted(self.numbers, number, side="right"))
        offset = self.offset + sum(map(len, islice(self.open(), n_dropped)))
        return replace(self, numbers=self.numbers[n_dropped:], offset=offset)

    def collapse_whitespace(self) -> Lines:
        """Return the lines with one space between cells, and none around them."""
        rows = (b" ".join(line.split()) + b"\n" for line in self.open())
        return replace(self, data=b"".join(rows), offset=0)

    def split_cells(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the cells of each row, with the number of the line on which it ends."""
        reader = csv.reader(self, delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                yield int(self.numbers[reader.line_num - 1]), cells
        except csv.Error as error:
            location = f"{self.path}, line {self.numbers[reader.line_num - 1]}"
            raise ValueError(f"{location}: {error}; look for an unclosed quote.") from None

    def check_row_lengths(self, separator: str, n_columns: int) -> Ints:
        """Return the line number of each row. pandas would pad a short row with missing values."""
        others = bytes(set(range(256)) - set(f'{separator}"\n'.encode()))
        expected = f"{separator * (n_columns - 1)}\n".encode() * len(self.numbers)
        marks = self.data.translate(None, others).replace(b'""', b"")  # Such quotes hide no mark.
        if (b"\n" + marks).endswith(b"\n" + expected):
            return self.numbers
        numbers = []
        for number, cells in self.split_cells(separator):
            if len(cells) < n_columns or any(map(str.strip, cells[n_columns:])):
                remedy = "correct or delete it"
                if separator == "," and len(cells) > n_columns:
                    remedy += ", or pass `--decimal ,` if its commas are decimal marks"
                raise ValueError(
                    f"{self.path}, line {number} has {len(cells)} cells, expected {n_columns}; "
                    f"{remedy}."
                )
            numbers.append(number)
        return np.array(numbers)


def split_lines(data: bytes, path: Path) -> tuple[Lines, dict[int, str]]:
    """Return the lines of `data` that hold cells, and its comments by line number."""
    if not data.isascii():  # guess_bytes is slow. charset_normalizer misreads short files.
        import ftfy  # It is slow to import.

        data = ftfy.guess_bytes(data)[0].removeprefix("\N{BYTE ORDER MARK}").encode()
    if b"\0" in data:
        raise ValueError(
            f"{path} is not a text table. Other formats need their usual suffix: .xlsx, .parquet, "
            ".npy, .nc, .h5, .gz, .bz2, .xz or .zip."
        )
    if b"\r" in data or not data.endswith(b"\n"):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"
    codes = np.frombuffer(data, np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(codes == ord("\n")) + 1])
    is_kept = np.ones(len(starts) - 1, bool)
    comments, blocks, offset = {}, [], 0
    for index in np.flatnonzero(np.isin(codes[starts[:-1]], _IGNORED_FIRST_BYTES)).tolist():
        start, stop = starts[index : index + 2]
        if _IGNORED.match(line := data[start : stop - 1].decode()):
            blocks.append(data[offset:start])
            is_kept[index], offset = False, stop
            if _COMMENT.match(line):
                comments[index + 1] = line
    return Lines(path, b"".join([*blocks, data[offset:]]), np.flatnonzero(is_kept) + 1), comments
