"""A quick sign that the text holds more than its selected phrases."""

from __future__ import annotations

from functools import partial

import numpy as np

from dowhy_text.channels.topics import topics_of
from dowhy_text.selection.joint_model import JointModel
from dowhy_text.selection.search import Search
from dowhy_text.text.corpus import Corpus

# A false alarm costs only the time of the proper test.
SOME_EVIDENCE = 2.5  # a z-score of all words together
MANY_CONCEPTS = 7  # a confounder that takes this many is said in more ways than were found
# Likewise if this many phrases gained under twice their cost: as many more fell just short.
MANY_BARELY_FOUND, BARELY = 4, 2.0
KERNEL_DOCUMENTS = 300  # ninety thousand pairs settle one moment


def _mean_square_likeness(corpus: Corpus) -> float:
    tfidf = topics_of(corpus).view(corpus)[0]
    tfidf = tfidf[np.random.default_rng(0).permutation(len(corpus))[:KERNEL_DOCUMENTS]]
    kernel = (tfidf @ tfidf.T).toarray()
    return float(kernel[~np.eye(len(kernel), dtype=bool)].var()) if len(kernel) > 1 else 0.0


def is_partial(search: Search) -> bool:
    """Whether the concepts look like the visible part of something said in more ways."""
    cost = search.candidates.cost
    gains = [
        own / cost[c] for name in search.concepts for c, own in search.entry_gains(name).items()
    ]
    barely = sum(own < BARELY for own in gains)
    return len(search.concepts) >= MANY_CONCEPTS or barely >= MANY_BARELY_FOUND


def is_diffuse(model: JointModel, partial_concepts: bool) -> bool:
    corpus, documents = model.sample.covariates.corpus, model.sample.covariates.documents
    if corpus is None or not model.blocks.features.size:
        return False
    if model.ridge is not None or partial_concepts:
        return True
    # Do documents that share words share residuals: of the outcome, or of it and a treatment?
    tfidf = topics_of(corpus).view(corpus)[0][documents]
    residuals = np.hstack([equation.standard for equation in model.equations])
    totals, own = tfidf.T @ residuals, residuals[:, 0] * (np.diff(tfidf.indptr) > 0)
    pairs = totals[:, 0] @ totals - own @ residuals
    spread = corpus.once("likeness spread", partial(_mean_square_likeness, corpus))
    spread = np.sqrt(spread + max(1 / len(corpus) - 1 / len(documents), 1e-9))
    repeats = np.concatenate([equation.repeats for equation in model.equations])
    sizes = np.sqrt((residuals**2).sum(axis=0) * repeats)
    z = np.abs(pairs) / (spread * sizes[0] * sizes + 1e-12)
    z[0] *= np.sign(pairs[0]) / np.sqrt(2)  # it meets each pair twice, and has only one side
    return bool(z.max() > SOME_EVIDENCE)
