"""The model file: safetensors, with the model's structure as JSON in the header.

In the JSON, a part is {its kind: its fields}. See `dowhy_text.stored` for what may change without
a new FORMAT_VERSION.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dowhy_text.arrays import Array
from dowhy_text.files import write_atomically
from dowhy_text.stored import PARTS, field_names, part_of_kind

FORMAT_VERSION = 2


def _digest(array: Array) -> str:
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()


def _encode(value: Any, tensors: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        # Named by content: folds share arrays, and the name doubles as a checksum.
        tensors[name := _digest(value)] = np.asarray(value, order="C")
        return {"array": name}
    if isinstance(value, list):
        return [_encode(item, tensors) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), tensors)}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, tensors) for key, item in value.items()}}
    for kind, part in PARTS.items():
        if type(value) is part:
            names = field_names(part).items()
            return {kind: {key: _encode(getattr(value, name), tensors) for key, name in names}}
    if is_dataclass(value):
        raise ValueError(
            "This model holds your own learner, which a model file cannot, as it never holds code. "
            "Fit without learner=, or pickle estimate.model."
        )
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": repr(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _decode(
    value: Any, tensors: dict[str, Array], build: Callable[[str, dict[str, Any]], Any]
) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors, build) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return tensors[content]
    if kind == "float":
        return float(content)
    if kind == "tuple":
        return tuple(_decode(content, tensors, build))
    parts = {key: _decode(item, tensors, build) for key, item in content.items()}
    return parts if kind == "dict" else build(kind, parts)


class _UnknownPart(Exception):
    """Later versions add kinds and fields without a new FORMAT_VERSION."""


def _build(kind: str, state: dict[str, Any]) -> Any:
    try:
        part = part_of_kind(kind)
    except KeyError:
        raise _UnknownPart(repr(kind)) from None
    names = field_names(part)
    if unknown := sorted(set(state) - set(names)):
        raise _UnknownPart(f"{kind!r} with {unknown[0]!r}")
    return part(**{names[key]: value for key, value in state.items()})


def write_part(model: object, path: str | os.PathLike[str]) -> None:
    tensors: dict[str, Array] = {}
    structure = json.dumps(_encode(model, tensors), separators=(",", ":"), allow_nan=False)
    header = {
        "dowhy_text_format": str(FORMAT_VERSION),
        "model": structure,
        "sha256": hashlib.sha256(structure.encode()).hexdigest(),
    }
    write_atomically(path, save(tensors, header))


def read_part(path: str | os.PathLike[str], upgrades: Mapping[int, Callable[[Any], Any]]) -> Any:
    """An upgrade gets an older format's parts as dictionaries, with their kinds under "kind"."""
    damaged = ValueError(
        f"{os.fspath(path)!r} is damaged, or is not a dowhy_text model. Restore it from a copy, "
        "or fit and save the model again."
    )
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = int(header["dowhy_text_format"])
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise damaged from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{os.fspath(path)!r} has format version {version}, newer than the version "
            f"{FORMAT_VERSION} that this dowhy_text reads. Upgrade dowhy_text."
        )
    structure = header.get("model", "")
    intact = hashlib.sha256(structure.encode()).hexdigest() == header.get("sha256")
    if not intact or any(_digest(tensor) != name for name, tensor in tensors.items()):
        raise damaged
    try:
        tree = json.loads(structure)
        if version < FORMAT_VERSION:
            parts = _decode(tree, tensors, lambda kind, state: {"kind": kind, **state})
            return upgrades[version](parts)
        return _decode(tree, tensors, _build)
    except _UnknownPart as error:
        raise ValueError(
            f"{os.fspath(path)!r} is whole, but a newer dowhy_text wrote it: this one does not "
            f"know its {error}. Upgrade dowhy_text."
        ) from None
    except (KeyError, TypeError, ValueError) as error:
        raise damaged from error
