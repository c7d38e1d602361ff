"""The methods paragraph of a paper. Each sentence is there only if the fit did what it says."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from dowhy_text.estimation.contrast import Contrast
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.estimand import Overlap
from dowhy_text.estimation.matching import Matching, PlainMatching
from dowhy_text.inputs.documents import as_list
from dowhy_text.inputs.sample import Sample
from dowhy_text.inputs.table import gaps_of
from dowhy_text.learners.user import UserLearner
from dowhy_text.results.prose import name_of_encoder, versions
from dowhy_text.stats.scores import FLOOR, standard_error

if TYPE_CHECKING:
    from dowhy_text.results.result import Result

# By how the paragraph cites each.
REFERENCES = {
    "Chernozhukov et al., 2018": "Chernozhukov V, Chetverikov D, Demirer M, Duflo E, Hansen C, "
    "Newey W, Robins J (2018). Double/debiased machine learning for treatment and structural "
    "parameters. The Econometrics Journal 21(1), C1-C68.",
    "Kennedy et al., 2017": "Kennedy EH, Ma Z, McHugh MD, Small DS (2017). Non-parametric methods "
    "for doubly robust estimation of continuous treatment effects. Journal of the Royal "
    "Statistical Society B 79(4), 1229-1245.",
    "Li and Li, 2019": "Li F, Li F (2019). Propensity score weighting for causal inference with "
    "multiple treatments. The Annals of Applied Statistics 13(4), 2389-2415.",
    "Sharma and Kiciman, 2020": "Sharma A, Kiciman E (2020). DoWhy: an end-to-end library for "
    "causal inference. arXiv:2011.04216.",
    "Yao et al., 2019": "Yao L, Li S, Li Y, Xue H, Gao J, Zhang A (2019). On the estimation of "
    "treatment effect with text covariates. Proceedings of IJCAI.",
    "Zhang and Cai, 2025": "Zhang L, Cai H (2025). Text rationalization for robust causal effect "
    "estimation. arXiv:2512.05373.",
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
    "ATO": "average effect in the overlap population (Li and Li, 2019)",
}
LEARNERS = {
    "linear": "linear regression",
    "logistic": "logistic regression",
    "link": "regression with a learned exponential link",
    "trees": "gradient-boosted trees",
    "span gates": "a network that selects passages",
}
MOST_NAMED = 12  # columns


def _listed(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def _named(columns: Sequence[object]) -> list[object]:
    return list(columns) if len(columns) <= MOST_NAMED else [f"{len(columns)} recorded variables"]


def count_blank(sample: Sample) -> int:
    """The rows without any text."""
    if (corpus := sample.covariates.corpus) is None:
        return 0
    return int(np.sum(corpus.word_totals[sample.covariates.documents] == 0))


def _question(result: Result) -> Iterator[str]:
    contrast, study = result.contrast, result.contrast.fit.study
    kind, _, restriction = result.estimand.partition(" ")
    population = f"{POPULATIONS.get(kind, kind)} {restriction}".strip()
    n_rows, n_compared = len(study.sample), np.sum(contrast.estimand.compared(study.sample) > 0)
    size = f"{n_rows:,}" if n_compared == n_rows else f"{n_compared:,} of {n_rows:,}"
    yield (
        f"We compared {study.arms.name} = {' with '.join(contrast.labels)} on "
        f"{study.outcome_name}, in {size} {'rows' if study.subjects is None else 'subjects'}. The "
        f"estimand was the {population}, as a {result.scale}."
    )
    if contrast.other_arms:
        yield f"That count and the models include all {study.sample.n_arms} arms."
    if np.ptp(study.sample.weights):
        yield "Sampling weights were applied."
    yield study.design.in_words(study.sample)


def _confounders(result: Result) -> Iterator[str]:
    study = result.contrast.fit.study
    table = [column.name for column in study.schema.table.columns]
    sources = _named(table) + [f"the free text in {name}" for name in study.schema.text]
    sources += ["precomputed embeddings"] if study.schema.embedding else []
    yield f"We adjusted for {_listed(sources or ['nothing'])}."
    if n_blank := count_blank(study.sample):
        yield f"The {n_blank:,} without any text were kept."
    missing = {name: gaps_of(study.confounders[name]).mean() for name in table}
    if gappy := [f"{name} ({100 * share:.3g}%)" for name, share in missing.items() if share]:
        yield f"Missing values in {_listed(_named(gappy))} got an indicator of their own."
    if columns := result.rationale.columns_set_aside:
        yield (
            f"In some or all folds, {_listed(_named(columns))} predicted only the treatment, and "
            "so counted as instruments."
        )


def _reading(fit: CrossFit) -> Iterator[str]:
    if (corpus := fit.study.corpus) is None:
        return
    reading, method = corpus.reading, fit.method
    encoder = f"the encoder {name_of_encoder(reading.encoder)}"
    if method.preset:
        paper = "Yao et al., 2019" if "matching" in fit.scorings else "Zhang and Cai, 2025"
        yield f"The text was modelled by the published network ({paper}), on {encoder}."
    else:
        dated = ", with the age of the note in which they stood," if corpus.is_dated else ""
        yield (
            f"Words, phrases and numbers{dated} were selected for their association with treatment "
            "and outcome, by a method adapted from confounding-aware token rationalization (Zhang "
            "and Cai, 2025)."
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


def _models(fit: CrossFit) -> Iterator[str]:
    users = [type(model).__name__ for model in as_list(fit.method.learner) if model is not None]
    words = LEARNERS | {UserLearner.name: " or ".join(users)}
    learners = [words.get(name, name) for name in fit.learners]
    repeats = f", repeated {len(fit.repeats)} times" if len(fit.repeats) > 1 else ""
    yield (
        f"Models of treatment and outcome{f' ({_listed(learners)})' if learners else ''} were "
        f"cross-fitted in {fit.n_folds} folds{repeats} (Chernozhukov et al., 2018)."
    )


def _matching(scoring: Matching, contrast: Contrast) -> Iterator[str]:
    count = scoring.neighbours.rows.shape[2]
    adjusted = "without" if isinstance(scoring, PlainMatching) else "with"
    yield (
        f"Rows were matched within folds and with replacement, to at most {count} in each arm, "
        f"{adjusted} regression adjustment."
    )
    if scoring.caliper:
        yield (
            f"A caliper of {scoring.caliper:g} standard deviations left out "
            f"{contrast.left_out.sum():,} of them, to which the effect does not apply."
        )


def _score(contrast: Contrast) -> Iterator[str]:
    yield f"The effect was estimated by {SCORES[contrast.score_name]}."
    sample, scoring = contrast.sample, contrast.scorings[0]
    if isinstance(scoring, Matching):
        yield from _matching(scoring, contrast)
    if contrast.score_name not in ("aipw", "ipw"):  # the others use no propensity
        return
    floored = (contrast.fit.predictions.propensity < FLOOR * sample.shares).any(axis=1)
    if sample.known.propensity is not None:
        yield "The chance of treatment was known, and took the place of its model."
    elif floored.any() and not isinstance(contrast.estimand, Overlap):
        yield (
            f"Propensities were kept above {FLOOR:.0%} of each arm's share, which raised those "
            f"of {floored.sum():,} rows."
        )


def _correction(contrast: Contrast) -> Iterator[str]:
    fit, known = contrast.fit, contrast.sample.known
    if fit.trend is not None:
        yield (
            "The confounding that the models left was estimated from how treatment and outcome "
            "grow alike as documents do, extrapolated to identical documents."
        )
    if fit.validation is not None:
        yield (
            f"A validation sample of {known.labelled.sum():,}, in which "
            f"{_listed(known.label_names)} had been recorded, measured remaining confounding."
        )
        if known.label_chance is not None or fit.validation.sampling.favoured:
            yield "Its rows were weighted by the inverse of their chance of being in it."
    if contrast.extrapolation is not None:
        shift = contrast.score.value - contrast.without_extrapolation.score.value
        yield f"Removing that bias moved the estimate by {shift:.2g}."


def _interval(result: Result) -> Iterator[str]:
    contrast, groups = result.contrast, result.contrast.fit.study.groups
    refitted, source = bool(result._interval_method()), "the influence function"
    if refitted:
        source = "the bootstrap"
    elif contrast.scorings[0].standard_error is not standard_error:
        source = "the bootstrap, with the models held fixed"
    clustered = "" if groups is None else f", clustered in {groups.max() + 1:,} groups"
    allowing = "" if contrast.extrapolation is None else ", with an allowance for that correction"
    yield f"The {100 * contrast.level:g}% interval came from {source}{clustered}{allowing}."
    if refitted:
        yield "Intervals of ratios and of other figures were made without refitting."


def _sentences(result: Result) -> Iterator[str]:
    contrast = result.contrast
    yield from chain(_question(result), _confounders(result))
    yield from chain(_reading(contrast.fit), _models(contrast.fit))
    if contrast.violation:
        yield f"No estimate is given, because {contrast.violation.reason}."
    else:
        yield from chain(_score(contrast), _correction(contrast), _interval(result))
        yield "A causal reading assumes that no confounder was left unrecorded."
    ours = versions().partition(",")[0]
    yield f"We used {ours}, a plugin for DoWhy (Sharma and Kiciman, 2020)."


def methods_text(result: Result) -> str:
    paragraph = " ".join(filter(None, _sentences(result)))
    cited = [reference for citation, reference in REFERENCES.items() if citation in paragraph]
    return "\n".join([paragraph, "", *cited])
