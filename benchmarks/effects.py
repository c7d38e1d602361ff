"""For whom it works: random studies whose effect varies with what the text means.

    python -m benchmarks.effects varying --studies 40
    python -m benchmarks.effects constant --studies 100
    python -m benchmarks.effects tables

In `varying`, each method learns from three quarters of the rows and predicts the effect in the
rest. The peer is EconML's DRLearner with ridge regressions on sentence embeddings. Regret is what a
policy loses by treating where the predicted effect passes the mean one, against one that knows the
true effects. `constant` takes the ordinary random studies that have one effect in all rows, and
`tables` IHDP and ACIC. The policy's cost is always the true mean effect, which is the hardest case.
"""

import argparse
import json
import warnings
from itertools import count, islice

import numpy as np
import pandas as pd
from econml.dr import DRLearner
from sklearn.linear_model import LogisticRegression, RidgeCV

from benchmarks import hosts
from benchmarks.random_studies import draw_study
from benchmarks.scenarios import DATA, FIRST_SEED
from benchmarks.traps import acic


def peer(train, new):
    from benchmarks.peers import embed

    def features(rows):
        return np.hstack([embed(tuple(rows.text)), 0.2 * rows.filter(regex=r"^x\d").to_numpy()])

    ridge = RidgeCV(np.logspace(-1, 4, 11))
    learner = DRLearner(
        model_propensity=LogisticRegression(max_iter=500),
        model_regression=ridge,
        model_final=ridge,
        min_propensity=0.05,
        cv=5,
        random_state=0,
    )
    return learner.fit(train.y, train.t, X=features(train)).effect(features(new))


def evidence(estimate, ite):
    """Whether the test rejects, and whether each of the policy's gains covers its true value."""
    policy, net = estimate.policy(ite.mean()), ite - ite.mean()
    gains = policy.summary.iloc[1:]
    truth = np.array([np.mean(net * policy.treated), -np.mean(net * ~policy.treated)])
    covered = (gains.ci_low - 1e-9 <= truth) & (truth <= gains.ci_high + 1e-9)
    return {"rejects": estimate.heterogeneity.varies, **covered.add_prefix("covers ")}


def accuracy(found, truth, mean):
    gain = truth - mean
    return {
        "root PEHE": np.sqrt(np.mean((found - truth) ** 2)),
        "regret": np.mean(gain.clip(0) - gain * (found > mean)),
        "covariance": np.cov(found, truth)[0, 1],
        "variance": found.var(),
    }


def varying(seeds, options, with_peer):
    for study in (draw_study(seed, varying=True) for seed in seeds):
        cut = len(study.frame) * 3 // 4
        train, new, truth = study.frame[:cut], study.frame[study.confounders][cut:], study.ite[cut:]
        estimate = hosts.Analysis(train, study.confounders, **options).estimate
        found = accuracy(estimate.model.effect(new), truth, study.ate)
        yield {"method": "ours", **found, **evidence(estimate, study.ite[:cut])}
        if with_peer:
            yield {"method": "peer", **accuracy(peer(train, new), truth, study.ate)}


def constant(seeds, options):
    studies = (study for study in map(draw_study, count(seeds[0])) if np.ptp(study.ite) < 1e-9)
    for study in islice(studies, len(seeds)):
        estimate = hosts.Analysis(study.frame, study.confounders, **options).estimate
        if np.isfinite(estimate.value):
            modelled = np.diff(estimate.contrast.fit.predictions.adjusted)
            spreads = (
                np.array([estimate.cate_estimates.std(), modelled.std()]) / study.frame.y.std()
            )
            named = dict(zip(("spread", "outcome model's spread"), spreads, strict=True))
            yield {"method": "ours", **named, **evidence(estimate, study.ite)}


def tables(options):
    studies = [("ACIC", study.frame, study.confounders, study.ite) for study in acic()]
    for _, rows in pd.read_csv(DATA / "ihdp.csv.gz").groupby("rep"):
        table = rows.filter(regex=r"^x\d+$")
        frame = table.assign(t=rows.treatment, y=rows.y_factual)
        studies.append(("IHDP", frame, list(table), (rows.mu1 - rows.mu0).to_numpy()))
    for name, frame, confounders, ite in studies:
        found = hosts.Analysis(frame, confounders, **options).estimate.cate_estimates
        yield {"method": name, **accuracy(found, ite, ite.mean())}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("board", choices=["varying", "constant", "tables"])
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.studies)
    warnings.simplefilter("ignore")
    boards = {
        "varying": varying(seeds, args.options, not args.no_peer),
        "constant": constant(seeds, args.options),
        "tables": tables(args.options),
    }
    table = (
        pd.DataFrame(boards[args.board]).set_index("method").astype(float).groupby("method").mean()
    )
    if "variance" in table:
        table["slope"] = table.pop("covariance") / table.pop("variance")
    print(table.round(3).T.to_string())


if __name__ == "__main__":
    main()
