"""The encoder of a format-1 model.

Its digest also covered any weights that the checkpoint lacked, which were drawn at random. Such
an encoder can be recognised only by its revision, or by a word vector that the model kept.
"""

from __future__ import annotations

from typing import Any

from dowhy_text.text.encoder_id import EncoderId, Witness


def upgrade_encoder(old: dict[str, Any]) -> EncoderId:
    saved = old["schema"]["reading"]["encoder"]
    return EncoderId(
        saved["name"], saved["revision"], saved["digest"], witness=_witness(old["models"])
    )


def _witness(folds: list[dict[str, Any]]) -> Witness:
    """A concept's first anchor, which is the vector of one of that concept's gated words."""
    for model in (fold["model"] for fold in folds):
        words = model if model["kind"] == "WordModel" else model["words"]
        if not words or (selector := words["selector"]) is None:
            continue
        keys, concepts = selector["trained"]["keys"], selector["trained"]["concepts"]
        for concept, anchors in enumerate(selector["anchors"]["vectors"]):
            if len(anchors) and anchors[0].any():
                gated = (
                    key for key, number in zip(keys, concepts, strict=True) if number == concept
                )
                return Witness(tuple(gated), tuple(anchors[0].tolist()))
    return Witness()
