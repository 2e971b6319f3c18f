"""Size limits on files of samples, which are checked before the memory is allocated."""

from pathlib import Path

from pandas.io.common import get_handle  # type: ignore[import-not-found]

MAX_VALUES = 10**8  # rows × columns read: 800 MB as float64
MAX_FILE_BYTES = 2**31  # MAX_VALUES numbers with all their digits
MAX_FILE_COLUMNS = 10**6  # Stan models with large generated quantities have about 10**5.
MAX_FITTED_COLUMNS = 2000  # that of `fit`

# Numeric text compresses by a factor of 2 to 20. The ratio applies above MAX_UNCHECKED_BYTES.
MAX_COMPRESSION_RATIO, MAX_UNCHECKED_BYTES = 100, 2**27

_CHUNK_BYTES = 2**26


def check_shape(path: Path, n_rows: int, n_columns: int) -> None:
    """Raise ValueError if `path` cannot supply a table of this shape within the limits."""
    if n_columns > MAX_FILE_COLUMNS:
        raise ValueError(f"{path} has {n_columns:,} columns; the limit is {MAX_FILE_COLUMNS:,}.")
    if n_rows * n_columns > MAX_VALUES:
        raise ValueError(
            f"{path} has {n_rows:,} rows × {n_columns:,} columns to read, and the limit is "
            f"{MAX_VALUES:,} values; keep fewer rows or columns."
        )
    check_byte_count(path, 8 * n_rows * n_columns)


def check_byte_count(path: Path, n_bytes: int) -> None:
    """Raise ValueError if `n_bytes`, the uncompressed size of `path`, exceeds the limits."""
    if n_bytes > MAX_FILE_BYTES:
        raise ValueError(
            f"{path} holds more than {MAX_FILE_BYTES:,} bytes, which is the limit; keep fewer "
            "rows or columns."
        )
    size = path.stat().st_size  # 0 for a pipe
    if size and n_bytes > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * size):
        raise ValueError(
            f"{path} expands from {size:,} to more than {MAX_UNCHECKED_BYTES:,} bytes, and the "
            f"limit is then a factor of {MAX_COMPRESSION_RATIO}; store it without compression."
        )


def read_bytes(path: Path) -> bytes:
    """Return the contents of a file, decompressed according to its suffix."""
    check_byte_count(path, path.stat().st_size)
    chunks: list[bytes] = []
    with get_handle(path, "rb", compression="infer", is_text=False) as handles:
        while chunk := handles.handle.read(_CHUNK_BYTES):
            chunks.append(chunk)
            check_byte_count(path, sum(map(len, chunks)))
    return b"".join(chunks)
