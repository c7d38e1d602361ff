"""`CATR(preset="paper")` on the paper's kind of study, in which five words confound.

python -m benchmarks.paper_preset --seeds 10
"""

import argparse
import json
import time
import warnings

import pandas as pd

from benchmarks import accuracy, hosts
from benchmarks.scenarios import FIRST_SEED

WORDS = ["shock", "hypotension", "infection", "sepsis", "pneumonia"]


def measure(study, options):
    start = time.perf_counter()
    estimate = hosts.Analysis(study.frame, study.confounders, preset="paper", **options).estimate
    unadjusted = study.frame.groupby("t").y.mean().diff().iloc[1]
    return {
        "bias left": (estimate.value - study.ate) / (unadjusted - study.ate),
        "covered": abs(estimate.value - study.ate) <= 1.96 * estimate.get_standard_error(),
        "words in top 20": estimate.rationale.top(20).phrase.isin(WORDS).sum(),
        "seconds": time.perf_counter() - start,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    studies = accuracy.studies("keywords", range(args.first_seed, args.first_seed + args.seeds))
    runs = pd.DataFrame(measure(study, args.options) for study in studies)
    print(runs.round(2).to_string())
    met = (runs["bias left"].abs() <= 0.2) & (runs["words in top 20"] >= 4)
    print(f"{met.sum()} of {len(runs)} runs find four words and leave at most a fifth of the bias")


if __name__ == "__main__":
    main()
