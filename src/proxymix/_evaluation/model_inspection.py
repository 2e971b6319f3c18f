"""Finding the code and the data that a target's functions depend on."""

import hashlib
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from proxymix._target import Target

MAX_HASHED_ELEMENTS = 2**20  # A larger array is hashed at regular intervals, to bound the time.


@dataclass(frozen=True, eq=False)
class ModelDependencies:
    """What a target's functions refer to, outside installed libraries.

    Files, environment variables and compiled code are invisible here, so equal digests do not
    prove that two functions are equal.

    Attributes:
        code_digest: A hash of the bytecode and its constants.
        data_digest: A hash of the closures, default arguments, objects and variables.
        variables: The module and class attributes that the code names, by (owner, name). The
            owner is "module:" or "module:Class".
    """

    code_digest: str
    data_digest: str
    variables: dict[tuple[str, str], Any]


def inspect_model(target: Target) -> ModelDependencies:
    """Follow the references from the target's functions, until no new variable is found."""
    inspector = _Inspector()
    variables: dict[tuple[str, str], Any] = {}
    pending = [target.function, target.grad]
    while pending:
        for value in pending:
            with suppress(Exception):  # such as RecursionError; the digest then covers less
                inspector.dump(value)
        found = {key: value for key, value in inspector.list_variables() if key not in variables}
        variables |= found
        pending = list(found.values())
    code_digest = hashlib.sha256(repr(sorted(inspector.code_texts)).encode()).hexdigest()
    return ModelDependencies(code_digest, inspector.data_hash.hexdigest(), variables)


class _Inspector(pickle.Pickler):
    """Traverses an object graph into a hash. Its output is never unpickled."""

    def __init__(self) -> None:
        self.data_hash = hashlib.sha256()
        self.code_texts: set[str] = set()
        self._names: set[str] = set()
        self._namespaces: dict[str, Mapping[str, Any]] = {}
        super().__init__(SimpleNamespace(write=self.data_hash.update))

    def list_variables(self) -> Iterator[tuple[tuple[str, str], Any]]:
        """Yield the entries of the namespaces seen so far whose names occur in the code."""
        for owner, namespace in self._namespaces.items():
            for name in sorted(self._names & namespace.keys()):
                if not name.startswith("__"):
                    yield (owner, name), namespace[name]

    def reducer_override(self, obj: Any) -> Any:
        """Pickle each object as a placeholder with its contents as state, which permits cycles."""
        return NotImplemented if obj is tuple else (tuple, (), self._list_contents(obj))

    def _list_contents(self, obj: Any) -> list[Any]:
        match obj:
            case ModuleType():
                self._add_namespace(vars(obj), vars(obj))
                return [obj.__name__]
            case type():
                module = sys.modules.get(obj.__module__) or ModuleType(obj.__module__)
                if not self._add_namespace(vars(module), vars(obj), obj.__qualname__):
                    return [obj.__qualname__]
                return [obj.__bases__, vars(obj).get("__call__")]
            case FunctionType():
                if self._add_namespace(obj.__globals__, obj.__globals__):
                    self.code_texts.add(self._describe_constant(obj.__code__))
                return [obj.__name__, obj.__closure__, obj.__defaults__, obj.__kwdefaults__]
            case MethodType():
                return [obj.__func__, obj.__self__]
            case CellType():
                return [obj.cell_contents] if obj != CellType() else []
            case property():
                return [obj.fget]
            case np.ndarray():
                elements = np.asarray(obj).flat[:: obj.size // MAX_HASHED_ELEMENTS + 1]
                return [obj.shape, elements.tolist() if obj.dtype.hasobject else elements.tobytes()]
        return _list_state(obj)

    def _add_namespace(
        self, module: Mapping[str, Any], namespace: Mapping[str, Any], class_name: str = ""
    ) -> bool:
        """Record the namespace if `module` is the user's own, and return whether it is."""
        name, directories = str(module.get("__name__")), Path(module.get("__file__") or "").parts
        is_library = name.partition(".")[0] in {*sys.stdlib_module_names, "proxymix"}
        if is_library or {"site-packages", "dist-packages"}.intersection(directories):
            return False
        self._namespaces.setdefault(f"{name}:{class_name}", namespace)
        return True

    def _describe_constant(self, constant: Any) -> str:
        """Return text that does not depend on line numbers, file names or the hash seed."""
        if isinstance(constant, CodeType):
            self._names.update(constant.co_names)
            constants = [self._describe_constant(each) for each in constant.co_consts]
            return repr((constant.co_code, constant.co_names, constants))
        return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def _list_state(obj: Any) -> list[Any]:
    """Return what pickle would store of an instance, or its attributes if it cannot be pickled."""
    try:
        reduced = obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    except Exception:
        parts = [type(obj), getattr(obj, "__dict__", None)]
    return [parts, getattr(obj, "__wrapped__", None)]
