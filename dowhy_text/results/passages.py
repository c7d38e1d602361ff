"""The spans and sentences that the selector chose, in documents that it was not trained on."""

from __future__ import annotations

import numpy as np
import pandas as pd

from dowhy_text.arrays import Array
from dowhy_text.channels.spans import SpanGates
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.nuisances import FoldModel
from dowhy_text.learners.stack import Stack
from dowhy_text.methods.pipeline import Pipeline
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.tokens import FIRST_WORD, PAUSE, join_words

COLUMNS = {"row": object, "text": object, "gate": float, "effect": float}


def read_spans(model: FoldModel, corpus: Corpus, documents: Array) -> tuple[Array, Array] | None:
    """Each span's gate, and what it adds to the predicted outcome; None if the model has none."""
    pipeline = getattr(model.nuisances, "base", model.nuisances)  # CTAM has one within
    if not isinstance(pipeline, Pipeline) or not isinstance(pipeline.outcome, Stack):
        return None
    selector = next(channel for channel in pipeline.channels if isinstance(channel, SpanGates))
    gates, added, _ = selector.read(corpus, documents)
    return gates, added * pipeline.outcome.score_slope * model.scale / pipeline.outcome.link.unit


def _text(corpus: Corpus, start: int, end: int) -> str:
    words = (
        corpus.spellings[i] or "," for i in corpus.ids[start:end] if i >= FIRST_WORD or i == PAUSE
    )
    return join_words(list(words)).replace(" ,", ",").strip(", ")


def passages(fit: CrossFit, k: int, whole_sentences: bool) -> pd.DataFrame:
    """The `k` that move their row's predicted outcome the most."""
    study, repeat, parts = fit.study, fit.repeats[0], []
    corpus, all_documents = study.corpus, study.sample.covariates.documents
    nothing = pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)
    if corpus is None:
        return nothing
    for fold, trained in enumerate(repeat.trained):
        rows = np.flatnonzero(repeat.folds == fold)
        if (found := read_spans(trained.model, corpus, all_documents[rows])) is not None:
            spans, owners = corpus.spans.of(all_documents[rows])
            spanned = {"row": rows[owners], "span": spans, "gate": found[0], "effect": found[1]}
            parts.append(pd.DataFrame(spanned))
    if not parts:
        return nothing
    table, starts = pd.concat(parts), corpus.spans.first_tokens
    table["start"], table["end"] = (
        starts[table.span],
        np.r_[starts, len(corpus.ids)][table.span + 1],
    )
    stops = np.flatnonzero((corpus.ids < FIRST_WORD) & (corpus.ids != PAUSE))
    part = np.searchsorted(stops, table.start) if whole_sentences else table.span
    table = table.groupby(["row", part]).agg(
        {"start": "min", "end": "max", "gate": "max", "effect": "sum"}
    )
    table = table.sort_values("effect", key=abs, ascending=False).drop_duplicates("start").head(k)
    columns = {
        "row": study.index.to_flat_index()[table.index.get_level_values(0)],
        "text": [_text(corpus, *ends) for ends in zip(table.start, table.end, strict=True)],
        "gate": table.gate.to_numpy(),
        "effect": table.effect.to_numpy(),
    }
    return pd.DataFrame(columns)


def span_shades(fit: CrossFit, corpus: Corpus) -> Array:
    """For each token of a corpus of one document: its span's part, up to a fully important 1."""
    readings = [read_spans(model, corpus, np.zeros(1, int)) for model in fit.models]
    if not (effects := [reading[1] for reading in readings if reading is not None]):
        return np.zeros(len(corpus.ids))
    spread = fit.predictions.contributions["document"].std() + 1e-12
    span_of = np.searchsorted(corpus.spans.first_tokens, np.arange(len(corpus.ids)), "right") - 1
    return np.minimum(np.abs(np.mean(effects, axis=0)) / spread, 1)[span_of] * (
        corpus.ids >= FIRST_WORD
    )
