"""The parts that a model file can hold.

A part is a frozen dataclass, whose fields are its state. The file knows it by the kind given to
`stored`, so its class can move or be renamed. So can a field, with the file's name for it under
"stored_as" in its metadata. A new field needs a default that keeps old files meaning what they did;
any other change of fields needs a new format version.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from pathlib import Path

PARTS: dict[str, type] = {}  # reading builds these and nothing else, so a file cannot run code


def stored[Part: type](kind: str) -> Callable[[Part], Part]:
    def register(part: Part) -> Part:
        PARTS[kind] = part
        return part

    return register


def field_names(part: type) -> dict[str, str]:
    """From each field's name in a file to its name in the class."""
    return {field.metadata.get("stored_as", field.name): field.name for field in fields(part)}


def part_of_kind(kind: str) -> type:
    """A part is registered when its module is imported, which a new process may not have done."""
    if kind not in PARTS:
        for module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
            if "integrations" not in module.name:  # which hold no parts, and are slow to import
                import_module(module.name)
    return PARTS[kind]
