"""What each stage earns, on scenarios where it should matter: `python -m benchmarks.ablation`.

Each figure is the geometric mean of `bias left` over the scenarios, on the same seeds. The
link is for the effects of single rows, so its figure is the root PEHE.
"""

import argparse
import json
import warnings
from functools import cache

from scipy.stats import gmean

from benchmarks import accuracy, hosts
from benchmarks.scenarios import FIRST_SEED

MEANING = ["food_opinion", "bank_intent", "news_topic"]
# For each row: the method, its scenarios, and the stage to switch off or the options that do so.
ROWS = {
    "search": ("catr", ["review_words", "long_denial"], "search"),
    "exceptions": ("catr", ["rare_names_in_settings"], "exceptions"),
    "second start": ("catr", ["twelve_wordings"], "second start"),
    "word selector": ("catr", ["rare_kindred_words"], "selector"),
    "HSIC term": ("catr", ["rare_words", "food_opinion"], {"hsic_weight": 0}),
    "curves and products": ("catr", ["word_times_age", "bedside_score"], "terms"),
    "partners": ("catr", ["word_times_age"], "partners"),
    "log scale": ("catr", ["wild_costs"], "log scale"),
    "instruments": ("catr", ["instruments"], "instruments"),
    "numbers": ("catr", ["lab_value", "prices"], "numbers"),
    "codes": ("catr", ["site_codes", "clinic_numbers"], "codes"),
    "calendar": ("catr", ["seasons", "weekends_and_nights"], "calendar"),
    "length": ("catr", ["wordy_reviews"], "length"),
    "trees": ("catr", ["two_of_four"], "trees"),
    "link": ("catr", ["exponential_surface"], "link"),
    "topics": ("catr", ["topics"], "topics"),
    "encoder": ("catr", MEANING, {"contextual": False, "cache_dir": None}),
    "meaning features": ("catr", MEANING, "meaning"),
    "span selector": ("catr", MEANING, "span gates"),
    "extrapolation": ("catr", MEANING, "extrapolation"),
    "CTAM's network": ("ctam", ["review_words", "author_style"], "representation"),
    "CTAM's adversary": ("ctam", ["author_style"], {"adversary_weight": 0}),
}


@cache
def _figures(method, scenario, seeds, options, off):
    with hosts.without(*off):
        return accuracy.figures(accuracy.run(method, scenario, seeds, json.loads(options)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    warnings.simplefilter("ignore")
    for row in args.rows:
        method, scenarios, change = ROWS[row]
        changed = (
            (args.options | change, ()) if isinstance(change, dict) else (args.options, (change,))
        )
        cells, figure = [], "root PEHE" if row == "link" else "bias left"
        for options, off in ((args.options, ()), changed):
            found = [_figures(method, own, seeds, json.dumps(options), off) for own in scenarios]
            cells.append(f"{gmean([own[figure] for own in found]):.3f}")
        print(f"| {row} | {', '.join(scenarios)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
