"""Figures other than the ATE's error: `python -m benchmarks.studies refuter trial slope words`."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import hosts
from benchmarks.scenarios import DATA, SCENARIOS, draw_from

FIRST_SEED = 1000


def _draws(name, count):
    return (draw_from(SCENARIOS[name](), FIRST_SEED + i) for i in range(count))


def _noisier_when_treated(study, world):
    mean = np.where(study.frame.t, world.mu1, world.mu0)
    y = mean + (study.frame.y - mean) * (1 + 2 * study.frame.t)
    return replace(study, frame=study.frame.assign(y=y))


def refuter():
    """Rejections at the 5% level, with fitted nuisances."""
    by_arm = (_noisier_when_treated(s, SCENARIOS["keywords"]()) for s in _draws("keywords", 200))
    correct = {name: _draws(name, 200) for name in ("keywords", "binary_outcome", "instruments")}
    for name, studies in (correct | {"noise by arm": by_arm}).items():
        audits = [hosts.Analysis(s.frame, s.confounders).refute().audit for s in studies]
        print(f"false alarms, {name}: {np.mean([a.refuted for a in audits]):.3f}", flush=True)
    for name in correct:
        audits = [
            hosts.Analysis(s.frame, s.confounders, exclude=["pneumonia"]).refute().audit
            for s in _draws(name, 100)
        ]
        named = np.mean(["pneumonia" in a.words.phrase[:3].tolist() for a in audits])
        print(
            f"power, {name}: {np.mean([a.refuted for a in audits]):.2f}; "
            f"in first three {named:.2f}",
            flush=True,
        )
    frames = (s.frame.assign(age=np.arange(len(s.frame)) % 50) for s in _draws("topics", 50))
    audits = [
        hosts.Analysis(f, ["age"], "linear_regression").refute(text="text").audit for f in frames
    ]
    print(f"power, tabular estimate on topics: {np.mean([a.refuted for a in audits]):.2f}")


def trial():
    """A randomized trial, confounded by rejection sampling as in Keith et al. (2023)."""
    data = pd.read_csv(DATA / "trial.csv.gz").rename(columns={"T": "t", "Y": "y"})
    truth = data.groupby("t").y.mean().diff()[1]
    wanted = np.where(data.C == 0, 0.85, 0.15)
    ratio = np.where(data.t, wanted / data.t.mean(), (1 - wanted) / (1 - data.t.mean()))
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + 100):
        kept = data[np.random.default_rng(seed).random(len(data)) < ratio / ratio.max()]
        estimate = hosts.Analysis(kept.drop(columns="C"), ["text"]).estimate
        given_c = hosts.Analysis(kept.drop(columns="text"), ["C"], text=None).estimate
        rows.append(
            {
                "unadjusted": estimate.contrast.unadjusted.value,
                "catr": estimate.value,
                "given C": given_c.value,
            }
        )
    print(
        "mean relative error:",
        (pd.DataFrame(rows) / truth - 1).abs().mean(skipna=False).round(3).to_dict(),
    )


def slope():
    """Coverage of LinearDRLearner's interval for how the effect varies with age."""
    learners = (
        hosts.through_econml(s.frame, s.confounders, ["age"]) for s in _draws("text_and_table", 40)
    )
    intervals = np.array([np.ravel(learner.coef__interval(T=1)) for learner in learners])
    print(
        f"slope covered: {np.mean((intervals[:, 0] < 0.5 / 15) & (intervals[:, 1] > 0.5 / 15)):.2f}"
    )


def words():
    """How often the five true words are all in the top ten."""
    true = {"shock", "hypotension", "infection", "sepsis", "pneumonia"}
    for name in ("keywords", "text_and_table"):
        tops = [
            hosts.Analysis(s.frame, s.confounders).estimate.rationale.top(10)
            for s in _draws(name, 30)
        ]
        print(
            f"all five in the top ten, {name}: "
            f"{np.mean([true <= set(top.phrase) for top in tops]):.2f}"
        )


if __name__ == "__main__":
    for chosen in sys.argv[1:]:
        {"refuter": refuter, "trial": trial, "slope": slope, "words": words}[chosen]()
