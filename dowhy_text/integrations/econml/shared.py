"""What the folds of one EconML fit share, although EconML deep-copies the models for each."""

from __future__ import annotations

import hashlib
import weakref
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.estimation.nuisances import Trained
from dowhy_text.results.phrase_tables import may_be_named
from dowhy_text.text.corpus import Corpus


class Loan[Content]:
    """Something that copies share, and that a saved learner must not contain.

    While any `lender` lives, pickles hold it too, as a fit's remote workers need it.
    """

    def __init__(self, content: Content | None, lender: object = None) -> None:
        self.content, self._is_lent = content, lender is not None
        if self._is_lent:
            weakref.finalize(lender, setattr, self, "content", None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Loan[Content]:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Loan, (self.content if self._is_lent else None,)


def without_rare_findings(trained: Trained, corpus: Corpus | None) -> Trained:
    """A learner is pickled with its findings, so they name only what a model file would."""
    if corpus is None:
        return trained
    findings, aside = trained.choices.findings, trained.choices.phrases_set_aside
    keys, channels = [found.key for found in findings], [found.channel for found in findings]
    choices = replace(
        trained.choices,
        findings=list(compress(findings, may_be_named(corpus, keys, channels))),
        phrases_set_aside=list(compress(aside, may_be_named(corpus, aside, "phrases"))),
    )
    return replace(trained, choices=choices)


def _hashable(cell: object) -> object:
    is_vector = isinstance(cell, (list, tuple, np.ndarray))
    return hashlib.sha256(np.asarray(cell).tobytes()).hexdigest() if is_vector else cell


def digest_of(frame: pd.DataFrame) -> str:
    """EconML does not say which rows it passes, so they are recognised by their content."""
    try:
        hashes = pd.util.hash_pandas_object(frame, index=False)
    except TypeError:  # some cells are vectors
        hashes = pd.util.hash_pandas_object(frame.map(_hashable), index=False)
    return hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()
