"""Studies where what a text means confounds, and no list of words would capture it.

The confounder is a label that came with the document: a rating, a subject, a symptom. The estimator
sees only the text. No reader recovers every label, so compare the error with the peers' and with
the unadjusted one (`bias left`), not with the oracle's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.scenarios import Floats, World, corpus, indexed_subject


def driven_by(text: pd.Series, level: Floats | pd.Series, varies: bool = True) -> World:
    """`level` raises both the odds of treatment and the outcome."""
    level = np.asarray(level, float)
    level = (level - level.mean()) / level.std()
    mu0 = 1.2 * level
    propensity = expit(-0.2 + np.clip(level, -2, 2))
    covariates = text.reset_index(drop=True).to_frame("text")
    return World(covariates, propensity, mu0, mu0 + 1 + 0.3 * varies * level)


def random_levels(labels: pd.Series, seed: int) -> Floats:
    codes, names = pd.factorize(labels, sort=True)
    return np.random.default_rng(seed).normal(size=len(names))[codes]


def news_topic() -> World:
    table = corpus("ag_news", 4000)
    levels = {"World": 1.0, "Sports": -1.0, "Business": 0.3, "Sci/Tech": -0.3}
    return driven_by(table.text, table.topic.map(levels))


def bank_intent() -> World:
    """Ten-word messages, and 77 intents that each have their own level."""
    table = corpus("banking77", 4000)
    return driven_by(table.text, random_levels(table.intent, 5))


def food_opinion() -> World:
    """Only what is said of the food confounds; opinions of the service and the room do not."""
    table = corpus("cebab", 15090)
    table = table[table.food.isin(["Positive", "Negative", "unknown"])].drop_duplicates(
        "original_id"
    )
    return driven_by(table.text, table.food.map({"Positive": 1, "Negative": -1, "unknown": 0}))


def side_effects() -> World:
    """How bad the patient rated a drug's side effects, from a review that also covers much else."""
    table = corpus("druglib_reviews", 3000)
    grades = ["No", "Mild", "Moderate", "Severe", "Extremely"]
    return driven_by(table.text, table.side_effects.str.split().str[0].map(grades.index))


def symptoms() -> World:
    """SimSUM's own causal model of antibiotics and days at home. Symptoms are only in the note."""
    table = corpus("simsum", 2000)
    covariates = table[["text", "policy", "self_empl", "asthma", "smoking", "COPD", "season"]]
    return World(covariates, *(table[name].to_numpy() for name in ("propensity", "mu0", "mu1")))


def age_in_text() -> World:
    """A number in the text confounds: "a 67-year-old man"."""
    text = corpus("case_reports", 9774).text
    age = text.str.extract(r"(?i)\b(\d{1,2})[- ]years?[- ]old")[0].astype(float).dropna()[:3000]
    return driven_by(text[age.index], age)


MEANING: dict[str, Callable[[], World]] = {
    build.__name__: cache(build)
    for build in (
        news_topic,
        bank_intent,
        food_opinion,
        side_effects,
        indexed_subject,
        symptoms,
        age_in_text,
    )
}


def ratings() -> World:
    table = corpus("reviews", 4000)
    return driven_by(table.text.fillna(""), table.rating)


def sections() -> World:
    table = corpus("german_news", 1028)
    return driven_by(table.text, random_levels(table.label, 6))


def specialties() -> World:
    table = corpus("clinical_notes", 2357)
    return driven_by(table.text, random_levels(table.specialties, 7))


def _rivals_design(text: pd.Series, subject: pd.Series) -> World:
    """That of Zhong, Keith and Field (2026), with whether a document is on a subject as U."""
    u = subject.to_numpy(float)
    return World(
        text.to_frame("text"),
        expit(2 * u),
        0.5 * u,
        0.5 * u + 2,
        noise=lambda rng, mean: rng.normal(mean, 0.3),
    )


def business_news() -> World:
    table = corpus("ag_news", 4000)
    return _rivals_design(table.text, table.topic == "Business")


def commonest_disease() -> World:
    table = corpus("abstracts", 4000)
    return _rivals_design(table.text, table.label == table.label.mode()[0])


ONE_SUBJECT = {build.__name__: cache(build) for build in (business_news, commonest_disease)}
OTHER_LABELS = {build.__name__: cache(build) for build in (ratings, sections, specialties)}
