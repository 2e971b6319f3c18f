"""Atomic file writing: a reader sees the old contents or the new, never a partial file."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_writer(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block exits without an exception."""
    destination = Path(path).resolve()
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {destination.parent}.")
    if destination.exists() and not destination.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file; give a file name.")
    temporary = destination.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as file:
            if destination.exists():
                shutil.copymode(destination, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(destination)
    finally:
        temporary.unlink(missing_ok=True)
