"""The package's exceptions and warnings."""

import contextlib
import functools
import inspect
import os
import warnings
from pathlib import Path

# The package's own frames, and those that its decorators put between them and the caller.
_OWN_FILES = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__, functools.__file__)


class TargetError(ValueError):
    """The target's function returned an invalid value, or was finite at no evaluated point."""


class ProxymixWarning(UserWarning):
    """Base class of every warning that proxymix emits."""


class HeavyTailWarning(ProxymixWarning):
    """A few importance weights dominate the estimate, so its standard error may be too small."""


class PriorConflictWarning(ProxymixWarning):
    """An observation is so far in the prior's tail that the two are incompatible."""


class FitWarning(ProxymixWarning):
    """A fit did not reach the requested accuracy, or failed a diagnostic."""


def warn(message: str, category: type[ProxymixWarning]) -> None:
    """Emit a warning that is attributed to the first caller outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
