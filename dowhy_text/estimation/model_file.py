"""The model file: safetensors, with the model's structure as JSON in the header.

The JSON names the classes below and their fields, so renaming either changes the format: raise
FORMAT_VERSION and migrate older files on reading.
"""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import fields
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dowhy_text.arrays import Array
from dowhy_text.catr.bend import Bend
from dowhy_text.catr.correction import Correction
from dowhy_text.catr.gates import Anchors, OpenGates, Selector
from dowhy_text.catr.heads import OutcomeHead, PropensityHead
from dowhy_text.catr.token_model import TokenModel
from dowhy_text.catr.word_model import WordModel
from dowhy_text.ctam.model import MatchingModel
from dowhy_text.estimation.storage import FittedModel
from dowhy_text.files import write_atomically
from dowhy_text.inputs.sample import Selection
from dowhy_text.inputs.schema import Schema
from dowhy_text.inputs.table import Category, Number, Table
from dowhy_text.inputs.targets import Arms
from dowhy_text.methods import Trained
from dowhy_text.stats.scores import Inference
from dowhy_text.text.corpus import Reading
from dowhy_text.text.encoders import EncoderId
from dowhy_text.text.topics import Topics

FORMAT_VERSION = 1

# Reading builds these and nothing else, so a file cannot run code.
_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(FittedModel, Inference, Trained, Selection, Arms),
        *(Schema, Table, Number, Category, Reading, EncoderId, Topics),
        *(WordModel, Selector, Anchors, OpenGates, OutcomeHead, PropensityHead, Bend, Correction),
        *(TokenModel, MatchingModel),
    )
}


def _digest(array: Array) -> str:
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()


def _encode(value: Any, tensors: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        # Named by content: folds share arrays, and the name doubles as a checksum.
        tensors[name := _digest(value)] = np.ascontiguousarray(value)
        return {"array": name}
    if isinstance(value, list):
        return [_encode(item, tensors) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), tensors)}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, tensors) for key, item in value.items()}}
    if type(value) in _CLASSES.values():
        own = {field.name: _encode(getattr(value, field.name), tensors) for field in fields(value)}
        return {type(value).__name__: own}
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": repr(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _decode(value: Any, tensors: dict[str, Array]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return tensors[content]
    if kind == "float":
        return float(content)
    if kind == "tuple":
        return tuple(_decode(content, tensors))
    parts = {key: _decode(item, tensors) for key, item in content.items()}
    return parts if kind == "dict" else _CLASSES[kind](**parts)


def write_model(model: FittedModel, path: str | os.PathLike[str]) -> None:
    tensors: dict[str, Array] = {}
    structure = json.dumps(_encode(model, tensors), separators=(",", ":"), allow_nan=False)
    header = {
        "dowhy_text_format": str(FORMAT_VERSION),
        "model": structure,
        "sha256": hashlib.sha256(structure.encode()).hexdigest(),
    }
    write_atomically(path, save(tensors, header))


def read_model(path: str | os.PathLike[str]) -> FittedModel:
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
        return _decode(json.loads(structure), tensors)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged from error
