"""A second scenario of each kind in `traps`, on other text, written after the design was fixed."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.scenarios import World, corpus

N = 2400
BEFUNDE = ["Übelkeit", "Schwindel", "Atemnot", "Husten", "Fieber", "Ödeme", "Juckreiz", "Durchfall"]
FAULTS = ["buzzing", "rattling", "warping", "peeling", "crackling", "wobbling"]


def english():
    return corpus("reviews", N).text.fillna("").str.split().str[:35].str.join(" ") + ". "


def german():
    sentences = corpus("german_news", 1028).text.str.split(". ", regex=False).explode()
    return sentences[sentences.str.len().between(60, 250)][:N].reset_index(drop=True) + ". "


def confounded(level, **covariates):
    level = np.asarray(level, float)
    level = (level - level.mean()) / level.std()
    frame = pd.DataFrame({"text": english(), **covariates})
    return World(frame, expit(0.1 - 0.8 * level.clip(-2.5, 2.5)), 0.8 * level, 0.8 * level + 0.5)


def written(write, names, start=english, asked=1.0):
    """Each note mentions a share `asked` of the findings. The first two confound."""
    rng = np.random.default_rng(21)
    has, named = rng.random((2, N, len(names))) < [[[0.35]], [[asked]]]
    facts = [
        [(names[i], row[i]) for i in rng.permutation(len(names)) if said[i]]
        for row, said in zip(has, named, strict=True)
    ]
    level = (has & named)[:, :2] @ [1, 0.6]
    return confounded(level, text=start() + [write(own, rng) for own in facts])


def listed(template):
    def write(facts, _):
        yes, no = (", ".join(name for name, has in facts if has == side) for side in (1, 0))
        return template.format(yes=yes, no=no)

    return write


def each(yes, no, between):
    return lambda facts, rng: between.join(
        rng.choice(yes if has else no).format(name) for name, has in facts
    )


def german_denials():
    return written(listed("Verneint werden {no}. Sie klagt über {yes}."), BEFUNDE, german, 0.8)


def answers_after():
    yes, no = ["{} confirmed.", "Noticed {}."], ["{} was ruled out.", "{} unlikely.", "{}? Nope."]
    return written(each(yes, no, " "), FAULTS, asked=0.6)


def ticks_and_faces():
    return written(each(["{} ✓", "{} :("], ["{} ✗", "{} :)"], " / "), FAULTS)


def whose_fault():
    return written(listed("\nMY UNIT\n{yes}\n\nOTHER BUYERS\n{no}"), FAULTS, asked=0.7)


def garbled_german():
    no = ["Patientin hat keine {}.", "Zeigt kein&nbsp;{}.", "{} lÃ¤sst sich ausschlieÃŸen."]
    return written(each(["Patientin hat {}.", "Zeigt {}."], no, " "), BEFUNDE, german, 0.7)


def prices():
    rng = np.random.default_rng(22)
    price, weeks = rng.lognormal(6, 1, N).round(2), rng.integers(1, 40, N)
    forms = ["Paid ${0:,.2f} and waited {1} weeks.", "After {1} weeks; cost was {0:,.0f} dollars."]
    endings = [rng.choice(forms).format(*own) for own in zip(price, weeks, strict=True)]
    return confounded((price > 700) + np.log(price) / 3, text=english() + endings)


def canned_tickets():
    rng = np.random.default_rng(23)
    texts = corpus("banking77", 150).text.to_numpy()
    code = rng.choice(150, N, p=(chance := 1 / (np.arange(150) + 8)) / chance.sum())
    return confounded(rng.normal(size=150)[code], text=texts[code])


def _escalated(share, strength):
    flag = np.random.default_rng(24).random(N) < share
    text = (english() + np.where(flag, "Escalated to a manager.", "")).to_frame("text")
    return text, expit(strength * (flag - 0.45)), flag


def noisy_refunds():
    text, propensity, flag = _escalated(0.25, 3.6)
    mean = 1 + 0.8 * flag
    return World(text, propensity, mean, mean, noise=lambda rng, m: m * rng.gamma(0.08, 12.5, N))


def rare_lawsuits():
    text, propensity, flag = _escalated(0.4, 4.2)
    return World(text, propensity, 0.01 + 0.02 * flag, 0.01 + 0.02 * flag, binary=True)


def almost_a_rule():
    text, propensity, flag = _escalated(0.5, 6.5)
    return World(text, propensity, 0.2 * flag, 0.2 * flag + 1)


def risk_points():
    rng = np.random.default_rng(25)
    age, urea, smoker = rng.integers(30, 95, N), rng.gamma(4, 1.6, N).round(1), rng.random(N) < 0.3
    cheap = english().str.contains("price|cheap|money", case=False).to_numpy()
    level = ((age >= 65) * 1 + (urea > 7) + smoker >= 2) + 1.0 * (cheap & smoker & (age < 50))
    return confounded(level, age=age, urea=urea, smoker=smoker)


def weekends_and_nights():
    hours = np.random.default_rng(26).integers(0, 3 * 365 * 24, N)
    times = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h"))
    level = 1.0 * (times.dt.weekday >= 5) + (times.dt.hour < 7) + times.dt.month.isin([12, 1])
    return confounded(level, opened=times)


def clinic_numbers():
    rng = np.random.default_rng(27)
    clinic = rng.choice(70, N, p=(chance := 1 / (np.arange(70) + 10)) / chance.sum())
    return confounded(rng.normal(size=70)[clinic], clinic=rng.integers(1e4, 1e5, 70)[clinic])


def unknown_as_minus_999():
    rng = np.random.default_rng(28)
    level, unknown = rng.normal(size=N), rng.random(N) < 0.04
    return confounded(level * ~unknown, score=np.where(unknown, -999, (5 + level).round(2)))


SECOND_TRAPS = {
    build.__name__: cache(build)
    for build in (
        german_denials,
        answers_after,
        ticks_and_faces,
        whose_fault,
        garbled_german,
        prices,
        canned_tickets,
        noisy_refunds,
        rare_lawsuits,
        almost_a_rule,
        risk_points,
        weekends_and_nights,
        clinic_numbers,
        unknown_as_minus_999,
    )
}
