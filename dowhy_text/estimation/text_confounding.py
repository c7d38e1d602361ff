"""What the text may still hold of one treatment and one outcome, beyond some fixed columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from joblib import delayed
from scipy.special import expit

from dowhy_text.arrays import Array
from dowhy_text.estimation.likeness import Likeness
from dowhy_text.parallel import side_by_side
from dowhy_text.stats.regression import beyond
from dowhy_text.stats.slope_posterior import SlopePosterior, settled_posterior
from dowhy_text.stats.spectrum import Kernel, spectra_of

# Where a treatment follows a trait that the words only hint at, such as an opinion, the trend finds
# about half of the bias. Where it follows the words themselves, the trend goes a little too far.
STRETCH_FOR_WORDING, STRETCH_FOR_MEANING = 0.85, 2.0
# The more of the treatment's signal only meaning explains, the fainter the hints, and the further
# the trend falls short: on opinions it finds a quarter. That advantage is in nats for each row's
# worth of signal, with some rows added so that a faint signal shows none by chance.
STRETCH_FOR_OPINION, FULL_ADVANTAGE, PRIOR_ROWS = 4.0, 0.2, 150
# Where wording explains this much of the outcome, the trait is plainly said, and the advantage only
# shows how well the selector has learned it. So it fades out between these shares.
PLAINLY_SAID = (0.4, 0.6)
MEANING_IF_UNREAD = 0.5  # the chance of the first, if the encoder has not been run to tell
CLEAR_NATS = 4.0  # the evidence between two kernels varies by about this with the random columns
UNCHECKED = 0.5  # of the extrapolation: its SD for being one, so its 95% range starts at nothing
DECISIVE_NATS = 5.0  # odds of 150 to 1
# The encoder runs if the two signals, were they one and unadjusted, would bias the effect by this
# many standard errors. About half of the simulated studies pass it.
WORTH_READING = 1.5


def _mixture(first: SlopePosterior, second: SlopePosterior, chance: float) -> SlopePosterior:
    """`chance` is that of the second."""
    gap = second.slope - first.slope
    variance = (1 - chance) * first.extra_sd**2 + chance * second.extra_sd**2
    return replace(
        first,
        regression=first.regression + chance * (second.regression - first.regression),
        influence=first.influence + chance * (second.influence - first.influence),
        extrapolation=first.extrapolation + chance * (second.extrapolation - first.extrapolation),
        extra_sd=float(np.sqrt(variance + chance * (1 - chance) * gap**2)),
    )


@dataclass(frozen=True)
class TextConfounding:
    likeness: Likeness
    fixed: Array  # orthonormal columns
    treatment: Array
    outcome: Array

    def _posterior(self, kernel: Kernel | None) -> SlopePosterior | None:
        given = np.column_stack([self.treatment, self.outcome])
        columns = beyond(self.fixed, given)
        # With nothing left of either, there is no slope to find.
        left = np.linalg.svd(columns / (np.linalg.norm(given, axis=0) + 1e-300), compute_uv=False)
        if kernel is None or left.min() < 1e-7:
            return None
        return settled_posterior(spectra_of(kernel, self.fixed, columns))

    @cached_property
    def by_topics(self) -> SlopePosterior | None:
        return self._posterior(self.likeness.topics)

    @cached_property
    def by_mostly_topics(self) -> SlopePosterior | None:
        return self._posterior(self.likeness.mostly_topics)

    @cached_property
    def by_wording(self) -> SlopePosterior | None:
        return self._posterior(self.likeness.wording)

    @cached_property
    def by_meaning(self) -> SlopePosterior | None:
        return self._posterior(self.likeness.meaning)

    def _chance_that_topics_suffice(self, margin: float = 0.0) -> float:
        """They must fit better than the wording, by a `margin` of nats. A strong label is mostly
        topics too, so a little wording beside them must also not fit decisively better."""
        topics, wording = self.by_topics, self.by_wording
        if topics is None or wording is None:
            return 0.0
        with_words = self.by_mostly_topics or wording
        against = wording.evidence + margin, with_words.evidence - DECISIVE_NATS
        return float(expit(topics.evidence - max(against)))

    def _stretched(self, slope: SlopePosterior, hintedness: float) -> SlopePosterior:
        """Allow for the last of the trend, which only identical documents can check.

        `hintedness` runs from 0 for wording, through 1 for meaning, to 2 for an opinion.
        """
        unchecked = self.likeness.unique_share
        stretches = STRETCH_FOR_WORDING, STRETCH_FOR_MEANING, STRETCH_FOR_OPINION
        if_unique = np.interp(hintedness, (0, 1, 2), stretches)
        stretch = float(1 + unchecked * (if_unique - 1))
        extra_sd = stretch * np.hypot(slope.extra_sd, unchecked * UNCHECKED * slope.extrapolation)
        return replace(slope, extrapolation=stretch * slope.extrapolation, extra_sd=float(extra_sd))

    def _with_meaning(
        self, by_meaning: SlopePosterior, by_wording: SlopePosterior
    ) -> SlopePosterior:
        nats = by_meaning.treatment_evidence - by_wording.treatment_evidence
        advantage = nats / (len(self.treatment) * by_meaning.treatment_share + PRIOR_ROWS)
        faintness = np.interp(by_wording.outcome_share, PLAINLY_SAID, (1, 0))
        opinion = faintness * np.clip(advantage / FULL_ADVANTAGE, 0, 1)
        hintedness = expit(nats / CLEAR_NATS) + opinion if self.likeness.has_words else 1.0
        hinted = self._stretched(by_meaning, hintedness)
        # The user's vectors may hold the confounder itself, and then nothing else fits better.
        if (by_vectors := self._posterior(self.likeness.users_vectors)) is None:
            return hinted
        suffice = expit(by_vectors.evidence - max(by_meaning.evidence, by_wording.evidence))
        return _mixture(hinted, self._stretched(by_vectors, hintedness=0), float(suffice))

    def slope(self) -> SlopePosterior | None:
        """Of the outcome on the treatment, between identical documents. None if all are alike."""
        needed = ["by_meaning"] if self.likeness.meaning else ["by_mostly_topics", "by_topics"]
        if self.likeness.n_blocks == 1:  # or else the blocks keep the threads busy
            side_by_side([delayed(getattr)(self, name) for name in ["by_wording", *needed]])
        if (by_wording := self.by_wording) is None:
            return None
        if (by_meaning := self.by_meaning) is not None:
            return self._with_meaning(by_meaning, by_wording)
        unread = self._stretched(by_wording, MEANING_IF_UNREAD)
        if self.by_topics is None:
            return unread
        by_topics = self._stretched(self.by_topics, hintedness=0)
        return _mixture(unread, by_topics, self._chance_that_topics_suffice())

    def is_worth_reading(self, for_prediction: bool = False) -> bool:
        """With the encoder. `for_prediction` judges by the outcome alone."""
        if (found := self.by_wording) is None:
            return False
        other_share = found.outcome_share if for_prediction else found.treatment_share
        if np.sqrt(found.outcome_share * other_share * len(self.outcome)) < WORTH_READING:
            return False
        return self._chance_that_topics_suffice(margin=DECISIVE_NATS) < 0.5
