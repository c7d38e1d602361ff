"""Let the selector's reading of the spans take the place of part of what the text predicts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.channels.spans import SCORE
from dowhy_text.inputs.sample import Sample
from dowhy_text.learners.base import Attempt, Predictor
from dowhy_text.stats.links import Link
from dowhy_text.stats.regression import fit_regression
from dowhy_text.stored import stored

FROM_WORDS = ("phrases", "topics", "meaning", "embeddings")  # whose part it may take
PENALTY = 1.0  # a row's worth, towards leaving things as they are


def text_part(predictor: Predictor, design: DesignMatrix, link: Link) -> tuple[Array, Array]:
    """The linear predictor (rows x arms), and the words' part in it."""
    full = link.linear(predictor.predict(design))
    return full, full - link.linear(predictor.predict(design.silenced(FROM_WORDS)))


@stored("stack")
@dataclass(frozen=True)
class Stack:
    name = "span gates"

    start: Predictor
    link: Link
    levels: Array  # by arm
    words_slope: float  # added to the 1 that the words' part already has
    score_slope: float

    def predict(self, design: DesignMatrix) -> Array:
        full, part = text_part(self.start, design, self.link)
        added = self.levels + self.words_slope * part + self.score_slope * design[SCORE][:, None]
        return self.link.mean(full + added)

    @property
    def columns(self) -> set[str]:
        return {SCORE, *self.start.columns}


def stacked(best: Attempt, design: DesignMatrix, sample: Sample, scores: Array) -> Attempt:
    """Fitted on the rows that have held-out `scores`."""
    link, rows = sample.outcome.link, ~np.isnan(scores)
    full, part = map(sample.treatment.factual, text_part(best.predictor, design, link))
    start = link.linear(best.held_out)
    columns = np.column_stack([sample.indicators, part + start - full, np.nan_to_num(scores)])
    penalty = np.full(columns.shape[1], PENALTY / link.unit)
    given = sample.y[rows], sample.weights[rows], penalty, link.logistic, start[rows]
    fit = fit_regression(columns[rows], *given)
    held_out = link.mean(start + columns @ fit.coef)
    slopes = float(fit.coef[-2]), float(fit.coef[-1])
    return Attempt(Stack(best.predictor, link, fit.coef[:-2], *slopes), held_out)
