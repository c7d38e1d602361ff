"""How alike the arms are, before and after weighting. `Diagnostics` has these members."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.inputs.alignment import aligned
from dowhy_text.inputs.cells import refuse_containers
from dowhy_text.inputs.documents import as_list
from dowhy_text.inputs.table import Table
from dowhy_text.options import suggestion
from dowhy_text.results.common_phrases import CommonPhrases
from dowhy_text.results.phrase_tables import rows_with
from dowhy_text.results.rationale import Rationale
from dowhy_text.results.table_one import (
    describe,
    describe_labels,
    mostly_missing,
    of_columns,
    of_phrases,
    table_one,
)
from dowhy_text.stats.balance import chance_of_difference, standardised_differences
from dowhy_text.text.keys import key_of_term

N_WORDS, N_UNBALANCED = 20, 8
IMBALANCE = 0.25  # the usual limit for trusting a regression to mend the rest (Rubin, 2001)
BALANCE_LEVEL = 0.05  # for all columns together

type Columns = Hashable | pd.Series | Sequence[Hashable | pd.Series] | pd.DataFrame
type DataWith = Callable[[list[Any]], pd.DataFrame]  # the study's rows, with any of these columns


class Balance:
    def __init__(self, contrast: Contrast, rationale: Rationale, data_with: DataWith) -> None:
        self._data_with = data_with
        self._contrast, self._rationale, self.level = contrast, rationale, contrast.level
        self._study, self._predictions = contrast.fit.study, contrast.fit.predictions
        self._compared = contrast.estimand.compared(self._study.sample)
        arms = contrast.compared_rows
        self._before = np.column_stack([*arms.values()]) * self._compared[:, None]
        self._in_arm, self._arms = self._before > 0, pd.Index([*arms], name="arm")

    def _balance(self, values: Array, names: pd.Index) -> pd.DataFrame:
        differences = standardised_differences(values, self._before, self._contrast.weights)
        return pd.DataFrame(differences, names, ["before", "after"])

    @cached_property
    def balance(self) -> pd.DataFrame:
        """Standardised mean differences of the tabular columns.

        Returns
        -------
        pandas.DataFrame
            By column: `before` and `after` weighting. They are NaN for one that is mostly missing.
        """
        study, covariates = self._study, self._study.sample.covariates
        table = self._balance(covariates.table, pd.Index(covariates.names, name="column"))
        for name in mostly_missing(study):
            encoded = next(c for c in study.schema.table.columns if c.name == name)
            gaps = f"{name} is missing", f"{name} = (missing)"
            table.loc[[n for n in encoded.encode(study.confounders[name]) if n not in gaps]] = (
                np.nan
            )
        return table

    def _described(self, item: Hashable | pd.Series, data: pd.DataFrame) -> pd.DataFrame:
        study, weights = self._study, (self._before, self._contrast.weights)
        if isinstance(item, pd.Series) or item in data:
            column = aligned(item, data, "a Series") if isinstance(item, pd.Series) else data[item]
            refuse_containers(column)
            found = describe(
                of_columns(study, Table.fit(column.to_frame()), column.to_frame()), *weights
            )
            if not isinstance(item, pd.Series) and item in study.known_columns:
                labels = describe_labels(self._contrast.fit, *weights)
                return labels[labels.index.isin(found.index)] if len(labels) else found
            return found
        corpus, key = study.corpus and study.corpus.whole, key_of_term(str(item), "balance_of")
        if not corpus or not corpus.mentions([key]).nnz:
            raise ValueError(
                f"{item!r} is neither a column nor a phrase in the text.{suggestion(item, data)} "
                "Pass any other values as a Series."
            )
        return describe(of_phrases(study, corpus, [key]), *weights).set_axis([item])

    def balance_of(self, columns: Columns) -> pd.DataFrame:
        """Find the balance on columns and phrases, whether or not they were adjusted for.

        Parameters
        ----------
        columns : column, phrase, Series, a list of these, or a DataFrame
            A column with gaps is compared in the rows that have it. One of `validated` is weighted
            to stand for all rows.

        Returns
        -------
        pandas.DataFrame
            Like `balance`.

        Examples
        --------
        >>> estimate.diagnostics.balance_of(["age", "cellulitis"]).shape
        (2, 2)
        """
        items: list[Any] = as_list(columns)
        if isinstance(columns, pd.DataFrame):
            items = [column for _, column in columns.items()]
        if not items:
            raise ValueError('Name some columns or phrases, as in balance_of(["frailty"]).')
        data = self._data_with(items)
        table = pd.concat([self._described(item, data) for item in items])
        table = table[["smd_before", "smd_after"]].astype(float).rename_axis("column")
        return table.set_axis(["before", "after"], axis=1)

    @cached_property
    def _common_phrases(self) -> CommonPhrases:
        return CommonPhrases(self._study, self._contrast.weights)

    @cached_property
    def phrase_balance(self) -> pd.DataFrame:
        """Standardised mean differences of every common phrase, selected or not.

        A phrase is common if 1% of the rows have it, and 20 groups.

        Returns
        -------
        pandas.DataFrame
            Like `balance`, with the worst first. `beyond_chance` marks those that still differ,
            at a false discovery rate of 5%.
        """
        phrases = self._common_phrases
        table = self._balance(phrases.present, pd.Index(phrases.labels(), name="phrase"))
        table["documents"] = phrases.present.sum(axis=0).astype(int)
        table["beyond_chance"] = phrases.beyond_chance
        return table.iloc[np.argsort(-np.abs(phrases.z_scores), kind="stable")]

    def _with_unbalanced(self, keys: pd.Index) -> list[str]:
        """The top phrases alone would look balanced, as they are what the weights were made for."""
        return list(dict.fromkeys([*keys, *self._common_phrases.worst(N_UNBALANCED)]))

    def _balance_of_phrases(self, keys: list[str]) -> pd.DataFrame:
        labels = pd.Index(self._study.labels(keys), name="phrase")
        return self._balance(rows_with(self._study, keys).toarray(), labels)

    @cached_property
    def word_balance(self) -> pd.DataFrame:
        """Standardised mean differences of the top phrases, and of the worst of the others.

        Returns
        -------
        pandas.DataFrame
            Like `balance`.
        """
        keys = self._with_unbalanced(self._rationale.notable(N_WORDS).index)
        return self._balance_of_phrases(keys)

    @cached_property
    def table_one(self) -> pd.DataFrame:
        """The columns and phrases by arm, before and after weighting, in their own units.

        Returns
        -------
        pandas.DataFrame
            By characteristic: counts, means, SDs and standardised mean differences.
        """
        keys = self._with_unbalanced(self._rationale.notable(N_WORDS, consistent=True).index)
        return table_one(self._contrast.fit, keys, self._before, self._contrast.weights)

    @cached_property
    def _unbalanced(self) -> pd.Series:
        """The differences after weighting that are both large and beyond chance."""
        keys = self._rationale.notable(N_WORDS).index.tolist()
        after = pd.concat([self.balance.after, self._balance_of_phrases(keys).after]).abs()
        values = [*self._study.sample.covariates.table.T, *rows_with(self._study, keys).T.toarray()]
        # Instruments are left unbalanced on purpose.
        large = (after > IMBALANCE) & ~after.index.isin(self._rationale.columns_set_aside)
        weights, groups = self._contrast.weights, self._study.groups
        places = [
            place
            for place in np.flatnonzero(large)
            if chance_of_difference(values[place], weights, groups) < BALANCE_LEVEL / len(after)
        ]
        return after.iloc[places]

    def phrase_summary(self) -> str:
        """Put the balance over all common phrases in a sentence.

        Returns
        -------
        str
            Empty if there are none.
        """
        if not len(unbalanced := self._common_phrases.beyond_chance):
            return ""
        return (
            f"After weighting, {unbalanced.sum() or 'none'} of {len(unbalanced):,} common phrases, "
            "selected or not, differ between the arms by more than chance"
        )
