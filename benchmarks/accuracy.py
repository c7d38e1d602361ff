"""Score estimators on the scenarios.

    python -m benchmarks.accuracy catr ctam econml boosting lasso tfidf embeddings

`x oracle` is the RMSE over that of AIPW with the true nuisance functions, on the same seeds.
`first s` is a call on text that has not been read yet, and `median s` one on text that has.
"""

import argparse
import json
import time

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks import hosts
from benchmarks.further_scenarios import FURTHER
from benchmarks.scenarios import SCENARIOS, draw_from


def estimate(method, frame, confounders, options):
    if method in ("catr", "ctam"):
        result = hosts.Analysis(frame, confounders, method, **options).estimate
        return result.value, result.get_standard_error()
    if method == "econml":
        inference = hosts.through_econml(frame, confounders).ate_inference()
        return float(inference.mean_point), float(inference.stderr_mean)
    from benchmarks.peers import PEERS

    return PEERS[method](frame, confounders)


def score(method, world, seeds, options):
    hosts.forget_text()
    rows = []
    for study in (draw_from(world, seed) for seed in seeds):
        start = time.perf_counter()
        value, error = estimate(method, study.frame, study.confounders, options)
        rows.append(
            (value - study.ate, study.oracle_ate - study.ate, error, time.perf_counter() - start)
        )
    errors, oracle_errors, std_errors, seconds = np.array(rows).T
    return {
        "bias": errors.mean(),
        "x oracle": np.linalg.norm(errors) / np.linalg.norm(oracle_errors),
        "mean se": std_errors.mean(),
        "coverage": np.mean(np.abs(errors) <= 1.96 * std_errors),
        "first s": seconds[0],
        "median s": np.median(seconds),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("methods", nargs="+")
    parser.add_argument(
        "--scenarios", nargs="+", default=list(SCENARIOS), choices=[*SCENARIOS, *FURTHER, "further"]
    )
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    hosts.warm_up()
    for method in args.methods:
        results = {}
        for name in FURTHER if args.scenarios == ["further"] else args.scenarios:
            results[name] = score(method, (SCENARIOS | FURTHER)[name](), seeds, args.options)
            figures = "  ".join(f"{key} {value:.3f}" for key, value in results[name].items())
            print(f"{name:19} {method:10} {figures}", flush=True)
        table = pd.DataFrame(results).T.drop("indexed_subject", errors="ignore")
        print(
            f"{method}: geometric mean {gmean(table['x oracle']):.2f} x oracle, "
            f"mean coverage {table.coverage.mean():.2f}"
        )


if __name__ == "__main__":
    main()
