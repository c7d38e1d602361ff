"""The dose-response design."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.designs.base import Comparison, StudyDesign
from dowhy_text.designs.dose.bands import Dose, Doses, dose_of, read_dose
from dowhy_text.designs.dose.contrast import DoseContrast
from dowhy_text.designs.dose.nuisances import train_dose
from dowhy_text.designs.dose.tables import DoseDiagnostics, DoseMeasures
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.estimand import Estimand
from dowhy_text.estimation.nuisances import Trained
from dowhy_text.estimation.study import Study
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.treatment import Treatment
from dowhy_text.methods.base import Method


class DoseResponse(StudyDesign):
    measures, diagnostics, in_the_papers = DoseMeasures, DoseDiagnostics, False
    repeats_if_thin = False  # a curve does not rest on the rows of any one band
    has_final_stage = False
    dispensable_arms = 0.7  # a slope needs only some spread of doses in each row

    def read_treatment(self, column: pd.Series, least_rows: int) -> tuple[Doses, Dose]:
        return read_dose(column)

    def check(self, study: Study, method: Method) -> None:
        super().check(study, method)
        if "matching" in method.scorers():
            cure = "Use CATR (backdoor.catr), or cut the dose into arms with pd.cut"
            self.require_arms(study, f"CTAM matches between arms. {cure}")

    def in_words(self, sample: Sample) -> str:
        return (
            f"The treatment was continuous. Its distribution was modelled in {sample.n_arms} "
            "bands, and the effect was read off a smooth dose-response curve (Kennedy et al., "
            "2017)."
        )

    def require_arms(self, study: Study, reason: str) -> None:
        raise ValueError(f"The treatment {study.arms.name!r} looks continuous, and {reason}.")

    def for_screening(self, sample: Sample) -> Sample:
        halves = sample.treatment.sides((1, 0)).argmin(axis=1)
        return replace(sample, treatment=Treatment(halves, 2))

    def train(self, method: Method, sample: Sample, seed: Sequence[int]) -> Trained:
        return train_dose(sample, partial(method.train, seed=seed))

    def contrast(
        self, fit: CrossFit, estimand: Estimand, score_name: str, compared: Comparison, level: float
    ) -> Contrast:
        bands = fit.study.arms
        assert isinstance(bands, Doses)
        if np.ptp(estimand.membership, axis=1).any():
            raise ValueError(
                f"The treatment {bands.name!r} is continuous, so target_units cannot depend on it, "
                'as "att", "atc" and "overlap" do. Use "ate", a function of the other columns, or '
                "new rows; or cut the dose into arms with pd.cut."
            )
        if score_name != "aipw":
            raise ValueError(f'A dose-response curve has only score="aipw", not {score_name!r}.')
        return DoseContrast(fit, estimand, score_name, level=level, doses=bands.doses(*compared))

    def default_comparisons(self, study: Study, order: Array) -> list[Comparison]:
        """The quartiles, or the outer bands if most rows got one dose."""
        dose = dose_of(study.sample)
        low, high = np.quantile(dose.values, [0.25, 0.75])
        return [(high, low) if high > low else (dose.centres[-1], dose.centres[0])]

    def served_propensity(self, propensity: Array, shares: Array) -> Array:
        return propensity  # a floor would draw the expected dose to the middle
