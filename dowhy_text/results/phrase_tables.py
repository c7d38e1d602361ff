"""What the tables of phrases have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress, islice

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, presence
from dowhy_text.channels.quantities import values_of_key
from dowhy_text.estimation.study import Study
from dowhy_text.stats.hsic import phrase_z
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.keys import NUMBER, split_key
from dowhy_text.text.tfidf import content_words

MIN_DOCUMENTS = 3  # a rarer word could identify someone
# What is shared names a word that nothing selected only if this many groups have it, the strictest
# of the small-cell limits in common use for health statistics. It never names one group's word.
MIN_UNSELECTED, MIN_SELECTED = 20, 2
UNSELECTED_CHANNELS = ("document", "context")
CHANCE_WORDS = 0.2  # expected among all the words of a corpus that means nothing, at most
SAME_ROWS = 0.8  # the overlap at which two phrases are taken to say the same thing
ROOM = 2.0  # times its share of the adjustment: the share of a summary's rows that a channel gets


def least_groups_to_name(corpus: Corpus) -> int:
    """For a phrase that nothing selected. What all of a few sites write is nobody's own."""
    return min(MIN_UNSELECTED, corpus.n_groups)


def may_be_named(corpus: Corpus, keys: Iterable[str], channels: ArrayLike = "document") -> Array:
    """Which phrases a file that is shared can hold in clear text, given what found them.

    It goes by groups, as one patient can have many rows. Without groups, each row is one.
    """
    least = np.where(
        np.isin(channels, UNSELECTED_CHANNELS), least_groups_to_name(corpus), MIN_SELECTED
    )
    enough = corpus.count_groups(corpus.mentions(list(keys))) >= least
    return enough | np.isin(channels, "included")


def leading(table: pd.DataFrame, k: int) -> pd.DataFrame:
    """The first `k` phrases, and every included one."""
    return table[(np.arange(len(table)) < k) | (table.channel == "included")]


def in_proportion(table: pd.DataFrame, adjustments: pd.Series, k: int) -> pd.DataFrame:
    """As `leading`, but a channel that made little of the adjustment gets few of the places.

    Phrases that were selected may still take the places that nothing else wants.
    """
    shares = adjustments.abs() / (adjustments.abs().sum() or 1)
    unselected = table.channel.isin(UNSELECTED_CHANNELS)
    sources = table.channel.mask(unselected, "document").replace("included", "phrases")
    places = np.ceil(ROOM * k * shares.reindex(sources).to_numpy(float)).clip(min=1)
    within = table.groupby(sources).cumcount() < places
    ranked = pd.concat([table[within], table[~within & ~unselected]])
    return table[table.index.isin(leading(ranked, k).index)]


def rows_with(study: Study, keys: Sequence[str]) -> Sparse:
    """Rows x keys: 1 where the phrase occurs, or where the number is above its median."""
    corpus, documents = study.corpus, study.sample.covariates.documents
    if corpus is None or not keys:
        return sparse.csr_array((len(documents), 0))
    present = presence(corpus.mentions(keys))[documents].tocsc()
    for j in (j for j, key in enumerate(keys) if NUMBER in split_key(key)[0]):
        span = slice(*present.indptr[j : j + 2])
        values = values_of_key(corpus, keys[j])
        values = values[documents[present.indices[span]]]
        present.data[span] = values > pd.Series(values).median()
    present.eliminate_zeros()
    return present.tocsr()


def describe(study: Study, pair: tuple[int, int], keys: Sequence[str]) -> pd.DataFrame:
    """Each phrase's frequency, and how rows with it differ from rows without.

    `treatment_link` is the difference in the share treated. `outcome_link` is the difference in
    mean outcome within arms. Neither is adjusted for other phrases. For a number, the rows above
    its median are compared with all others.
    """
    types = {"phrase": object, "documents": int, "treatment_link": float, "outcome_link": float}
    if study.corpus is None or not keys:
        return pd.DataFrame(columns=list(types)).astype(types)
    sample, present = study.sample, rows_with(study, keys)
    sizes, counts = sample.indicators.sum(axis=0), present.T @ sample.indicators
    within_arms = sample.y - (sample.y @ sample.indicators / sizes)[sample.arms]
    sides = sample.treatment.sides(pair)
    having, lacking = present.T @ sides, sides.sum(axis=0) - present.T @ sides
    with np.errstate(divide="ignore", invalid="ignore"):
        treatment = having[:, 0] / having.sum(axis=1) - lacking[:, 0] / lacking.sum(axis=1)
        variation = (counts * (1 - counts / sizes)).sum(axis=1)
        outcome = np.where(variation > 0, present.T @ within_arms / variation, np.nan)
    columns = [
        study.labels(keys),
        presence(study.corpus.mentions(keys))[sample.covariates.documents].sum(axis=0).astype(int),
        treatment,
        outcome,
    ]
    return pd.DataFrame(dict(zip(types, columns, strict=True)))


def are_beyond_chance(study: Study, pair: tuple[int, int], keys: Sequence[str]) -> Array:
    """Whether each phrase goes with treatment or outcome more than any word would by chance."""
    if study.corpus is None or not keys:
        return np.zeros(len(keys), bool)
    sample, present = study.sample, rows_with(study, keys)
    links = sample.treatment.sides(pair) @ [1, -1], sample.crude_residuals[:, 0]
    squares = sum(phrase_z(present, link, study.groups) ** 2 for link in links)
    # Two squared z-scores pass 2 log k once in k tries.
    return np.asarray(squares > 2 * np.log(len(study.corpus.words) / CHANCE_WORDS))


def without_echoes(present: Sparse, ranked: Array, words: Array, limit: int) -> list[int]:
    """The best-ranked columns, skipping any that shares a word and most rows with a better one."""

    def distinct() -> Iterable[int]:
        columns = present[:, ranked[: 20 * limit]].astype(np.float32)
        overlap = (columns.T @ columns).toarray()
        sizes, kept = overlap.diagonal(), list[int]()
        for i, column in enumerate(ranked[: len(sizes)]):
            used = set(words[column]) - {0}
            if not any(
                overlap[i, j] >= SAME_ROWS * sizes[i] and used & set(words[ranked[j]]) for j in kept
            ):
                kept.append(i)
                yield int(column)

    return list(islice(distinct(), limit))


def _content_phrases(corpus: Corpus) -> Array:
    """Words of content, and pairs of them, that are too common to be anyone's own."""
    index, is_content = corpus.phrases, np.zeros(len(corpus.words), bool)
    is_content[content_words(corpus)[0]] = True
    is_content &= np.strings.isalpha(corpus.word_array.astype("U1"))
    first, second, third = index.words.T
    usable = (
        index.is_plain & is_content[first] & (is_content[second] | (second == 0)) & (third == 0)
    )
    columns = np.flatnonzero(usable & (index.totals(corpus.copies) >= MIN_UNSELECTED))
    n_groups = corpus.count_groups(index.present(columns))
    return columns[n_groups >= least_groups_to_name(corpus)]


def marking_phrases(
    corpus: Corpus, documents: Array, scores: Array, count: int, selected: Sequence[str] = ()
) -> list[list[str]]:
    """For each column of scores (rows x any): the labels of the phrases that go with high ones,
    beyond chance. Some `selected` keys compete too."""
    keys = list(compress(selected, may_be_named(corpus, selected)))
    index, columns = corpus.phrases, _content_phrases(corpus)
    present = sparse.hstack([presence(corpus.mentions(keys)), index.present(columns)], "csc")
    firsts = np.array([corpus.index[split_key(key)[0][0]] for key in keys], int)
    words = np.vstack([firsts[:, None] * [1, 0, 0], index.words[columns]])
    keys += map(corpus.key, columns)
    present, least, found = present[documents], np.sqrt(2 * np.log(len(keys) + 2)), []
    discount = np.where(words[:, 1] > 0, 0.9, 1)  # so that a word beats a pair that is as good
    for z in (phrase_z(present, column, None) for column in scores.T):
        ranked = np.argsort(-z * discount, kind="stable")
        chosen = without_echoes(present, ranked[z[ranked] > least], words, count)
        found.append([corpus.label(keys[column]) for column in chosen])
    return found
