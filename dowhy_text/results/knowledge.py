"""What a validation sample or a known propensity did for an estimate."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.validation import Validation
from dowhy_text.inputs.documents import as_list
from dowhy_text.results.table_one import mostly_missing

GROWTH = np.array([1, 2, 4, 8])  # of the validation sample, in the forecast


def _validation(contrast: Contrast) -> Validation:
    if contrast.sample.known.propensity is not None:
        raise ValueError("A known propensity leaves no bias for a validation sample to measure.")
    if contrast.fit.validation is None:
        raise ValueError("This estimate used no validation sample. Name its columns in validated=.")
    return contrast.fit.validation


def label_fit(contrast: Contrast) -> pd.DataFrame:
    validation, known = _validation(contrast), contrast.sample.known
    assert known.labels is not None
    rows = known.labelled
    explained = r2_score(
        known.labels[rows],
        validation.predicted_labels[rows],
        sample_weight=validation.label_weights[rows],
        multioutput="raw_values",
    )
    index = pd.Index(known.label_names, name="column")
    return pd.DataFrame({"labelled": rows.sum(), "r_squared": explained}, index)


def more_labels(contrast: Contrast) -> pd.DataFrame:
    validation, now, n_rows = _validation(contrast), contrast.inference, len(contrast.sample)
    counts = np.unique(np.r_[GROWTH * contrast.sample.known.labelled.sum(), n_rows].clip(0, n_rows))
    saved = np.array(
        [sum(contrast.carried(e) ** 2 for e in validation.errors_saved(n)) for n in counts]
    )
    errors = np.sqrt(np.maximum(now.std_error**2 - saved, 0))
    widths = np.ptp(now.interval()) * errors / now.std_error
    return pd.DataFrame({"std_error": errors, "width": widths}, pd.Index(counts, name="labelled"))


def _of_validation(contrast: Contrast) -> str:
    if contrast.fit.validation is None or contrast.violation:
        return ""
    fit, widths = label_fit(contrast), more_labels(contrast).width
    columns = ", ".join(f"{name} ({value:z.2f})" for name, value in fit.r_squared.items())
    shift = contrast.inference.value - contrast.without_extrapolation.inference.value
    narrower = 1 - widths / widths.iloc[0]
    return (
        f"{widths.index[0]:,} rows, with which the bias of the models is put at {-shift:.3g} and "
        f"removed. R² from the other confounders: {columns}. With {widths.index[1]:,} labelled "
        f"rows the interval would be about {narrower.iloc[1]:.0%} narrower, and with all "
        f"{narrower.iloc[-1]:.0%}"
    )


def _of_propensity(contrast: Contrast) -> str:
    if contrast.sample.known.propensity is None or contrast.violation:
        return ""
    change = contrast.inference.std_error / contrast.weighted_only.std_error - 1
    return (
        f"known, so there is no confounding to correct. The interval is {abs(change):.0%} "
        f"{'wider' if change > 0 else 'narrower'} than without the covariates"
    )


def knowledge_facts(contrast: Contrast) -> dict[str, str]:
    study, method = contrast.fit.study, contrast.fit.method
    vectors = ""
    if (embedding := study.schema.embedding) is not None:
        first, last = embedding.columns[0], embedding.columns[-1]
        vectors = (
            f"{first}{'' if first == last else f' to {last}'}, {len(embedding.mean):,} numbers"
        )
    missing = ", ".join(f"{name} ({share:.0%})" for name, share in mostly_missing(study).items())
    if missing:
        declared = [*as_list(method.validated), next(iter(mostly_missing(study)))]
        missing += (
            ". Where it is missing, a column is not adjusted for. If it was recorded for a sample, "
            f"pass validated={declared}"
        )
    return {
        "Embeddings": vectors,
        "Validation sample": _of_validation(contrast),
        "Propensity": _of_propensity(contrast),
        "Mostly missing": missing,
    }


def knowledge_concerns(contrast: Contrast) -> Iterator[str]:
    validation = contrast.fit.validation
    if validation is not None and (favoured := validation.sampling.favoured):
        stated = contrast.sample.known.label_chance is not None
        yield (
            f"The labelled rows are not {'as validation_probability says' if stated else 'random'}"
            f": they differ from the rest in {', '.join(favoured[:5])}. They were weighted to "
            "make up for that, which is not enough if the choice followed the labels themselves. "
            "Give each row's true chance of being labelled as validation_probability."
        )
