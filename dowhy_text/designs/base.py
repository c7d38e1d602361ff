"""The plain study: a few arms, and an outcome in every row. The others override what differs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit, Repeat
from dowhy_text.estimation.estimand import Estimand
from dowhy_text.estimation.nuisances import Trained
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.outcome import Outcome, read_outcome
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.treatment import Arms, Treatment, read_treatment
from dowhy_text.methods.base import Method
from dowhy_text.results.diagnostics import Diagnostics
from dowhy_text.results.measures import Measures
from dowhy_text.stats.scores import bounded

type Comparison = tuple[object, object]  # a treatment_value and a control_value


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    measures: ClassVar[type[Measures]] = Measures
    diagnostics: ClassVar[type[Diagnostics]] = Diagnostics
    in_the_papers: ClassVar[bool] = True
    repeats_if_thin: ClassVar[bool] = True  # whether an arm with few rows calls for more splits
    has_final_stage: ClassVar[bool] = True  # for effects by row; else the outcome model gives them
    losses: ClassVar[str] = ""  # what even an unadjusted figure allows for, such as "censoring"
    dispensable_arms: ClassVar[float] = 0.0  # the share that a row may lack, in an EconML learner

    check_codes: bool = True  # whether to refuse an outcome with codes for "no answer"

    # Reading the columns

    @property
    def other_outcome_columns(self) -> list[Hashable]:
        return []

    def read_treatment(self, column: pd.Series, least_rows: int) -> tuple[Arms, Treatment]:
        return read_treatment(column, least_rows)

    def read_outcome(self, column: pd.Series) -> Outcome:
        return read_outcome(column, self.check_codes)

    def check(self, study: Study, method: Method) -> None:
        """Refuse a study that cannot be analysed, before any training."""
        if method.preset and not self.in_the_papers:
            raise ValueError(
                'preset="paper" compares arms on a complete outcome, as the paper does. Without '
                "it, CATR serves doses, and both methods serve censored and missing outcomes."
            )

    def require_arms(self, study: Study, reason: str) -> None:
        """For a caller that can only compare arms. `reason` ends the error's sentence."""

    # Training

    def for_screening(self, sample: Sample) -> Sample:
        """With arms and an outcome in every row: near enough for a quick look at the text."""
        return sample

    def train(self, method: Method, sample: Sample, seed: Sequence[int]) -> Trained:
        """One fold's models."""
        return method.train(sample, seed)

    def completed(self, sample: Sample, repeats: list[Repeat]) -> Sample:
        """The sample to score, once every fold is trained."""
        return sample

    # Scoring

    def contrast(
        self, fit: CrossFit, estimand: Estimand, score_name: str, compared: Comparison, level: float
    ) -> Contrast:
        return Contrast(fit, estimand, score_name, level=level)

    def default_comparisons(self, study: Study, order: Array) -> list[Comparison]:
        """For a host that names none. `order` has its arms, with the control first."""
        control, *others = (study.arms.labels[arm] for arm in order)
        return [(label, control) for label in others]

    def served_propensity(self, propensity: Array, shares: Array) -> Array:
        """For an EconML learner, which itself clips only at 1e-6."""
        return bounded(propensity, shares)

    def in_words(self, sample: Sample) -> str:
        """Sentences for a methods paragraph, on what this design adds to the plain one."""
        return ""

    def facts(self, contrast: Contrast) -> dict[str, str]:
        """Lines for the summary, on how the outcome was observed."""
        return {}
