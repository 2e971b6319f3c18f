"""Saving and loading mixtures and results, as strict JSON or as NPZ.

A file holds one document, {"format": "proxymix", "version": 2, "content": node}. A node is null,
a boolean, a finite number, a string, a list (read as a tuple), or an object with a "type". An NPZ
file holds the document as its member "document", and each array as a member of its own.
"""

import base64
import dataclasses
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proxymix._estimators import Divergence, Evidence
from proxymix._mixture import GaussianMixture, Quality, Update
from proxymix._mixture.state import MixtureState
from proxymix._optimization import Optima
from proxymix._sample_fit import SampleFit
from proxymix._target.signature import Signature
from proxymix._target_fit import Draws, Round, Settings, TargetFit
from proxymix._target_fit.evaluations import Evaluations
from proxymix._target_fit.search_record import SearchRecord
from proxymix._target_fit.searched_prior import SearchedPrior
from proxymix._transformed.maps import CoordinateMap
from proxymix._transformed.mixture import TransformedMixture
from proxymix._utils.atomic import atomic_writer
from proxymix._utils.npz import Arrays, read_npz, write_npz
from proxymix.characteristic._distance import Distance
from proxymix.characteristic._result import CharacteristicFit
from proxymix.characteristic._separation import SourcesFit

FORMAT_VERSION = 2

STORABLE: dict[str, type] = {
    "GaussianMixture": MixtureState,
    "TransformedMixture": TransformedMixture,
    "CoordinateMap": CoordinateMap,
    "Quality": Quality,
    "Update": Update,
    "Evidence": Evidence,
    "Divergence": Divergence,
    "SampleFit": SampleFit,
    "TargetFit": TargetFit,
    "Draws": Draws,
    "SearchRecord": SearchRecord,
    "SearchedPrior": SearchedPrior,
    "Evaluations": Evaluations,
    "Signature": Signature,
    "Round": Round,
    "Settings": Settings,
    "CharacteristicFit": CharacteristicFit,
    "Distance": Distance,
    "SourcesFit": SourcesFit,
    "Optima": Optima,
}
"""The dataclasses that a file can hold. Their names and public fields are part of the format.

A field that is added later needs a default, so that older files still load.
"""

_SAVED_PROPERTIES = {"SampleFit": ["transformed_mixture"]}
"""Cached properties that cannot be computed from the public fields, and so are saved with them."""

_MAX_LIST_SIZE = 10_000  # Larger arrays go into JSON as base64, which is faster. Empirical.
_REAL_KINDS = "biuf"


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Write a mixture or a result to `path`: as NPZ if that ends in .npz, and otherwise as JSON.

    The file is replaced atomically, so an interrupted save leaves the old file intact.

    Raises:
        TypeError: If `obj` is not a mixture or a result.
        OSError: If `path` cannot be written.
    """
    if not isinstance(obj, (GaussianMixture, *STORABLE.values())):
        raise TypeError(
            f"Cannot save a {type(obj).__name__}; the call is save(mixture_or_fit, path)."
        )
    members: Arrays | None = {} if Path(path).suffix.lower() == ".npz" else None
    content = _encode_node(obj, members)
    document = {"format": "proxymix", "version": FORMAT_VERSION, "content": content}
    with atomic_writer(path) as file:
        if members is None:
            file.write(json.dumps(document, allow_nan=False).encode() + b"\n")
        else:
            write_npz(file, "document", document, members)


def load(path: str | os.PathLike[str]) -> Any:
    """Return exactly the object that `save` wrote to `path`. No part of the file is run as code.

    Raises:
        ValueError: If the file is damaged, is from another program, or has a newer format version.
        OSError: If `path` cannot be read.
    """
    with Path(path).open("rb") as file, _wrap_parse_errors(path):
        is_archive = file.peek().startswith(b"PK")
        document, members = read_npz(file, "document") if is_archive else (json.load(file), {})
    if not isinstance(document, dict) or document.get("format") != "proxymix":
        raise ValueError(f"{path} is not a proxymix file; `load` reads what `save` wrote.")
    if document.get("version") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {document.get('version')!r}, and this proxymix reads "
            f"versions 1 to {FORMAT_VERSION}; upgrade proxymix to read a newer file."
        )
    with _wrap_parse_errors(path):
        content = _decode_node(document["content"], members)
        if not dataclasses.is_dataclass(content):
            raise ValueError("it holds no mixture or result")
    return content


@contextmanager
def _wrap_parse_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Replace the parsers' many exception types by a `ValueError` that names `path`."""
    try:
        yield
    except MemoryError as error:
        raise ValueError(f"The arrays of {path} do not fit in memory: {error}") from error
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged, or is not a proxymix file: {cause}") from error


def _encode_node(value: object, members: Arrays | None) -> Any:
    match value:
        case np.generic():
            return _encode_node(value.item(), members)
        case float() if not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            return [_encode_node(item, members) for item in value]
        case dict():
            items = {key: _encode_node(item, members) for key, item in value.items()}
            return {"type": "dict", "items": items}
        case np.ndarray() if value.dtype.kind in _REAL_KINDS:
            return {"type": "array", **_encode_array(value, members)}
        case GaussianMixture():
            return _encode_node(MixtureState.from_mixture(value), members)
    for name, cls in STORABLE.items():
        if type(value) is cls and dataclasses.is_dataclass(value):
            keys = [f.name for f in dataclasses.fields(value) if f.init and f.name[0] != "_"]
            keys += _SAVED_PROPERTIES.get(name, [])
            fields = {key: _encode_node(getattr(value, key), members) for key in keys}
            return {"type": name, "fields": fields}
    raise TypeError(f"Cannot save a {type(value).__name__}.")


def _encode_array(array: NDArray[Any], members: Arrays | None) -> dict[str, Any]:
    if members is not None:
        name = f"array_{len(members)}"
        members[name] = array
        return {"member": name}
    layout = {"dtype": array.dtype.str, "shape": array.shape}
    if array.size <= _MAX_LIST_SIZE and np.isfinite(array).all():
        return {**layout, "values": array.tolist()}
    return {**layout, "base64": base64.b64encode(array.tobytes()).decode()}


def _decode_node(node: Any, members: Arrays) -> Any:
    match node:
        case list():
            return tuple(_decode_node(item, members) for item in node)
        case {"type": "float"}:
            return float(node["value"])
        case {"type": "array"}:
            return _decode_array(node, members)
        case {"type": "dict", "items": dict(encoded)}:
            return {key: _decode_node(item, members) for key, item in encoded.items()}
        case {"type": name, "fields": dict(encoded)} if name in STORABLE:
            fields = {key: _decode_node(item, members) for key, item in encoded.items()}
            if name == "TargetFit":  # Version 1 does not record periodic coordinates.
                fields.setdefault("periodic", np.zeros(len(fields["low"]), dtype=bool))
            keys = fields.keys() & _SAVED_PROPERTIES.get(name, [])
            properties = {key: fields.pop(key) for key in keys}
            value = STORABLE[name](**fields)
            for key, item in properties.items():
                vars(value)[key] = item
            return value.to_mixture() if isinstance(value, MixtureState) else value
        case dict():
            raise ValueError(f"it holds a {node['type']!r} that this version cannot read")
    return node


def _decode_array(node: Mapping[str, Any], members: Arrays) -> NDArray[Any]:
    if "member" in node:
        array = members[node["member"]]
    elif "values" in node:
        array = np.array(node["values"], dtype=node["dtype"]).reshape(node["shape"])
    else:
        data = base64.b64decode(node["base64"], validate=True)
        array = np.frombuffer(data, dtype=node["dtype"]).reshape(node["shape"])
    if array.dtype.kind not in _REAL_KINDS:
        raise ValueError(f"it holds an array of {array.dtype}, not of real numbers")
    array.flags.writeable = False
    return array
