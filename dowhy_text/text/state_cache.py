"""A folder of token states, with a file for each document under each encoder."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from dowhy_text.arrays import Array
from dowhy_text.files import write_atomically
from dowhy_text.text.rules import Reading


class StateCache:
    def __init__(self, folder: str, encoder_digest: str) -> None:
        self._folder, self._encoder = Path(folder), encoder_digest

    def _paths(self, pieces: Array) -> tuple[Path, Path]:
        """Where a document's states go, and where folders written by 0.1 have them.

        Windows allows a path 260 characters. 64 bits tell encoders apart, and 128 documents.
        """
        digest = hashlib.sha256(pieces.tobytes()).hexdigest()
        return (
            self._folder / self._encoder[:16] / digest[:2] / f"{digest[2:32]}.safetensors",
            self._folder / self._encoder / digest[:2] / f"{digest}.safetensors",
        )

    def read(self, pieces: Array) -> Tensor | None:
        """None unless the folder has them whole and finite."""
        for path in self._paths(pieces):
            try:
                states = load(path.read_bytes())["states"]
            except (FileNotFoundError, SafetensorError):
                continue
            if states.isfinite().all():
                return states
        return None

    def write(self, pieces: Array, states: Tensor) -> None:
        path = self._paths(pieces)[0]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, save({"states": states.cpu().clone()}))


def cached_states[Item](
    reading: Reading,
    items: Sequence[Item],
    key_of: Callable[[Item], Array],
    encode: Callable[[Sequence[Item]], Sequence[Tensor]],
) -> Sequence[Tensor]:
    """Each item's states: from the cache folder, if it has them, and otherwise from `encode`."""
    if reading.cache_dir is None:
        return encode(items)
    cache = StateCache(reading.cache_dir, str(reading.encoder.digest))
    keys = list(map(key_of, items))
    found = {at: states for at, key in enumerate(keys) if (states := cache.read(key)) is not None}
    if missing := [at for at in range(len(items)) if at not in found]:
        for at, states in zip(missing, encode([items[at] for at in missing]), strict=True):
            cache.write(keys[at], states)
            found[at] = states
    return [found[at] for at in range(len(items))]
