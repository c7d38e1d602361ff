"""Ratios, weights, missing outcomes, survival and doses, against known and published figures.

`python -m benchmarks.estimands simulated --seeds 100`, or `python -m benchmarks.estimands
published`, which reads rhc.csv.gz and nhefs.csv.gz from the folder in $DOWHY_TEXT_DATA.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.hosts import Analysis
from benchmarks.scenarios import DATA, FIRST_SEED

ROWS, POPULATION = 1500, 400_000
HORIZON = 180
DOSES = (8.0, 11.0, 14.0)
WORDINGS = {
    "infected": ["cellulitis", "cholangitis", "endocarditis"],
    "frail": ["frail", "bedbound"],
    "remote": ["abroad"],
}
ROUTINE = [
    "asthma", "gout", "migraine", "eczema", "reflux", "fatigue", "nausea", "dizziness", "headache",
    "chills", "insomnia", "cough", "farmer", "teacher", "driver", "nurse", "daughter", "son",
    "partner", "neighbour", "ultrasound", "pending", "unchanged",
]  # fmt: skip


def people(n, rng):
    """Only the notes tell who is infected, frail or remote. The last does not sway treatment."""
    old = rng.normal(size=n)
    chances = {"infected": 0.3, "frail": expit(old - 1), "remote": 0.3}
    return pd.DataFrame({"old": old} | {k: 1.0 * (rng.random(n) < p) for k, p in chances.items()})


def notes(x, rng):
    """Their lengths are random, as they would otherwise count a row's confounders."""
    words = rng.choice(ROUTINE, (len(x), 16)).astype(object)
    for place, (name, wordings) in enumerate(WORDINGS.items()):
        words[:, place] = np.where(x[name], rng.choice(wordings, len(x)), words[:, place])
    words = [rng.permutation(own[: rng.integers(4, 17)]) for own in words]
    return pd.DataFrame({"text": [". ".join(own) for own in words], "age": 65 + 12 * x.old})


def propensity(x):
    return expit(1.3 * x.infected + x.frail + 0.3 * x.old - 0.9)


def severity(x):
    return 1.2 * x.infected + 0.9 * x.frail + 0.8 * x.remote + 0.3 * x.old


def mean_outcome(x, t):
    return 2 * severity(x) + t * (0.5 + x.infected + x.remote)


def treated(x, rng):
    return notes(x, rng).assign(t=1 * (rng.random(len(x)) < propensity(x)))


def figure(frame, row=0):
    return frame.iloc[row, :4].to_numpy(float)


def on_log_scale(frame):
    value, error, low, high = figure(frame)
    return np.log(value), error, np.log(low), np.log(high)


def with_overlap_weights(analysis):
    return analysis.model.estimate_effect(
        analysis.estimand, "backdoor.catr", target_units="overlap", fit_estimator=False
    )


class Scales:
    def risk(self, x, t):
        return expit(severity(x) - 1.8 + 0.6 * t)

    def draw(self, x, rng):
        frame = treated(x, rng)
        return frame.assign(y=1 * (rng.random(len(x)) < self.risk(x, frame.t)))

    def truth(self, x):
        one, zero = self.risk(x, 1), self.risk(x, 0)
        overlap = np.average(one - zero, weights=propensity(x) * (1 - propensity(x)))
        ratios = np.log(one.mean() / zero.mean()), logit(one.mean()) - logit(zero.mean())
        return one.mean(), zero.mean(), *ratios, overlap

    def figures(self, frame):
        analysis = Analysis(frame, ["text", "age"])
        estimate, overlap = analysis.estimate, with_overlap_weights(analysis)
        return {
            "risk if treated": figure(estimate.arm_means),
            "risk if not": figure(estimate.arm_means, 1),
            "log risk ratio": on_log_scale(estimate.ratio),
            "log odds ratio": on_log_scale(estimate.odds_ratio),
            "overlap weights": figure(overlap.summary),
        }


class Survey:
    """The remote, who gain most, are sampled a third as often."""

    def draw(self, x, rng):
        x = people(2 * len(x), rng).assign(chance=lambda x: 0.9 - 0.6 * x.remote)
        x = x[rng.random(len(x)) < x.chance].head(len(x) // 2).reset_index(drop=True)
        frame = treated(x, rng)
        return frame.assign(y=rng.normal(mean_outcome(x, frame.t)), w=1 / x.chance)

    def truth(self, x):
        return [np.mean(mean_outcome(x, 1) - mean_outcome(x, 0))]

    def figures(self, frame):
        estimate = Analysis(frame, ["text", "age"], sample_weight="w").estimate
        return {"survey weights": figure(estimate.summary)}


class Missing(Survey):
    def draw(self, x, rng):
        frame = treated(x, rng)
        seen = rng.random(len(x)) < expit(2 - 1.8 * x.remote - x.infected * frame.t - 0.3 * x.old)
        return frame.assign(y=np.where(seen, rng.normal(mean_outcome(x, frame.t)), np.nan))

    def figures(self, frame):
        estimate = Analysis(frame, ["text", "age"], missing_outcome="at_random").estimate
        return {"missing outcomes": figure(estimate.summary)}


class Survival:
    """Hazards are not proportional, and the remote, who fare worse, are lost sooner."""

    def alive(self, x, t, time):
        return np.exp(-((time / 400) ** (0.9 + 0.3 * t + 0.3 * x.frail)) * np.exp(severity(x)))

    def draw(self, x, rng):
        frame = treated(x, rng)
        shape = 0.9 + 0.3 * frame.t + 0.3 * x.frail
        death = 400 * (rng.exponential(size=len(x)) / np.exp(severity(x))) ** (1 / shape)
        lost = rng.exponential(700 / np.exp(x.remote * (0.8 + 0.7 * frame.t) + 0.3 * x.frail))
        return frame.assign(y=np.minimum(death, lost), died=death <= lost)

    def truth(self, x):
        def gain(time):
            return np.mean(self.alive(x, 1, time) - self.alive(x, 0, time))

        risks = [1 - self.alive(x, t, HORIZON).mean() for t in (1, 0)]
        area = HORIZON * np.mean([gain(time) for time in (np.arange(90) + 0.5) / 90 * HORIZON])
        early = self.alive(x, 1, HORIZON / 4).mean()
        return area, -gain(HORIZON), np.log(risks[0] / risks[1]), early

    def figures(self, frame):
        estimate = Analysis(frame, ["text", "age"], event="died", horizon=HORIZON).estimate
        return {
            "restricted mean difference": figure(estimate.summary),
            "risk difference at 180": figure(estimate.at_horizon, 2),
            "log risk ratio at 180": on_log_scale(estimate.ratio),
            "survival at 45 if treated": figure(estimate.survival.loc["1"].loc[: HORIZON / 4], -1),
        }


class Dose:
    """The curve levels off, and the doses are skewed, with a spread that the text moves."""

    def mean(self, x, dose):
        return 2 * severity(x) + (2 + x.infected) * np.tanh((dose - 8) / 5)

    def draw(self, x, rng):
        centre = 2.25 + 0.2 * x.infected + 0.15 * x.frail + 0.04 * x.old
        dose = np.exp(rng.normal(centre, 0.22 + 0.06 * x.frail))
        return notes(x, rng).assign(t=dose, y=rng.normal(self.mean(x, dose)))

    def truth(self, x):
        means = [self.mean(x, dose).mean() for dose in DOSES]
        return means[-1] - means[0], *means

    def figures(self, frame):
        doses = {"treatment_value": DOSES[-1], "control_value": DOSES[0]}
        estimate = Analysis(frame, ["text", "age"], call=doses).estimate
        points = {f"mean at dose {d:g}": [*estimate.contrast.at(d).row().values()] for d in DOSES}
        found = {"dose 14 against 8": figure(estimate.summary)}
        return found | {name: point[:4] for name, point in points.items()}


WORLDS = {own.__name__.lower(): own() for own in (Scales, Survey, Missing, Survival, Dose)}


def draw(name, seed, n=ROWS):
    rng = np.random.default_rng(seed)
    return WORLDS[name].draw(people(n, rng), rng)


def simulated(names, seeds):
    population = people(POPULATION, np.random.default_rng(0))
    print("| Estimand | Truth | Bias | Standard error | SD over seeds | Bias / error | Coverage |")
    for name in names:
        runs = [WORLDS[name].figures(draw(name, seed)) for seed in seeds]
        for label, truth in zip(runs[0], WORLDS[name].truth(population), strict=True):
            value, error, low, high = np.array([run[label] for run in runs]).T
            bias, covered = value.mean() - truth, np.mean((low <= truth) & (truth <= high))
            cells = (f"{own:.3g}" for own in (truth, bias, error.mean(), value.std(ddof=1)))
            print(f"| {label} |", *(f"{cell} |" for cell in cells), end=" ")
            print(f"{bias / error.mean():.2f} | {covered:.2f} |", flush=True)


RHC_DATES = ["sadmdte", "dschdte", "dthdte", "lstctdte"]
RHC_OUTCOMES = ["death", "t3d30", "dth30", "time_days", "event"]
RHC_MOSTLY_MISSING = ["adld3p", "urin1"]
NHEFS_NUMBERS = ["sex", "race", "age", "smokeintensity", "smokeyrs", "wt71"]
NHEFS_CATEGORIES = ["education", "exercise", "active"]


def show(label, frame):
    print("{}: {:.3f} ({:.3f} to {:.3f})".format(label, *figure(frame)[[0, 2, 3]]), flush=True)


def published():
    rhc = pd.read_csv(DATA / "rhc.csv.gz")
    for label, unused in (("all columns", []), ("without adld3p and urin1", RHC_MOSTLY_MISSING)):
        names = list(rhc.columns.drop(["swang1", *RHC_DATES, *RHC_OUTCOMES, *unused]))
        frame = rhc.assign(t=1 * (rhc.swang1 == "RHC"), y=rhc.time_days)
        analysis = Analysis(frame, names, event="event", horizon=HORIZON)
        show(f"RHC, {label}", analysis.estimate.summary)
        show(f"RHC, {label}, overlap weights", with_overlap_weights(analysis).summary)

    nhefs = pd.read_csv(DATA / "nhefs.csv.gz", dtype=dict.fromkeys(NHEFS_CATEGORIES, "category"))
    nhefs, names = nhefs.assign(t=nhefs.qsmk, y=nhefs.wt82_71), NHEFS_NUMBERS + NHEFS_CATEGORIES
    show("NHEFS, complete rows", Analysis(nhefs.dropna(subset="y"), names).estimate.summary)
    show("NHEFS, all rows", Analysis(nhefs, names, missing_outcome="at_random").estimate.summary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["simulated", "published"])
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.study == "published":
        published()
    else:
        simulated(given.worlds, range(given.first_seed, given.first_seed + given.seeds))
