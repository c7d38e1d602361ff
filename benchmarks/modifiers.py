"""How often `discover_phrases` finds a word that changes the effect.

`python -m benchmarks.modifiers [first seed] [runs]`. In each run, five random words confound 3,000
reviews, and another, in about a tenth of them, raises the effect from 0.3 to 1.3.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.scenarios import DATA, FIRST_SEED
from dowhy_text import PhraseFeatures, datasets, discover_phrases

N_REVIEWS, EFFECT, RISE, SHARES = 3000, 0.3, 1.0, {"min_df": 0.09, "max_df": 0.11}


def rank_of_modifier(reviews, seed):
    """The word, and its place among the phrases that were found; 0 if it is not among them."""
    texts = reviews.sample(N_REVIEWS, random_state=seed, ignore_index=True)
    study = datasets.simulate(texts, effect=EFFECT, random_state=seed)
    counter = CountVectorizer(token_pattern="[a-z']{3,}", stop_words="english", **SHARES)
    words = [w for w in counter.fit(texts).get_feature_names_out() if w not in study.phrases]
    word = str(np.random.default_rng(seed).choice([w for w in words if w.isalpha()]))
    frame, has = study.frame, PhraseFeatures([word]).transform(texts)[word]
    found = discover_phrases(frame.y + RISE * has * frame.t, frame.t, frame[["text"]])[0].phrases
    return word, found.index(word) + 1 if word in found else 0


def main(first_seed=FIRST_SEED, runs=10):
    reviews, ranks = pd.read_csv(DATA / "reviews.csv.gz").text.dropna(), []
    for seed in range(first_seed, first_seed + runs):
        word, rank = rank_of_modifier(reviews, seed)
        print(f"seed {seed}: {word!r} {f'is number {rank}' if rank else 'was missed'}", flush=True)
        ranks.append(rank)
    print(f"found in {np.count_nonzero(ranks)} of {runs} runs, and first in {ranks.count(1)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
