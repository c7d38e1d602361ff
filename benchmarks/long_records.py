"""Time and memory on long records, made of sentences from case reports.

    python -m benchmarks.long_records --length 1500 10000 --millions 5 20

Each size runs in a process of its own. Memory is that process's peak, the frame included, as Linux
reports it. `bytes a word` is what each word adds to the size before.
"""

import argparse
import json
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import hosts
from benchmarks.records import INDEX, sentences

NOTE_WORDS = 250


def draw_notes(rng, confounded, length):
    """Batches of notes, a month apart. The confounder is a sentence in the latest."""
    pool, n_notes = sentences(), max(length // NOTE_WORDS, 1)
    size = round(length / n_notes / np.mean([len(sentence.split()) for sentence in pool]))
    for patients in np.array_split(np.arange(len(confounded)), 1 + len(confounded) // 100):
        ids, months = np.repeat(patients, n_notes), np.tile(np.arange(n_notes), len(patients))
        said = np.where(confounded[ids] & (months == 0), " The patient is cachectic.", "")
        picks = pool[rng.integers(len(pool), size=(len(ids), size))]
        text = [" ".join(own) + last for own, last in zip(picks, said.tolist(), strict=True)]
        date = INDEX - pd.to_timedelta(30 * months + 1, "D")
        yield pd.DataFrame({"id": ids, "date": date, "text": text})


def joined(notes):
    """Without dates."""
    return notes.astype({"text": object}).groupby("id").text.agg("\n".join).astype(str)


def measure(length, millions, dated, options):
    import dowhy_text

    hosts.warm_up()
    rng, n = np.random.default_rng(length), int(1e6 * millions / length)
    confounded = rng.random(n) < 0.4
    t = rng.random(n) < expit(1.5 * confounded - 0.6)
    frame = pd.DataFrame({"id": range(n), "t": t, "y": t + 2 * confounded + rng.normal(size=n)})
    notes, collecting = draw_notes(rng, confounded, length), 0.0
    if dated:
        start = time.perf_counter()
        frame = dowhy_text.collect_notes(notes, frame.assign(index_date=INDEX))
        collecting = time.perf_counter() - start
    else:
        frame["text"] = pd.concat(map(joined, notes))
    start = time.perf_counter()
    estimate = hosts.Analysis(frame[["text", "t", "y"]], ["text"], **options).estimate
    error = (estimate.value - 1) / estimate.get_standard_error()
    seconds = time.perf_counter() - start
    peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    return {"z": error, "drawing and collecting s": collecting, "s": seconds, "GB": peak / 1e9}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--length", type=int, nargs="+", default=[1500, 10_000])
    parser.add_argument("--millions", type=float, nargs="+", default=[5, 20])
    parser.add_argument("--dated", action="store_true", help="pass through collect_notes")
    parser.add_argument("--options", type=json.loads, default={}, help="method_params, as JSON")
    args = parser.parse_args()
    for length in args.length:
        rows = {}
        for millions in args.millions:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                task = process.submit(measure, length, millions, args.dated, args.options)
                rows[millions] = task.result()
        table = pd.DataFrame(rows).T.rename_axis(f"millions of words, {length} to a record")
        table["s a million"] = table.s / table.index
        table["bytes a word"] = 1000 * table.GB.diff() / table.index.diff()
        print(table.round(2).to_string(), flush=True)


if __name__ == "__main__":
    main()
