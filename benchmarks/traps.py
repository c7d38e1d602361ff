"""Ordinary studies that invite a confident wrong answer.

In each, the confounder is fully written down, so the oracle is within reach. Every one stands for a
kind of study: other wordings, thresholds and sizes of the same kind must work too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.scenarios import DATA, Floats, Study, World, corpus, instruments

N = 2000
FINDINGS = [
    "dysuria",
    "pruritus",
    "tinnitus",
    "vertigo",
    "myalgia",
    "insomnia",
    "diplopia",
    "chills",
]
Facts = list[tuple[str, bool]]
Writer = Callable[[Facts, np.random.Generator], str]


def filler(rows: int = N) -> pd.Series:
    return corpus("case_reports", rows).text.str.split().str[:40].str.join(" ") + ". "


def confounded(covariates: dict[str, object], level: Floats) -> World:
    level = (level - level.mean()) / level.std()
    propensity = expit(-0.2 + 0.9 * np.clip(level, -2.5, 2.5))
    return World(pd.DataFrame({"text": filler(), **covariates}), propensity, level, level + 1)


# How notes are written. Every note names all the findings, and only the first one confounds.


def written(write: Writer, findings: list[str] = FINDINGS, seed: int = 0) -> World:
    rng = np.random.default_rng(seed)
    has = rng.random((N, len(findings))) < 0.4
    orders = (rng.permutation(len(findings)) for _ in has)
    endings = [
        write([(findings[i], bool(row[i])) for i in order], rng)
        for row, order in zip(has, orders, strict=True)
    ]
    return confounded({"text": filler() + endings}, has[:, 0] * 1.0)


def two_lists(yes: str, no: str) -> Writer:
    def write(facts: Facts, _: np.random.Generator) -> str:
        lists = [[name for name, holds in facts if holds == side] for side in (True, False)]
        return " ".join(
            f"{head} {', '.join(own)}." for head, own in zip((yes, no), lists, strict=True) if own
        )

    return write


def one_by_one(yes: list[str], no: list[str], between: str = " ") -> Writer:
    return lambda facts, rng: between.join(
        rng.choice(yes if holds else no).format(name) for name, holds in facts
    )


def long_denial() -> World:
    return written(two_lists("Reports", "Denies"))


def form_answers() -> World:
    return written(one_by_one(["{}: yes"], ["{}: no"], "\n"))


def plus_and_minus() -> World:
    return written(one_by_one(["{} (+)", "{}+"], ["{} (-)", "{}-"], ", "))


def family_history() -> World:
    return written(two_lists("\nPast history:", "\nFamily history:"))


def typed_carelessly() -> World:
    denials = [f"I {word} seem to get {{}}." for word in ("dont", "don&#39;t", "donâ€™t")]
    return written(one_by_one(["I do seem to get {}."], denials))


def lab_value() -> World:
    rng = np.random.default_rng(1)
    lactate, potassium = rng.lognormal(0.6, 0.5, N).round(1), rng.normal(4.2, 0.6, N).round(1)
    forms = [
        "Lactate {0}, K {1}.",
        "Potassium {1} and lactate of {0} mmol/L.",
        "K={1}; lactate: {0}",
    ]
    endings = [rng.choice(forms).format(*values) for values in zip(lactate, potassium, strict=True)]
    return confounded({"text": filler() + endings}, np.log(lactate))


def stock_complaints() -> World:
    """Eighty short texts, each typed for about 25 unrelated patients."""
    rng = np.random.default_rng(2)
    words = filler().str.lower().str.findall(r"\b[a-z]{4,}(?:itis|emia|osis|oma)\b").explode()
    names, code = words.value_counts().index[:80], rng.integers(80, size=N)
    grave = rng.random(80) < 0.4
    return confounded({"text": [f"Suspected {names[k]}" for k in code]}, grave[code] * 1.0)


# A confounder that sways the treatment strongly, and an outcome too noisy to show it.


def intubated() -> tuple[pd.DataFrame, Floats, Floats]:
    sick = np.random.default_rng(3).random(N) < 0.3
    return (
        (filler() + np.where(sick, "Intubated.", "")).to_frame("text"),
        expit(-2 + 4 * sick),
        sick,
    )


def noisy_costs() -> World:
    def bills(rng: np.random.Generator, mean: Floats) -> Floats:
        return mean * (rng.random(N) < 0.3) / 0.3 * rng.lognormal(-0.72, 1.2, N)

    covariates, propensity, sick = intubated()
    return World(covariates, propensity, 1.0 + sick, 1.0 + sick, noise=bills)


def rare_outcome() -> World:
    covariates, propensity, sick = intubated()
    return World(covariates, propensity, 0.013 + 0.022 * sick, 0.013 + 0.022 * sick, binary=True)


def almost_instruments() -> World:
    """The wards of `instruments`, which now also move the outcome a little."""
    world = instruments()
    shift = 0.15 * world.covariates.text.str.contains("Cedarhill|Dunmore").to_numpy(float)
    return replace(world, mu0=world.mu0 + shift, mu1=world.mu1 + shift, confounder_propensity=None)


# The table beside the text.


def bedside_score() -> World:
    rng = np.random.default_rng(4)
    breaths, pressure = rng.normal(20, 5, N).round(), rng.normal(115, 22, N).round()
    coma = 15 - rng.poisson(0.4, N)
    points = (breaths >= 22) * 1 + (pressure <= 100) + (coma < 15)
    return confounded({"breaths": breaths, "pressure": pressure, "coma": coma}, (points >= 2) * 1.0)


def seasons() -> World:
    day = np.random.default_rng(5).integers(0, 6 * 365, N)
    dates = pd.Timestamp("2015-01-01") + pd.to_timedelta(day, "D")
    return confounded({"date": dates}, np.cos(2 * np.pi * day / 365.25))


def site_codes() -> World:
    rng = np.random.default_rng(6)
    site = rng.integers(40, size=N)
    return confounded({"site": 100 + site}, rng.normal(size=40)[site])


def one_wild_cell() -> World:
    level = np.random.default_rng(7).normal(size=N)
    world = confounded({"weight": 70 + 15 * level}, level)
    return replace(world, covariates=world.covariates.replace(world.covariates.weight[0], 99999.0))


TRAPS: dict[str, Callable[[], World]] = {
    build.__name__: cache(build)
    for build in (
        long_denial,
        form_answers,
        plus_and_minus,
        family_history,
        typed_carelessly,
        lab_value,
        stock_complaints,
        noisy_costs,
        rare_outcome,
        almost_instruments,
        bedside_score,
        seasons,
        site_codes,
        one_wild_cell,
    )
}


def acic() -> Iterator[Study]:
    """The ten ACIC 2016 instances: a table alone. Their propensities are not published."""
    table = pd.read_csv(DATA / "acic2016_x.csv.gz").filter(regex=r"^x_")
    for _, rows in pd.read_csv(DATA / "acic2016_zymu.csv.gz").groupby("instance"):
        t, ite = rows.z.to_numpy(), (rows.mu1 - rows.mu0).to_numpy()
        frame = table.assign(t=t, y=np.where(t == 1, rows.y1, rows.y0))
        yield Study(frame, list(table), float(ite.mean()), ite, np.nan)
