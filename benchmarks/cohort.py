"""A drug-safety cohort: a rare event, many modest confounders, and a competing risk of death.

    python -m benchmarks.cohort --seeds 20

The prescriber sees the table and the notes, so the effect is identified. No one phrase has a clear
link with 150 events, yet together they bias the risk ratio by a fifth.
"""

from __future__ import annotations

import argparse
import json
import re
import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import hosts
from benchmarks.scenarios import FIRST_SEED, corpus

N, HORIZON, RISK_RATIO, HAZARD_RATIO = 4000, 365, 0.75, 0.7
TABLE = ["age", "site", "kidney", "heart_failure", "prior_bleed"]
SAID = {
    "frail": (
        [
            "Appears frail.",
            "Recurrent falls at home.",
            "Ambulates with a walker.",
            "Unsteady gait.",
            "Needs help with bathing.",
        ],
        [
            "Denies falls.",
            "No recent falls.",
            "Independent in daily life.",
            "Walks daily without a walker.",
        ],
    ),
    "drinks": (
        ["Heavy alcohol use.", "Drinks 6 beers daily.", "History of EtOH abuse."],
        ["Denies alcohol use.", "Rare alcohol.", "Father had alcohol abuse."],
    ),
}


def _sentences(specialties: str) -> list[str]:
    notes = corpus("clinical_notes", 2357).dropna()
    text = notes.text[notes.specialties.str.contains(specialties)]
    found = {s.strip(" ,") for note in text for s in re.split(r"(?<=[a-z]\.)[ ,]+", note)}
    planted = r"(?i):|fall|fell|frail|walker|gait|alcohol|drink|etoh|year-old"
    return sorted(s for s in found if 6 <= len(s.split()) <= 14 and not re.search(planted, s))


@cache
def patients() -> pd.DataFrame:
    """`frail`, `drinks` and `burden`, the share of grave sentences, are only in the text."""
    rng = np.random.default_rng(1)
    pools = (
        _sentences("Office|Dermat|ENT|Ophth|Podiatry|Allergy|Sleep"),
        _sentences("Hematology|Nephrology|Hospice|Emergency"),
    )
    older = rng.normal(size=N)
    table = pd.DataFrame({"age": (75 + 8 * older).round(), "site": rng.choice(list("ABCD"), N)})
    chances = {"kidney": expit(0.3 * older - 1.4), "heart_failure": 0.28, "prior_bleed": 0.08}
    chances |= {"frail": expit(0.5 * older - 1.3), "drinks": 0.12}
    table = table.assign(**{name: rng.binomial(1, chance, N) for name, chance in chances.items()})
    grave = rng.random((N, 5)) < expit(2 * rng.normal(0.3 * older))[:, None]

    def note(i: int) -> str:
        story = [pools[int(g)][rng.integers(len(pools[int(g)]))] for g in grave[i]]
        social = [
            rng.choice(SAID[n][1 - table[n][i]]) for n in SAID if table[n][i] or rng.random() < 0.4
        ]
        history, habits = " ".join(story), " ".join(social) or "Reviewed."
        return f"HPI: {history}\nSOCIAL: {habits}\nFall precautions reviewed."

    burden = grave.mean(axis=1)
    return table.assign(
        text=[note(i) for i in range(N)], burden=(burden - burden.mean()) / burden.std()
    )


def draw_cohort(seed: int) -> pd.DataFrame:
    """`y` is a bleed, and treatment cannot affect `control`.

    `status` is 0 for censored, 1 for a bleed and 2 for death, at `time`. `attrs["incidence"]` has
    each arm's true risk of a bleed by the horizon.
    """
    rng, p = np.random.default_rng([seed, 2027, 2]), patients()
    level = 0.03 * (p.age - 75) + 0.45 * p.kidney + 0.2 * p.heart_failure + 0.5 * p.prior_bleed
    level = level + 0.7 * p.frail + 0.6 * p.drinks + 0.35 * p.burden
    t = rng.binomial(1, expit(0.45 + 0.3 * (p.site == "A") - level))
    risk, mortality = (np.exp(k * level) / np.exp(k * level).mean() for k in (1, 1.3))
    bleeding, dying = 0.10 / HORIZON * risk, 0.15 / HORIZON * mortality
    times = rng.exponential([900 * np.exp(0.3 * t), 1 / (bleeding * HAZARD_RATIO**t), 1 / dying])
    frame = p.assign(
        t=t, y=rng.binomial(1, 0.04 * risk * RISK_RATIO**t), control=rng.binomial(1, 0.06 * risk)
    )
    frame = frame.assign(time=np.ceil(times.min(axis=0)), status=times.argmin(axis=0))
    rates = bleeding, HAZARD_RATIO * bleeding
    frame.attrs["incidence"] = [
        float((b / (b + dying) * -np.expm1(-(b + dying) * HORIZON)).mean()) for b in rates
    ]
    untreated, treated = (-np.expm1(-rate * HORIZON).mean() for rate in rates)
    frame.attrs["risk ratio"] = float(treated / untreated)  # of a bleed by then, had nobody died
    return frame


def share_left(seeds: range, timed: bool, **options: object) -> tuple[float, float]:
    """Of the gap in log risk ratio between the table alone and the true confounders; and coverage.

    If `timed`, the outcome is the time to a bleed, with deaths as censored.
    """
    rows = []
    for frame in map(draw_cohort, seeds):
        truth, study = RISK_RATIO, {}
        if timed:
            frame = frame.assign(y=frame.time, bled=frame.status == 1)
            truth, study = frame.attrs["risk ratio"], {"event": "bled", "horizon": HORIZON}
        table, known, text = (
            hosts.Analysis(frame, [*TABLE, *more], **study, **options).estimate.ratio.iloc[0]
            for more in ([], [*SAID, "burden"], ["text"])
        )
        logs = np.log([table.effect, known.effect, text.effect])
        rows.append([*logs, text.ci_low < truth < text.ci_high])
    table, known, text, coverage = np.mean(rows, axis=0)
    return float((text - known) / (table - known)), float(coverage)


def with_true_confounders(seeds: range, **options: object) -> pd.DataFrame:
    """With deaths as a competing risk: each figure's bias in standard errors, and its coverage."""
    rows = []
    for frame in map(draw_cohort, seeds):
        study = {"event": "status", "cause": 1, "horizon": HORIZON} | options
        analysis = hosts.Analysis(frame.assign(y=frame.time), [*TABLE, *SAID, "burden"], **study)
        risks, ratio = analysis.estimate.at_horizon, analysis.estimate.hazard_ratio.iloc[0]
        control = analysis.refute("negative_control", outcomes=["control"]).effects.iloc[0]
        errors = {
            f"incidence in arm {arm}": (row := risks.loc[f"risk in arm {arm}"], row.effect - truth)
            for arm, truth in enumerate(frame.attrs["incidence"])
        }
        errors["log hazard ratio"] = ratio, np.log(ratio.effect / HAZARD_RATIO)
        errors["negative control"] = control, control.effect
        rows += [(name, error, row.std_error) for name, (row, error) in errors.items()]
    table = pd.DataFrame(rows, columns=["figure", "error", "se"])
    table["coverage"] = table.error.abs() < 1.96 * table.se
    means = table.groupby("figure", sort=False).mean()
    return means.assign(bias=means.error / means.se)[["bias", "se", "coverage"]]


def controls_refuted(seeds: range, **options: object) -> dict[str, float]:
    """How often the negative control refutes an adjustment."""
    adjustments = {
        "nothing but the site": ["site"],
        "the table": TABLE,
        "the text": [*TABLE, "text"],
    }
    return {
        name: float(
            np.mean(
                [
                    hosts.Analysis(frame, columns, **options)
                    .refute("negative_control", outcomes=["control"])
                    .audit.refuted
                    for frame in map(draw_cohort, seeds)
                ]
            )
        )
        for name, columns in adjustments.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    parser.add_argument("--competing", action="store_true", help="and the negative control")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    warnings.simplefilter("ignore")
    if args.competing:
        print(with_true_confounders(seeds, **args.options).round(3), flush=True)
        print("refuted, given", controls_refuted(seeds, **args.options))
        return
    for name, timed in (("a bleed", False), ("the time to it", True)):
        left, coverage = share_left(seeds, timed, **args.options)
        print(f"{name}: share left {left:.2f}, coverage {coverage:.2f}", flush=True)


if __name__ == "__main__":
    main()
