"""Text that was written after the outcome was known, judged by all its wordings together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dowhy_text.arrays import Array, presence
from dowhy_text.channels.quantities import values_of_key
from dowhy_text.estimation.nuisances import Choices
from dowhy_text.inputs.sample import Sample
from dowhy_text.stats.regression import score_test_nats

LOPSIDED = 10.0  # the odds ratio at which a wording is taken together with the others
# Few facts known beforehand multiply the odds of an outcome by 30, and hardly any by 100.
SUSPECT_ODDS, FATAL_ODDS = 30.0, 100.0
# A leak shrinks the effect by about the share of the outcome's variance that it explains.
SUSPECT_SHARE, FATAL_SHARE = 0.08, 0.25
MIN_ROWS = 10
CLEAR_NATS = 10.0  # for a word that was not selected: chance gives one word in 100,000 as much
SAME_NUMBER = 0.8  # the share of a quantity's values that equal the outcome, if it is the outcome


@dataclass(frozen=True)
class Leak:
    keys: list[str]  # commonest first
    value: str  # that they give away
    purity: float
    fatal: bool


def selected_keys(choices: Iterable[Choices], *channels: str) -> list[str]:
    findings = (finding for fold in choices for finding in fold.findings)
    return list(dict.fromkeys(f.key for f in findings if f.channel in channels and f.gate > 0.5))


def _odds_ratio(said: Array, both: Array, inside: Array) -> Array:
    neither = len(inside) - said - inside.sum() + both
    return (both + 0.5) * (neither + 0.5) / ((said - both + 0.5) * (inside.sum() - both + 0.5))


def concept_leak(sample: Sample, keys: list[str], inside: Array, value: str) -> Leak | None:
    """Whether some of the phrases, taken as one, all but reveal which rows are `inside`."""
    corpus = sample.covariates.corpus
    if corpus is None:
        return None
    # Many wordings may have gone into the whole-document channel, and not into a concept.
    documents = sample.covariates.documents
    by_document = np.array([np.bincount(documents, own, len(corpus)) for own in (None, inside)])
    said, both = corpus.phrases.totals(by_document.T, len(corpus.words)).T
    rate = inside.mean()
    clear = score_test_nats(both - rate * said, said * rate * (1 - rate), 1 - 2 * rate) > CLEAR_NATS
    clear &= _odds_ratio(said, both, inside) > LOPSIDED
    keys = list(dict.fromkeys([*keys, *(corpus.words[i] for i in np.flatnonzero(clear))]))
    if not keys:
        return None
    present = presence(corpus.mentions(keys))[sample.covariates.documents]
    sizes = present.sum(axis=0)
    chosen = np.flatnonzero(
        (sizes > 0) & (_odds_ratio(sizes, present.T @ inside, inside) > LOPSIDED)
    )
    said = present[:, chosen].sum(axis=1) > 0
    odds = _odds_ratio(said.sum(), said @ inside, inside)
    share = np.corrcoef(said, inside)[0, 1] ** 2 if np.ptp(said * 1) else 0.0
    if odds < SUSPECT_ODDS or share < SUSPECT_SHARE or said.sum() < MIN_ROWS:
        return None
    ordered = [keys[j] for j in chosen[np.argsort(-sizes[chosen], kind="stable")]]
    fatal = bool(odds > FATAL_ODDS and share > FATAL_SHARE)
    return Leak(ordered, value, float(inside[said].mean()), fatal)


def _number_leak(sample: Sample, key: str) -> Leak | None:
    corpus = sample.covariates.text
    values = values_of_key(corpus, key)
    values = values[sample.covariates.documents]
    given = ~np.isnan(values)
    same = np.abs(values - sample.y)[given] <= 0.05 * sample.y.std()
    if given.mean() < SUSPECT_SHARE or same.mean() < SAME_NUMBER:
        return None
    return Leak([key], "itself", float(same.mean()), bool(given.mean() > FATAL_SHARE))


def outcome_leaks(sample: Sample, choices: list[Choices]) -> list[Leak]:
    if (sample := sample.complete_cases()).outcome.binary:
        keys, values = selected_keys(choices, "phrases", "included"), np.unique(sample.y)
        found = [concept_leak(sample, keys, 1.0 * (sample.y == v), f"{v:g}") for v in values]
    else:
        found = [_number_leak(sample, key) for key in selected_keys(choices, "numbers")]
    return [leak for leak in found if leak is not None]
