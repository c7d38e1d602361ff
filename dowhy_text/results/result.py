"""Everything that follows from one fit, whichever host it came through."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.matching import Matching
from dowhy_text.files import write_atomically
from dowhy_text.inputs.documents import as_list
from dowhy_text.options import check_choice, check_number
from dowhy_text.results import prose
from dowhy_text.results.benchmark import as_strong_as
from dowhy_text.results.diagnostics import Diagnostics
from dowhy_text.results.heterogeneity import Heterogeneity
from dowhy_text.results.matches import Matches
from dowhy_text.results.methods_text import methods_text
from dowhy_text.results.policy import Policy, read_costs
from dowhy_text.results.rationale import Rationale
from dowhy_text.results.scales import Scales
from dowhy_text.stats.scores import Inference
from dowhy_text.stats.sensitivity import Confounder, Sensitivity, omitted_variable_bounds
from dowhy_text.storage.fitted_model import FittedModel, StoredFrame
from dowhy_text.storage.learner_effects import LearnerEffects

SAVED_PHRASES = 200


class Result(Scales):
    def __init__(self, contrast: Contrast) -> None:
        self.contrast = contrast

    def _bootstrapped(self, for_test: bool = False) -> Inference | None:
        """If the user asked for that, for the interval or `for_test`."""
        return None

    def _data_with(self, names: list[Any]) -> pd.DataFrame:
        """The study's rows, with whichever of these columns the host has."""
        return self.contrast.fit.study.confounders

    def _learner_effects(self) -> LearnerEffects | None:
        return None

    def _interval_method(self) -> str:
        return ""

    @cached_property
    def rationale(self) -> Rationale:
        """Which words were adjusted for.

        Returns
        -------
        Rationale
        """
        return Rationale(self.contrast)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Whether the adjustment worked: overlap, balance, Table 1 and the models' fit.

        Returns
        -------
        Diagnostics
        """
        return self.contrast.fit.study.design.diagnostics(
            self.contrast, self.rationale, self._data_with
        )

    @cached_property
    def heterogeneity(self) -> Heterogeneity:
        """Whether the effect varies from row to row, and for whom it is largest.

        Returns
        -------
        Heterogeneity
        """
        return Heterogeneity(self.contrast)

    def policy(self, cost: float | ArrayLike = 0.0, *, lower_is_better: bool = False) -> Policy:
        """Value the rule that treats each row whose predicted benefit passes a cost.

        Parameters
        ----------
        cost : float, column, Series or array, default 0
            Of treating one row, in the outcome's units.
        lower_is_better : bool, default False
            Whether the outcome is a harm, such as death.

        Returns
        -------
        Policy

        Examples
        --------
        >>> estimate.policy(cost=1).summary.index.tolist()
        ['share treated', 'gain over treating no one', 'gain over treating everyone']
        """
        check_choice("lower_is_better", lower_is_better, (True, False))
        data = self._data_with([cost] if isinstance(cost, (str, pd.Series)) else [])
        return Policy(self.contrast, read_costs(cost, data), lower_is_better)

    @cached_property
    def matches(self) -> Matches:
        """The rows that CTAM matched, for a reviewer to read.

        Returns
        -------
        Matches
        """
        matching = self.contrast.fit.scorings.get("matching", [None])[0]
        if not isinstance(matching, Matching):
            raise AttributeError("Only CTAM makes matches. Use method_name='backdoor.ctam'.")
        return Matches(self.contrast, self.rationale, matching)

    @property
    def inference(self) -> Inference:
        """The effect with its error, which is the bootstrap's if that was asked for.

        Returns
        -------
        Inference
            It has `value`, `std_error`, `p_value` and `interval(level)`.
        """
        return self._bootstrapped() or self.contrast.inference

    @property
    def p_value(self) -> float:
        """The two-sided p-value of no effect.

        Returns
        -------
        float
        """
        return (self._bootstrapped(for_test=True) or self.contrast.inference).p_value

    @property
    def summary(self) -> pd.DataFrame:
        """The estimate as a frame.

        Returns
        -------
        pandas.DataFrame
            One row, with `effect`, `std_error`, `ci_low`, `ci_high` and `p_value`.
        """
        return pd.DataFrame([self.inference.row() | {"p_value": self.p_value}], [self.estimand])

    @property
    def estimand(self) -> str:
        """Whom the effect is about.

        Returns
        -------
        str
            Such as "ATE", "ATT" or "ATO".
        """
        name = self.contrast.estimand.name
        return f"{name} within the caliper" if self.contrast.left_out.any() else name

    @property
    def title(self) -> str:
        """What was compared, on which outcome.

        Returns
        -------
        str
        """
        study, (treated, control) = self.contrast.fit.study, self.contrast.labels
        compared = f"{study.arms.name} = {treated}, against {control}"
        return f"Effect of {compared}, on {study.outcome_name}"

    def headline(self) -> str:
        """State the effect, its interval and its p-value in one line.

        Returns
        -------
        str
        """
        if self.contrast.violation:
            return f"{self.estimand}: not identified"
        inference, (low, high) = self.inference, self.inference.interval()
        p_value = prose.p_in_words(self.p_value)
        return (
            f"{self.estimand}: {inference.value:.4g} ({100 * inference.level:g}% interval "
            f"{low:.4g} to {high:.4g}; standard error {inference.std_error:.3g}; {p_value})"
        )

    def design(self) -> dict[str, str]:
        """List how the estimate was made.

        Returns
        -------
        dict of str to str
            The method, the rows, the columns, the seed and the versions, as the summary has them.
        """
        return prose.facts_of(self)

    def explanation(self) -> str:
        """Put the estimate in plain sentences.

        Returns
        -------
        str
        """
        return self.headline() if self.contrast.violation else prose.explanation_of(self)

    def methods_text(self) -> str:
        """Write the methods paragraph of a paper, from what this fit did.

        Returns
        -------
        str
            The paragraph, and then its references. It names columns, and no word of the text.

        Examples
        --------
        >>> "cross-fitted in 5 folds" in estimate.methods_text()
        True
        """
        return methods_text(self)

    def __str__(self) -> str:
        return prose.summary_of(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.headline()}>"

    def _repr_html_(self) -> str:
        from dowhy_text.results.page import render_card

        return render_card(self)

    def sensitivity(
        self,
        outcome_share: float = 0.05,
        treatment_share: float = 0.05,
        level: float | None = None,
        *,
        benchmark: Hashable | Sequence[Hashable] = None,
    ) -> Sensitivity:
        """Bound the effect under a confounder that was never recorded.

        Parameters
        ----------
        outcome_share, treatment_share : float, default 0.05
            What it explains of what is left of the outcome, and of the treatment (more exactly,
            of its Riesz representer). Shares of zero give back the estimate's interval.
        level : float, optional
            Of the interval around the bounds; by default the estimate's `confidence_level`.
        benchmark : str or list, optional
            Columns or phrases. The shares are then theirs, from a fit without them, and the
            interval allows for the error in those shares.

        Returns
        -------
        Sensitivity

        Examples
        --------
        >>> low, high = estimate.sensitivity(0.1, 0.1).bounds
        >>> low < estimate.value < high
        True
        """
        contrast = self.contrast
        if contrast.violation:
            reason = contrast.violation.reason
            raise ValueError(f"The effect is not identified, so it has no bounds: {reason}.")
        level = contrast.level if level is None else level
        check_number("level", level, positive=True, below=1)
        confounder = Confounder(outcome_share, treatment_share)
        if names := as_list(benchmark):
            confounder = as_strong_as(contrast, names)
        evidence = (
            contrast.score.influence,
            *contrast.sensitivity_moments,
            contrast.fit.study.groups,
        )
        return omitted_variable_bounds(replace(self.inference, level=level), *evidence, confounder)

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        refutations: Iterable[object] = (),
        documents: int = 0,
    ) -> str:
        """Make one self-contained HTML page of the estimate, its rationale and its diagnostics.

        Parameters
        ----------
        path : str or path, optional
            Where to write it.
        refutations : list, optional
            Results of `refute_estimate`, to show with it.
        documents : int, default 0
            How many whole documents to show. Without any, the page only names phrases.

        Returns
        -------
        str
            The page.

        Examples
        --------
        >>> "Table 1" in estimate.report()
        True
        """
        from dowhy_text.results.page import render_page

        page = render_page(self, refutations, documents)
        if path is not None:
            write_atomically(path, page.encode("utf-8", "replace"))
        return page

    @cached_property
    def model(self) -> FittedModel:
        """The fitted model, without the data.

        Returns
        -------
        FittedModel
        """
        fit, contrast, violation = self.contrast.fit, self.contrast, self.contrast.violation
        names = self._measures.table_names if contrast.members.any() else []
        learner = None if violation else self._learner_effects()
        stage = None if violation or learner else fit.row_effects
        return FittedModel(
            fit.study.schema,
            fit.study.arms,
            contrast.pair,
            fit.models,
            self.inference,
            f"{violation.reason}. {violation.advice()}" if violation else None,
            self.design() | {"Estimand": self.estimand, "Title": self.title},
            self.rationale.shareable(SAVED_PHRASES).to_dict("list"),
            fit.outcome_shifts,
            contrast.compared_values,
            {name: StoredFrame.of(getattr(self._measures, name)) for name in names},
            None if stage is None else stage.model,
            learner,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, for `dowhy_text.load`.

        Parameters
        ----------
        path : str or path
            The file holds no document.
        """
        self.model.save(path)
