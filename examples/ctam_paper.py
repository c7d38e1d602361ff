"""Remake Tables 1 (News) and 2 (IHDP) of the CTAM paper (Yao et al., 2019), with an ablation."""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from dowhy import CausalModel
from econml.grf import CausalForest
from scipy.special import expit
from sklearn.decomposition import PCA, LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor

from dowhy_text.methods.ctam_network import WIDTH
from dowhy_text.text.encoders import DEFAULT_ENCODER, EncoderId, load_encoder

VARIANTS = {
    "CTAM": {},
    "CTAM, no adversary": {"adversary_weight": 0},
    "CTAM, paper": {"preset": "paper"},
    "CTAM, paper, no adversary": {"preset": "paper", "adversary_weight": 0},
}


def nearest_neighbour(space, t, y):
    imputed = [
        KNeighborsRegressor(1).fit(space[t == arm], y[t == arm]).predict(space) for arm in (0, 1)
    ]
    return np.where(t, y - imputed[0], imputed[1] - y)


def baselines(x, t, y):
    """Each yields one effect a row."""
    whitened = PCA(min(50, x.shape[1]), whiten=True, random_state=0).fit_transform(x)
    yield "Mahalanobis matching", nearest_neighbour(whitened, t, y)
    propensity = LogisticRegression(max_iter=1000).fit(whitened, t).predict_proba(whitened)
    yield "Propensity matching", nearest_neighbour(propensity[:, 1:], t, y)
    control, treated = (
        LassoCV(cv=3, alphas=20, tol=0.01).fit(x[t == arm], y[t == arm]).predict(x)
        for arm in (0, 1)
    )
    yield "Lasso", treated - control
    yield (
        "Causal forest",
        CausalForest(random_state=0).fit(whitened, t, y).predict(whitened).ravel(),
    )


def ctam(frame, **options):
    confounders = [name for name in frame if name not in ("t", "y")]
    model = CausalModel(frame, "t", "y", common_causes=confounders)
    # DoWhy's default search for adjustment sets takes many seconds with 25 columns.
    estimand = model.identify_effect(proceed_when_unidentifiable=True, optimize_backdoor=True)
    options |= {"text": "text" if "text" in frame else None, "progress": False}
    ate = model.estimate_effect(estimand, "backdoor.ctam", method_params=options)
    return ate, model.estimate_effect(
        estimand, "backdoor.ctam", target_units="att", fit_estimator=False
    )


def compare(studies, encoder):
    rows = []
    for frame, x, ite in studies:
        t, y = frame.t.to_numpy(), frame.y.to_numpy()
        results = [(name, e, e.mean(), e[t == 1].mean(), np.nan) for name, e in baselines(x, t, y)]
        for name, options in VARIANTS.items():
            start = time.perf_counter()
            ate, att = ctam(frame, encoder=encoder, **options)
            results.append(
                (name, ate.cate_estimates, ate.value, att.value, time.perf_counter() - start)
            )
        rows += [
            (
                name,
                np.sqrt(np.mean((effects - ite) ** 2)),
                abs(ate - ite.mean()),
                abs(att - ite[t == 1].mean()),
                seconds,
            )
            for name, effects, ate, att, seconds in results
        ]
    table = pd.DataFrame(rows, columns=["method", "root PEHE", "ATE error", "ATT error", "seconds"])
    print(table.groupby("method", sort=False).mean().round(3).to_string(), end="\n\n", flush=True)


def ihdp(path, replications):
    for _, own in list(pd.read_csv(path).groupby("rep"))[:replications]:
        x = own.filter(regex=r"^x\d+$")
        yield (
            x.assign(t=own.treatment, y=own.y_factual),
            x.to_numpy(),
            (own.mu1 - own.mu0).to_numpy(),
        )


def news(path, replications, encoder, topic_prior):
    """The design of Johansson, Shalit and Sontag (2016), on 1,000 documents of any corpus."""
    texts = pd.read_csv(path).text.fillna("").sample(frac=1, random_state=0)[:1000]
    vectoriser = CountVectorizer(min_df=3, stop_words="english")
    counts = vectoriser.fit_transform(texts)
    topics = LatentDirichletAllocation(
        50, doc_topic_prior=topic_prior, random_state=0
    ).fit_transform(counts)
    vectors = load_encoder(EncoderId(encoder)).word_vectors(
        list(vectoriser.get_feature_names_out())
    )[0]
    means = counts @ vectors / np.maximum(counts.sum(axis=1).A, 1)
    for seed in range(1000, 1000 + replications):
        rng = np.random.default_rng(seed)
        desktop, mobile = topics @ topics.mean(axis=0), topics @ rng.choice(topics)
        t = (rng.random(len(texts)) < expit(10 * (mobile - desktop))).astype(int)
        y = rng.normal(50 * (desktop + t * mobile))
        yield pd.DataFrame({"text": texts, "t": t, "y": y}), means, 50 * mobile


def ablation(replications):
    """Five columns confound and five are instruments. How much of each can be read back from the
    network's output, on rows that did not train it?"""
    rows = []
    for seed in range(1000, 1000 + replications):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(4000, 10))
        confounder, instrument = x[:, :5].sum(axis=1) / 5**0.5, x[:, 5:].sum(axis=1) / 5**0.5
        t = (rng.random(len(x)) < expit(confounder + 3 * instrument)).astype(int)
        frame = pd.DataFrame(x).add_prefix("x").assign(t=t, y=rng.normal(confounder + t))
        for name, options in VARIANTS.items():
            estimate = ctam(frame, **options)[0]
            repeat = estimate.contrast.fit.repeats[0]
            z, own = repeat.predictions.representation[:, :WIDTH], repeat.folds == 0
            read_back = [
                cross_val_score(LinearRegression(), z[own], v[own]).mean()
                for v in (instrument, confounder)
            ]
            rows.append((name, *read_back, abs(estimate.value - 1)))
    table = pd.DataFrame(rows, columns=["method", "instrument R²", "confounder R²", "ATE error"])
    print(table.groupby("method", sort=False).mean().round(3).to_string(), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--ihdp", help="a CSV with rep, treatment, y_factual, mu0, mu1, x1, x2, ..."
    )
    parser.add_argument("--news", help='a CSV with a column "text"')
    parser.add_argument("--topic-prior", type=float, default=1.0, help="LDA's alpha, for News")
    parser.add_argument("--replications", type=int, default=50)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    args = parser.parse_args()
    logging.getLogger("dowhy").setLevel(logging.ERROR)
    if args.news:
        print("Table 1: News")
        compare(news(args.news, args.replications, args.encoder, args.topic_prior), args.encoder)
    if args.ihdp:
        print("Table 2: IHDP")
        compare(ihdp(args.ihdp, args.replications), args.encoder)
    print("What the adversary removes")
    ablation(min(args.replications, 10))


if __name__ == "__main__":
    main()
