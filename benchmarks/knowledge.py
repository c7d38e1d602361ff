"""What each kind of prior knowledge buys: labels, the user's own vectors, and a known propensity.

python -m benchmarks.knowledge labels hidden_labels trials --count 150
python -m benchmarks.knowledge vectors --count 12
python -m benchmarks.knowledge wide_vectors
"""

import argparse
import json
import resource
import time
import warnings
from dataclasses import replace
from functools import cache
from itertools import count, islice

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from scipy.stats import gmean, sem
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from benchmarks import accuracy, hosts
from benchmarks.meaning import MEANING
from benchmarks.random_studies import draw_study, judge, summarise
from benchmarks.scenarios import FIRST_SEED, draw_from

MOST_LABELS = 300


def _with_fewer_labels(contrast, places, count):
    """Labels take no part in the cross-fitting, so one fit serves every number of them."""
    study = contrast.fit.study
    labels = np.where((places < count)[:, None], study.sample.known.labels, np.nan)
    known = replace(study.sample.known, labels=labels if count else None)
    study = replace(study, sample=replace(study.sample, known=known))
    return replace(contrast, fit=replace(contrast.fit, study=study)).inference


def labels(seeds, wanted, options, hidden=False):
    """Random studies of 2,000 rows or more, with their labels known in some rows."""
    drawn = ((seed, draw_study(seed, hidden=hidden)) for seed in seeds)
    usable = ((seed, s) for seed, s in drawn if len(s.frame) >= 2000 and not s.labels.empty)
    rows = []
    for seed, study in islice(usable, wanted):
        places, names = np.random.default_rng(seed).permutation(len(study.frame)), [*study.labels]
        frame = study.frame.join(study.labels[places < MOST_LABELS])
        analysis = hosts.Analysis(frame, study.confounders + names, validated=names, **options)
        for n_labels in (0, 100, MOST_LABELS):
            found = _with_fewer_labels(analysis.estimate.contrast, places, n_labels)
            rows.append(judge(study, found.value, found.std_error) | {"labels": n_labels})
    results = pd.DataFrame(rows).assign(seconds=np.nan)
    print(results.groupby("labels").apply(summarise).drop(columns="seconds").round(2).to_string())


def hidden_labels(seeds, wanted, options):
    """The treatment follows the labels themselves, so no reading can remove all the bias."""
    labels(seeds, wanted, options, hidden=True)


def _e5(texts):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("intfloat/e5-small-v2")
    model.max_seq_length = 256
    return model.encode(list(texts), prompt="query: ", batch_size=8)


def vectors(seeds, wanted, options):
    """The `meaning` board, with e5-small-v2's vectors in place of the text."""
    embed, seeds = (
        cache(joblib.Memory(options.get("cache_dir"), verbose=0).cache(_e5)),
        [*islice(seeds, wanted)],
    )
    results = {}
    for name, world in MEANING.items():
        rows = []
        for study in (draw_from(world(), seed) for seed in seeds):
            frame = study.frame.assign(vector=list(embed(tuple(study.frame.text))))
            confounders = ["vector", *(c for c in study.confounders if c != "text")]
            study = replace(study, frame=frame, confounders=confounders)
            rows.append(accuracy.measure("catr", study, options | {"embeddings": "vector"}))
        results[name] = accuracy.figures(pd.DataFrame(rows))
    table = pd.DataFrame(results).T[["bias left", "coverage", "se / rmse", "median s"]]
    print(
        table.round(2), f"{gmean(table['bias left']):.2f} ({table.coverage.mean():.2f})", sep="\n"
    )


def wide_vectors(*_):
    """Time and peak memory for 40,000 vectors of 3,072 numbers."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(40_000, 200)) / np.arange(1, 201) ** 0.5
    wide = traits.astype(np.float32) @ rng.standard_normal((200, 3072), np.float32)
    wide += rng.standard_normal(wide.shape, np.float32)
    level = traits[:, :30].sum(axis=1) / 2
    t = 1 * (rng.random(len(level)) < expit(level))
    frame = pd.DataFrame({"vector": list(wide), "t": t, "y": rng.normal(level + t)})
    start = time.perf_counter()
    estimate = hosts.Analysis(frame, ["vector"], embeddings="vector").estimate
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB; the truth is 1.", repr(estimate))


def _ridge_error(study, meanings, chance):
    """AIPW's standard error, with a cross-fitted ridge on embeddings, TF-IDF and the table."""
    frame = study.frame
    words = TfidfVectorizer(min_df=2, ngram_range=(1, 2), sublinear_tf=True)
    dense = np.hstack([normalize(meanings), frame[[*study.confounders[1:], "t"]]])
    features = sparse.hstack([words.fit_transform(frame.text), dense], format="csr")
    residual = frame.y - cross_val_predict(Ridge(2.0), features, frame.y, cv=5)
    return sem(residual * np.where(frame.t, 1 / chance, -1 / (1 - chance)))


def trials(seeds, wanted, options):
    """The random studies that are trials, told their chance of treatment."""
    studies = (draw_study(seed) for seed in seeds)
    rows = []
    for study in islice((s for s in studies if s.facts["design"] == "trial"), wanted):
        chance, arms = study.facts["share treated"], study.frame.groupby("t").y
        found = hosts.Analysis(
            study.frame, study.confounders, propensity=chance, **options
        ).estimate
        covariates, error = found.contrast.sample.covariates, found.get_standard_error()
        covariates.corpus.spans.encode_all(None, progress=False)
        meanings = covariates.corpus.spans.means[covariates.documents]
        widths = {
            "over the ridge's": error / _ridge_error(study, meanings, chance),
            "over a t-test's": error / np.sqrt((arms.var() / arms.size()).sum()),
        }
        rows.append(judge(study, found.value, error) | widths)
    results = pd.DataFrame(rows).assign(seconds=np.nan)
    print(summarise(results).dropna().round(3).to_string())
    print("width", results.dropna(subset="error")[[*widths]].apply(gmean).round(3).to_dict())


def main():
    runs = {run.__name__: run for run in (labels, hidden_labels, vectors, wide_vectors, trials)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("runs", nargs="+", choices=runs)
    parser.add_argument("--count", type=int, default=150, help="of studies, or seeds of a scenario")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.runs:
        print(name)
        runs[name](count(args.first_seed), args.count, args.options)


if __name__ == "__main__":
    main()
