"""Families of words that share a beginning or an ending, such as "nephr*" or "*itis"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, tally
from dowhy_text.text.rules import TextRules


@dataclass(frozen=True)
class Families:
    names: list[str]
    members: Sparse  # families x words


def _long_words(words: Array, rules: TextRules) -> Array:
    return (np.strings.str_len(words) >= rules.shortest_relative) & np.strings.isalpha(words)


def in_family(words: Array, family: str, rules: TextRules) -> Array:
    matches: Any = np.strings.endswith if family[0] == "*" else np.strings.startswith
    found = np.flatnonzero(matches(words, family.strip("*")))
    return found[_long_words(words[found], rules)]


def find_families(words: Array, rules: TextRules) -> Families:
    names: list[str] = []
    blocks = []
    long_words = np.flatnonzero(_long_words(words, rules))
    for pattern, sizes in (("{}*", (4, 5, 6, 8)), ("*{}", (3, 4, 5, 6, 8))):
        backwards = pattern[0] == "*"
        # Casting to a shorter string type cuts every word at once.
        spelt = np.array([w[:: -1 if backwards else 1] for w in words[long_words].tolist()], "U8")
        order = np.argsort(spelt)
        for size in sizes:
            cut = spelt[order].astype(f"U{size}")
            first = np.r_[True, cut[1:] != cut[:-1]][: len(cut)]
            codes = np.cumsum(first) - 1
            shared = (np.bincount(codes) >= 3) & (np.strings.str_len(cut[first]) == size)
            kept = shared[codes]
            shape = (int(shared.sum()), len(words))
            blocks.append(
                tally((np.cumsum(shared) - 1)[codes[kept]], long_words[order][kept], shape)
            )
            names += [
                pattern.format(a[:: -1 if backwards else 1]) for a in cut[first][shared].tolist()
            ]
    return Families(names, sparse.vstack(blocks, format="csr"))
