"""The interactive tutorial."""

import json
import os
from importlib.resources import files

from proxymix._report.encoding import Json
from proxymix._report.page import write_page

_SCENARIO_NAMES = ("banana", "observe", "compress", "evidence")


def write_tutorial(path: str | os.PathLike[str]) -> None:
    """Write the tutorial to `path` as one HTML file. It shows stored results, and fits nothing."""
    write_page(path, "tutorial.html", data=read_states())


def read_states() -> dict[str, Json]:
    """Return each scenario's state, as scripts/generate_tutorial_states.py stored it, by name."""
    directory = files("proxymix._report") / "states"
    return {name: json.loads((directory / f"{name}.json").read_bytes()) for name in _SCENARIO_NAMES}
