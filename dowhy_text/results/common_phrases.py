"""Whether weighting balances all the common phrases, and not only those that were selected."""

from __future__ import annotations

import numpy as np
from scipy import sparse, stats

from dowhy_text.arrays import Array
from dowhy_text.estimation.study import Study
from dowhy_text.results.phrase_tables import least_groups_to_name, without_echoes
from dowhy_text.stats.hsic import phrase_z

COMMON_SHARE = 0.01  # of the rows: a rarer phrase can hardly move an average
FALSE_DISCOVERY_RATE = 0.05


class CommonPhrases:
    """`weights` is rows x 2: each row's weight in the treated arm, and in the control."""

    def __init__(self, study: Study, weights: Array) -> None:
        self._corpus, n_rows = study.corpus, len(weights)
        self._columns, self.present = np.zeros(0, int), sparse.csr_array((n_rows, 0))
        if (corpus := self._corpus) is not None and weights.any(axis=0).all():
            index, documents = corpus.phrases, study.sample.covariates.documents
            counts = index.totals(np.bincount(documents, minlength=len(corpus)))
            common = np.minimum(counts, n_rows - counts) >= COMMON_SHARE * n_rows
            columns = np.flatnonzero(common & index.is_plain)
            # These are shown and shared, so none may be one of a few people's words.
            n_groups = corpus.count_groups(index.present(columns))
            self._columns = columns[n_groups >= least_groups_to_name(corpus)]
            self.present = index.present(self._columns).tocsr()[documents].astype(float)
        shares = weights / (weights.sum(axis=0) + 1e-300)
        self.z_scores = phrase_z(self.present, shares @ [1, -1], study.groups)
        p_values = 2 * stats.norm.sf(np.abs(self.z_scores))
        self.beyond_chance = stats.false_discovery_control(p_values) < FALSE_DISCOVERY_RATE

    def labels(self) -> list[str]:
        if (corpus := self._corpus) is None:
            return []
        return [corpus.label(corpus.key(column)) for column in self._columns]

    def worst(self, count: int) -> list[str]:
        """The keys of the most unbalanced, each in one wording only."""
        if (corpus := self._corpus) is None or not self.beyond_chance.any():
            return []
        words = corpus.phrases.words[self._columns]
        # Of two wordings that are about as unbalanced, show the shorter.
        strength = np.abs(self.z_scores) * 0.95 ** np.count_nonzero(words, axis=1)
        ranked = np.argsort(-strength * self.beyond_chance, kind="stable")
        chosen = without_echoes(self.present, ranked[: self.beyond_chance.sum()], words, count)
        return [corpus.key(column) for column in self._columns[chosen]]
