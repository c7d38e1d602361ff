"""Remake Tables 2 and 3 and Figures 1 and 4 of the CATR paper (Zhang and Cai) on a CSV of texts.

As in the paper, two groups of words confound, each method learns from 31 parts in 37 of the rows,
and the effect is estimated on the rest. That takes the methods' own `train`, below DoWhy.
"""

import argparse
from collections import Counter
from pathlib import Path

import neural_baselines
import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from dowhy_text import CATR
from dowhy_text.datasets import Simulation
from dowhy_text.designs.base import StudyDesign
from dowhy_text.estimation.study import read_study
from dowhy_text.text.encoders import DEFAULT_ENCODER

CLIP, TEST_SHARE = 0.03, 6 / 37
# The treatment's logit without the words, and with. The paper does not give its own. With the
# first pair, the baselines clip nearly as often as there. The second is for Figure 1.
STEEP, GENTLE = (-3.4, 3.4), (-0.8, 1.4)
VARIANTS = {
    "CATR, paper": {"preset": "paper"},
    "- HSIC": {"preset": "paper", "hsic_weight": 0},
    "- HSIC, sparsity": {"preset": "paper", "hsic_weight": 0, "sparsity_weight": 0},
    "CATR, default": {"contextual": False},
}


def draw(texts, groups, rng, logits=STEEP):
    first, second = (texts.str.contains(rf"(?i)\b(?:{words})\b").to_numpy() for words in groups)
    propensity = expit(np.where(first | second, logits[1], logits[0]))
    t, effects = rng.binomial(1, propensity), 1.0 + second
    y = rng.normal(4 * first + 4 * second - 2 * (first & second) + t * effects)
    frame = pd.DataFrame({"text": texts.to_numpy(), "t": t, "y": y})
    return Simulation(frame, ["text"], "|".join(groups).split("|"), effects, propensity)


def effective_size(t, propensity):
    weights = t / propensity + (1 - t) / (1 - propensity)
    return weights.sum() ** 2 / (weights**2).sum()


def evaluate(method, study, test, q0, q1, g, rng):
    """Equations 2 and 3, with the paper's bootstrap errors, for any method's predictions."""
    t, y = study.frame.t.to_numpy()[test], study.frame.y.to_numpy()[test]
    scores, overlap = {"Regression": q1 - q0}, {}
    if method not in ("TARNet", "CFRNet"):
        clipped = g.clip(CLIP, 1 - CLIP)
        signs = t / clipped - (1 - t) / (1 - clipped)
        scores |= {"IPW": signs * y, "AIPW": q1 - q0 + signs * (y - np.where(t, q1, q0))}
        ratio = effective_size(t, clipped) / effective_size(t, study.propensity[test])
        overlap = {"ess_ratio": ratio, "clipped": np.mean(clipped != g)}
    for estimator, values in scores.items():
        error, se = values.mean() - study.ate, rng.choice(values, (1000, len(t))).mean(axis=1).std()
        yield {"method": method, "estimator": estimator, "error": error, "se": se, **overlap}


def read(method, frame):
    return read_study(StudyDesign(), method, frame[["text"]], frame.t, frame.y).sample


@torch.no_grad()
def pooled_states(covariates):
    """The mean of each document's token states, standardised."""
    each = (covariates.corpus.states.batch(np.array([d]))[0].cpu() for d in covariates.documents)
    pooled = np.array([states.mean(dim=0) for states in each])
    return (pooled - pooled.mean(axis=0)) / (pooled.std(axis=0) + 1e-6)


def replicate(texts, groups, options, seeds):
    """The rows of Tables 2 and 3; and by variant, each word's mean importance."""
    rows, importance, samples, states = [], {name: Counter() for name in VARIANTS}, {}, None
    words = TfidfVectorizer(max_features=500, use_idf=False, norm="l1").fit_transform(texts)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        study, test = draw(texts, groups, rng), rng.random(len(texts)) < TEST_SHARE
        for name, variant in VARIANTS.items():
            method = CATR(text="text", random_state=seed, **options, **variant)
            sample = samples[name] = read(method, study.frame)  # which keeps the text read
            trained = method.train(sample.take(np.flatnonzero(~test)))
            predicted = trained.model.predict(sample.covariates.take(np.flatnonzero(test)))
            ranked = sorted(trained.choices.findings, key=lambda found: -found.importance)
            importance[name].update({found.key: found.importance / len(seeds) for found in ranked})
            found = np.isin(study.phrases, [found.key for found in ranked[:20]]).sum()
            results = evaluate(
                name, study, test, *predicted.outcome.T, predicted.propensity[:, 1], rng
            )
            rows += [row | {"words_found": found} for row in results]
        states = pooled_states(samples["CATR, paper"].covariates) if states is None else states
        for name in neural_baselines.NAMES:
            data = states, words.toarray(), study.frame.t.to_numpy(), study.frame.y.to_numpy()
            rows += evaluate(name, study, test, *neural_baselines.predict(name, *data, test), rng)
    return pd.DataFrame(rows), importance


def figure_4(importance, phrases):
    """The 20 most important words, with and without the HSIC term."""
    figure = Figure((9, 4.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("CATR, paper", "- HSIC"), strict=True):
        words, gates = zip(*importance[name].most_common(20)[::-1], strict=True)
        axes.barh(words, gates, color=np.where(np.isin(words, phrases), "C3", "C0"))
        axes.set(title=name, xlabel="mean gate", xlim=(0, 1))
    return figure


def figure_1(study):
    """Overlap is good in the true confounder, and is lost as more words stand in for it."""
    texts, t = study.frame.text, study.frame.t.to_numpy()
    vectoriser = TfidfVectorizer(binary=True, use_idf=False, norm=None, max_features=4096)
    words = vectoriser.fit_transform(texts)
    words = words[:, np.argsort(-np.ravel(words.sum(axis=0)))]
    sizes = np.geomspace(4, words.shape[1], 9).astype(int)
    learner = LogisticRegression(max_iter=1000)
    fitted = [
        cross_val_predict(learner, words[:, :size], t, method="decision_function") for size in sizes
    ]
    components = PCA(2, random_state=0).fit_transform(words)

    figure = Figure((13, 3.2), layout="constrained")
    a, b, c, d = figure.subplots(1, 4)
    for arm, label in enumerate(("control", "treated")):
        a.hist(study.propensity[t == arm], np.linspace(0, 1, 21), alpha=0.6, label=label)
        b.scatter(*components[t == arm].T, s=4, alpha=0.5)
        c.hist(expit(fitted[-1][t == arm]), np.linspace(0, 1, 34), alpha=0.6)
    d.semilogx(sizes, [np.mean(abs(expit(logits) - 0.5) > 0.5 - CLIP) for logits in fitted], "o-")
    a.set(title="A. True propensity", ylabel="rows")
    a.legend()
    b.set(title="B. Words, first two components")
    c.set(title="C. Propensity estimated from all words")
    d.set(title="D. Share clipped", xlabel="words used")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--column", default="text")
    parser.add_argument(
        "--groups",
        nargs=2,
        default=["shock|hypotension", "infection|sepsis|pneumonia"],
        help="the confounding words",
    )
    parser.add_argument("--replications", type=int, default=10)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--cache-dir")
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    texts = pd.read_csv(args.csv)[args.column].fillna("")
    args.output.mkdir(exist_ok=True)
    study = draw(texts, args.groups, np.random.default_rng(0), GENTLE)
    figure_1(study).savefig(args.output / "catr_figure_1.png")

    options = {"encoder": args.encoder, "cache_dir": args.cache_dir}
    runs, importance = replicate(texts, args.groups, options, range(1000, 1000 + args.replications))
    figure_4(importance, study.phrases).savefig(args.output / "catr_figure_4.png")
    runs = runs.assign(bias=runs.error.abs(), coverage=runs.error.abs() <= 1.96 * runs.se)
    groups = runs.groupby(["method", "estimator"], sort=False)
    table = groups[["bias", "se", "coverage", "ess_ratio", "clipped", "words_found"]].mean()
    table.insert(1, "sd", groups.error.std())
    print(
        "Table 2\n",
        table.loc[[*neural_baselines.NAMES, "CATR, paper", "CATR, default"]].round(3).to_string(),
    )
    print("\nTable 3\n", table.loc[list(VARIANTS)].round(3).to_string())


if __name__ == "__main__":
    main()
