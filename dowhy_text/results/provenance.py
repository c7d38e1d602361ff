"""What a methods section must state for the estimate to be repeated."""

from __future__ import annotations

import os
import platform
from functools import cache
from importlib import import_module, metadata

from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.text.encoder_id import EncoderId

LIBRARIES = ("dowhy", "econml", "scikit-learn", "lightgbm", "torch", "numpy", "pandas")
SHORT_HASH = 12


@cache
def _versions() -> str:
    own = f"dowhy_text {import_module('dowhy_text').__version__}"
    others = (f"{name} {metadata.version(name)}" for name in LIBRARIES)
    return ", ".join([own, *others, f"Python {platform.python_version()}"])


def _encoder(encoder: EncoderId) -> str:
    if encoder.revision:
        return f"{encoder.name}, revision {encoder.revision[:SHORT_HASH]}"
    # The rest of a local path can name the user, and would mean nothing to a reader.
    name = os.path.basename(os.path.normpath(encoder.name))
    return f"{name}, digest {encoder.digest[:SHORT_HASH]}" if encoder.digest else name


def provenance(fit: CrossFit) -> dict[str, str]:
    reading, seed = fit.study.schema.reading, fit.method.random_state
    return {
        "Encoder": "" if reading is None else _encoder(reading.encoder),
        "Seed": "none, so another run will differ" if seed is None else str(seed),
        "Versions": _versions(),
    }
