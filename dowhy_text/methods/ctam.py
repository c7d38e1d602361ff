"""CTAM: its options, and its recipe."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dowhy_text.estimation.matching import Matching, PlainMatching
from dowhy_text.estimation.nuisances import Choices, Nuisances
from dowhy_text.estimation.scoring import Scorer
from dowhy_text.inputs.sample import Sample
from dowhy_text.methods.base import Method
from dowhy_text.methods.pipeline import train_pipeline
from dowhy_text.options import check_integer, check_number


@dataclass(kw_only=True, eq=False, repr=False)
class CTAM(Method):
    """Conditional treatment-adversarial matching (Yao et al., 2019): represent, then match.

    In DoWhy, these keywords go in `method_params`. Elsewhere, pass an instance.

    Parameters
    ----------
    text, encoder, include, exclude, learner, contextual, fine_tune, cache_dir, device, random_state
        As for `CATR`.
    validated, validation_probability, embeddings, propensity
        As for `CATR`. With `propensity`, the default score is "aipw", and not the matches'.
    preset : None or "paper"
        "paper" uses mean word vectors and one neighbour, without regression adjustment.
    n_neighbors : int, optional
        Matches for each row in each arm. None grows it with the data, or is 1 under the preset.
    caliper : float, optional
        Leave out rows with no match this close, in the units of `matches.pairs().distance`.
    adversary_weight, distance_weight : float, default 1 and 0.1
        The weights of the discriminator's loss and of the group-distance loss.

    Examples
    --------
    >>> CTAM(text="note", n_neighbors=3)
    CTAM(n_neighbors=3, text='note')
    """

    n_neighbors: int | None = None
    caliper: float | None = None
    adversary_weight: float = 1.0
    distance_weight: float = 0.1

    def validate(self) -> None:
        if self.n_neighbors is not None:
            check_integer("n_neighbors", self.n_neighbors, 1)
        if self.caliper is not None:
            check_number("caliper", self.caliper, positive=True)
        check_number("adversary_weight", self.adversary_weight)
        check_number("distance_weight", self.distance_weight)
        super().validate()

    def scorers(self) -> dict[str, Scorer]:
        shared: dict[str, Any] = {"caliper": self.caliper, "seed": self.random_state}
        matching: Scorer = partial(Matching, count=self.n_neighbors, **shared)
        if self.preset == "paper":  # only enough blur to break ties
            matching = partial(PlainMatching, count=self.n_neighbors or 1, blur=1e-6, **shared)
        if self.propensity is not None:  # matches would ignore it
            return super().scorers() | {"matching": matching}
        return {"matching": matching} | super().scorers()

    def _train(
        self, sample: Sample, device: Any, rng: np.random.Generator
    ) -> tuple[Nuisances, Choices]:
        from dowhy_text.methods.ctam_network import Game
        from dowhy_text.methods.ctam_space import train_matching_space

        base, choices, off = None, Choices(whole_document=True), self._switched_off
        if self.preset is None:
            settings = replace(self.settings(), table_has_instruments=True)
            base, choices = train_pipeline(sample, settings, device, rng)
        game = Game(self.adversary_weight, self.distance_weight, played="representation" not in off)
        return train_matching_space(sample, base, game, device, rng), choices
