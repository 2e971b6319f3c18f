"""The objects that are exchanged with worker processes.

Like `user_function`, this module is pickled by value, and uses nothing else from the package.
"""

import math
import pickle
import pkgutil
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from proxymix._utils.types import Floats

# Admits single-precision sums that are rounded differently with another number of threads.
WORKER_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ReferenceValue:
    """A value from the calling process, which each worker must reproduce."""

    point: tuple[float, ...]
    value: float


@dataclass(frozen=True)
class ModuleVariable:
    """A pickled attribute of `owner`, which is "module:" or "module:Class"."""

    owner: str
    name: str
    pickled: bytes

    def restore(self) -> None:
        """Set the attribute, if the module is imported here and its value differs.

        An equal value keeps its identity. A failure is left to the `ReferenceValue` to detect.
        """
        if self.owner.partition(":")[0] in sys.modules:
            with suppress(Exception):
                owner = pkgutil.resolve_name(self.owner)
                if not self._is_current(owner):
                    setattr(owner, self.name, pickle.loads(self.pickled))

    def _is_current(self, owner: Any) -> bool:
        try:
            return bool(cloudpickle.dumps(vars(owner)[self.name]) == self.pickled)
        except Exception:
            return False


@dataclass(frozen=True)
class RemoteError:
    """A worker's traceback as text, and its exception if that could be pickled."""

    traceback_text: str
    pickled: bytes

    @classmethod
    def from_exception(cls, error: BaseException) -> RemoteError:
        text = "".join(traceback.format_exception(error))
        is_builtin = type(error).__module__ == "builtins"
        try:
            state = error if is_builtin else (type(error), error.args, vars(error))
            return cls(text, cloudpickle.dumps(state))
        except Exception:
            return cls(text, b"")

    def to_exception(self) -> BaseException:
        """Rebuild the exception without calling its `__init__`, whose signature is unknown."""
        error: BaseException
        try:
            state = pickle.loads(self.pickled)
            if isinstance(state, BaseException):
                error = state
            else:
                error_type, arguments, attributes = state
                error = error_type.__new__(error_type, *arguments)
                vars(error).update(attributes)
        except Exception:
            return RuntimeError(f"A worker failed:\n{self.traceback_text}")
        error.__cause__ = RuntimeError(f"On a worker:\n{self.traceback_text}")
        return error


# The kind of evaluation, the points, the array for the results, and the reference value.
Task = tuple[str, Floats, Floats, ReferenceValue]
TaskResult = tuple[Floats, RemoteError | None]


class WorkerPayload:
    """The target's pickled functions and module variables, unpickled on first use."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._functions: Any = None
        self._verified: ReferenceValue | None = None

    def __call__(self, task: Task) -> TaskResult:
        """Return the results that were completed, and the error that stopped the rest.

        It never raises: some pools hang on an exception that they cannot unpickle, and others
        abort the whole job.
        """
        kind, points, results, reference = task
        results = results.copy()  # Some pools deliver read-only arrays.
        try:
            if reference != self._verified:
                self._load()
                self._verify(reference)
            self._functions[kind].evaluate(points, results)
        except BaseException as error:
            return results, RemoteError.from_exception(error)
        return results, None

    def _load(self) -> None:
        functions, variables = pickle.loads(self._pickled)
        for variable in variables:
            variable.restore()
        self._functions = functions

    def _verify(self, reference: ReferenceValue) -> None:
        (value,) = self._functions["value"](np.array([reference.point]))
        tolerance = WORKER_TOLERANCE
        if not math.isclose(value, reference.value, rel_tol=tolerance, abs_tol=tolerance):
            raise ValueError(
                f"At {list(reference.point)} the target's function returned {value} on a worker "
                f"of `pool`, but {reference.value} in the calling process. It is random, or reads "
                "state that the workers lack, such as a file, an environment variable, or a module "
                "variable that is too large or cannot be pickled. Pass that state in a closure or "
                "with functools.partial, or use concurrent.futures.ThreadPoolExecutor."
            )
        self._verified = reference
