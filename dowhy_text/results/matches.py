"""CTAM's matched rows, for a reviewer to read."""

from __future__ import annotations

from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.matching import Matching
from dowhy_text.inputs.subjects import documents_by_subject, readable_notes
from dowhy_text.options import check_integer
from dowhy_text.results.phrase_tables import may_be_named, rows_with
from dowhy_text.results.rationale import Rationale
from dowhy_text.stats.balance import mutual_information
from dowhy_text.text.rules import COLUMN_BREAK
from dowhy_text.text.tfidf import content_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Matches:
    """CTAM's matches in the first repeat, by the user's own index: `estimate.matches`."""

    def __init__(self, contrast: Contrast, rationale: Rationale, matching: Matching) -> None:
        self._contrast, self._rationale = contrast, rationale
        self._study, self._neighbours = contrast.fit.study, matching.neighbours
        self._caliper = matching.caliper

    def _positions(self, k: int) -> tuple[Array, Array, Array, Array]:
        """Target rows, their matches in each other arm, the distances and the ranks."""
        arms, distances = self._study.sample.arms, self._neighbours.distances[:, :, :k]
        usable = np.isfinite(distances) & (distances <= (self._caliper or np.inf))
        usable[np.arange(len(arms)), arms] = False
        usable[self._contrast.members == 0] = False
        rows, arm, rank = np.nonzero(usable)
        return rows, self._neighbours.rows[rows, arm, rank], distances[rows, arm, rank], rank + 1

    def pairs(self, k: int = 1) -> pd.DataFrame:
        """Put each target row beside its nearest matches in every other arm.

        Parameters
        ----------
        k : int, default 1
            How many matches.

        Returns
        -------
        pandas.DataFrame
            A row for each pair: both labels, arms, outcomes and texts, and their `distance`.
        """
        check_integer("k", k, 1)
        study = self._study
        rows, matched, distances, ranks = self._positions(k)
        index, shown = study.index.to_flat_index(), np.array(study.arms.shown, object)
        facts = {"arm": shown[study.sample.arms], "outcome": study.sample.y}
        if study.schema.text:
            texts = map(
                readable_notes,
                documents_by_subject(study.confounders, study.schema.text, study.subjects),
            )
            facts["text"] = np.array([text.replace(COLUMN_BREAK, "¶") for text in texts], object)
        columns = {
            "row": index[rows],
            "match": index[matched],
            "rank": ranks,
            "distance": distances,
        }
        for name, values in facts.items():
            columns |= {name: values[rows], f"match_{name}": values[matched]}
        return pd.DataFrame({name: pd.Series(c, dtype=c.dtype) for name, c in columns.items()})

    @property
    def left_out(self) -> pd.Index:
        """The rows with no match within the caliper.

        Returns
        -------
        pandas.Index
        """
        return self._study.index[self._contrast.left_out]

    @cached_property
    def word_information(self) -> pd.DataFrame:
        """What the top phrases and the commonest words say about the arm.

        Returns
        -------
        pandas.DataFrame
            Each one's adjusted mutual information with it: `before`, in the data, and `after`,
            among the target's rows pooled with their matches.
        """
        corpus, sample = self._study.corpus, self._study.sample
        if corpus is None:
            return pd.DataFrame(columns=["phrase", "before", "after", "adjusted_for"])
        adjusted = self._rationale.notable(20).index.tolist()
        words = [corpus.words[i] for i in content_words(corpus)[0][:150]]
        common = list(compress(words, may_be_named(corpus, words)))
        keys = list(dict.fromkeys(adjusted + common))
        present = rows_with(self._study, keys)
        rows, matched, _, _ = self._positions(1)
        pooled = np.r_[np.unique(rows), matched]
        columns = {
            "phrase": [corpus.label(key) for key in keys],
            "before": mutual_information(present, sample.arms),
            "after": mutual_information(present[pooled], sample.arms[pooled]),
            "adjusted_for": np.arange(len(keys)) < len(adjusted),
        }
        return pd.DataFrame(columns).sort_values("before", ascending=False, ignore_index=True)

    def plot(self) -> Figure:
        """Draw each word's information about the arm, before and after matching.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from dowhy_text.results.plots import plot_information

        return plot_information(self.word_information)

    def __repr__(self) -> str:
        distances = self._positions(1)[2]
        return (
            f"{np.count_nonzero(self._contrast.members):,} rows matched to up to "
            f"{self._neighbours.rows.shape[2]} in each other arm; median distance to the nearest "
            f"{pd.Series(distances).median():.3f}; {len(self.left_out):,} left out"
        )
