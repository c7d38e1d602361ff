"""A result in words."""

from __future__ import annotations

import os
import platform
from functools import cache
from importlib import import_module, metadata
from typing import TYPE_CHECKING

import numpy as np

from dowhy_text.estimation.scoring import score_in_words
from dowhy_text.results.knowledge import knowledge_facts
from dowhy_text.text.encoder_id import EncoderId

if TYPE_CHECKING:
    from dowhy_text.results.result import Result


LIBRARIES = ("dowhy", "econml", "scikit-learn", "lightgbm", "torch", "numpy", "pandas")
SHORT_HASH = 12


@cache
def versions() -> str:
    ours = f"dowhy_text {import_module('dowhy_text').__version__}"
    others = (f"{name} {metadata.version(name)}" for name in LIBRARIES)
    return ", ".join([ours, *others, f"Python {platform.python_version()}"])


def name_of_encoder(encoder: EncoderId) -> str:
    if encoder.revision:
        return f"{encoder.name}, revision {encoder.revision[:SHORT_HASH]}"
    # The rest of a local path can name the user, and would mean nothing to a reader.
    name = os.path.basename(os.path.normpath(encoder.name))
    return f"{name}, digest {encoder.digest[:SHORT_HASH]}" if encoder.digest else name


def p_in_words(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _rows(result: Result) -> str:
    study = result.contrast.fit.study
    chosen = study.for_rows(result.contrast.estimand.compared(study.sample) > 0)
    text = f"{len(chosen):,}" if chosen.all() else f"{chosen.sum():,} of {len(chosen):,}"
    if study.groups is not None:
        text += f" in {study.groups.max() + 1:,} groups"
    if study.subjects is not None:
        text += f", read together as {len(study.sample):,} subjects"
    return text


def facts_of(result: Result) -> dict[str, str]:
    fit, study = result.contrast.fit, result.contrast.fit.study
    method, score = fit.method, score_in_words(result.contrast.score_name)
    repeats = f", {len(fit.repeats)} repeats" if len(fit.repeats) > 1 else ""
    seed = method.random_state
    facts = {
        "Scale": result.scale,
        "Method": f"{method.title}, {score}, {fit.n_folds} folds{repeats}",
        "Rows": _rows(result),
        **study.design.facts(result.contrast),
        "Weights": "sample_weight" if np.ptp(study.sample.weights) else "",
        "Text": ", ".join(map(str, study.schema.text)),
        "Read": method.what_is_read() if study.schema.text else "",
        "Table": ", ".join(str(column.name) for column in study.schema.table.columns),
        **knowledge_facts(result.contrast),
        "Models": ", ".join(fit.learners),
        "Constant, so unused": ", ".join(map(str, study.constant_columns)),
        "Columns set aside as instruments": ", ".join(result.rationale.columns_set_aside),
        "Excluded": str(method.exclusions() or ""),
        "Encoder": name_of_encoder(study.schema.reading.encoder) if study.schema.reading else "",
        "Seed": "none, so another run will differ" if seed is None else str(seed),
        "Versions": versions(),
        "Interval": result._interval_method(),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _allowing_for_losses(result: Result) -> str:
    losses = result.contrast.fit.study.design.losses
    return f" (allowing for {losses})" if losses else ""


def explanation_of(result: Result) -> str:
    contrast, value, measures = result.contrast, result.inference.value, result._measures
    (treated, control), (subject, factor, unit) = contrast.labels, measures.wording()
    low, high = result.inference.interval()
    includes_zero = ", which includes no effect" if low <= 0 <= high else ""
    return (
        f"With {contrast.fit.study.arms.name} = {treated} and not {control}, {subject} is on "
        f"average {factor * abs(value):.3g}{unit} {'lower' if value < 0 else 'higher'} "
        f"({result.estimand}; {100 * contrast.level:g}% interval {factor * low:.3g} to "
        f"{factor * high:.3g}{includes_zero}). Before adjustment the difference was "
        f"{factor * contrast.unadjusted.value:.3g}{unit}{_allowing_for_losses(result)}. This is a "
        "causal effect only if all that drives both is in the adjusted columns."
    )


def summary_of(result: Result) -> str:
    contrast, diagnostics = result.contrast, result.diagnostics
    lines = [f"*** {result.title} ***", result.headline()]
    unadjusted = f"{contrast.unadjusted.value:.4g}{_allowing_for_losses(result)}"
    lines.append(f"Unadjusted difference: {unadjusted}")
    if not contrast.violation:
        lines += [
            f"{name[0].upper()}{name[1:]}: {row.effect:.4g} "
            f"({100 * contrast.level:g}% interval {row.ci_low:.4g} to {row.ci_high:.4g})"
            for name, row in result._measures.other_scales().dropna(subset="effect").iterrows()
        ]
        if result._measures.has_risks and result.e_value.notna().all():
            lines.append("E-value: {:.3g}; for the interval, {:.3g}".format(*result.e_value))
    lines += ["", *(f"{name}: {fact}" for name, fact in result.design().items())]
    lines += filter(None, [result.rationale.summary(), repr(diagnostics)])
    lines += filter(None, [diagnostics.phrase_summary()])
    return "\n".join([*lines, *(f"! {concern}" for concern in diagnostics.concerns())])
