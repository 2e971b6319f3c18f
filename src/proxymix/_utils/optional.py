"""Import of libraries that are installed by an extra."""

import importlib
from typing import Any


def import_optional(module: str, extra: str) -> Any:
    """Import `module`, or raise an `ImportError` that names the `extra` that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"This needs {module}: pip install 'proxymix[{extra}]'") from error
