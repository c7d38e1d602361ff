"""What a host does not tell its plugins, read from the call stack. Tests pin the names."""

from __future__ import annotations

import inspect
from typing import Any


def caller_variables(module: str, function: str) -> dict[str, Any]:
    """Those of a function within a host's module; none if it is not among the callers."""
    frame = inspect.currentframe()
    while frame is not None:
        in_module = frame.f_globals.get("__name__", "").startswith(module)
        if in_module and frame.f_code.co_name == function:
            return frame.f_locals
        frame = frame.f_back
    return {}
