"""The selected concepts: gates on phrases, and a network that gates words never seen before."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from dowhy_text.arrays import Array, presence, unit_rows
from dowhy_text.channels.base import Channel, Finding
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates, Sample
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus
from dowhy_text.text.families import in_family
from dowhy_text.text.hidden import HiddenKeys
from dowhy_text.text.keys import with_ending

# Saved gate networks were trained with these two, so they are part of the file format.
SHUT = 0.15  # gates this near to 0 or 1 are exactly so: a closed word then has no effect at all
UNRELATED = 0.25  # the cosine below which two words count as unrelated
REPEATS = ", repeats"  # after a concept's name, for the column of its further mentions


@stored("anchors")
@dataclass(frozen=True)
class Anchors:
    """What the network compares a word with: each concept's surest words, and its families."""

    vectors: list[Array]  # by concept
    families: list[list[str]]

    def likeness(self, corpus: Corpus) -> Array:
        """Words x concepts x 3: cosine to the nearest anchor, to their centre, and kinship."""
        parts = [
            corpus.recent(
                (anchors.tobytes(), *families), partial(_likeness, corpus, anchors, families)
            )
            for anchors, families in zip(self.vectors, self.families, strict=True)
        ]
        return np.stack(parts, axis=1)


def _likeness(corpus: Corpus, anchors: Array, families: list[str]) -> Array:
    stack = np.vstack([unit_rows(anchors.sum(axis=0)[None]), anchors])
    cosines, kin = np.ascontiguousarray((corpus.vectors @ stack.T).T), np.zeros(len(corpus.words))
    for family in families:
        kin[in_family(corpus.word_array, family, corpus.reading.rules)] = 1
    return np.stack([cosines[1:].max(axis=0, initial=0), cosines[0], kin], 1, dtype=np.float32)


def scaled_likeness(likeness: Array) -> Array:
    return 10 * np.maximum(likeness - np.array([UNRELATED, UNRELATED, 0], np.float32), 0)


def network_logits(
    weights: Mapping[str, Any], places: Any, concepts: Any, likeness: Any, vectors: Any
) -> Any:
    """The logit of each (word, concept) pair, for arrays or tensors. `places` counts the pairs."""
    along = (vectors @ weights["direction"].T)[places, concepts]
    return weights["bias"][concepts] + (weights["likeness"][concepts] * likeness).sum(1) + along


def snap(gates: Array) -> Array:
    return np.where(gates < SHUT, 0.0, np.where(gates > 1 - SHUT, 1.0, gates))


@dataclass(frozen=True)
class Gates:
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


@stored("gates")
@dataclass(frozen=True)
class HiddenGates:
    """As a model keeps them, since words that were closed, rare or excluded are among them."""

    keys: HiddenKeys
    concepts: Array
    values: Array

    @classmethod
    def of(cls, keys: list[str], concepts: Array, values: Array) -> HiddenGates:
        return cls(HiddenKeys.of(keys), concepts, values)


@stored("gate network")
@dataclass(frozen=True)
class GateNetwork:
    """From a word's pretrained vector and spelling to its gate for each concept."""

    anchors: Anchors
    weights: dict[str, Array]
    # By concept: unrelated words that are less like an anchor than this are closed.
    least_likeness: Array = field(metadata={"stored_as": "reach"})

    def gates(self, corpus: Corpus, decided: Gates) -> Gates:
        """For the words that have no gate yet."""
        likeness = self.anchors.likeness(corpus)
        within = (likeness[:, :, 0] >= self.least_likeness) | (likeness[:, :, 2] > 0)
        for key, concept in zip(decided.keys, decided.concepts, strict=True):
            if key in corpus.index:
                within[corpus.index[key], concept] = False
        words, concepts = np.nonzero(within)
        inputs = concepts, scaled_likeness(likeness[words, concepts]), corpus.vectors[words]
        values = snap(expit(network_logits(self.weights, np.arange(len(words)), *inputs)))
        return Gates([corpus.words[word] for word in words], concepts, values)


@stored("phrases channel")
@dataclass(frozen=True)
class Phrases(Channel):
    """For each concept: any mention of it, and two measures of repetition."""

    name = source = "phrases"

    concepts: list[str]  # the names of their columns
    trained: HiddenGates
    network: GateNetwork | None
    exceptions: dict[str, str] = field(default_factory=dict)  # by concept: an ending for its keys

    @classmethod
    def prepare(cls, corpus: Corpus) -> None:
        _ = corpus.phrases.by_phrase, corpus.families

    def open_gates(self, corpus: Corpus) -> Gates:
        parts = [
            Gates(corpus.reveal(self.trained.keys), self.trained.concepts, self.trained.values)
        ]
        if self.network is not None:
            parts.append(self.network.gates(corpus, parts[0]))
        keys = [key for part in parts for key in part.keys]
        concepts = np.concatenate([part.concepts for part in parts])
        values = np.concatenate([part.values for part in parts])
        at = np.flatnonzero(values)
        endings = [self.exceptions.get(concept, "") for concept in self.concepts]
        return Gates(
            [with_ending(keys[i], endings[concepts[i]]) for i in at], concepts[at], values[at]
        )

    def transform(self, covariates: Covariates) -> DesignMatrix:
        corpus = covariates.text
        corpus.require_dates([*self.trained.keys.longer, *self.exceptions.values()])
        pooled = self.open_gates(corpus).pool(corpus, covariates.documents, len(self.concepts))
        repeats = np.maximum(pooled[1] - 1, 0)
        kinds = [
            ("", pooled[0], Role.CONCEPT),
            (REPEATS, repeats, Role.OPTIONAL),
            (", log repeats", np.log1p(repeats), Role.OPTIONAL),
        ]
        columns = {
            concept + suffix: Column(column, self.name, role, concept if suffix else None)
            for suffix, values, role in kinds
            for concept, column in zip(self.concepts, np.ascontiguousarray(values.T), strict=True)
        }
        return DesignMatrix(len(covariates), columns)

    def describe(self, sample: Sample, part: Callable[[str], Array]) -> list[Finding]:
        corpus = sample.covariates.text
        gates = self.open_gates(corpus)
        mentions = corpus.mentions(gates.keys)[sample.covariates.documents]
        share = np.bincount(mentions.indices, minlength=len(gates.keys)) / len(sample)
        held = gates.pool(corpus, sample.covariates.documents, len(self.concepts))[0].T
        effects = np.array([np.linalg.norm(part(name)) for name in self.concepts]) / (
            np.linalg.norm(held, axis=1) + 1e-9
        )
        spreads = gates.values * effects[gates.concepts] * np.sqrt(share * (1 - share))
        spreads /= sample.y.std() + 1e-9
        found = zip(gates.keys, gates.values.tolist(), spreads.tolist(), strict=True)
        return [Finding(key, self.name, gate, spread) for key, gate, spread in found]


@stored("instruments channel")
@dataclass(frozen=True)
class Instruments(Phrases):
    """The concepts that were set aside."""

    name = "instruments"

    def describe(self, sample: Sample, part: Callable[[str], Array]) -> list[Finding]:
        return []
