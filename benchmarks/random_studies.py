"""Studies drawn at random, so that no two are alike and no rule can fit them one by one.

A seed picks a corpus, a size, a kind of outcome and a few traits of the documents: labels that came
with them, words, themes, length, columns of a table. Each trait sways the treatment, the outcome or
both, in either direction. Some studies are randomised trials, and some keep a real outcome.

The treatment depends only on the text and the table, so the effect is identified. Where the text
only hints at a label, such as its writer's rating, the treatment follows what a reader could tell.
With `--hidden` it follows the label itself, and no reading of the text can remove all the bias.

    python -m benchmarks.random_studies catr econml both --studies 300 --out results.csv

All figures are in standard errors of the oracle, which is AIPW with the true nuisance functions.
`interval score` is Winkler's, over the oracle's expected one: it punishes width and misses alike.
"""

from __future__ import annotations

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from benchmarks import accuracy, hosts
from benchmarks.scenarios import FIRST_SEED, Floats, corpus

ORACLE_SCORE = 4.68  # the expected score of an exact 95% interval, in its standard errors


@dataclass(frozen=True)
class Source:
    """A corpus. The estimator never sees its labels."""

    load: Callable[[], pd.DataFrame]
    labels: tuple[str, ...]
    settled: bool  # whether the text settles its labels, as when they were given by its readers
    outcome: str | None = None  # a real one


@dataclass(frozen=True)
class RandomStudy:
    frame: pd.DataFrame  # the confounders, "t" and "y"
    confounders: list[str]
    ate: float
    ite: Floats
    oracle_ate: float
    oracle_se: float
    labels: pd.DataFrame  # for methods that are told them in some rows
    facts: dict[str, object]


def _restaurants() -> pd.DataFrame:
    table = corpus("cebab", 15090).drop_duplicates("original_id")
    opinion = {"Positive": 1, "Negative": -1}
    aspects = {name: table[name].map(opinion).fillna(0) for name in ("food", "service", "ambiance")}
    return table.assign(stars=pd.to_numeric(table.stars, errors="coerce").fillna(3), **aspects)


def _drugs() -> pd.DataFrame:
    table = corpus("druglib_reviews", 2000)
    grades = ["No", "Mild", "Moderate", "Severe", "Extremely"]
    return table.assign(side_effects=table.side_effects.str.split().str[0].map(grades.index))


SOURCES = {
    "restaurants": Source(_restaurants, ("food", "service", "ambiance"), True, "stars"),
    "bank": Source(lambda: corpus("banking77", 4000), ("intent",), True),
    "news": Source(lambda: corpus("ag_news", 4000), ("topic",), True),
    "drugs": Source(_drugs, ("side_effects", "effectiveness"), False, "rating"),
    "clothing": Source(lambda: corpus("clothing", 4000), ("recommended", "class"), False, "rating"),
    "wine": Source(lambda: corpus("wine", 4000), ("variety", "country"), False, "points"),
    "visits": Source(
        lambda: corpus("simsum", 2000), ("dysp", "cough", "pain", "fever", "nasal"), False
    ),
}


# Nothing was tuned on random studies of these.
OTHER_SOURCES = {
    # Its only label is its rating. As a real outcome too, that would leave the oracle no error.
    "reviews": Source(lambda: corpus("reviews", 4000).fillna({"text": ""}), ("rating",), False),
    "abstracts": Source(lambda: corpus("abstracts", 4000), ("label",), False),
    "german": Source(lambda: corpus("german_news", 1028), ("label",), True),
}


def _standard(values: Floats) -> Floats:
    values = np.asarray(values, float)
    return ((values - values.mean()) / (values.std() + 1e-12)).clip(-3, 3)


@cache
def _read(source: Source) -> tuple[pd.DataFrame, Floats, Floats, Floats]:
    """The table, which common words each text has, its share of each theme, and its TF-IDF."""
    table = source.load().head(4000).reset_index(drop=True)
    counts = CountVectorizer(min_df=5, stop_words="english").fit_transform(table.text)
    share = np.ravel((counts > 0).mean(axis=0))
    words = (counts[:, (share > 0.015) & (share < 0.25)] > 0).toarray()
    themes = NMF(12, init="nndsvd", max_iter=400, random_state=0)
    wording = TfidfVectorizer(min_df=3, ngram_range=(1, 2), sublinear_tf=True).fit_transform(
        table.text
    )
    return table, words, themes.fit_transform(TfidfTransformer().fit_transform(counts)), wording


def _as_read(label: Floats, source: Source) -> Floats:
    """What a reader who had learned from the other documents would make of each."""
    return cross_val_predict(Ridge(1.0), _read(source)[3], label, cv=5)


def _trait(kind: str, source: Source, rng: np.random.Generator) -> Floats:
    table, words, themes, _ = _read(source)
    if kind == "label":
        label = table[rng.choice(source.labels)]
        if pd.api.types.is_numeric_dtype(label):
            return label.fillna(label.median())
        codes, names = pd.factorize(label, sort=True, use_na_sentinel=False)
        return rng.normal(size=len(names))[codes]
    if kind == "words":
        return words[:, rng.choice(words.shape[1], rng.integers(2, 7), replace=False)].any(axis=1)
    if kind == "theme":
        return np.sqrt(themes[:, rng.integers(themes.shape[1])])
    if kind == "length":
        return np.log(table.text.str.len() + 1)
    # A column of the table, which in part repeats a label.
    return _standard(_trait("label", source, rng)) * rng.random() + rng.normal(size=len(table))


def _with_mean(logit: Floats, mean: float) -> Floats:
    return logit + brentq(lambda shift: expit(logit + shift).mean() - mean, -20, 20)


def draw_study(
    seed: int, sources: Mapping[str, Source] = SOURCES, hidden: bool = False, varying: bool = False
) -> RandomStudy:
    """With `varying`, the study is large, and its effect on a number varies with a label."""
    rng = np.random.default_rng([seed, 2027, 1])
    source = sources[name := str(rng.choice(list(sources)))]
    rows = rng.choice([800, 2000, 4000], p=[0.2, 0.4, 0.4])
    table = _read(source)[0].head(4000 if varying else rows)
    n, k = len(table), rng.integers(2, 6)
    kinds = rng.choice(
        ["label", "words", "theme", "length", "column"], k, p=[0.45, 0.2, 0.15, 0.05, 0.15]
    )
    kinds[0] = "label" if hidden or varying else kinds[0]
    whole = [_standard(_trait(kind, source, rng)) for kind in kinds]
    hinted = (kinds == "label") & (not source.settled and not hidden)
    read = [
        _as_read(trait, source) if hint else trait
        for trait, hint in zip(whole, hinted, strict=True)
    ]
    traits, seen = np.column_stack(whole)[:n], np.column_stack(read)[:n]
    roles = np.r_[
        ["both"], rng.choice(["both", "treatment", "outcome"], k - 1, p=[0.4, 0.25, 0.35])
    ]
    loadings = rng.uniform(0.5, 1.5, (2, k)) * rng.choice([-1, 1], (2, k))
    pull = _standard(seen @ (loadings[0] * (roles != "outcome")))
    level = traits @ (loadings[1] * (roles != "treatment"))
    level = _standard(level + (rng.random() < 0.25) * 0.7 * traits[:, 0] * traits[:, 1])

    selection = rng.choice([0, 0.6, 1.0, 1.4], p=[0.15, 0.25, 0.35, 0.25])
    propensity = expit(_with_mean(selection * pull.clip(-2, 2), rng.choice([0.2, 0.35, 0.5])))
    t = (rng.random(n) < propensity).astype(int)
    explained = rng.choice([0.1, 0.25, 0.5])
    signal = np.sqrt(explained / (1 - explained)) * level
    effect = rng.choice([0, 0.3, -0.3]) + rng.choice([0, 0.25]) * traits[:, rng.integers(k)]
    outcome = str(
        rng.choice(["continuous", "binary", "rare", "skewed", "real"], p=[0.2, 0.2, 0.2, 0.1, 0.3])
    )
    if varying:
        outcome, effect = "continuous", effect.mean() + 0.6 * _standard(seen[:, 0])
    if outcome == "real" and source.outcome:
        real = _standard(table[source.outcome])
        basis = np.column_stack([np.ones(n), traits])
        mu0 = basis @ np.linalg.lstsq(basis, real, rcond=None)[0]
        mu1, y, explained = mu0 + effect, real + t * effect, np.nan
    elif outcome in ("binary", "rare"):
        risk = max(0.04, 100 / n) if outcome == "rare" else rng.choice([0.2, 0.45])
        logit = _with_mean(1.8 * signal, risk)
        mu0, mu1 = expit(logit), expit(logit + 1.8 * effect)
        y = (rng.random(n) < np.where(t, mu1, mu0)).astype(int)
    elif outcome == "skewed":
        mu0, mu1 = np.exp(0.7 * signal), np.exp(0.7 * (signal + effect))
        y = rng.gamma(2, np.where(t, mu1, mu0) / 2)
    else:
        outcome, mu0, mu1 = "continuous", signal, signal + effect
        y = rng.normal(np.where(t, mu1, mu0))

    columns = {f"x{j}": traits[:, j] for j in np.flatnonzero(kinds == "column")}
    frame = pd.DataFrame({"text": table.text, **columns, "t": t, "y": y})
    scores = mu1 - mu0 + (t / propensity - (1 - t) / (1 - propensity)) * (y - np.where(t, mu1, mu0))
    labelled = (kinds == "label") & (roles != "outcome")
    facts = {
        "corpus": name,
        "rows": n,
        "outcome": outcome,
        "explained": explained,
        "selection": selection,
        "share treated": float(propensity.mean()),
        "design": "trial" if not selection else "label" if labelled.any() else "wording",
        "traits": " ".join(f"{kind}:{role}" for kind, role in zip(kinds, roles, strict=True)),
    }
    labels = pd.DataFrame({f"label{j}": traits[:, j] for j in np.flatnonzero(kinds == "label")})
    oracle = float(scores.mean()), float(scores.std() / np.sqrt(n))
    ite = mu1 - mu0
    return RandomStudy(frame, ["text", *columns], float(ite.mean()), ite, *oracle, labels, facts)


def judge(study: RandomStudy, estimate: float, std_error: float) -> dict[str, object]:
    """One row of results, in the oracle's standard errors."""
    unadjusted = study.frame.groupby("t").y.mean().diff().iloc[1]
    errors = np.array([estimate, study.oracle_ate, unadjusted]) - study.ate
    names = "error", "oracle error", "unadjusted error", "se"
    return study.facts | dict(zip(names, np.r_[errors, std_error] / study.oracle_se, strict=True))


def run(method: str, studies: Iterable[RandomStudy], options: dict[str, object]) -> pd.DataFrame:
    rows = []
    for study in studies:
        hosts.forget_text()
        start = time.perf_counter()
        try:
            estimate, std_error, _ = accuracy.estimate(method, study, options)
        except ValueError as error:  # an EconML learner raises where DoWhy's estimate is nan
            if "not identified" not in str(error):
                raise
            estimate, std_error = np.nan, np.inf
        rows.append(judge(study, estimate, std_error) | {"seconds": time.perf_counter() - start})
    return pd.DataFrame(rows)


def summarise(results: pd.DataFrame) -> pd.Series:
    """A study that got no estimate counts as not covered, and is left out of the rest."""
    miss = (results.error.abs() - 1.96 * results.se).clip(lower=0)
    answered = results[results.error.notna()]
    return pd.Series(
        {
            "studies": len(results),
            "refused": len(results) - len(answered),
            "x oracle": np.sqrt(
                (answered.error**2).mean() / (answered["oracle error"] ** 2).mean()
            ),
            "coverage": (miss == 0).mean(),
            "over 3 se": (answered.error.abs() > 3 * answered.se).mean(),
            "width": np.exp(np.log(answered.se).mean()),
            "interval score": (3.92 * results.se + 40 * miss).mean() / ORACLE_SCORE,
            "oracle's coverage": (results["oracle error"].abs() <= 1.96).mean(),
            "seconds": results.seconds.mean(),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    parser.add_argument(
        "--hidden", action="store_true", help="the treatment follows the labels themselves"
    )
    parser.add_argument("--other-corpora", action="store_true")
    parser.add_argument("--out", help="a CSV file for each study's row")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.studies)
    sources = OTHER_SOURCES if args.other_corpora else SOURCES
    warnings.simplefilter("ignore")
    hosts.warm_up()
    results = {}
    for method in args.methods:
        studies = (draw_study(seed, sources, args.hidden) for seed in seeds)
        results[method] = run(method, studies, args.options).assign(seed=seeds)
    for method, rows in results.items():
        parts = {"all": rows}
        for fact in ("design", "outcome", "rows", "corpus"):
            parts |= {f"{fact} {value}": part for value, part in rows.groupby(fact)}
        table = pd.DataFrame({name: summarise(part) for name, part in parts.items()}).T
        print(method, table.round(2).to_string(), sep="\n")
    if args.out:
        pd.concat(results, names=["method", None]).droplevel(1).to_csv(args.out)


if __name__ == "__main__":
    main()
