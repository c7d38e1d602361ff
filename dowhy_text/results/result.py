"""Everything that follows from one fit, whichever host it came through."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.dose_contrast import DoseContrast
from dowhy_text.estimation.matching import Matching
from dowhy_text.estimation.scoring import score_in_words
from dowhy_text.files import write_atomically
from dowhy_text.inputs.documents import as_list
from dowhy_text.inputs.incomplete import recorded
from dowhy_text.options import check_number
from dowhy_text.results.benchmark import as_strong_as
from dowhy_text.results.diagnostics import Diagnostics
from dowhy_text.results.dose_diagnostics import DoseDiagnostics
from dowhy_text.results.matches import Matches
from dowhy_text.results.provenance import provenance
from dowhy_text.results.rationale import Rationale
from dowhy_text.results.scales import Scales
from dowhy_text.stats.scores import Inference
from dowhy_text.stats.sensitivity import Confounder, Sensitivity, omitted_variable_bounds
from dowhy_text.storage.fitted_model import FittedModel
from dowhy_text.storage.tables import StoredFrame

SAVED_PHRASES = 200


class Result(Scales):
    def __init__(self, contrast: Contrast) -> None:
        self.contrast = contrast

    @cached_property
    def rationale(self) -> Rationale:
        return Rationale(self.contrast)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        kind = DoseDiagnostics if self.contrast.fit.study.dosed else Diagnostics
        return kind(self.contrast, self.rationale)

    @cached_property
    def matches(self) -> Matches:
        matching = self.contrast.fit.scorings.get("matching", [None])[0]
        if not isinstance(matching, Matching):
            raise AttributeError("Only CTAM makes matches. Use method_name='backdoor.ctam'.")
        return Matches(self.contrast, self.rationale, matching)

    @property
    def inference(self) -> Inference:
        """The estimate, with the error that the user asked for."""
        return self.contrast.inference

    @property
    def p_value(self) -> float:
        return self.inference.p_value

    @property
    def summary(self) -> pd.DataFrame:
        return pd.DataFrame([self.inference.row() | {"p_value": self.p_value}], [self.estimand])

    @property
    def estimand(self) -> str:
        return self.contrast.estimand.name + " within the caliper" * bool(
            self.contrast.left_out.any()
        )

    @property
    def title(self) -> str:
        study = self.contrast.fit.study
        treated, control = self.contrast.labels
        return (
            f"Effect of {study.arms.name} = {treated}, against {control}, on {study.outcome_name}"
        )

    @property
    def _is_risk(self) -> bool:
        return self._curves is None and self._levels is not None and np.ptp(self._levels) == 1

    @property
    def scale(self) -> str:
        """What kind of difference `value` is, in words."""
        if self._curves is not None:
            return f"difference in restricted mean survival, up to {self._curves.outcome.horizon:g}"
        return "risk difference" if self._is_risk else "difference in means"

    def headline(self) -> str:
        inference = self.inference
        if self.contrast.obstacle:
            return f"{self.estimand}: not identified"
        low, high = inference.interval(self.level)
        p_value = "< 0.001" if self.p_value < 0.001 else f"= {self.p_value:.3f}"
        return (
            f"{self.estimand}: {inference.value:.4g} ({100 * self.level:g}% interval {low:.4g} to "
            f"{high:.4g}; standard error {inference.std_error:.3g}; p {p_value})"
        )

    def design(self) -> dict[str, str]:
        """How the estimate was made."""
        fit, study = self.contrast.fit, self.contrast.fit.study
        method, score = fit.method, score_in_words(self.contrast.score_name)
        chosen = study.for_rows(self.contrast.estimand.compared(study.sample) > 0)
        facts = {
            "Scale": self.scale,
            "Method": f"{method.title}, {score}, "
            f"{len(fit.repeats[0].trained)} folds"
            + f", {len(fit.repeats)} repeats"
            * (len(fit.repeats) > 1),
            "Rows": f"{chosen.sum():,} of " * (not chosen.all())
            + f"{len(study.confounders):,}"
            + ("" if study.groups is None else f" in {study.groups.max() + 1:,} groups")
            + f", read together as {len(study.sample):,} subjects" * (study.subjects is not None),
            **self._outcome_facts(),
            "Weights": "sample_weight" * bool(np.ptp(study.sample.weights)),
            "Text": ", ".join(map(str, study.schema.text)),
            "Read": method.what_is_read() if study.schema.text else "",
            "Table": ", ".join(str(column.name) for column in study.schema.table.columns),
            "Models": ", ".join(dict.fromkeys(n for t in fit.trained for n in t.choices.learners)),
            "Constant, so unused": ", ".join(
                str(c) for c in study.confounders if c not in study.schema.columns
            ),
            "Columns set aside as instruments": ", ".join(self.rationale.columns_set_aside),
            "Excluded": str(method.exclusions() or ""),
            **provenance(fit),
        }
        return {name: fact for name, fact in facts.items() if fact}

    def __str__(self) -> str:
        lines = [f"*** {self.title} ***", self.headline()]
        lines += [f"Unadjusted difference: {self.contrast.unadjusted.value:.4g}"]
        lines += [*self._scale_lines(), ""]
        lines += [f"{name}: {fact}" for name, fact in self.design().items()]
        lines += [self.rationale.summary(), repr(self.diagnostics)]
        lines += filter(None, [self.diagnostics.phrase_summary()])
        lines += [f"! {concern}" for concern in self.diagnostics.concerns()]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.headline()}>"

    def _repr_html_(self) -> str:
        from dowhy_text.results.page import render_card

        return render_card(self)

    def explanation(self) -> str:
        """The estimate in plain sentences."""
        study, inference = self.contrast.fit.study, self.inference
        if self.contrast.obstacle:
            return self.headline()
        treated, control = self.contrast.labels
        low, high = inference.interval(self.level)
        direction = "lower" if inference.value < 0 else "higher"
        subject, size, unit = study.outcome_name, 1, ""
        if self._is_risk:
            subject = f"the risk of {subject} = {recorded(study.sample).y.max():g}"
            size, unit = 100, " percentage points"
        if self._curves is not None:
            outcome = self._curves.outcome
            subject = (
                f"the time without the event ({outcome.event_name}), up to {outcome.horizon:g},"
            )
        return " ".join(
            [
                f"With {study.arms.name} = {treated} and not {control}, {subject} is on "
                f"average {size * abs(inference.value):.3g}{unit} {direction} "
                f"({self.estimand}; {100 * self.level:g}% interval "
                f"{size * low:.3g} to {size * high:.3g}"
                f"{', which includes no effect' * (low <= 0 <= high)}).",
                f"Before adjustment the {'doses' if study.dosed else 'arms'} differed by "
                f"{size * self.contrast.unadjusted.value:.3g}{unit}.",
                "This is a causal effect only if all that drives both is in the adjusted columns.",
            ]
        )

    def sensitivity(
        self,
        outcome_share: float = 0.05,
        treatment_share: float = 0.05,
        level: float | None = None,
        *,
        benchmark: Any = None,
    ) -> Sensitivity:
        """Bounds on the effect under an unobserved confounder that explains these shares of what
        is left of the outcome and of the treatment (more exactly, of its Riesz representer).

        Parameters
        ----------
        outcome_share, treatment_share : float
            From 0 to below 1. Shares of zero give back the estimate's interval.
        level : float, optional
            Of the interval around the bounds; by default the estimate's `confidence_level`.
        benchmark : str or list, optional
            Columns or phrases. The shares are then theirs, from a fit without them, and the
            interval allows for the error in those shares.

        Returns
        -------
        Sensitivity
        """
        contrast = self.contrast
        if contrast.obstacle:
            raise ValueError(
                f"The effect is not identified, so it has no bounds: {contrast.obstacle}."
            )
        level = self.level if level is None else level
        check_number("level", level, positive=True, below=1)
        confounder = Confounder(outcome_share, treatment_share)
        if names := as_list(benchmark):
            confounder = as_strong_as(contrast, names)
        estimate, influence = replace(self.inference, level=level), contrast.score.influence
        return omitted_variable_bounds(
            estimate,
            influence,
            *contrast.sensitivity_moments,
            contrast.fit.study.groups,
            confounder,
        )

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        refutations: Iterable[Any] = (),
        documents: int = 0,
    ) -> str:
        """One self-contained HTML page, also written to `path` if given.

        It names phrases, but holds whole documents only if `documents` asks for some.
        """
        from dowhy_text.results.page import render_page

        page = render_page(self, refutations, documents)
        if path is not None:
            write_atomically(path, page.encode("utf-8", "replace"))
        return page

    @property
    def model(self) -> FittedModel:
        """The fitted model, without the data."""
        fit, contrast = self.contrast.fit, self.contrast
        top = self.rationale.shareable(SAVED_PHRASES)
        phrases = {str(name): column.tolist() for name, column in top.items()}
        facts = self.design() | {"Estimand": self.estimand, "Title": self.title}
        shifts = None if fit.extrapolation is None else fit.extrapolation.shifts
        doses = contrast.doses if isinstance(contrast, DoseContrast) else None
        frames = {name: StoredFrame.of(frame) for name, frame in self._tables().items()}
        found = self.inference, contrast.obstacle, facts, phrases, shifts, doses, frames
        return FittedModel(fit.study.schema, fit.study.arms, contrast.pair, fit.models, *found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, for `dowhy_text.load`."""
        self.model.save(path)
