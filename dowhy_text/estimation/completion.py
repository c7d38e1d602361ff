"""Give every row an outcome, by the models of the fold that held it out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from dowhy_text.arrays import Array
from dowhy_text.channels.base import Finding
from dowhy_text.inputs.incomplete import Incomplete
from dowhy_text.inputs.sample import Sample


class Completed(NamedTuple):
    values: Array  # a doubly robust stand-in for each row's outcome
    unseen: Array  # as in `Incomplete`


class Completion(Protocol):
    """One fold's models of the outcome, and of its being seen."""

    @property
    def findings(self) -> list[Finding]:
        """What in the text predicts being seen."""

    def complete(self, sample: Sample) -> Completed: ...


def held_out_mean(
    sample: Sample, parts: Sequence[tuple[Array, Callable[[Sample], Sequence[Array]]]]
) -> list[Array]:
    """Each part is some rows, and what a fold that held them out computes for them. This gives
    those arrays in row order, averaged over the repeats."""
    totals: list[Array] = []
    for rows, compute in parts:
        found = compute(sample.take(rows))
        totals = totals or [np.zeros((len(sample), *own.shape[1:]), own.dtype) for own in found]
        for total, own in zip(totals, found, strict=True):
            total[rows] += own
    n_repeats = sum(len(rows) for rows, _ in parts) // len(sample)
    return [total / n_repeats for total in totals]


def completed(sample: Sample, parts: Sequence[tuple[Array, Completion]]) -> Sample:
    assert isinstance(sample.outcome, Incomplete)
    values, unseen = held_out_mean(sample, [(rows, own.complete) for rows, own in parts])
    return replace(sample, outcome=replace(sample.outcome, values=values, unseen=unseen))
