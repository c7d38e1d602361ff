"""The selector network: from a word's pretrained vector and spelling to its gate for a concept."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from dowhy_text.arrays import Array, presence, unit_rows
from dowhy_text.neural.training import to_array, to_tensor
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.phrases import in_family
from dowhy_text.threads import one_torch_thread

SHUT = 0.15  # gates this near to 0 or 1 are exactly so: a closed word then has no effect at all
UNRELATED = 0.25  # the cosine below which two words count as unrelated


@dataclass(frozen=True)
class Anchors:
    """What the network compares a word with: each concept's surest words, and its families."""

    vectors: list[Array]  # by concept
    families: list[list[str]]

    def likeness(self, corpus: Corpus) -> Array:
        """Words x concepts x 3: cosine to the nearest anchor, to their centre, and kinship."""
        likeness = np.zeros((len(corpus.words), len(self.vectors), 3), np.float32)
        stacks = [np.vstack([unit_rows(v.sum(axis=0)[None]), v]) for v in self.vectors]
        cosines = np.vstack(stacks) @ corpus.vectors.T
        by_concept = np.split(cosines, np.cumsum([len(stack) for stack in stacks])[:-1])
        for k, (own, families) in enumerate(zip(by_concept, self.families, strict=True)):
            likeness[:, k, 0], likeness[:, k, 1] = own[1:].max(axis=0, initial=0), own[0]
            for family in families:
                likeness[in_family(corpus.word_array, family), k, 2] = 1
        return likeness


def initial_weights(n_concepts: int, width: int) -> dict[str, Array]:
    """Before training, only a near-synonym or a relative of an anchor is likely to be open."""
    return {
        "bias": np.full(n_concepts, -8.5),
        "likeness": np.tile([1.0, 0.3, 1.0], (n_concepts, 1)),
        "direction": np.zeros((n_concepts, width)),
    }


def scaled_likeness(likeness: Array) -> Array:
    return 10 * np.maximum(likeness - np.array([UNRELATED, UNRELATED, 0], np.float32), 0)


def prior_logits(
    weights: Mapping[str, Tensor], concepts: Tensor, likeness: Tensor, vectors: Tensor
) -> Tensor:
    """The network's logit for each (word, concept) pair."""
    along = (vectors @ weights["direction"].T).gather(1, concepts[:, None])[:, 0]
    return weights["bias"][concepts] + (weights["likeness"][concepts] * likeness).sum(dim=1) + along


def snap(gates: Array) -> Array:
    return np.where(gates < SHUT, 0.0, np.where(gates > 1 - SHUT, 1.0, gates))


@dataclass(frozen=True)
class OpenGates:
    """(phrase, concept, gate) triples."""

    keys: list[str]
    concepts: Array
    values: Array

    def pool(self, corpus: Corpus, documents: Array, n_concepts: int) -> tuple[Array, Array]:
        """Rows x concepts: the chance of any mention, and the number of mentions."""
        mentions = corpus.mentions(self.keys)[documents]
        at, shape = (np.arange(len(self.keys)), self.concepts), (len(self.keys), n_concepts)
        log_closed = sparse.csr_array((np.log(np.maximum(1 - self.values, 1e-30)), at), shape)
        counts = mentions @ sparse.csr_array((self.values, at), shape)
        return -np.expm1((presence(mentions) @ log_closed).toarray()), counts.toarray()


@dataclass(frozen=True)
class Selector:
    """The trained network, with the gates that training moved away from its output."""

    anchors: Anchors
    weights: dict[str, Array]
    reach: Array  # by concept: unrelated words less like an anchor than this are closed
    trained: OpenGates

    @one_torch_thread()
    def gates(self, corpus: Corpus) -> OpenGates:
        """The open gates for any corpus; the network decides words that training never saw."""
        likeness = self.anchors.likeness(corpus)
        within = (likeness[:, :, 0] >= self.reach) | (likeness[:, :, 2] > 0)
        for key, concept in zip(self.trained.keys, self.trained.concepts, strict=True):
            if key in corpus.index:
                within[corpus.index[key], concept] = False
        words, concepts = np.nonzero(within)
        cpu = torch.device("cpu")
        inputs = concepts, scaled_likeness(likeness[words, concepts]), corpus.vectors[words]
        weights = {name: to_tensor(value, cpu) for name, value in self.weights.items()}
        logits = prior_logits(weights, *(to_tensor(part, cpu) for part in inputs))
        keys = self.trained.keys + [corpus.words[word] for word in words]
        values = np.r_[self.trained.values, snap(to_array(logits.sigmoid()))]
        is_open = np.flatnonzero(values)
        concepts = np.r_[self.trained.concepts, concepts]
        return OpenGates([keys[i] for i in is_open], concepts[is_open], values[is_open])
