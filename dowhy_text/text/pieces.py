"""Words as the pieces of a Hugging Face tokenizer, whether it is written in Rust or Python."""

from __future__ import annotations

import re
from collections.abc import Container
from itertools import chain
from typing import Any

import numpy as np
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from dowhy_text.arrays import Array
from dowhy_text.text.word_vectors import WORDS_PER_BLOCK
from dowhy_text.threads import no_collection

WORD_MARKERS = ("▁", "Ġ", " ")  # the space before a word: SentencePiece, byte-level BPE, bytes
# Without its files, transformers makes a tokenizer of special tokens and a placeholder or two.
FEWEST_PIECES = 10

CLOSING_MARKS = frozenset(",.:;!?%)")  # people write no space before them

_is_plain = re.compile("[a-z0-9]+").fullmatch


def _leaves_plain_words(tokenizer: Any) -> bool:
    """Whether small ASCII letters and digits reach the model untouched, as they do in BERT's."""
    return (
        isinstance(tokenizer, Tokenizer)
        and isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
        and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and not any(
            token.content.isalnum() for token in tokenizer.get_added_tokens_decoder().values()
        )
    )


class Splitter:
    def __init__(self, tokenizer: Any, unknown: int | None) -> None:
        """`tokenizer` is a Rust one that no one else uses, or a Python one from transformers."""
        self._tokenizer, self.unknown = tokenizer, unknown
        self._model: Any = tokenizer.model if _leaves_plain_words(tokenizer) else None
        if isinstance(tokenizer, Tokenizer):
            tokenizer.no_padding()
            tokenizer.no_truncation()
            id_of, whole = tokenizer.token_to_id, tokenizer.encode("a").ids
        else:
            id_of, whole = tokenizer.convert_tokens_to_ids, tokenizer.encode("a")
        self.markers = [piece for piece in map(id_of, WORD_MARKERS) if piece not in (None, unknown)]
        (inner,) = self.tokenise(["a"])
        start = next(i for i in range(len(whole) + 1) if whole[i : i + len(inner)] == inner)
        self.before, self.after = whole[:start], whole[start + len(inner) :]  # around a window

    @classmethod
    def of(cls, tokenizer: Any) -> Splitter:
        """From any tokenizer of transformers. Its Rust half is the faster when called directly."""
        if len(tokenizer) - len(set(tokenizer.all_special_ids)) < FEWEST_PIECES:
            raise OSError("its tokenizer files, such as tokenizer.json, are missing")
        rust = getattr(tokenizer, "backend_tokenizer", None)
        private = tokenizer if rust is None else Tokenizer.from_str(rust.to_str())
        return cls(private, tokenizer.unk_token_id)

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        """Each text's pieces, whole and without special tokens."""
        if isinstance(self._tokenizer, Tokenizer):
            encoded = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            return [encoding.ids for encoding in encoded]
        return [self._tokenizer.encode(t, add_special_tokens=False, verbose=False) for t in texts]

    def _after_a_word(self, mark: str) -> list[int]:
        word, both = self.tokenise([" a", f" a{mark}"])
        return both[len(word) :] if both[:-1] == word else self.tokenise([f" {mark}"])[0]

    def _pieces_by_word(self, words: list[str]) -> list[list[int]]:
        """The model alone is five times as fast as the whole tokenizer, where it will do."""
        plain = list(map(_is_plain, words)) if self._model else [None] * len(words)
        # Byte-level tokenizers know a word by the space before it.
        others = iter(self.tokenise([f" {w}" for w, p in zip(words, plain, strict=True) if not p]))
        return [
            [piece.id for piece in self._model.tokenize(word)] if direct else next(others)
            for word, direct in zip(words, plain, strict=True)
        ]

    @no_collection()
    def split(self, words: list[str], attached: Container[str] = ()) -> tuple[Array, Array]:
        """Every word's pieces end to end, and the position in `words` of each piece's word.

        Those that are `attached` have no space before them.
        """
        pieces = [np.empty(0, np.int32)]
        sizes: list[int] = []
        for start in range(0, len(words), WORDS_PER_BLOCK):
            block = self._pieces_by_word(some := words[start : start + WORDS_PER_BLOCK])
            for place in (place for place, word in enumerate(some) if word in attached):
                block[place] = self._after_a_word(some[place])
            pieces.append(np.fromiter(chain.from_iterable(block), np.int32))
            sizes += map(len, block)
        return np.concatenate(pieces), np.repeat(np.arange(len(words), dtype=np.int32), sizes)
