"""A compiled Stan program with its data, through the C interface of `wrapper.cpp`."""

import ctypes
import weakref
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from proxymix._utils.exceptions import TargetError
from proxymix._utils.types import Floats
from proxymix.models._target import MODEL_LOCK


class Operation(IntEnum):
    """A function of one point; the values are those in `wrapper.cpp`."""

    LOG_DENSITY = 0  # with the constants and the Jacobian
    GRADIENT = 1
    CONSTRAIN = 2  # to the parameters
    TRANSFORM = 3  # to the parameters and the transformed parameters
    GENERATE = 4  # to those and the generated quantities
    UNCONSTRAIN = 5  # from the parameters


class StanModel:
    """A model in a shared library. A pickled copy loads the library and the data again.

    Args:
        library_path: From `CmdStan.build_library`.
        data: The text of a JSON file.
        is_prior: Whether to select the library's second program.

    Attributes:
        names: Stan's names for the results of each operation, such as `theta.2.1`.

    Raises:
        ValueError: If `data` does not match the program's declarations.
    """

    def __init__(self, library_path: str, data: str, is_prior: bool = False) -> None:
        self._arguments = library_path, data, is_prior
        self._library, self._handle = _load_library(library_path), ctypes.c_void_p()
        with MODEL_LOCK:
            error = self._library.create_model(data.encode(), is_prior, ctypes.byref(self._handle))
            if error is not None:
                raise ValueError(f"`data` does not suit the Stan program: {_decode(error)}")
            weakref.finalize(self, self._library.delete_model, self._handle)
            self.names = {
                operation: _decode(self._library.list_names(self._handle, operation)).split()
                for operation in Operation
            }

    def __reduce__(self) -> tuple[Any, ...]:
        return StanModel, self._arguments

    def apply(self, operation: Operation, x: Floats, skips_rejections: bool = True) -> Floats:
        """Return the results, (n, m), for the rows of x. A rejected point gives −inf or NaN.

        Raises:
            TargetError: If Stan fails for another reason, such as an index that is out of range.
        """
        rejected_value = -np.inf if operation == Operation.LOG_DENSITY else np.nan
        results = np.full((len(x), len(self.names[operation])), rejected_value)
        points = np.ascontiguousarray(x, dtype=float)
        arguments = points.ctypes.data, *points.shape, results.ctypes.data, skips_rejections
        with MODEL_LOCK:
            error = self._library.apply_to_rows(self._handle, operation, *arguments)
        if error is not None:
            raise TargetError(f"The Stan program failed: {_decode(error)}")
        return results


@cache
def _load_library(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    text, pointer, integer, size = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t
    signatures: tuple[tuple[Any, Any, list[Any]], ...] = (
        (library.create_model, text, [text, integer, pointer]),
        (library.delete_model, None, [pointer]),
        (library.list_names, text, [pointer, integer]),
        (library.apply_to_rows, text, [pointer, integer, pointer, size, size, pointer, integer]),
    )
    for function, result_type, argument_types in signatures:
        function.restype, function.argtypes = result_type, argument_types
    return library


def _decode(text: bytes) -> str:
    return text.decode(errors="replace").removeprefix("Exception: ")
