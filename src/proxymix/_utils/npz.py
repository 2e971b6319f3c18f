"""NPZ archives of arrays with a JSON header. Reading never unpickles, and bounds memory use."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]

# Bytes by which an archive's arrays may exceed its file size. proxymix writes uncompressed archives
# and floats compress by a few percent, so this does not limit the size of real files.
MAX_EXPANSION_BYTES = 256 * 2**20


@contextmanager
def open_npz(file: IO[bytes]) -> Iterator[NpzFile]:
    """Open a seekable binary `file` as an archive whose members are read on access.

    Raises:
        ValueError: If the members exceed the file size by more than `MAX_EXPANSION_BYTES`.
        zipfile.BadZipFile: If `file` is not a ZIP archive.
    """
    file_size = file.seek(0, os.SEEK_END)
    with ZipFile(file) as archive:
        expanded_size = sum(_measure_member(archive, name) for name in archive.namelist())
    if expanded_size > file_size + MAX_EXPANSION_BYTES:
        raise ValueError(
            f"the archive expands from {file_size:,} to {expanded_size:,} bytes, and the limit is "
            f"{MAX_EXPANSION_BYTES >> 20} MiB more than the file size; save it uncompressed"
        )
    with NpzFile(file, allow_pickle=False) as npz_file:
        yield npz_file


def read_npz(file: IO[bytes], header_key: str) -> tuple[Any, Arrays]:
    """Return the JSON value stored under `header_key`, and the other arrays by name."""
    with open_npz(file) as npz_file:
        arrays = dict(npz_file)
    return json.loads(arrays.pop(header_key).tobytes()), arrays


def write_npz(
    file: IO[bytes], header_key: str, header: Any, arrays: Mapping[str, NDArray[Any]]
) -> None:
    """Write `arrays`, and `header` as JSON under `header_key`. Arrays in `header` become lists."""
    text = json.dumps(header, allow_nan=False, default=np.ndarray.tolist).encode()
    np.savez(file, allow_pickle=False, **{header_key: np.frombuffer(text, np.uint8), **arrays})


def _measure_member(archive: ZipFile, name: str) -> int:
    """Return the bytes that reading a member allocates. NumPy trusts the shape in its header."""
    size = archive.getinfo(name).file_size
    with archive.open(name) as member:
        if member.read(len(npy_format.MAGIC_PREFIX)) != npy_format.MAGIC_PREFIX:
            return size
        member.seek(0)
        if npy_format.read_magic(member) == (1, 0):
            shape, _, dtype = npy_format.read_array_header_1_0(member)
        else:
            shape, _, dtype = npy_format.read_array_header_2_0(member)
    return max(size, math.prod(shape) * dtype.itemsize)
