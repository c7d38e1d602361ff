"""Whether the data plainly contradict a chance of treatment that the user gave."""

from __future__ import annotations

import numpy as np
from scipy.stats import norm

from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.stats.scores import standard_error

CHANCE = 1e-4  # of refusing a true trial, over all the comparisons


def check_known_propensity(fit: CrossFit) -> None:
    """In a trial, nothing known beforehand predicts who is treated more often than stated."""
    sample, arms = fit.study.sample, fit.study.arms
    if (known := sample.known.propensity) is None:
        return
    prognosis = fit.predictions.outcome.mean(axis=1)
    for arm, (treated, chance) in enumerate(zip(sample.indicators.T, known.T, strict=True)):
        learned = fit.repeats[0].learned_propensity[:, arm]
        counts = f"{treated.sum():,.0f} rows, where {chance.sum():,.0f} were to be expected"
        signs = [
            (np.ones(len(sample)), f"that arm has {counts}"),
            (
                chance - chance.mean(),
                "rows with a higher chance are not in it that much more often",
            ),
            (learned - learned.mean(), "the confounders predict who is in that arm"),
            (prognosis - prognosis.mean(), "its rows differ in their expected outcome"),
        ]
        limit = norm.isf(CHANCE / (2 * len(signs) * sample.n_arms))  # two-sided, by Bonferroni
        for pattern, sign in signs:
            scores = sample.weights * (treated - chance) * pattern
            by_chance = np.sqrt((sample.weights * pattern) ** 2 @ (chance * (1 - chance)))
            observed = len(scores) * standard_error(scores - scores.mean(), fit.study.groups)
            if abs(scores.sum()) > limit * max(by_chance, observed) + 1e-6:
                raise ValueError(
                    f"The data contradict the given propensity for {arms.name!r} = "
                    f"{arms.shown[arm]}: {sign}. Check its value, and that no rows were lost after "
                    "assignment; pass groups= if whole groups were assigned. If treatment was not "
                    "drawn at random, leave propensity out."
                )
