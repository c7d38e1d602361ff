"""From documents to word ids, a batch at a time.

Arrow cuts each batch at its spaces and numbers the chunks. Python then sees each distinct chunk
only once, to split and respell it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from joblib import delayed

from dowhy_text.arrays import Array, distinct, hashes_of_runs, positions_in
from dowhy_text.parallel import MAX_THREADS, run_tasks, side_by_side
from dowhy_text.text.copies import without_copies
from dowhy_text.text.rules import TextRules
from dowhy_text.text.stamps import notes_of
from dowhy_text.text.texts import Texts
from dowhy_text.text.tokens import (
    FIRST_WORD,
    Dates,
    Tokens,
    boundaries_of,
    is_mark,
    joined,
    plain_form,
    token_pattern,
    vocabulary_form,
)
from dowhy_text.threads import no_collection

MAX_VOCABULARY = 2_000_000
# Bytes that UTF-8 never uses, and their tokens: no plain form has capitals.
_MARKERS = {b"\xff": "END", b"\xfe": "NOTE"}
_LINE = "LINE"
_END_ID, _NOTE_ID, _LINE_ID = -1, -2, -3
# Arrow's own allocator keeps what is freed, where numpy cannot use it.
_POOL = pa.system_memory_pool()


@dataclass
class _Chunks:
    """A batch of documents, cut at its spaces."""

    distinct: pa.Array
    codes: Array
    ages: list[tuple[float, ...]]  # for each marker of a note


def _cut(texts: pd.Series, rules: TextRules) -> _Chunks:
    pieces, ages = [], []
    for document in texts.tolist():
        notes = notes_of(document, rules)
        is_dated = len(notes) > 1 or bool(notes[0].ages)
        for note in notes:
            if is_dated:
                pieces.append(b"\xfe")
                ages.append(note.ages or (np.nan,))
            pieces.append(note.text.encode(errors="surrogatepass"))
        pieces.append(b"\xff")
    whole = pa.array([b" ".join(pieces).replace(b"\n", b" \n ")], memory_pool=_POOL)
    chunks = pc.split_pattern(whole, " ", memory_pool=_POOL).values
    encoded = pc.dictionary_encode(chunks, memory_pool=_POOL)
    return _Chunks(encoded.dictionary, encoded.indices.to_numpy(), ages)


def _numbered(items: Iterable[str], first: Sequence[str] = ()) -> tuple[Array, list[str]]:
    """A number for each item, in order of appearance after `first`; and the distinct items."""
    numbers = defaultdict(count(len(first)).__next__, zip(first, count()))
    return np.fromiter(map(numbers.__getitem__, items), np.int32), list(numbers)


def _chunk_splitter(rules: TextRules) -> Callable[[bytes], list[str]]:
    """Most chunks are a plain word, perhaps with a comma or full stop, and need no pattern."""
    split = token_pattern(rules).findall

    def tokens_of(chunk: bytes) -> list[str]:
        if chunk.isalpha():
            return [chunk.lower().decode()]
        if chunk.endswith((b",", b".")) and chunk[:-1].isalpha():
            return [chunk[:-1].lower().decode(), chr(chunk[-1])]
        if chunk in _MARKERS:
            return [_MARKERS[chunk]]
        text = plain_form(chunk.decode(errors="surrogatepass"), rules)
        if text.isprintable():  # which no line break is
            return split(text)
        first, *lines = f"{text} ".splitlines()
        return [*split(first), *(token for line in lines for token in (_LINE, *split(line)))]

    return tokens_of


class _Vocabulary:
    """The word ids that each distinct chunk stands for."""

    @no_collection()
    def __init__(self, chunks: list[bytes], rules: TextRules) -> None:
        parts = list(map(_chunk_splitter(rules), chunks))
        self._sizes = np.fromiter(map(len, parts), np.int32)
        self._starts = np.cumsum(self._sizes, dtype=np.int32) - self._sizes
        fixed = {"END": _END_ID, "NOTE": _NOTE_ID, _LINE: _LINE_ID} | boundaries_of(rules)
        token_codes, tokens = _numbered(chain.from_iterable(parts), list(fixed))
        tokens = tokens[len(fixed) :]
        word_codes, words = _numbered(vocabulary_form(token, rules) for token in tokens)
        if len(words) > MAX_VOCABULARY:
            raise ValueError(
                f"The text has {len(words):,} distinct words; the limit is "
                f"{MAX_VOCABULARY:,}. Remove codes, hashes and other identifiers from it."
            )
        token_ids = np.r_[list(fixed.values()), word_codes + FIRST_WORD].astype(np.int32)
        self._ids, self._stop = token_ids[token_codes], fixed["."]
        first_written = np.unique(word_codes, return_index=True)[1].tolist()
        self._empty = Tokens(
            ids=np.empty(0),
            lengths=np.empty(0),
            line_starts=np.empty(0),
            dates=Dates(),
            index=dict(zip(words, count(FIRST_WORD))),
            words=[""] * FIRST_WORD + words,
            spellings=[""] * FIRST_WORD + [tokens[first] for first in first_written],
            is_mark=np.array([False] * FIRST_WORD + [is_mark(word, rules) for word in words]),
        )

    def tokens(self, codes: Array, ages: list[tuple[float, ...]]) -> Tokens:
        """Of a batch, from the number of each of its chunks."""
        marked = self._ids.take(positions_in(self._starts.take(codes), self._sizes.take(codes)))
        markers = np.flatnonzero(marked < _END_ID)
        places, kinds = markers - np.arange(len(markers)), marked[markers]
        ids = np.delete(marked, markers)
        lasts = np.flatnonzero(ids == _END_ID)
        ids[lasts] = self._stop
        lines = np.setdiff1d(distinct(places[kinds == _LINE_ID]), np.r_[0, lasts, lasts + 1], True)
        starts = np.repeat(places[kinds == _NOTE_ID], [len(own) for own in ages])
        dates = Dates.of(starts, np.fromiter(chain.from_iterable(ages), float))
        lengths = np.diff(lasts, prepend=-1)
        return replace(self._empty, ids=ids, lengths=lengths, line_starts=lines, dates=dates)


def _identities(tokens: Tokens) -> Array:
    """A hash of each document's words, lines and dates."""
    marked, dates = 2 * tokens.ids, tokens.dates
    marked[tokens.line_starts] += 1
    hashes, owners = hashes_of_runs(marked, tokens.bounds[:-1]), tokens.documents_at(dates.starts)
    places = (dates.starts - tokens.bounds[owners]).astype(np.uint64)
    np.add.at(hashes, owners, pd.util.hash_array(pd.util.hash_array(dates.ages) + places))
    return hashes


def tokenise(texts: Texts, rules: TextRules) -> tuple[Tokens, Array]:
    """The documents that differ in more than case, spacing and the like; and which each text is.

    Each of joblib's workers, if the caller has set any up, gets only the batch that it cuts.
    """
    tasks = [delayed(_cut)(batch, rules) for batch in texts.batches()]
    cuts = run_tasks(tasks, None, None, MAX_THREADS) if len(tasks) > 1 else side_by_side(tasks)
    chunks = pa.chunked_array([cut.distinct for cut in cuts])
    known = pc.unique(chunks, memory_pool=_POOL)
    numbers = pc.index_in(chunks, known, memory_pool=_POOL).to_numpy()
    vocabulary = _Vocabulary(known.to_pylist(), rules)

    def read(cut: _Chunks, own: Array) -> tuple[Tokens, Array]:
        codes, cut.codes = own.take(cut.codes), np.empty(0)  # so that one copy is held at a time
        tokens = without_copies(vocabulary.tokens(codes, cut.ages), rules)
        return tokens, _identities(tokens)

    by_cut = np.split(numbers, np.cumsum([len(cut.distinct) for cut in cuts])[:-1])
    results = side_by_side([delayed(read)(*pair) for pair in zip(cuts, by_cut, strict=True)])
    identities = pd.Series(np.concatenate([hashes for _, hashes in results]))
    ends = np.cumsum([len(hashes) for _, hashes in results])
    parts = []
    for is_first in np.split(~identities.duplicated().to_numpy(), ends[:-1]):
        parts.append(results.pop(0)[0].take(np.flatnonzero(is_first)))
    return joined(parts), pd.factorize(identities)[0]
