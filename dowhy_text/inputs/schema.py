"""How a frame of confounders becomes `Covariates`, in training and again at prediction."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.inputs.cells import refuse_containers
from dowhy_text.inputs.documents import text_columns
from dowhy_text.inputs.groups import read_groups
from dowhy_text.inputs.sample import Covariates
from dowhy_text.inputs.subjects import documents_by_subject, first_rows, mean_by_subject
from dowhy_text.inputs.table import Table
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus, read_corpus
from dowhy_text.text.encoders import MULTILINGUAL_ENCODER
from dowhy_text.text.inclusion import check_included
from dowhy_text.text.rules import Reading

if TYPE_CHECKING:
    from dowhy_text.methods.base import Method

MAX_UNREADABLE_SHARE = 0.15


@stored("schema")
@dataclass(frozen=True)
class Schema:
    text: list[Hashable]
    table: Table
    reading: Reading | None
    subject: Hashable = None  # the column by which rows were read together, if any

    @property
    def columns(self) -> list[Hashable]:
        return [*self.text, *(column.name for column in self.table.columns)]

    def covariates(
        self, frame: pd.DataFrame, known: Corpus | None = None, subjects: Array | None = None
    ) -> Covariates:
        """For each row, read together with the other rows of its subject.

        Text that is in the `known` corpus is not read again.
        """
        if subjects is None and self.subject is not None and self.subject in frame:
            subjects = read_groups(frame[self.subject])
        if missing := [name for name in self.columns if name not in frame]:
            raise ValueError(f"The rows lack the columns {missing}, which the model adjusts for.")
        if not len(frame):
            raise ValueError("There are no rows to predict.")
        texts = documents_by_subject(frame, self.text, subjects)
        if self.reading is None:
            known = None
        elif known is None or not known.holds(texts):
            known = Corpus(texts, self.reading)
        found = _covariates(frame, self.table, known, texts, subjects)
        return found if subjects is None else found.take(subjects)


def _covariates(
    frame: pd.DataFrame,
    table: Table,
    corpus: Corpus | None,
    texts: list[str],
    subjects: Array | None,
) -> Covariates:
    """One row for each subject: the mean of their rows, and their first dates."""
    names, values = table.encode(frame)
    values, dates = mean_by_subject(values, subjects), table.dates(frame)
    documents = np.zeros(len(values), int) if corpus is None else corpus.numbers(texts)
    dates = dates if subjects is None else dates[first_rows(subjects)]
    return Covariates(corpus, documents, names, values, dates)


def _check_readable(corpus: Corpus, text: list[Hashable]) -> None:
    if (share := corpus.unreadable_share) > MAX_UNREADABLE_SHARE:
        raise ValueError(
            f"The encoder {corpus.reading.encoder.name!r} cannot read {share:.0%} of the words in "
            f"{text}. Use one that knows the language, such as encoder={MULTILINGUAL_ENCODER!r}."
        )
    if not corpus.counts.nnz:
        raise ValueError(f"There are no words in {text}. For tabular data only, pass text=None.")
    check_included(corpus, text)
    if corpus.n_absent_exclusions:
        warnings.warn(
            f"{corpus.n_absent_exclusions} of the terms in exclude never occur in {text}. "
            "Terms match whole words, so list each form.",
            stacklevel=2,
        )


def read_confounders(
    frame: pd.DataFrame,
    method: Method,
    known: Corpus | None = None,
    subjects: Array | None = None,
    groups: Array | None = None,
) -> tuple[Schema, Covariates]:
    """Learn the schema of some confounders. This uses neither treatment nor outcome."""
    if frame.columns.has_duplicates:
        twice = list(frame.columns[frame.columns.duplicated()].unique())
        raise ValueError(f"The columns {twice} appear twice. Rename or drop one of each.")
    for _, column in frame.items():
        refuse_containers(column)
    text = text_columns(frame, method.text)
    texts = documents_by_subject(frame, text, subjects)
    table = Table.fit(frame.drop(columns=text))
    if not text:
        return Schema(text, table, None), _covariates(frame, table, None, texts, subjects)
    if known is None or not known.holds(texts):
        if groups is not None and subjects is not None:
            groups = groups[first_rows(subjects)]
        known = read_corpus(tuple(texts), method.reading(), groups)
        _check_readable(known, text)
    return Schema(text, table, known.reading), _covariates(frame, table, known, texts, subjects)
