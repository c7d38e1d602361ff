"""What DoWhy asks of an estimator, for any of our methods."""

from __future__ import annotations

import copy
import inspect
import os
import warnings
from contextlib import nullcontext
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from dowhy.causal_estimator import CausalEstimate, CausalEstimator
from joblib import parallel_config

from dowhy_text.arrays import Array
from dowhy_text.designs.choice import choose_design
from dowhy_text.designs.survival.outcome import refuse_censoring_flag
from dowhy_text.estimation.bootstrap import Bootstrap
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit, cross_fit
from dowhy_text.estimation.estimand import Estimand
from dowhy_text.estimation.known_propensity import check_known_propensity
from dowhy_text.estimation.populations import read_estimand
from dowhy_text.estimation.study import Study, read_study
from dowhy_text.inputs.documents import as_list, is_free_text
from dowhy_text.inputs.knowledge import chance_columns
from dowhy_text.inputs.treatment import MIN_ARM_ROWS
from dowhy_text.integrations.dowhy.estimate import TextEstimate
from dowhy_text.integrations.dowhy.estimation import Estimation, FittedRows, RowOptions
from dowhy_text.integrations.dowhy.refits import check_refuter
from dowhy_text.methods.base import Method
from dowhy_text.options import check_choice, check_integer, check_number, refuse_unknown, suggestion
from dowhy_text.results.audit import check_refutable
from dowhy_text.stats.scores import Inference
from dowhy_text.storage.learner_effects import LearnerEffects
from dowhy_text.text.corpus import Corpus

_HOST_OPTIONS = list(inspect.signature(CausalEstimator.__init__).parameters)[2:-1]
ADJUSTING_METHODS = ("backdoor", "general_adjustment")  # how the names of DoWhy's begin


def _require_column(name: Any, data: pd.DataFrame) -> None:
    if name not in data:
        raise ValueError(f"The column {name!r} is not in the data.{suggestion(name, data.columns)}")


class TextEstimator(CausalEstimator):
    method_class: ClassVar[type[Method]]
    estimation_options: ClassVar[tuple[str, ...]] = tuple(
        field.name for field in fields(Estimation)
    )

    def __init__(self, identified_estimand: Any, **params: Any) -> None:
        # DoWhy adds a key of its own for dotted names, and flattens init_params for short ones.
        params = {**params, **params.get("init_params", {}), **params.get("fit_params", {})}
        self._given_at_fit = set(params.get("fit_params", {}))
        for key in ("init_params", "fit_params", "dowhy_text_estimator"):
            params.pop(key, None)

        def take(names: Any) -> dict[str, Any]:
            return {name: params.pop(name) for name in names if name in params}

        super().__init__(identified_estimand, **take(_HOST_OPTIONS))
        self.estimation = Estimation(**take(self.estimation_options))
        method = self._base_method(params)
        self.method = method.set_params(**take(method.get_params()))
        known = sorted([*method.get_params(), *self.estimation_options])
        refuse_unknown(params, known, type(method).__name__)
        self.estimation.validate()
        check_number("confidence_level", self.confidence_level, positive=True, below=1)
        check_choice("score", self.estimation.score, (None, *method.scorers()))
        method.validate()
        if getattr(method, "caliper", None) and self.score_name != "matching":
            raise ValueError('A caliper applies only to score="matching". Drop one of the two.')
        if identified_estimand.identifier_method is None:
            identified_estimand.set_identifier_method("backdoor")

        self._effect_modifier_names: list[Any] = []
        self._fit: CrossFit | None = None
        self._contrast: Contrast | None = None
        self._corpus: Corpus | None = None  # refits share the first fit's
        self._row_options = RowOptions()
        self._original: Study | None = None  # for a refit: the study that is being refuted
        self._is_refit, self._process = False, os.getpid()

    def _base_method(self, params: dict[str, Any]) -> Method:
        return self.method_class()

    @property
    def score_name(self) -> str:
        return self.estimation.score or next(iter(self.method.scorers()))

    def _confounder_names(self, data: pd.DataFrame) -> list[Any]:
        estimand = self._target_estimand
        if not str(estimand.identifier_method).startswith(ADJUSTING_METHODS):
            raise ValueError(
                'This estimator adjusts for confounders: its name must start "backdoor."'
            )
        # DoWhy's refuters extend the set under the identifier's name, where its getter never looks.
        extended = None
        if estimand.identifier_method == "general_adjustment":
            extended = estimand.get_adjustment_set("general_adjustment")
        adjusted = list(extended or estimand.get_adjustment_set() or [])
        text = as_list(self.method.text)
        if text == ["auto"] and "auto" not in data:
            named = [name for name in self._effect_modifier_names if name not in adjusted]
            if not any(name in data and is_free_text(data[name]) for name in adjusted):
                named = [name for name in data if name not in adjusted]
            if self.method.embeddings is not None:  # which may stand for text that is left out
                named = []
            text = [name for name in named if is_free_text(data[name])]
        for name in [*text, *adjusted]:
            _require_column(name, data)
            if name not in adjusted:
                raise ValueError(
                    f"The text column {name!r} is not in the adjustment set {sorted(adjusted)}. "
                    "Make it a common cause; if the graph already has it, call identify_effect("
                    'method_name="maximal-adjustment"). To leave it out, pass text=None.'
                )
        names = sorted({*adjusted, *self._effect_modifier_names, *self._declared(data)}, key=str)
        if not names:
            raise ValueError("There is nothing to adjust for. Give the CausalModel common_causes.")
        return names

    def _declared(self, data: pd.DataFrame) -> list[Any]:
        """The columns that hold what the researcher knows. The graph need not have them."""
        method, estimand = self.method, self._target_estimand
        names = chance_columns(method.propensity, method.validation_probability)
        names += [*as_list(method.validated), *as_list(method.embeddings)]
        for name in names:
            _require_column(name, data)
            if name in (*estimand.treatment_variable, *estimand.outcome_variable):
                raise ValueError(f"{name!r} is the treatment or the outcome. Name another column.")
        return names

    def _read_study(self, data: pd.DataFrame, treatment: Any, outcome: Any) -> Study:
        options, names = self.estimation, self._confounder_names(data)
        groups, weights, event = (
            self._row_options.read(options, option, data)
            for option in ("groups", "sample_weight", "event")
        )
        if event is not None and event.name in names:
            raise ValueError(
                f"The event {event.name!r} is part of the outcome. Remove it from the confounders."
            )
        if self._original is None:
            refuse_censoring_flag(options.event, data)
        named = [column.name for column in (weights, event) if column is not None]
        self.fitted_rows = FittedRows(data, [*names, treatment, outcome, *named])
        frame, least_rows = self.fitted_rows.frame, max(MIN_ARM_ROWS, options.n_folds)
        design = choose_design(
            frame[treatment],
            frame[outcome],
            self._original,
            missing_outcome=options.missing_outcome,
            event=event,
            cause=options.cause,
            horizon=options.horizon,
            time_unit=options.time_unit,
        )
        columns = frame[names], frame[treatment], frame[outcome], groups, weights
        method = self._row_options.with_chances(self.method, data)
        if self._original is not None and treatment != self._original.arms.name:
            method.propensity = None  # a placebo was not drawn with it
        with parallel_config(n_jobs=options.n_jobs) if options.n_jobs else nullcontext():
            return read_study(design, method, *columns, self._corpus, least_rows)

    def _cross_fit(self, study: Study, data: pd.DataFrame) -> CrossFit:
        options, n_repeats = self.estimation, self.estimation.n_repeats
        if n_repeats == "auto" and (self.method.preset or not study.design.repeats_if_thin):
            n_repeats = 1
        progress = options.progress and not self._is_refit
        return cross_fit(study, self.method, options.n_folds, n_repeats, options.n_jobs, progress)

    def _estimand(
        self, units: object, data: pd.DataFrame, fit: CrossFit, pair: tuple[int, int]
    ) -> Estimand:
        return read_estimand(units, data, fit, pair)

    def fit(self, data: pd.DataFrame, effect_modifier_names: Any = None, **fit_params: Any) -> Self:
        if unknown := sorted(set(fit_params) - self._given_at_fit):
            raise ValueError(f"fit takes no options, but got {unknown}. Put them in method_params.")
        estimand = self._target_estimand
        treatment, outcome = estimand.treatment_variable, estimand.outcome_variable
        if len(treatment) != 1 or len(outcome) != 1:
            raise ValueError(
                f"Give one treatment and one outcome, not {treatment} and {outcome}. Combine "
                "several treatments into one column, with a label for each combination."
            )
        self._effect_modifier_names = [
            name for name in as_list(effect_modifier_names) if name in data
        ]
        used = {*treatment, *outcome, *(estimand.get_adjustment_set() or [])}
        if twice := used.intersection(data.columns[data.columns.duplicated()]):
            raise ValueError(
                f"The columns {sorted(twice)} appear twice. Rename or drop one of each."
            )
        if self._is_refit:
            check_refuter(is_copy=os.getpid() != self._process)
        self._fit = self._contrast = None  # the last fit must not answer for these rows
        study = self._read_study(data, treatment[0], outcome[0])
        fit = self._cross_fit(study, data)
        if not self._is_refit:
            check_known_propensity(fit)
        self._fit, self._corpus = fit, study.corpus
        return self

    def estimate_effect(
        self,
        data: pd.DataFrame,
        treatment_value: Any = 1,
        control_value: Any = 0,
        target_units: Any = "ate",
        **_: Any,
    ) -> TextEstimate:
        fit = self._fitted
        if not self.fitted_rows.are_in(data):
            raise ValueError(
                "These are not the rows that were fitted, or they were sorted or edited since. "
                "Fit again, or pass new rows as target_units."
            )
        if isinstance(target_units, pd.DataFrame):
            target_units = target_units.copy()
        pair = fit.study.arms.pair(treatment_value, control_value)
        self.update_input(treatment_value, control_value, target_units)
        estimand = self._estimand(target_units, data, fit, pair)
        values = treatment_value, control_value
        self._contrast = fit.study.design.contrast(
            fit, estimand, self.score_name, values, self.confidence_level
        )
        self._bootstrap = Bootstrap(self._contrast, self.estimation.n_jobs)
        # DoWhy reuses an estimator for other targets, so each estimate keeps a copy of its own.
        estimate = TextEstimate(data, self._contrast, copy.copy(self))
        if not self._is_refit:
            for concern in estimate.diagnostics.concerns(quote=False):
                warnings.warn(concern, stacklevel=4)
        return estimate

    @property
    def _fitted(self) -> CrossFit:
        if self._fit is None:
            raise ValueError(
                "This estimator has not been fitted. Call with fit_estimator=True first."
            )
        return self._fit

    @property
    def contrast(self) -> Contrast:
        if self._contrast is None:
            raise ValueError("There is no estimate yet. Call estimate_effect first.")
        return self._contrast

    def row_effects(self, data: pd.DataFrame) -> Array:
        return self.contrast.row_effects

    def learner_effects(self, data: pd.DataFrame) -> LearnerEffects | None:
        """If a final stage other than ours gives the effects by row."""
        return None

    def get_new_estimator_object(
        self,
        identified_estimand: Any,
        test_significance: Any = False,
        evaluate_effect_strength: bool = False,
        confidence_intervals: Any = None,
    ) -> Self:
        """An unfitted copy for a refuter, which shares the text that has been read."""
        new = copy.copy(self)
        if self._contrast is not None:
            check_refutable(self._contrast.inference.value)
            # Other folds would move the refits away from the estimate, and so seem to refute it.
            new.estimation = replace(self.estimation, n_repeats=len(self._contrast.fit.repeats))
            new._original = self._contrast.fit.study
            new.method = self._contrast.fit.method  # which reads the text as the estimate did
        new._target_estimand, new._is_refit = identified_estimand, True
        new._significance_test = test_significance
        new._effect_strength_eval = evaluate_effect_strength
        if confidence_intervals is not None:
            new._confidence_intervals = confidence_intervals
        new._fit = new._contrast = None
        return new

    def _estimate_confidence_intervals(
        self, confidence_level: Any = None, method: Any = None
    ) -> Array:
        check_choice("method", method, (None, True, "default"))
        return np.array(self.contrast.inference.interval(confidence_level or self.confidence_level))

    def _estimate_std_error(self, method: Any = None) -> float:
        check_choice("method", method, (None, True, "default"))
        return self.contrast.inference.std_error

    def _test_significance(self, estimate_value: float, method: Any = None) -> dict[str, float]:
        check_choice("method", method, (None, True, "default"))
        return {"p_value": self.contrast.inference.p_value}

    def bootstrapped(
        self, num_simulations: int | None = None, sample_size_fraction: float | None = None
    ) -> Inference:
        """In place of DoWhy's bootstrap, which ignores groups and the arms' labels."""
        count = self.num_simulations if num_simulations is None else num_simulations
        check_integer("num_simulations", count, 2)
        return self._bootstrap.inference(count, sample_size_fraction or self.sample_size_fraction)

    def _estimate_confidence_intervals_with_bootstrap(
        self, data: Any, estimate_value: float, confidence_level: float, **options: Any
    ) -> Array:
        return np.array(self.bootstrapped(**options).interval(confidence_level))

    def _estimate_std_error_with_bootstrap(self, data: Any, **options: Any) -> float:
        return self.bootstrapped(**options).std_error

    def _test_significance_with_bootstrap(
        self, data: Any, estimate_value: float, num_null_simulations: int | None = None
    ) -> dict[str, float]:
        count = num_null_simulations or self.num_null_simulations
        return {"p_value": self.bootstrapped(count).p_value}

    def estimate_effect_naive(self, data: pd.DataFrame) -> CausalEstimate:
        value = np.float64(self.contrast.unadjusted.value)
        return CausalEstimate(
            data, None, None, value, None, None, self._control_value, self._treatment_value
        )

    def _do(self, x: Any, data_df: pd.DataFrame | None = None) -> float:
        """The mean outcome with everyone, or the rows of `data_df`, in arm `x` or at that dose."""
        fit = self.contrast.fit
        arm = fit.study.arms.code(x, "x")
        pair = (arm, (arm + 1) % fit.study.sample.n_arms)
        estimand = self._estimand(data_df, fit.study.confounders, fit, pair)
        return replace(self.contrast, estimand=estimand).mean_under(x)
