"""How a frame of confounders becomes `Covariates`, in training and again at prediction."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.inputs.documents import documents_of, text_columns
from dowhy_text.inputs.sample import Covariates, length_curves
from dowhy_text.inputs.table import Table
from dowhy_text.text.corpus import Corpus, Reading, read_corpus
from dowhy_text.text.encoders import MULTILINGUAL_ENCODER

if TYPE_CHECKING:
    from dowhy_text.methods import Method

MAX_UNREADABLE_SHARE = 0.15


@dataclass(frozen=True)
class Schema:
    text: list[Hashable]
    table: Table
    reading: Reading | None

    @property
    def columns(self) -> list[Hashable]:
        return [*self.text, *(column.name for column in self.table.columns)]

    def renamed(self, names: list[Hashable]) -> Schema:
        """For a schema whose columns are positions: the same with `names` for them."""
        name_of: dict[Hashable, Hashable] = dict(enumerate(names))
        columns = [replace(column, name=name_of[column.name]) for column in self.table.columns]
        return Schema([name_of[position] for position in self.text], Table(columns), self.reading)

    def covariates(self, frame: pd.DataFrame, known: Corpus | None = None) -> Covariates:
        """Text that is in the `known` corpus is not read again."""
        if missing := [name for name in self.columns if name not in frame]:
            raise ValueError(f"The rows lack the columns {missing}, which the model adjusts for.")
        if not len(frame):
            raise ValueError("There are no rows to predict.")
        tabular = self.table.encode(frame)
        if self.reading is None:
            return tabular
        texts = documents_of(frame, self.text)
        if known is None or not known.holds(texts):
            known = Corpus(texts, self.reading)
        documents = known.numbers(texts)
        curves = np.hstack([tabular.curves, length_curves(known.word_totals[documents])])
        return replace(tabular, corpus=known, documents=documents, curves=curves)


def _check_readable(corpus: Corpus, text: list[Hashable]) -> None:
    if (share := corpus.unreadable_share) > MAX_UNREADABLE_SHARE:
        raise ValueError(
            f"The encoder {corpus.reading.encoder.name!r} cannot read {share:.0%} of the words in "
            f"{text}. Use one that knows the language, such as encoder={MULTILINGUAL_ENCODER!r}."
        )
    if not corpus.counts.nnz:
        raise ValueError(f"There are no words in {text}. For tabular data only, pass text=None.")
    if corpus.absent_exclusions:
        warnings.warn(
            f"{len(corpus.absent_exclusions)} of the terms in exclude never occur in {text}. "
            "Terms match whole words, so list each form.",
            stacklevel=2,
        )


def read_confounders(
    frame: pd.DataFrame, method: Method, known: Corpus | None = None
) -> tuple[Schema, Covariates]:
    """Learn the schema of some confounders. This uses neither treatment nor outcome."""
    if frame.columns.has_duplicates:
        twice = list(frame.columns[frame.columns.duplicated()].unique())
        raise ValueError(f"The columns {twice} appear twice. Rename or drop one of each.")
    text = text_columns(frame, method.text)
    texts = documents_of(frame, text)
    table = Table.fit(frame.drop(columns=text))
    if not text:
        schema = Schema(text, table, None)
        return schema, schema.covariates(frame)
    if known is None or not known.holds(texts):
        known = read_corpus(tuple(dict.fromkeys(texts)), method.reading())
        _check_readable(known, text)
    schema = Schema(text, table, known.reading)
    return schema, schema.covariates(frame, known)
