"""Find the phrases with which the effect changes, from doubly robust scores."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from dowhy_text.arrays import Array, Sparse, presence
from dowhy_text.estimation.crossfit import CrossFit
from dowhy_text.estimation.leaks import selected_keys
from dowhy_text.selection.candidates import Candidates
from dowhy_text.stats.scores import bounded
from dowhy_text.text.keys import is_number

MIN_ROWS = 20  # with a phrase, and without: fewer cannot carry an estimate
MARGIN = 0.5  # nats beyond a phrase's cost: about one study in ten then names a phrase by chance
MIN_NOVELTY = 0.3  # of a phrase's variance: with less it rewords those already chosen


def effect_scores(fit: CrossFit) -> list[tuple[Array, Array]]:
    """For each arm against the first: a score a row, whose mean in any subgroup is its effect,
    and the score's precision."""
    sample, expected = fit.study.sample, fit.predictions.outcome
    inverse = 1 / bounded(fit.predictions.propensity, sample.shares)
    scores = expected + sample.indicators * inverse * sample.residual(expected)[:, None]
    return [
        (scores[:, arm] - scores[:, 0], sample.weights / (inverse[:, arm] + inverse[:, 0]))
        for arm in range(1, sample.n_arms)
    ]


def _evidence(present: Sparse, chosen: list[int], scores: Array, weights: Array) -> Array:
    """The nats that each phrase (phrases x rows) adds to a regression on those chosen."""
    root = np.sqrt(weights)
    known = np.vstack([np.ones(len(scores)), present[chosen].toarray()])
    basis = np.linalg.qr((known * root).T)[0]
    residual = root * scores - basis @ (basis.T @ (root * scores))
    size, along = present @ weights + 1e-12, (present @ (root[:, None] * basis)) ** 2
    novel = size - along.sum(axis=1)
    # Where a phrase's rows are noisier than the rest, judge it by their noise.
    totals = present @ (root * residual)
    phrase_noise = (present @ (weights * residual**2)) / size
    nats = totals**2 / (
        2 * np.maximum(novel, 1e-9) * np.maximum(phrase_noise, residual.var() + 1e-300)
    )
    return np.where(novel > MIN_NOVELTY * (size - along[:, 0]) + 1e-9, nats, 0)


def find_modifiers(fit: CrossFit, other_documents: Array, k: int) -> list[str]:
    """Up to `k` keys that the data support, and that are common enough in `other_documents`."""
    corpus, sample = fit.study.corpus, fit.study.sample
    assert corpus is not None
    # What predicts the outcome is far likelier to change the effect than any other phrase.
    adjusted = selected_keys((fold.choices for fold in fit.trained), "phrases", "included")
    likely = sorted(key for key in adjusted if corpus.knows(key) and not is_number(key))
    blocks = [presence(corpus.mentions(likely))] if likely else []
    every = sparse.hstack([*blocks, corpus.phrases.present()], format="csr")
    candidates = Candidates.of(corpus, sample)
    cost = np.r_[np.full(len(likely), 1 + np.log1p(len(likely))), candidates.cost]

    counts = every[other_documents].sum(axis=0)
    usable = np.flatnonzero(np.minimum(counts, len(other_documents) - counts) >= MIN_ROWS)
    present = every[sample.covariates.documents][:, usable].T.tocsr().astype(float)
    contrasts, chosen = effect_scores(fit), list[int]()
    while len(chosen) < k:
        nats = np.sum([_evidence(present, chosen, *contrast) for contrast in contrasts], axis=0)
        # Each find makes another likelier, as when false discoveries are counted as a share.
        worth = nats - cost[usable] - MARGIN + np.log1p(len(chosen))
        if not (worth > 0).any():
            break
        chosen.append(int(np.argmax(worth)))
    return [likely[c] if c < len(likely) else corpus.key(c - len(likely)) for c in usable[chosen]]
