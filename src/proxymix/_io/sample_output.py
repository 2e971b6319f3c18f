"""Writing samples as text, with names that a spreadsheet and `proxymix fit` both keep as text."""

import codecs
import csv
import json
import re
from collections.abc import Sequence
from typing import TextIO

from proxymix._utils.types import Floats

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_STARTS_AS_TEXT = re.compile(r"[^\W\d]|'")  # unlike a number or a # comment
_CHUNK_VALUES = 10**5  # converted to text at a time, to bound the memory


def write_samples(
    file: TextIO | codecs.StreamWriter, points: Floats, names: Sequence[str], suffix: str
) -> None:
    """Write `points`, shape (n, dim), with all their digits: as .json, as .tsv or else as CSV."""
    n_rows = _CHUNK_VALUES // len(names) + 1
    chunks = (points[start : start + n_rows].tolist() for start in range(0, len(points), n_rows))
    if suffix == ".json":
        file.write(f'{{"names": {json.dumps(names)}, "points": [')
        for index, chunk in enumerate(chunks):
            file.write(", " * bool(index) + json.dumps(chunk)[1:-1])
        file.write("]}\n")
        return
    header = ["'" + name if _FORMULA.match(name) else name for name in names]
    is_plain = all(map(_STARTS_AS_TEXT.match, header))
    writer = csv.writer(
        file,
        delimiter="\t" if suffix == ".tsv" else ",",
        lineterminator="\n",
        quoting=csv.QUOTE_MINIMAL if is_plain else csv.QUOTE_NONNUMERIC,
    )
    writer.writerow(header)
    for chunk in chunks:
        writer.writerows(chunk)


def unescape_name(cell: str) -> str:
    """Remove the apostrophe that `write_samples` puts before a name that looks like a formula."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
