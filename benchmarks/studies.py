"""Figures other than the ATE's error: `python -m benchmarks.studies false_alarms trial ...`."""

import sys
import time
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pandas as pd

from benchmarks import hosts
from benchmarks.meaning import MEANING
from benchmarks.random_studies import draw_study
from benchmarks.scenarios import DATA, FIRST_SEED, SCENARIOS, corpus, draw_from


def _draws(name, n_seeds):
    return (draw_from(SCENARIOS[name](), FIRST_SEED + i) for i in range(n_seeds))


def _noisier_when_treated(study, world):
    mean = np.where(study.frame.t, world.mu1, world.mu0)
    y = mean + (study.frame.y - mean) * (1 + 2 * study.frame.t)
    return replace(study, frame=study.frame.assign(y=y))


def false_alarms():
    """Rejections of correct analyses at the 5% level."""
    by_arm = (_noisier_when_treated(s, SCENARIOS["keywords"]()) for s in _draws("keywords", 12))
    correct = {name: _draws(name, 12) for name in SCENARIOS} | {"noise by arm": by_arm}
    refuted = [
        hosts.Analysis(s.frame, s.confounders).refute().audit.refuted
        for studies in correct.values()
        for s in studies
    ]
    print(f"false alarms: {sum(refuted)} of {len(refuted)}")


def power():
    """Rejections when a confounding word is excluded."""
    audits = [
        hosts.Analysis(s.frame, s.confounders, exclude=["pneumonia"], contextual=False)
        .refute()
        .audit
        for name in ("keywords", "binary_outcome")
        for s in _draws(name, 15)
    ]
    named = sum("pneumonia" in a.words.phrase[:3].tolist() for a in audits)
    print(f"refuted {sum(a.refuted for a in audits)}, named {named}, of {len(audits)}")


def unread():
    """Rejections of fits that did not run the encoder, with and without their extrapolation."""
    rows = []
    for name in ("news_topic", "bank_intent", "food_opinion", "side_effects"):
        for study in (draw_from(MEANING[name](), FIRST_SEED + i) for i in range(5)):
            analysis = hosts.Analysis(study.frame, study.confounders, contextual=False)
            contrast = analysis.estimate.contrast
            errors = [
                abs(own.inference.value - study.ate) / own.inference.std_error
                for own in (contrast, contrast.without_extrapolation)
            ]
            rows.append([name, *(z > 4 for z in errors), analysis.refute().audit.refuted])
    columns = ["scenario", "4 SE off", "4 SE off without extrapolation", "refuted"]
    print(pd.DataFrame(rows, columns=columns).groupby("scenario").sum())


def fine_tuning():
    """Held-out R² with the true label, and the share of the unadjusted bias that is left."""
    world = MEANING["food_opinion"]()
    study = draw_from(world, FIRST_SEED)
    for fine_tune in (False, True):
        start = time.perf_counter()
        estimate = hosts.Analysis(study.frame, ["text"], fine_tune=fine_tune).estimate
        contrast, bias = estimate.contrast, estimate.contrast.unadjusted.value - study.ate
        explained = np.corrcoef(contrast.fit.predictions.from_text, world.mu0)[0, 1] ** 2
        left, plain = (
            (own.score.value - study.ate) / bias
            for own in (contrast, contrast.without_extrapolation)
        )
        print(
            f"fine_tune={fine_tune}: R² {explained:.2f}; left {left:.2f} (plain {plain:.2f}); "
            f"SE {estimate.get_standard_error() / bias:.2f}; {time.perf_counter() - start:.0f} s"
        )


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


def trials():
    """Our interval's width over a t-test's, where the treatment was drawn at random."""

    def width(frame):
        by_arm = frame.groupby("t").y
        estimate = hosts.Analysis(frame, ["text"]).estimate
        return estimate.get_standard_error() / np.sqrt((by_arm.var() / by_arm.size()).sum())

    for name, outcome in (("clothing", "rating"), ("wine", "points")):
        table = corpus(name, 4000)
        coins = (np.random.default_rng(FIRST_SEED + i).integers(2, size=4000) for i in range(10))
        widths = [width(table[["text"]].assign(t=t, y=table[outcome] + 0.2 * t)) for t in coins]
        print(f"{name}: {np.mean(widths):.2f} ({min(widths):.2f} to {max(widths):.2f})")
    posts = pd.read_csv(DATA / "worldnews_trial.csv.gz")
    posts["y"] = posts.comments_with_links > 0
    print(f"worldnews_trial: {width(posts[['text', 't', 'y']]):.2f}")


def trial_false_alarms():
    """Rejections at the 5% level, among the random studies that are trials."""
    studies = (draw_study(seed) for seed in count(FIRST_SEED))
    randomised = islice((study for study in studies if study.facts["design"] == "trial"), 60)
    analyses = (hosts.Analysis(s.frame, s.confounders) for s in randomised)
    refuted = [a.refute().audit.refuted for a in analyses if not np.isnan(a.estimate.value)]
    print(f"false alarms in trials: {sum(refuted)} of {len(refuted)}")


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
    studies = (
        false_alarms,
        power,
        unread,
        fine_tuning,
        trial,
        trials,
        trial_false_alarms,
        slope,
        words,
    )
    for chosen in sys.argv[1:]:
        {study.__name__: study for study in studies}[chosen]()
