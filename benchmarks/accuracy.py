"""Score estimators on boards of scenarios.

    python -m benchmarks.accuracy catr ctam econml boosting --scenarios words traps acic

`x oracle` is the RMSE over that of AIPW with the true nuisance functions, on the same seeds, and
`bias left` the RMSE over that of the unadjusted difference.
`first s` is a call on text that has not been read yet, and `median s` one on text that has.
Both time the average effect and its interval, which is all that the peers give.
"""

import argparse
import json
import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks import hosts
from benchmarks.further_records import FURTHER_RECORDS
from benchmarks.further_scenarios import FURTHER
from benchmarks.meaning import MEANING, ONE_SUBJECT, OTHER_LABELS
from benchmarks.records import RECORDS
from benchmarks.scenarios import FIRST_SEED, SCENARIOS, draw_from
from benchmarks.second_traps import SECOND_TRAPS
from benchmarks.traps import TRAPS, acic

BOARDS = {
    "words": SCENARIOS,
    "further": FURTHER,
    "traps": TRAPS,
    "second_traps": SECOND_TRAPS,
    "meaning": MEANING,
    "records": RECORDS,
    "further_records": FURTHER_RECORDS,
    "one_subject": ONE_SUBJECT,
    "other_labels": OTHER_LABELS,
}
WORLDS = {name: build for board in BOARDS.values() for name, build in board.items()}


def studies(name, seeds):
    return acic() if name == "acic" else (draw_from(WORLDS[name](), seed) for seed in seeds)


def estimate(method, study, options):
    """The effect, its standard error, and a function that gives any effects by row."""
    frame, confounders = study.frame, study.confounders
    if method in ("catr", "ctam"):
        result = hosts.Analysis(frame, confounders, method, **options).estimate
        return result.value, result.get_standard_error(), lambda: result.cate_estimates
    if method == "econml":
        inference = hosts.through_econml(frame, confounders, **options).ate_inference()
        return float(inference.mean_point), float(inference.stderr_mean), lambda: np.nan
    from benchmarks.peers import PEERS

    return *PEERS[method](frame, confounders), lambda: np.nan


def measure(method, study, options):
    start = time.perf_counter()
    value, std_error, effects = estimate(method, study, options)
    return {
        "seconds": time.perf_counter() - start,
        "error": value - study.ate,
        "std_error": std_error,
        "oracle": study.oracle_ate - study.ate,
        "unadjusted": study.frame.groupby("t").y.mean().diff().iloc[1] - study.ate,
        "pehe": np.sqrt(np.mean((effects() - study.ite) ** 2)),
    }


def run(method, name, seeds, options):
    """One row for each study of a scenario."""
    hosts.forget_text()
    return pd.DataFrame([measure(method, study, options) for study in studies(name, seeds)])


def figures(runs):
    rmse = np.sqrt((runs**2).mean(skipna=False))
    return {
        "bias": runs.error.mean(),
        "rmse": rmse.error,
        "x oracle": rmse.error / rmse.oracle,
        "bias left": rmse.error / rmse.unadjusted,
        "mean se": runs.std_error.mean(),
        "se / rmse": runs.std_error.mean() / rmse.error,
        "coverage": np.mean(runs.error.abs() <= 1.96 * runs.std_error),
        "root PEHE": runs.pehe.mean(),
        "first s": runs.seconds[0],
        "median s": runs.seconds.median(),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("methods", nargs="+")
    parser.add_argument(
        "--scenarios", nargs="+", default=["words"], choices=[*BOARDS, "acic", *WORLDS]
    )
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    parser.add_argument("--without", nargs="+", default=[], help="stages to switch off")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    warnings.simplefilter("ignore")
    hosts.warm_up()
    for method in args.methods:
        for board in args.scenarios:
            results = {}
            for name in BOARDS.get(board, [board]):
                with hosts.without(*args.without):
                    results[name] = figures(run(method, name, seeds, args.options))
                shown = "  ".join(f"{key} {value:.3f}" for key, value in results[name].items())
                print(f"{name:19} {method:9} {shown}", flush=True)
            if len(table := pd.DataFrame(results).T) > 1:
                means = gmean(table[["x oracle", "bias left", "first s", "se / rmse"]])
                print(
                    f"{board}, {method}: geometric means {means[0]:.2f} x oracle, {means[1]:.2f} "
                    f"bias left, {means[2]:.2f} s, {means[3]:.2f} se / rmse; "
                    f"mean coverage {table.coverage.mean():.2f}"
                )


if __name__ == "__main__":
    main()
