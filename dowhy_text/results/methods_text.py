"""The methods paragraph of a paper. Each sentence is there only if the fit did what it says."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.inputs.sample import Sample
from dowhy_text.results.prose import name_of_encoder, versions

if TYPE_CHECKING:
    from dowhy_text.results.result import Result

# By how the paragraph cites each.
REFERENCES = {
    "Chernozhukov et al., 2018": "Chernozhukov V, Chetverikov D, Demirer M, Duflo E, Hansen C, "
    "Newey W, Robins J (2018). Double/debiased machine learning for treatment and structural "
    "parameters. The Econometrics Journal 21(1), C1-C68.",
    "Sharma and Kiciman, 2020": "Sharma A, Kiciman E (2020). DoWhy: an end-to-end library for "
    "causal inference. arXiv:2011.04216.",
    "Yao et al., 2019": "Yao L, Li S, Li Y, Xue H, Gao J, Zhang A (2019). On the estimation of "
    "treatment effect with text covariates. Proceedings of IJCAI.",
    "Zhang and Cai": "Zhang L, Cai H. Text rationalization for robust causal effect estimation.",
}
SCORES = {
    "aipw": "augmented inverse probability weighting",
    "ipw": "inverse probability weighting",
    "or": "outcome regression",
    "matching": "nearest-neighbour matching on a representation that was trained against a "
    "treatment adversary (Yao et al., 2019)",
}
POPULATIONS = {
    "ATE": "average treatment effect",
    "ATT": "average effect in the treated",
    "ATC": "average effect in the untreated",
    "ATO": "average effect in the overlap population",
}
LEARNERS = {
    "linear": "linear regression",
    "logistic": "logistic regression",
    "link": "regression with a learned exponential link",
    "trees": "gradient-boosted trees",
}
MOST_NAMED = 12  # columns


def _listed(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def count_blank(sample: Sample) -> int:
    """The rows without any text."""
    if (corpus := sample.covariates.corpus) is None:
        return 0
    return int(np.sum(corpus.word_totals[sample.covariates.documents] == 0))


def _question(result: Result) -> Iterator[str]:
    study, (treated, control) = result.contrast.fit.study, result.contrast.labels
    kind, _, restriction = result.estimand.partition(" ")
    population = f"{POPULATIONS.get(kind, kind)} {restriction}".strip()
    yield (
        f"We compared {study.arms.name} = {treated} with {control} on {study.outcome_name}, in "
        f"{len(study.sample):,} {'rows' if study.subjects is None else 'subjects'}. The estimand "
        f"was the {population}, as a {result.scale}."
    )
    table = [column.name for column in study.schema.table.columns]
    sources = table if len(table) <= MOST_NAMED else [f"{len(table)} recorded variables"]
    sources += [f"the free text in {name}" for name in study.schema.text]
    sources += ["precomputed embeddings"] if study.schema.embedding else []
    yield f"We adjusted for {_listed(sources or ['nothing'])}."
    if n_blank := count_blank(study.sample):
        yield f"The {n_blank:,} without any text were kept."
    if np.ptp(study.sample.weights):
        yield "Sampling weights were applied."
    yield study.design.in_words(study.sample)


def _reading(fit: CrossFit) -> Iterator[str]:
    if (corpus := fit.study.corpus) is None:
        return
    reading, method = corpus.reading, fit.method
    encoder = f"the encoder {name_of_encoder(reading.encoder)}"
    if method.preset:
        paper = "Yao et al., 2019" if "matching" in fit.scorings else "Zhang and Cai"
        yield f"The text was modelled by the published network ({paper}), on {encoder}."
    else:
        dated = ", with the age of the note in which they stood," if corpus.is_dated else ""
        yield (
            f"Words, phrases and numbers{dated} were selected for their association with treatment "
            "and outcome, by a method adapted from confounding-aware token rationalization (Zhang "
            "and Cai)."
        )
    if method.reads:
        tuned = ", which was fine-tuned in each fold" if method.fine_tune else ""
        yield f"Whole documents were also read by {encoder}{tuned}."
    elif not method.preset and any(fold.choices.whole_document for fold in fit.trained):
        yield "The documents' topics, or their embeddings, entered through a ridge regression."
    if reading.include:
        yield f"Terms chosen in advance ({len(reading.include)}) were always adjusted for."
    if reading.exclude:
        yield f"Terms chosen in advance ({len(reading.exclude)}) were removed from the text."
    if any(fold.choices.phrases_set_aside for fold in fit.trained):
        yield "Phrases that predicted only the treatment were left out of the weights."


def _estimation(result: Result) -> Iterator[str]:
    contrast, fit = result.contrast, result.contrast.fit
    known, used = fit.study.sample.known, (n for t in fit.trained for n in t.choices.learners)
    learners = dict.fromkeys(LEARNERS.get(name, name) for name in used)
    repeats = f", repeated {len(fit.repeats)} times" if len(fit.repeats) > 1 else ""
    yield (
        f"Models of treatment and outcome{f' ({_listed(learners)})' if learners else ''} were "
        f"cross-fitted in {len(fit.repeats[0].trained)} folds{repeats} (Chernozhukov et al., "
        f"2018). The effect was estimated by {SCORES[contrast.score_name]}."
    )
    if known.propensity is not None:
        yield "The chance of treatment was known, and took the place of its model."
    elif fit.trend is not None:
        yield (
            "The confounding that these models left was estimated from how treatment and outcome "
            "grow alike as documents do, extrapolated to identical documents."
        )
    if fit.validation is not None:
        yield (
            f"A validation sample of {known.labelled.sum():,}, in which "
            f"{_listed(known.label_names)} had been recorded, measured remaining confounding."
        )
    if contrast.violation:
        yield f"No estimate is given, because {contrast.violation.reason}."
    elif contrast.extrapolation is not None:
        shift = contrast.score.value - contrast.without_extrapolation.score.value
        yield f"Removing that bias moved the estimate by {shift:.2g}."


def _uncertainty(result: Result) -> Iterator[str]:
    contrast, groups = result.contrast, result.contrast.fit.study.groups
    resampled = result._interval_method() or contrast.fit.method.preset
    source = "the bootstrap" if resampled else "the influence function"
    clustered = "" if groups is None else f", clustered in {groups.max() + 1:,} groups"
    allowing = "" if contrast.extrapolation is None else ", with an allowance for that correction"
    yield f"The {100 * contrast.level:g}% interval came from {source}{clustered}{allowing}."
    yield "A causal reading assumes that no confounder was left unrecorded."
    ours = versions().partition(",")[0]
    yield f"We used {ours}, a plugin for DoWhy (Sharma and Kiciman, 2020)."


def methods_text(result: Result) -> str:
    parts = (
        _question(result),
        _reading(result.contrast.fit),
        _estimation(result),
        _uncertainty(result),
    )
    paragraph = " ".join(sentence for part in parts for sentence in part if sentence)
    cited = [reference for citation, reference in REFERENCES.items() if citation in paragraph]
    return "\n".join([paragraph, "", *cited])
