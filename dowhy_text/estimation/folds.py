"""Folds that are balanced by arm and never part rows that belong together."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from dowhy_text.arrays import Array, tally
from dowhy_text.inputs.sample import Covariates
from dowhy_text.inputs.treatment import Arms

# Unrelated rows often share a short text, and must be in different folds for it to be learned.
# A long one that a few rows share is one case, recorded again.
LONG_WORDS, MAX_RECORDS = 20, 4
MAX_COPIES = 10  # of one row, in a bootstrap sample


def _linked(*keys: Array) -> Array:
    """Rows get one number if a chain of shared keys joins them."""
    n = len(keys[0])
    firsts = [np.unique(key, return_index=True, return_inverse=True) for key in keys]
    partners = np.concatenate([first[codes] for _, first, codes in firsts])
    links = tally(np.tile(np.arange(n), len(keys)), partners, (n, n))
    return connected_components(links, directed=False)[1]


def find_units(
    covariates: Covariates, arms: Array, y: Array, index: pd.Index, groups: Array | None
) -> Array:
    """Number the sets of rows that must stay in one fold.

    These are groups, records of one case, and copies of a row, such as a bootstrap makes.
    """
    n, documents = len(covariates), covariates.documents
    alone = -1 - np.arange(n)

    def joint(*parts: Array) -> Array:
        frame = pd.DataFrame(dict(enumerate(parts)))
        return frame.groupby(list(frame), dropna=False).ngroup().to_numpy()

    def size(key: Array) -> Array:
        return np.bincount(key)[key]

    copies, blank = joint(documents, arms, y), np.ones(n, bool)
    if covariates.corpus is not None:
        words = covariates.corpus.word_totals[documents]
        blank = words == 0
    # Rows that agree in everything are copies, unless others show that they could by chance.
    telling = (size(joint(y)) == size(copies)) | (~blank & (size(documents) == size(copies)))
    keys = [alone if groups is None else groups]
    if index.has_duplicates:
        labelled = joint(pd.factorize(index)[0], copies)
        keys.append(np.where(size(labelled) <= MAX_COPIES, labelled, alone))
    found = [np.where(telling & (size(copies) <= MAX_COPIES), copies, alone)]
    if covariates.corpus is not None:
        again = (words >= LONG_WORDS) & (size(documents) <= MAX_RECORDS)
        found.append(np.where(again, documents, alone))
    units = _linked(*keys, *found)
    # Shared documents can chain most groups together. Then they are stock text too.
    return units if np.bincount(units).max() <= max(MAX_COPIES, n / 10) else _linked(*keys)


def assign_folds(
    units: Array, codes: Array, arms: Arms, n_folds: int, rng: np.random.Generator
) -> Array:
    """Each row's fold. Units are dealt out like cards, sorted by arm and size."""
    counts = tally(units, codes, (units.max() + 1, len(arms.labels))).toarray()
    spread = (counts > 0).sum(axis=0)
    if spread.min() < 3 or len(counts) < n_folds:
        raise ValueError(
            f"Arm {arms.shown[spread.argmin()]!r} of {arms.name!r} lies in {spread.min()} of "
            f"{len(counts)} groups or repeated documents, too few for {n_folds} folds. Use finer "
            "groups or fewer folds."
        )
    rarest_arm = np.where(counts > 0, spread, np.inf).argmin(axis=1)
    order = np.lexsort([rng.random(len(counts)), -counts.sum(axis=1), rarest_arm])
    return (np.argsort(order) % n_folds)[units]
