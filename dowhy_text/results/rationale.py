"""Which words were adjusted for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_text.arrays import presence
from dowhy_text.estimation.contrast import Contrast
from dowhy_text.options import check_integer
from dowhy_text.results.passages import passages, span_shades
from dowhy_text.results.phrase_tables import (
    MIN_DOCUMENTS,
    are_beyond_chance,
    describe,
    in_proportion,
    leading,
    may_be_named,
)
from dowhy_text.results.shading import Shaded, shaded
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.rules import COLUMN_BREAK
from dowhy_text.text.tfidf import content_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_DOCUMENT_WORDS = 100
CONSISTENT = 0.4  # the share of folds that must use a phrase for summaries to name it
MOST_FOLDS = 0.5  # a phrase that no more of them use needs evidence of its own to be listed
NEGLIGIBLE = 0.05  # of the top phrase's importance
LARGEST_SHARE = 2.0  # beyond it the channels all but cancel, and amounts say more than shares
WEIGHTING = "weighting and the rest"


class Rationale:
    """The phrases behind an estimate, pooled over folds: `estimate.rationale`.

    Examples
    --------
    >>> "cellulitis" in estimate.rationale.top().phrase.tolist()
    True
    """

    def __init__(self, contrast: Contrast) -> None:
        self._contrast, fit = contrast, contrast.fit
        self._fit, self._pair, self._study = fit, contrast.pair, fit.study
        self._choices = [trained.choices for trained in fit.trained]
        self._included = fit.study.schema.reading.include if fit.study.schema.reading else ()

    @cached_property
    def _findings(self) -> pd.DataFrame:
        """By channel, key and fold. A phrase in several concepts counts at its strongest."""
        found = [
            (fold, *astuple(finding))
            for fold, choices in enumerate(self._choices)
            for finding in choices.findings
        ]
        table = pd.DataFrame(found, columns=["fold", "key", "channel", "gate", "importance"])
        table = table.astype({"gate": float, "importance": float})
        return table.groupby(["channel", "key", "fold"]).max()

    @property
    def gates_by_fold(self) -> list[dict[str, float]]:
        """What each fold selected.

        Returns
        -------
        list of dict
            From each phrase's key to its gate, which is 1 if it is fully used.
        """
        gates: list[dict[str, float]] = [{} for _ in self._choices]
        for (_, key, fold), gate in self._findings.gate.items():
            gates[fold][key] = gate
        return gates

    def _document_spreads(self) -> dict[str, float]:
        """How much of the whole-document channel's spread goes with each word."""
        corpus, sample = self._study.corpus, self._study.sample
        if corpus is None or not any(s.whole_document for s in self._choices):
            return {}
        ids = content_words(corpus)[0]
        present = presence(corpus.counts[:, ids])[sample.covariates.documents]
        channel, share = self._fit.predictions.contributions["document"], present.mean(axis=0)
        covariance = present.T @ (channel - channel.mean()) / len(channel)
        spreads = np.abs(covariance) / np.sqrt(share * (1 - share) + 1e-9) / (sample.y.std() or 1)
        return {corpus.words[ids[i]]: spreads[i] for i in np.argsort(-spreads)[:N_DOCUMENT_WORDS]}

    @cached_property
    def _table(self) -> pd.DataFrame:
        """Every phrase, most important first, indexed by key."""
        corpus, n_folds = self._study.corpus, len(self._choices)
        # Means over folds, in which a fold without the phrase counts 0.
        table = (
            self._findings.assign(folds=1.0).groupby(["channel", "key"]).sum() / n_folds
        ).reset_index()
        document = self._fit.predictions.contributions["document"]
        table.loc[table.channel == "context", "importance"] *= document.std() / (
            self._study.sample.y.std() or 1
        )
        open_share = np.mean([choices.whole_document for choices in self._choices])
        entries = [
            ("document", key, np.nan, spread, open_share)
            for key, spread in self._document_spreads().items()
        ]
        table = pd.DataFrame([*table.itertuples(index=False), *entries], columns=table.columns)
        table = table.astype({"importance": float, "gate": float, "folds": float})
        table = table.sort_values(["importance", "key"], ascending=[False, True]).drop_duplicates(
            "key"
        )
        table.loc[table.key.isin(self._included), ["channel", "gate", "folds"]] = "included", 1, 1
        table = table.loc[[corpus is not None and corpus.knows(key) for key in table.key]]
        # One fold can select a word by chance, and some word always goes most with a channel.
        kept = (table.channel != "document") & (table.folds > MOST_FOLDS)
        doubtful = table.key[~kept].tolist()
        kept[~kept] = are_beyond_chance(self._study, self._pair, doubtful)
        table = table[kept]
        described = describe(self._study, self._pair, table.key.tolist()).set_index(table.key)
        table = described.join(table.set_index("key"))
        order = ["phrase", "importance", "channel", "gate", "folds", *described.columns[1:]]
        return table.loc[table.documents > 0, order]

    @cached_property
    def _nameable(self) -> pd.DataFrame:
        """The phrases that a file which is shared may name."""
        corpus, table = self._study.corpus, self._table
        return table if corpus is None else table[may_be_named(corpus, table.index, table.channel)]

    def top(self, k: int = 20) -> pd.DataFrame:
        """List the phrases that mattered most, and any others in `include`.

        Parameters
        ----------
        k : int, default 20
            How many.

        Returns
        -------
        pandas.DataFrame
            `importance` is the spread that a phrase puts into the outcome, in its standard
            deviations, and `folds` the share of folds that used it. Where `channel` is "phrases", a
            gate chose it. Where it is "document" or "context", the phrase is only the most visible
            part of a channel that reads other words too.
        """
        check_integer("k", k, 0)
        return leading(self._table, k).reset_index(drop=True)

    def shareable(self, k: int) -> pd.DataFrame:
        """List what a model file keeps: `top(k)` without the phrases that could identify someone.

        Parameters
        ----------
        k : int
            How many, at most.

        Returns
        -------
        pandas.DataFrame
        """
        table = leading(self._table, k)
        return table[table.index.isin(self._nameable.index)].reset_index(drop=True)

    def notable(self, k: int, consistent: bool = False) -> pd.DataFrame:
        """List what summaries show: `top(k)` without the negligible.

        Parameters
        ----------
        k : int
            How many, at most.
        consistent : bool, default False
            Whether to leave out those that few folds used.

        Returns
        -------
        pandas.DataFrame
            Indexed by the phrases' keys.
        """
        table = self._nameable
        shown = table.importance >= NEGLIGIBLE * self._table.importance.max()
        shown &= (table.documents >= MIN_DOCUMENTS) & (
            table.folds >= (CONSISTENT if consistent else 0)
        )
        shown |= table.channel == "included"
        return in_proportion(table[shown], self.channels.adjustment.drop(WEIGHTING), k)

    @cached_property
    def set_aside(self) -> pd.DataFrame:
        """Phrases left out as instruments: they predict the treatment but not the outcome.

        Returns
        -------
        pandas.DataFrame
            By phrase: the share of `folds` that did so, and its links to treatment and outcome.
        """
        folds = Counter(key for choices in self._choices for key in choices.phrases_set_aside)
        folds = Counter({key: n for key, n in folds.items() if key not in self._included})
        table = describe(self._study, self._pair, list(folds))
        table.insert(1, "folds", np.array(list(folds.values())) / len(self._choices))
        if (corpus := self._study.corpus) is not None:
            table = table[may_be_named(corpus, folds, "phrases")]
        table = table[(table.folds >= CONSISTENT) & (table.documents >= MIN_DOCUMENTS)]
        return table.sort_values(["folds", "documents"], ascending=False, ignore_index=True)

    @property
    def columns_set_aside(self) -> list[str]:
        """Tabular columns that CTAM treated as instruments, in any fold.

        Returns
        -------
        list of str
        """
        places = {place for choices in self._choices for place in choices.columns_set_aside}
        return [self._study.sample.covariates.names[place] for place in sorted(places)]

    @cached_property
    def channels(self) -> pd.DataFrame:
        """How much of the unadjusted difference each channel explains away.

        Returns
        -------
        pandas.DataFrame
            `adjustment` adds up to the unadjusted difference less the estimate, and `share` to 1. A
            channel that works against the rest has a negative share. The last row is what the
            estimate adds to the outcome model: weights or matches, and any extrapolation.
        """
        contrast, sources = self._contrast, self._fit.predictions.contributions
        parts = pd.DataFrame(sources).T.rename_axis("channel") @ contrast.unadjusted_coefficients
        parts[parts.abs() < 1e-9 * contrast.sample.y.std()] = 0
        parts[WEIGHTING] = contrast.unadjusted.value - contrast.inference.value - parts.sum()
        # Adding zero turns a negative zero, which would print with its sign, into a plain one.
        return pd.DataFrame({"adjustment": parts, "share": parts / (parts.sum() or 1) + 0.0})

    def _parts_in_words(self) -> pd.Series:
        channels = self.channels
        if channels.share.abs().max() <= LARGEST_SHARE:
            return channels.share.map("{:.0%} of the adjustment".format)
        total = channels.adjustment.sum()
        return channels.adjustment.map(
            lambda part: f"{part:.3g} of a net adjustment of {total:.3g}"
        )

    def spans(self, k: int = 20) -> pd.DataFrame:
        """List the spans of text that most move their row's predicted outcome.

        Parameters
        ----------
        k : int, default 20
            How many.

        Returns
        -------
        pandas.DataFrame
            Empty unless the encoder was run. `effect` is that move, in the outcome's units. A
            span's state carries its whole window, so the words around it have a part in it.
        """
        check_integer("k", k, 0)
        return passages(self._fit, k, whole_sentences=False)

    def sentences(self, k: int = 20) -> pd.DataFrame:
        """List the sentences that most move their row's predicted outcome.

        Parameters
        ----------
        k : int, default 20
            How many.

        Returns
        -------
        pandas.DataFrame
            As `spans`, added up by sentence.
        """
        check_integer("k", k, 0)
        return passages(self._fit, k, whole_sentences=True)

    def highlight(self, document: str | Sequence[str]) -> Shaded:
        """Shade a document by importance.

        Parameters
        ----------
        document : str or list of str
            One string for each text column.

        Returns
        -------
        str
            Escaped HTML, which a notebook shows as such. Excluded words are blacked out.
        """
        if self._study.corpus is None:
            raise ValueError("This estimate did not use text, so there is nothing to shade.")
        parts = [document] if isinstance(document, str) else list(document)
        reading = self._study.corpus.reading
        text = f" {COLUMN_BREAK} ".join(part.replace(COLUMN_BREAK, " ") for part in parts)
        # With copies kept, so that there is a token for everything that is shown.
        corpus = Corpus([text], replace(reading, rules=replace(reading.rules, shortest_copy=0)))
        shades = span_shades(self._fit, corpus)
        importance = self._table.importance.to_numpy() / (self._table.importance.max() or 1)
        positions, numbers = corpus.extents(self._table.index.tolist())
        np.maximum.at(shades, positions, importance[numbers])
        shades[corpus.excluded] = np.nan
        return shaded(text, reading.rules, shades)

    def plot(self, k: int = 20) -> Figure:
        """Draw the top phrases' importance, and their links to treatment and outcome.

        Parameters
        ----------
        k : int, default 20
            How many.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from dowhy_text.results.plots import plot_rationale

        return plot_rationale(self.notable(k))

    def summary(self, k: int = 8) -> str:
        """Say in a few lines what was adjusted for.

        Parameters
        ----------
        k : int, default 8
            How many phrases to name for each channel.

        Returns
        -------
        str
        """
        if not self._study.sample.covariates.has_text:
            return "No text was used."
        if self._study.corpus is None:
            part = self._parts_in_words()["document"]
            return f"The embeddings were adjusted for ({part}). Without text, no word can be named."
        parts, notable = self._parts_in_words(), self.notable(len(self._table), consistent=True)
        lines = []
        for channel, heading in (
            ("phrases", f"Phrases adjusted for ({parts['phrases']})"),
            ("numbers", f"Numbers adjusted for ({parts['numbers']})"),
            ("document", f"The whole document ({parts['document']}), most visibly"),
            ("context", f"Words in context ({parts['document']}; each carries its window)"),
        ):
            if len(rows := notable[notable.channel == channel]):
                lines.append(f"{heading}: {', '.join(rows.phrase.head(k))}")
        if notable.empty:
            lines.append("No phrase in the text was consistently related to the outcome.")
        if len(rows := notable[notable.channel == "included"]):
            lines.append(f"Included in every fold: {', '.join(rows.phrase)}")
        if len(self.set_aside):
            lines.append(f"Set aside as instruments: {', '.join(self.set_aside.phrase.head(k))}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()
