"""What every channel provides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

from dowhy_text.arrays import Array
from dowhy_text.channels.design_matrix import DesignMatrix
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.text.corpus import Corpus


@dataclass(frozen=True)
class Finding:
    """Something in the text that one fold adjusted for."""

    key: str  # as the corpus knows it
    channel: str
    gate: float
    importance: float  # the spread that it puts into the outcome, in the outcome's SDs


class Channel:
    """A subclass is a frozen, `stored` dataclass. It is fitted in each fold.

    Work that needs neither treatment nor outcome goes through `Corpus.once`, so that it is shared.
    """

    name: ClassVar[str]
    source: ClassVar[str]  # its row in `rationale.channels`
    diffuse: ClassVar[bool] = False  # it learns only part of a signal, and the rest is extrapolated

    @classmethod
    def prepare(cls, corpus: Corpus) -> None:
        """Do the shared work now, so that copies of the corpus sent to workers have it."""

    @classmethod
    def fit(cls, sample: Sample) -> Self | None:
        """None if the channel has nothing to offer for this sample."""
        raise NotImplementedError

    def transform(self, covariates: Covariates) -> DesignMatrix:
        raise NotImplementedError

    def keeping(self, names: Collection[str]) -> Self:
        """The channel without the state of columns other than these, which went unused."""
        return self

    def describe(self, sample: Sample, part: Callable[[str], Array]) -> list[Finding]:
        """For the rationale. `part` is what a column and its curves add to each row's outcome."""
        return []


def design_matrix(channels: Iterable[Channel], covariates: Covariates) -> DesignMatrix:
    design = DesignMatrix(len(covariates))
    for channel in channels:
        design |= channel.transform(covariates)
    return design
