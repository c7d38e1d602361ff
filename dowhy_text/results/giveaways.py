"""Find text that was written after the fact, and so gives away the treatment or the outcome."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

from dowhy_text.estimation.leaks import Leak
from dowhy_text.estimation.study import Study
from dowhy_text.results.phrase_tables import MIN_DOCUMENTS, may_be_named, rows_with, without_echoes

MIN_COVERAGE = 0.1  # of the rows of the arm or outcome that is given away
MAX_EXCEPTIONS = 0.04  # of the rows that would lie elsewhere by chance
MIN_SURPRISE = 25.0  # nats
LIMIT = 10
# A phrase on nearly all controls records their treatment. On fewer, it marks a kind of patient.
WHOLE_ARM = 0.9


def find_giveaways(study: Study, leaks: Sequence[Leak]) -> pd.DataFrame:
    """Common phrases that occur almost only in one arm, or with one value of a binary outcome;
    and the wordings of any `leaks`."""
    found = []
    sample, corpus = study.sample, study.corpus
    classes = [
        ("treatment", *arm) for arm in zip(study.arms.shown, sample.indicators.T, strict=True)
    ]
    if sample.outcome.binary:
        classes += [("outcome", f"{v:g}", sample.y == v) for v in np.unique(sample.y)]
    if corpus is not None:
        phrases, documents = corpus.phrases, sample.covariates.documents
        members = [np.ones(len(sample)), *(rows for _, _, rows in classes)]
        by_document = [np.bincount(documents, rows, len(corpus)) for rows in members]
        total, *insides = phrases.totals(np.array(by_document, np.float32).T).T
        for (kind, value, rows), inside in zip(classes, insides, strict=True):
            share = rows.mean()
            pure = total - inside <= MAX_EXCEPTIONS * total * (1 - share)
            common = (inside >= MIN_COVERAGE * rows.sum()) & (
                inside * -np.log(share) > MIN_SURPRISE
            )
            columns = np.flatnonzero(pure & common & ~phrases.has_cue)
            columns = columns[may_be_named(corpus, map(corpus.key, columns.tolist()), "phrases")]
            if len(columns):
                # The longest wording first, as it is what the user would exclude.
                length = (phrases.words[columns] > 0).sum(axis=1) - (
                    phrases.settings[columns] != ""
                ) / 2
                ranked = columns[np.argsort(-inside[columns] * (1 + length / 20), kind="stable")]
                found += [
                    (corpus.label(corpus.key(c)), kind, value, int(total[c]), inside[c] / total[c])
                    for c in without_echoes(phrases.by_phrase.T, ranked, phrases.words, LIMIT)
                ]
        for leak in leaks:
            keys = list(compress(leak.keys, may_be_named(corpus, leak.keys, "phrases")))
            sizes = rows_with(study, keys).sum(axis=0).astype(int)
            labels = zip(map(corpus.label, keys), sizes, strict=True)
            found += [
                (label, "outcome", leak.value, n, leak.purity)
                for label, n in labels
                if n >= MIN_DOCUMENTS
            ]
    table = pd.DataFrame(found, columns=["phrase", "gives_away", "value", "documents", "purity"])
    return table.drop_duplicates(["phrase", "gives_away"], ignore_index=True)


def split_never_treated(
    study: Study, found: pd.DataFrame, control: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The giveaways proper; and the phrases that mark rows that are all but always controls."""
    of_controls = (found.gives_away == "treatment") & (found.value == study.arms.shown[control])
    n_controls = np.count_nonzero(study.sample.arms == control)
    marks = of_controls & (found.documents * found.purity < WHOLE_ARM * n_controls)
    never = found.loc[marks, ["phrase", "documents", "purity"]]
    return found[~marks].reset_index(drop=True), never.reset_index(drop=True)


def _named(phrases: pd.Series, quote: bool, table: str) -> str:
    """Warnings end up in logs, so they do not `quote` the user's text."""
    return ", ".join(map('"{}"'.format, phrases)) if quote else f"see diagnostics.{table}"


def describe_never_treated(never_treated: pd.DataFrame, quote: bool) -> list[str]:
    if never_treated.empty:
        return []
    return [
        "Some text marks rows that are almost never treated: "
        f"{_named(never_treated.phrase, quote, 'never_treated')}. This is a lack of overlap: the "
        "data cannot show what treatment would do for them. Check that it was written before "
        "treatment was decided. Then leave those rows out of the study, or estimate the effect on "
        'the treated with target_units="att".'
    ]


def describe_giveaways(giveaways: pd.DataFrame, quote: bool) -> list[str]:
    sentences = []
    for kind, rows in giveaways.groupby("gives_away", sort=False):
        named = _named(rows.phrase, quote, "giveaways")
        sentences.append(
            f"Some text gives away the {kind}: {named}. If it was written after treatment began, "
            "pass it to exclude= and estimate again."
        )
    return sentences
