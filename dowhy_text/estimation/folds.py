"""Folds that are balanced by arm and never part rows that belong together."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from dowhy_text.arrays import Array, tally
from dowhy_text.inputs.sample import Covariates
from dowhy_text.inputs.treatment import Arms

STOCK_SHARE = 0.02  # text that more of the rows share is boilerplate, not one case recorded twice


def _linked(*keys: Array) -> Array:
    """Rows get one number if a chain of shared keys joins them."""
    n = len(keys[0])
    firsts = [np.unique(key, return_index=True, return_inverse=True) for key in keys]
    partners = np.concatenate([first[codes] for _, first, codes in firsts])
    links = tally(np.tile(np.arange(n), len(keys)), partners, (n, n))
    return connected_components(links, directed=False)[1]


def find_units(covariates: Covariates, index: pd.Index, groups: Array | None) -> Array:
    """Number the sets of rows that must stay in one fold.

    These are groups, copies of a document, and copies of a row, such as a bootstrap makes.
    """
    n = len(covariates)
    alone = -1 - np.arange(n)
    largest = max(4, STOCK_SHARE * n)

    def if_few(key: Array) -> Array:
        return np.where(np.bincount(key)[key] <= largest, key, alone)

    keys = [alone if groups is None else groups]
    if index.has_duplicates:
        copies = pd.DataFrame({"label": pd.factorize(index)[0], "text": covariates.documents})
        keys.append(if_few(copies.groupby(["label", "text"]).ngroup().to_numpy()))
    if covariates.corpus is None:
        return _linked(*keys)
    blank = covariates.corpus.word_totals[covariates.documents] == 0
    units = _linked(*keys, np.where(blank, alone, if_few(covariates.documents)))
    # Shared documents can chain most groups together. Then they are stock text too.
    return units if np.bincount(units).max() <= max(largest, n / 10) else _linked(*keys)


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
