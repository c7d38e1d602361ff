"""Words as the pieces of a Hugging Face tokenizer, whether it is written in Rust or Python."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.text.word_vectors import WORDS_PER_BLOCK

WORD_MARKERS = ("▁", "Ġ", " ")  # the space before a word: SentencePiece, byte-level BPE, bytes
# Without its files, transformers makes a tokenizer of special tokens and a placeholder or two.
FEWEST_PIECES = 10


class Splitter:
    def __init__(self, tokenizer: Any) -> None:
        from tokenizers import Tokenizer

        if len(tokenizer) - len(set(tokenizer.all_special_ids)) < FEWEST_PIECES:
            raise OSError("its tokenizer files, such as tokenizer.json, are missing")
        self._tokenizer, self._rust = tokenizer, None
        if hasattr(tokenizer, "backend_tokenizer"):
            # Called directly for speed, on a copy so that these settings disturb no one else.
            self._rust = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
            self._rust.no_padding()
            self._rust.no_truncation()
        self.unknown: int | None = tokenizer.unk_token_id
        markers = set(tokenizer.convert_tokens_to_ids(list(WORD_MARKERS)))
        self.markers: list[int] = list(markers - {None, self.unknown})

        whole, (inner,) = tokenizer.encode("a"), self.tokenise(["a"])
        start = next(i for i in range(len(whole) + 1) if whole[i : i + len(inner)] == inner)
        self.before, self.after = whole[:start], whole[start + len(inner) :]  # around a window

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        """Each text's pieces, whole and without special tokens."""
        if self._rust is None:
            return self._tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        return [own.ids for own in self._rust.encode_batch_fast(texts, add_special_tokens=False)]

    def split(self, words: list[str]) -> tuple[Array, Array]:
        """Every word's pieces end to end, and the position in `words` of each piece's word."""
        pieces = [np.empty(0, np.int32)]
        sizes: list[int] = []
        for start in range(0, len(words), WORDS_PER_BLOCK):
            # Byte-level tokenizers know a word by the space before it.
            block = self.tokenise([f" {word}" for word in words[start : start + WORDS_PER_BLOCK]])
            pieces.append(np.fromiter(chain.from_iterable(block), np.int32))
            sizes += map(len, block)
        return np.concatenate(pieces), np.repeat(np.arange(len(words), dtype=np.int32), sizes)
