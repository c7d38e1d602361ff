"""Whether the effect varies from row to row, judged on rows that were not fitted to."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.estimation.contrast import DIFFERENCE, Contrast
from dowhy_text.estimation.row_effects import RowEffects
from dowhy_text.results.phrase_tables import marking_phrases
from dowhy_text.results.prose import p_in_words
from dowhy_text.results.subgroup_table import effects_within

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_PARTS, N_PHRASES = 5, 5


def _objection(contrast: Contrast) -> str | None:
    if contrast.violation:
        return f"The effect is not identified, because {contrast.violation.reason}."
    if contrast.estimand.new_rows is not None:
        return "New rows have no outcomes to judge by. Estimate on the data itself."
    if contrast.fit.row_effects is None:
        return 'This needs arms, and not a dose or preset="paper". For those, use effects_by.'
    return None


def can_vary(contrast: Contrast) -> bool:
    return _objection(contrast) is None


def final_stage(contrast: Contrast) -> tuple[Contrast, RowEffects]:
    """With the contrast by AIPW, whose scores belong to single rows as those of matches do not."""
    if objection := _objection(contrast):
        raise ValueError(objection)
    assert contrast.fit.row_effects is not None
    served = contrast.estimand.within(~contrast.left_out)
    return replace(contrast, estimand=served, score_name="aipw"), contrast.fit.row_effects


class Heterogeneity:
    """The evidence that the effect varies: `estimate.heterogeneity`.

    Examples
    --------
    >>> estimate.heterogeneity.fifths.index.tolist()
    [1, 2, 3, 4, 5]
    """

    def __init__(self, contrast: Contrast) -> None:
        self._contrast, self._stage = final_stage(contrast)

    @cached_property
    def p_value(self) -> float:
        """Of the hypothesis that the target's rows have one effect, on the scale of differences.

        Returns
        -------
        float
        """
        contrast = self._contrast
        return self._stage.p_value(contrast.pair, contrast.estimand.compared(contrast.sample) > 0)

    @property
    def varies(self) -> bool:
        """Whether that test rejects, at the level of the estimate's intervals.

        Returns
        -------
        bool
        """
        return self.p_value < 1 - self._contrast.level

    @cached_property
    def fifths(self) -> pd.DataFrame:
        """The estimated effect in each fifth of the predicted one, the lowest first.

        Returns
        -------
        pandas.DataFrame
            With the mean `predicted` effect, the columns of `summary`, the `rows`, and the
            `phrases` that mark the fifth. Those are blank unless the effect `varies`.
        """
        contrast, sample = self._contrast, self._contrast.sample
        predicted = self._stage.held_out[:, contrast.pair] @ DIFFERENCE
        compared = pd.Series(predicted).where(contrast.estimand.compared(sample) > 0)
        # Within folds, so that no row's rank depends on a model that was fitted to it.
        ranks = compared.groupby(self._stage.folds).rank(method="first", pct=True).to_numpy()
        inside = np.ceil(N_PARTS * ranks - 1e-9)[:, None] == np.arange(1, N_PARTS + 1)
        parts, table = effects_within(contrast, inside.T)
        means = [predicted @ part.members / (part.members.sum() or np.nan) for part in parts]
        table.insert(0, "predicted", means)
        table["phrases"] = ""
        if (corpus := sample.covariates.corpus) is not None and self.varies:
            documents, concepts = sample.covariates.documents, self._stage.concepts
            marks = marking_phrases(corpus, documents, 1.0 * inside, N_PHRASES, concepts)
            table["phrases"] = list(map(", ".join, marks))
        return table.set_axis(pd.RangeIndex(1, N_PARTS + 1, name="fifth"))

    def verdict(self) -> str:
        """Say what was found.

        Returns
        -------
        str
        """
        p_value = p_in_words(self.p_value)
        if not self.varies:
            return (
                f"Held-out rows do not show that the effect varies ({p_value}). It may still do "
                "so, as showing that takes far more rows than showing an average effect."
            )
        low, high = self.fifths.effect.iloc[[0, -1]]
        return (
            f"The effect varies ({p_value}). It is {low:.3g} in the fifth of the rows with the "
            f"lowest predicted effect, and {high:.3g} in the fifth with the highest."
        )

    def plot(self) -> Figure:
        """Draw the fifths.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from dowhy_text.results.plots import plot_fifths

        return plot_fifths(self.fifths, self._contrast.inference.value, self._contrast.level)

    def __repr__(self) -> str:
        return f"{self.verdict()}\n{self.fifths.to_string(float_format='{:.3g}'.format)}"
