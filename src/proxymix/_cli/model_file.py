"""Loading a target from the user's Python file or Stan program."""

import runpy
import sys
from pathlib import Path
from typing import Any

from proxymix._target import Target


class ModelFileError(Exception):
    """The user's file raised an exception, which is this one's `__cause__`."""


def is_model_source(source: str) -> bool:
    """Return True if `source` is `model.py`, `model.py:name` or `model.stan`."""
    return _split_source(source)[0].suffix.lower() in (".py", ".stan")


def load_target(source: str, data: str | None = None) -> Target:
    """Return a Stan program's target, or the one of `model.py` after the colon, or its only one."""
    path, name = _split_source(source)
    if path.suffix.lower() == ".stan":
        from proxymix.models import from_stan

        return from_stan(path, data)
    if data is not None:
        raise ValueError("`--data` is only for a Stan program; omit it.")
    namespace = run_model_file(path)
    targets = [key for key, value in namespace.items() if isinstance(value, Target)]
    if not name and len(targets) == 1:
        name = targets[0]
    if isinstance(found := namespace.get(name), Target):
        return found
    if not name:
        problem = f"{path} has {len(targets)} targets"
    elif name in namespace:
        problem = f"`{name}` in {path} is a {type(found).__name__}, not a Target"
    else:
        problem = f"{path} defines no `{name}`"
    remedy = "Define one, as in `target = pxm.Target(log_density, dim)`"
    if targets:
        remedy = "Choose " + " or ".join(f"{path}:{key}" for key in targets)
    raise ValueError(f"{problem}. {remedy}.")


def _split_source(source: str) -> tuple[Path, str]:
    file, _, name = source.rpartition(":")
    return (Path(file), name) if file.lower().endswith(".py") else (Path(source), "")


def run_model_file(path: Path) -> dict[str, Any]:
    """Return the file's globals. It can import from its directory; `__main__` is not run."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name="__proxymix_model__")
    except Exception as error:
        raise ModelFileError(f"{path} failed when it was run.") from error
