"""Other corpora and harder designs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.meaning import MEANING
from benchmarks.scenarios import World, corpus, mentions


def _reviews(rows=4000):
    text = corpus("reviews", rows).text.fillna("")
    novice = mentions(text, "beginner|beginners|student|learning|daughter|son")
    return text.to_frame("text"), novice, mentions(text, "noise|noisy|hum|buzz|hiss")


def _review_world(rows=4000, level=-0.6):
    text, novice, noisy = _reviews(rows)
    mu0 = 3 * novice - 2 * noisy
    return World(text, expit(level + 1.8 * novice - 1.0 * noisy), mu0, mu0 + 1 + noisy)


def review_words():
    return _review_world()


def rows_500():
    return _review_world(rows=500)


def treated_10_percent():
    return _review_world(level=-2.35)


def skewed_outcome():
    text, novice, noisy = _reviews()
    mu0 = np.exp(1.2 * novice + 0.7 * noisy)
    return World(
        text,
        expit(-0.6 + 1.8 * novice + noisy),
        mu0,
        1.5 * mu0,
        noise=lambda rng, mean: mean * rng.lognormal(-0.32, 0.8, len(mean)),
    )


def no_confounding():
    text, novice, _ = _reviews()
    return World(text, np.full(len(text), 0.4), 0 * novice, 0 * novice + 1)


def wordy_reviews():
    """How much someone writes confounds, whatever they say."""
    text = _reviews(2000)[0]
    level = np.log1p(text.text.str.split().str.len().to_numpy())
    level = (level - level.mean()) / level.std()
    return World(text, expit(level.clip(-2, 2)), level, level + 1)


def author_style():
    """What is said of the food confounds. How formally it is said sways only the treatment."""
    formal = [
        "indeed",
        "moreover",
        "furthermore",
        "hence",
        "notably",
        "albeit",
        "evidently",
        "thereafter",
    ]
    casual = ["lol", "yeah", "kinda", "dude", "omg", "tbh", "gonna", "haha"]
    world, rng = MEANING["food_opinion"](), np.random.default_rng(13)
    style = rng.random(len(world.mu0))
    words = [
        [rng.choice(formal if rng.random() < own else casual) for _ in range(4)] for own in style
    ]
    text = [
        f"{a}, {b}, {own} {c}, {d}"
        for own, (a, b, c, d) in zip(world.covariates.text, words, strict=True)
    ]
    propensity = expit(logit(world.propensity) + 4 * (style - 0.5))
    return replace(world, covariates=pd.DataFrame({"text": text}), propensity=propensity)


def _named(names, rng, share):
    """A product review that may end by naming one of many things."""
    text = _reviews(2000)[0].text.str.split().str[:40].str.join(" ") + ". "
    return text, rng.choice(names, len(text)), rng.random(len(text)) < share


def _flagged(text, flag):
    return World(text.to_frame("text"), expit(2.0 * flag - 0.8), 3.0 * flag, 3.0 * flag + 1)


def rare_names_in_settings():
    """One concept under 40 names, which count only under one heading, among harmless ones."""
    rng = np.random.default_rng(14)
    stems = ["".join(own) for own in rng.choice(list("aeioubcdlmnrst"), (240, 5))]
    text, name, named = _named([stem + "itis" for stem in stems[:40]], rng, 0.5)
    own = rng.random(len(text)) < 0.5
    mine, theirs = (
        pd.Series(np.where(named & side, name, rng.choice(stems[40:], len(text))))
        for side in (own, ~own)
    )
    return _flagged(text + "\nMy own: " + mine + ".\nRelatives: " + theirs + ".", named & own)


def rare_kindred_words():
    """Sixty countries confound, most of them named only a few times."""
    countries = """france germany italy spain portugal belgium austria poland sweden norway denmark
    hungary romania greece russia finland bulgaria switzerland netherlands ukraine croatia serbia
    slovakia slovenia estonia latvia lithuania iceland ireland albania turkey egypt morocco algeria
    tunisia kenya nigeria ghana ethiopia uganda brazil argentina chile peru colombia venezuela
    ecuador bolivia uruguay paraguay thailand vietnam indonesia malaysia pakistan bangladesh nepal
    iran iraq syria"""
    rng, names = np.random.default_rng(15), countries.split()
    text, _, flag = _named(names, rng, 0.2)
    name = rng.choice(names, len(text), p=(chance := 1 / np.arange(3, 63)) / chance.sum())
    return _flagged(text + np.where(flag, name, ""), flag)


def word_times_age():
    """A word raises the outcome in the old, and lowers it in the young."""
    text = _reviews(2000)[0]
    age = np.random.default_rng(16).integers(30, 95, len(text))
    level = mentions(text.text, "strings") * (age - 62) / 19
    return World(text.assign(age=age), expit(1.2 * level), 2 * level, 2 * level + 1)


def exponential_surface():
    """As in IHDP: the controls' outcome is exponential in a sum of columns."""
    x = np.random.default_rng(17).normal(size=(800, 8))
    index, table = x.sum(axis=1) / 4, pd.DataFrame(x).add_prefix("x")
    return World(table, expit(index), 3 * np.exp(index), 2 * index + 6)


def two_of_four():
    """A rule on the table: any two of four signs."""
    x = np.random.default_rng(18).normal(size=(3000, 4))
    flag = 1.0 * ((x > 0.4).sum(axis=1) >= 2)
    return World(pd.DataFrame(x).add_prefix("x"), expit(2 * flag - 1), 3 * flag, 3 * flag + 1)


def wild_costs():
    """Noise multiplies the outcome, and the words that raise it barely sway the treatment."""
    text, novice, noisy = _reviews()
    mu0 = np.exp(1.2 * novice + 0.9 * noisy)
    return World(
        text,
        expit(-0.2 + 0.5 * novice + 0.4 * noisy),
        mu0,
        1.5 * mu0,
        noise=lambda rng, mean: mean * rng.lognormal(-0.98, 1.4, len(mean)),
    )


def german_words():
    text = corpus("german_news", 1028).text
    crime, money = (
        mentions(text, r"Polizei\w*|Gericht|Staatsanwalt\w*"),
        mentions(text, "Euro|Dollar"),
    )
    mu0 = 2.5 * crime + 1.5 * money
    return World(text.to_frame("text"), expit(-0.8 + 1.6 * crime + money), mu0, mu0 + 1)


def _lda_world(name, rows, n_topics, **vocabulary):
    text = corpus(name, rows).text.fillna("")
    counts = CountVectorizer(min_df=5, **vocabulary).fit_transform(text)
    shares = LatentDirichletAllocation(n_topics, random_state=11).fit_transform(counts)
    score = shares @ np.random.default_rng(12).normal(size=n_topics)
    score = (score - score.mean()) / score.std()
    return World(text.to_frame("text"), expit(1.5 * np.tanh(score)), 1.5 * score, 1.5 * score + 1)


def lda_reviews():
    return _lda_world("reviews", 4000, 15, stop_words="english")


def lda_german():
    return _lda_world("german_news", 1028, 10, max_df=0.3)


FURTHER = {
    build.__name__: cache(build)
    for build in (
        review_words,
        german_words,
        rows_500,
        treated_10_percent,
        skewed_outcome,
        no_confounding,
        wordy_reviews,
        author_style,
        rare_names_in_settings,
        rare_kindred_words,
        word_times_age,
        exponential_surface,
        two_of_four,
        wild_costs,
        lda_reviews,
        lda_german,
    )
}
