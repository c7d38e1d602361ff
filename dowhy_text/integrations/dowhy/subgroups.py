"""What `effects_by` can split the rows by: a column, a phrase or a Series."""

from __future__ import annotations

from typing import Any

import pandas as pd

from dowhy_text.channels.quantities import values_of_key
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.alignment import aligned
from dowhy_text.options import suggestion
from dowhy_text.text.keys import is_number, key_of_term

CHOICES = (
    "Give phrases, a Series, or columns of the data other than the treatment, the outcome and the "
    "text; columns can also be effect_modifiers."
)


def _of_phrase(phrase: str, study: Study, columns: pd.Index) -> pd.Series:
    """Whether each row has it; or for a number, its first value."""
    corpus, key = study.corpus, key_of_term(phrase, "effects_by")
    if corpus is None or not (mentions := corpus.mentions([key])).nnz:
        raise ValueError(
            f"Cannot split by {phrase!r}: it is neither a column nor a phrase in the text that "
            f"was read.{suggestion(phrase, columns)} {CHOICES}"
        )
    values = mentions.toarray()[:, 0] > 0
    if is_number(key):
        values = values_of_key(corpus, key)
    return pd.Series(study.for_rows(values[study.sample.covariates.documents]), name=phrase)


def subgroup_values(by: Any, data: pd.DataFrame, study: Study) -> pd.Series:
    """One value for each row, indexed by position."""
    after_the_fact = [study.arms.name, *study.outcome_columns]
    if isinstance(by, pd.Series):
        if by.name in after_the_fact:
            raise ValueError(f"Cannot split by a Series made from {by.name!r}. {CHOICES}")
        return aligned(by, data, f"the Series {by.name!r}").reset_index(drop=True)
    if isinstance(by, str) and by not in data:
        return _of_phrase(by, study, data.columns)
    if by not in data or by in [*after_the_fact, *study.schema.text]:
        raise ValueError(f"Cannot split by {by!r}. {CHOICES}")
    return data[by].reset_index(drop=True)
