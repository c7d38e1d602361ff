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
from dowhy_text.inputs.documents import as_list, find_column, text_columns
from dowhy_text.inputs.embeddings import Embedding, Vectors
from dowhy_text.inputs.groups import read_groups
from dowhy_text.inputs.knowledge import chance_columns, partly_known
from dowhy_text.inputs.sample import Covariates
from dowhy_text.inputs.subjects import documents_by_subject, first_rows, mean_by_subject
from dowhy_text.inputs.table import Table
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus, read_corpus
from dowhy_text.text.encoders import MULTILINGUAL_ENCODER
from dowhy_text.text.inclusion import check_included
from dowhy_text.text.rules import Reading
from dowhy_text.text.texts import Texts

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
    embedding: Embedding | None = None

    @property
    def columns(self) -> list[Hashable]:
        embedded = self.embedding.columns if self.embedding else []
        return [*self.text, *(column.name for column in self.table.columns), *embedded]

    def covariates(self, frame: pd.DataFrame, known: Corpus | None = None) -> Covariates:
        """For each row, read together with the other rows of its subject.

        Text that is in the `known` corpus is not read again.
        """
        subjects = None
        if self.subject is not None and self.subject in frame:
            subjects = read_groups(frame[self.subject])
        if missing := [name for name in self.columns if name not in frame]:
            raise ValueError(
                f"The rows lack the columns {missing[:20]}, which the model adjusts for."
            )
        if not len(frame):
            raise ValueError("There are no rows to predict.")
        texts = documents_by_subject(frame, self.text, subjects)
        if self.reading is None:
            known = None
        elif known is None or not known.holds(texts):
            known = Corpus(texts, self.reading)
        found = _covariates(frame, self, known, texts, subjects, None)
        return found if subjects is None else found.take(subjects)


def _covariates(
    frame: pd.DataFrame,
    schema: Schema,
    corpus: Corpus | None,
    texts: Texts,
    subjects: Array | None,
    groups: Array | None,
) -> Covariates:
    """One row for each subject: the mean of their rows, and their first dates."""
    names, values = schema.table.encode(frame)
    values, dates = mean_by_subject(values, subjects), schema.table.dates(frame)
    documents = np.zeros(len(values), int) if corpus is None else corpus.numbers(texts)
    dates = dates if subjects is None else dates[first_rows(subjects)]
    vectors, rows = None, np.arange(len(values))
    if schema.embedding is not None:
        every = mean_by_subject(schema.embedding.encode(frame), subjects).astype(np.float32)
        vectors = Vectors(every, documents, rows if groups is None else groups, rows)
    return Covariates(corpus, documents, names, values, dates, vectors)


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


def columns_of_knowledge(frame: pd.DataFrame, method: Method) -> list[Hashable]:
    """Those of the frame that are no part of the table."""
    chances = chance_columns(method.propensity, method.validation_probability)
    named = [find_column(frame, name, "column") for name in chances]
    return [*partly_known(frame, method.validated), *named]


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
    embedded = [find_column(frame, n, "embeddings column") for n in as_list(method.embeddings)]
    others = {*embedded, *columns_of_knowledge(frame, method)}
    for name in frame.columns.drop(list(others)):
        refuse_containers(frame[name])
    # With the others blanked and not dropped, a position still names the same column.
    searched = (
        frame.drop(columns=list(others)).reindex(columns=frame.columns, fill_value=False)
        if others
        else frame
    )
    text = text_columns(searched, method.text, optional=bool(embedded))
    texts = documents_by_subject(frame, text, subjects)
    table = Table.fit(frame.drop(columns=[*text, *others]))
    if groups is not None and subjects is not None:
        groups = groups[first_rows(subjects)]
    if not text:
        known = None
    elif known is None or not known.holds(texts):
        known = read_corpus(texts, method.reading(len(texts)), groups)
        _check_readable(known, text)
    embedding = Embedding.fit(frame, embedded) if embedded else None
    schema = Schema(text, table, known.reading if known else None, embedding=embedding)
    return schema, _covariates(frame, schema, known, texts, subjects, groups)
