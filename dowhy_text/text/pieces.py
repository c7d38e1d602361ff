"""Words as the pieces of a Hugging Face tokenizer, whether it is written in Rust or Python."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from dowhy_text.arrays import Array
from dowhy_text.text.word_vectors import WORDS_PER_BLOCK
from dowhy_text.threads import no_collection

WORD_MARKERS = ("▁", "Ġ", " ")  # the space before a word: SentencePiece, byte-level BPE, bytes
# Without its files, transformers makes a tokenizer of special tokens and a placeholder or two.
FEWEST_PIECES = 10


class Splitter:
    def __init__(self, tokenizer: Any, unknown: int | None) -> None:
        """`tokenizer` is a Rust one that no one else uses, or a Python one from transformers."""
        self._tokenizer, self.unknown = tokenizer, unknown
        if isinstance(tokenizer, Tokenizer):
            tokenizer.no_padding()
            tokenizer.no_truncation()
            id_of, whole = tokenizer.token_to_id, tokenizer.encode("a").ids
        else:
            id_of, whole = tokenizer.convert_tokens_to_ids, tokenizer.encode("a")
        self.markers = [own for own in map(id_of, WORD_MARKERS) if own not in (None, unknown)]
        (inner,) = self.tokenise(["a"])
        start = next(i for i in range(len(whole) + 1) if whole[i : i + len(inner)] == inner)
        self.before, self.after = whole[:start], whole[start + len(inner) :]  # around a window

    @classmethod
    def of(cls, tokenizer: Any) -> Splitter:
        """From any tokenizer of transformers. Its Rust half is the faster when called directly."""
        if len(tokenizer) - len(set(tokenizer.all_special_ids)) < FEWEST_PIECES:
            raise OSError("its tokenizer files, such as tokenizer.json, are missing")
        rust = getattr(tokenizer, "backend_tokenizer", None)
        own = tokenizer if rust is None else Tokenizer.from_str(rust.to_str())
        return cls(own, tokenizer.unk_token_id)

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        """Each text's pieces, whole and without special tokens."""
        if isinstance(self._tokenizer, Tokenizer):
            encoded = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            return [own.ids for own in encoded]
        return [self._tokenizer.encode(t, add_special_tokens=False, verbose=False) for t in texts]

    @no_collection()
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
