"""A Hugging Face checkpoint as an encoder: its word vectors, and the network that reads context."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.encoder_id import EncoderId
from dowhy_text.text.pieces import Splitter
from dowhy_text.text.word_vectors import WordVectors
from dowhy_text.threads import default_torch_modes


def cached_folder(name: str, revision: str | None) -> Path | None:
    """Where the hub's cache on this machine holds a model, if it does. Its name is the commit."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


@contextmanager
def _quiet_loading() -> Iterator[None]:
    """No "Loading weights" bar, and no report on unused heads. Downloads keep their bars."""
    from huggingface_hub import utils as hub
    from transformers.utils import logging

    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            # Each of transformers' two switches also moves the hub's.
            hidden = hub.are_progress_bars_disabled()
            restore_hub = hub.disable_progress_bars if hidden else hub.enable_progress_bars
            undo.callback(restore_hub)
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
            restore_hub()
        yield


class TransformerEncoder:
    def __init__(self, name: str, folder: Path | None, revision: str | None) -> None:
        """Read `folder`, or without one, download `name` from the hub."""
        from transformers import AutoModel, AutoTokenizer

        # Given a hub name, transformers contacts the hub about .bin weights even if told not to.
        source, pinned = (name, revision) if folder is None else (folder, None)
        with _quiet_loading(), default_torch_modes():
            self.tokenizer = AutoTokenizer.from_pretrained(source, revision=pinned)
            self.splitter = Splitter(self.tokenizer)
            model, report = AutoModel.from_pretrained(
                source, revision=pinned, output_loading_info=True
            )
            self.model = model.float().eval()

        # What the checkpoint lacks, such as a masked-language model's pooler, is drawn at random.
        parameters = dict(self.model.named_parameters())
        self.random_weights = {
            key: own for key, own in parameters.items() if key in report["missing_keys"]
        }
        digest = hashlib.sha256()
        for key, weights in parameters.items():
            if key not in self.random_weights:  # every 97th number: any training moves them all
                digest.update(weights.detach().flatten()[::97].contiguous().numpy())
        if folder is None and (folder := cached_folder(name, revision)):
            revision = folder.name
        self.id = EncoderId(name, revision, digest.hexdigest(), marker_is_piece=False)

        embeddings = self.model.get_input_embeddings()
        self._require_trained(embeddings)
        table = embeddings.weight.detach().numpy()
        self._table = table - table.mean(axis=0)

    def _require_trained(self, part: Any) -> None:
        used = set(part.parameters())
        # A pooler comes after the token states, and cannot change them.
        if lacking := [k for k, w in self.random_weights.items() if w in used and "pool" not in k]:
            raise ValueError(
                f"The checkpoint {self.id.name!r} lacks weights that the encoder needs, such as "
                f"{lacking[0]!r}. Save the whole model again, or use another encoder."
            )

    @property
    def width(self) -> int:
        return int(self.model.config.hidden_size)

    @property
    def max_pieces(self) -> int:
        """The most that a window can hold besides its special tokens."""
        positions = getattr(self.model.config, "max_position_embeddings", 512) - 2
        special = len(self.splitter.before) + len(self.splitter.after)
        return int(min(positions, self.tokenizer.model_max_length)) - special

    def on(self, device: Any) -> Any:
        """The model without any decoder, moved to a device."""
        # Not config.is_encoder_decoder: a T5 saved without its decoder denies it, yet gets one.
        has_decoder = "decoder_input_ids" in inspect.signature(self.model.forward).parameters
        network = self.model.get_encoder() if has_decoder else self.model
        self._require_trained(network)
        return network.to(device)

    def word_vectors(
        self, words: list[str], marker_is_piece: bool = False
    ) -> tuple[WordVectors, Array]:
        """Each word's mean piece vector, at unit length, and whether the word is unknown."""
        pieces, owners = self.splitter.split(words)
        unknown = pieces == self.splitter.unknown
        # A bare marker is half of every Chinese character's pieces, and would make them all alike.
        marker = np.isin(pieces, self.splitter.markers)
        kept = ~unknown if marker_is_piece else ~unknown & ~marker
        unreadable = np.bincount(owners[~marker], minlength=len(words)) == 0
        unreadable[owners[unknown]] = True
        return WordVectors(len(words), owners[kept], pieces[kept], self._table), unreadable
