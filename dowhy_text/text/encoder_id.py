"""What a saved model records of its encoder."""

from __future__ import annotations

from dataclasses import dataclass

from dowhy_text.stored import stored


@stored("encoder witness")
@dataclass(frozen=True)
class Witness:
    """Stands in for a digest that may cover random weights, which no checkpoint can repeat.

    The right encoder gives one of `words` this `vector`. Both are empty if the model kept none.
    """

    words: tuple[str, ...] = ()
    vector: tuple[float, ...] = ()


@stored("encoder")
@dataclass(frozen=True)
class EncoderId:
    """A hub name or path. Once loaded, also its hub revision and a digest of its weights."""

    name: str
    revision: str | None = None
    digest: str | None = None
    marker_is_piece: bool = True  # whether a bare word marker counts as part of its word
    witness: Witness | None = None
    spaced_punctuation: bool = True  # whether a comma is read as if a space came before it
