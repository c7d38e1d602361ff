"""The stages of one fold's training: channels, selection, learners, and then refinements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import delayed

from dowhy_text.channels.base import Channel, design_matrix
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.channels.offered import CHANNELS
from dowhy_text.channels.phrases import Phrases
from dowhy_text.channels.spans import SCORE
from dowhy_text.inputs.sample import Sample
from dowhy_text.learners.base import Attempt, Target
from dowhy_text.learners.blend import combine
from dowhy_text.learners.flexible import inner_folds
from dowhy_text.learners.offered import LEARNERS
from dowhy_text.learners.set_aside import SetAside, fit_set_aside
from dowhy_text.learners.stack import FROM_WORDS, stacked
from dowhy_text.learners.user import user_fits
from dowhy_text.parallel import side_by_side
from dowhy_text.selection.search import Search
from dowhy_text.selection.select import Selection, select
from dowhy_text.text.corpus import Corpus
from dowhy_text.threads import one_blas_thread


@dataclass(frozen=True)
class Settings:
    off: frozenset[str]  # the names of channels, steps of selection and later stages to leave out
    reads: bool = False  # with the encoder
    fine_tune: bool = False
    learner: Any = None  # the user's
    hsic_weight: float = 1.0
    sparsity_weight: float = 1.0
    token_budget: float | None = None
    table_has_instruments: bool = False

    def uses(self, stage: str) -> bool:
        unavailable = {"topics"} if self.reads else {"meaning", "span gates"}
        return stage not in self.off | unavailable

    @property
    def channels(self) -> list[type[Channel]]:
        return [kind for kind in CHANNELS if self.uses(kind.name)]


@dataclass(frozen=True)
class Progress:
    """What the stages so far have made. A refinement takes one, and returns another."""

    selection: Selection
    channels: list[Channel]
    design: DesignMatrix
    outcome: Attempt
    set_aside: SetAside | None = None


def prepare_channels(corpus: Corpus, settings: Settings) -> None:
    kinds: list[type[Channel]] = [Phrases, *reversed(settings.channels)]  # the slowest first
    with one_blas_thread():
        if corpus.is_large:  # the index then keeps every thread busy by itself
            Phrases.prepare(corpus)
        side_by_side([delayed(kind.prepare)(corpus) for kind in kinds])


def select_columns(
    sample: Sample, settings: Settings, device: Any, rng: np.random.Generator
) -> tuple[Selection, list[Channel]]:
    def gate(search: Search, names: list[str]) -> Phrases:
        from dowhy_text.selection.selector import train_selector

        weights = settings.hsic_weight, settings.sparsity_weight
        return train_selector(search, names, *weights, device, rng)

    channels = [channel for kind in settings.channels if (channel := kind.fit(sample))]
    design = design_matrix(channels, sample.covariates)
    selection = select(sample, design, gate, settings.table_has_instruments, settings.off)
    return selection, channels + ([] if selection.phrases is None else [selection.phrases])


def learn(target: Target, selection: Selection, settings: Settings) -> Attempt:
    fits = [kind.fit for kind in LEARNERS if kind.target == target and settings.uses(kind.name)]
    return combine(fits + user_fits(settings.learner, target), selection, target)


def _read_spans(
    so_far: Progress, settings: Settings, device: Any, rng: np.random.Generator
) -> Progress:
    """Train the span selector on all of the outcome that the table and the arms leave."""
    from dowhy_text.neural.objective import Penalties
    from dowhy_text.selection.span_selector import train_span_gates

    design, sample = so_far.design, so_far.selection.model.sample
    residual = sample.residual(so_far.outcome.predictor.predict(design.silenced(FROM_WORDS)))
    penalties = Penalties(settings.hsic_weight, settings.sparsity_weight, settings.token_budget)
    folds = [held_out for _, held_out in inner_folds(sample)]
    gates, scores = train_span_gates(
        sample, residual, folds, penalties, settings.fine_tune, device, rng
    )
    column = Column(np.nan_to_num(scores), gates.name, Role.PASSED)
    return replace(
        so_far,
        channels=[*so_far.channels, gates],
        design=design | DesignMatrix(len(sample), {SCORE: column}),
        outcome=stacked(so_far.outcome, design, sample, scores),
    )


def _allow_for_instruments(so_far: Progress, *_: object) -> Progress:
    selection, sample, channels = so_far.selection, so_far.selection.model.sample, so_far.channels
    if not selection.instruments:
        return so_far
    design = selection.with_instruments.design | so_far.design
    if (phrases := selection.instrument_phrases) is not None:
        channels, design = [*channels, phrases], design | phrases.transform(sample.covariates)
    residual = sample.residual(so_far.outcome.predictor.predict(design))
    set_aside = fit_set_aside(selection, design, residual)
    return replace(so_far, channels=channels, design=design, set_aside=set_aside)


REFINEMENTS: dict[str, Callable[..., Progress]] = {
    "span gates": _read_spans,
    "instruments": _allow_for_instruments,
}
