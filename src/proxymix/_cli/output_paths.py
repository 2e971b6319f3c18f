"""Checks on output paths, made before any work is done."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

FIT_SUFFIXES = (".json", ".npz")


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str] = ()) -> None:
    """Reject a path that cannot be written, or that would replace an input or another output."""
    used_paths = {Path(name).resolve() for name in inputs if name}
    for name in outputs:
        if name is None:
            continue
        path = Path(name).resolve()
        if path in used_paths:
            raise ValueError(f"Cannot write {name}: it is also an input or another output.")
        if name.endswith("/") or (path.exists() and not path.is_file()):
            raise OSError(f"Cannot write {name}: it is not a regular file; pass a file name.")
        with name_in_errors(name):
            tempfile.TemporaryFile(dir=path.parent).close()
        used_paths.add(path)


def check_suffix(name: str | None, suffixes: Sequence[str]) -> None:
    """Reject a path whose suffix implies a format that would not be written."""
    if name is not None and Path(name).suffix.lower() not in ("", *suffixes):
        raise ValueError(f"Cannot write {name} in that format; end it in {' or '.join(suffixes)}.")


@contextmanager
def name_in_errors(name: str) -> Iterator[None]:
    """Put the path `name` in the system's errors, which have none or that of a temporary file."""
    try:
        yield
    except OSError as error:
        if not error.strerror:
            raise
        raise OSError(f"Cannot write {name}: {error.strerror}.") from error
