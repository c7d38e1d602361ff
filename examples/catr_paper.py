"""Remake Tables 2 and 3 and Figure 1 of the CATR paper (Zhang and Cai) on a CSV of texts."""

import argparse
import logging
from pathlib import Path

import neural_baselines
import numpy as np
import pandas as pd
import torch
from dowhy import CausalModel
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import dowhy_text
from dowhy_text.text.encoders import DEFAULT_ENCODER

CLIP = 0.03
VARIANTS = {
    "CATR, paper": {"preset": "paper"},
    "- HSIC": {"preset": "paper", "hsic_weight": 0},
    "- HSIC, sparsity": {"preset": "paper", "hsic_weight": 0, "sparsity_weight": 0},
    "CATR, paper, KL": {"preset": "paper", "token_budget": 0.05},
    "CATR, default": {},
    "default - HSIC": {"hsic_weight": 0},
}


def effective_size(t, propensity):
    weights = t / propensity + (1 - t) / (1 - propensity)
    return weights.sum() ** 2 / (weights**2).sum()


def evaluate(method, study, q0, q1, g, rng):
    """Equations 2 and 3, with the paper's bootstrap errors, for any method's predictions."""
    t, y = study.frame.t.to_numpy(), study.frame.y.to_numpy()
    scores, overlap = {"Regression": q1 - q0}, {}
    if method not in ("TARNet", "CFRNet"):
        clipped = g.clip(CLIP, 1 - CLIP)
        signs = t / clipped - (1 - t) / (1 - clipped)
        scores |= {"IPW": signs * y, "AIPW": q1 - q0 + signs * (y - np.where(t, q1, q0))}
        ratio = effective_size(t, clipped) / effective_size(t, study.propensity)
        overlap = {"ess_ratio": ratio, "clipped": np.mean(clipped != g)}
    for estimator, values in scores.items():
        error, se = values.mean() - study.ate, rng.choice(values, (1000, len(t))).mean(axis=1).std()
        yield {"method": method, "estimator": estimator, "error": error, "se": se, **overlap}


def replicate(texts, args, seed):
    study = dowhy_text.datasets.simulate(texts, phrases=args.phrases, random_state=seed)
    model, rng = (
        CausalModel(study.frame, "t", "y", common_causes=["text"]),
        np.random.default_rng(seed),
    )
    estimand = model.identify_effect(proceed_when_unidentifiable=True)
    for method, options in VARIANTS.items():
        options = {
            "text": "text",
            "encoder": args.encoder,
            "n_folds": 3,
            "progress": False,
        } | options
        estimate = model.estimate_effect(estimand, "backdoor.catr", method_params=options)
        rows = estimate.diagnostics.rows
        found = np.isin(study.phrases, estimate.rationale.top(20).phrase).mean()
        columns = rows[["outcome_if_control", "outcome_if_treated", "propensity"]].to_numpy().T
        yield from (row | {"words_found": found} for row in evaluate(method, study, *columns, rng))

    covariates = estimate.contrast.fit.study.sample.covariates  # holds the encoder's states
    with torch.no_grad():
        means = [
            covariates.corpus.states.batch(np.array([d]))[0].mean(dim=0).cpu()
            for d in covariates.documents
        ]
    states = np.array(means) - np.mean(means, axis=0)
    shares = (
        TfidfVectorizer(max_features=500, use_idf=False, norm="l1").fit_transform(texts).toarray()
    )
    data = study.frame.t.to_numpy(), study.frame.y.to_numpy(), rows.fold.to_numpy()
    for name in neural_baselines.NAMES:
        predictions = neural_baselines.cross_fit(name, states / (3 * states.std()), shares, *data)
        yield from evaluate(name, study, *predictions.T, rng)


def figure_1(texts, phrases):
    """Overlap is good in the true confounder, and is lost as more words stand in for it."""
    study = dowhy_text.datasets.simulate(texts, phrases=phrases)
    t = study.frame.t.to_numpy()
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
        "--phrases", nargs="+", help="the confounding words; by default, five random ones"
    )
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--replications", type=int, default=10)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    logging.getLogger("dowhy").setLevel(logging.ERROR)
    texts = (
        pd.read_csv(args.csv)[args.column].fillna("").sample(frac=1, random_state=0)[: args.rows]
    )
    args.phrases = args.phrases or dowhy_text.datasets.simulate(texts).phrases
    args.output.mkdir(exist_ok=True)
    figure_1(texts, args.phrases).savefig(args.output / "catr_figure_1.png")

    runs = pd.DataFrame(
        row for seed in range(args.replications) for row in replicate(texts, args, 1000 + seed)
    )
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
