"""CATR's selector on the encoder's states: gates choose spans, and a head reads the chosen ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dowhy_text.arrays import SPANS_AT_ONCE, Array
from dowhy_text.channels.base import Channel
from dowhy_text.channels.design_matrix import Column, DesignMatrix, Role
from dowhy_text.inputs.sample import Covariates
from dowhy_text.stored import stored
from dowhy_text.text.corpus import Corpus

if TYPE_CHECKING:
    from torch import Tensor

SCORE, VECTORS = "spans/score", "spans/vectors"
EMPTY = 0.1  # tokens' worth of nothing in each mean, so that a document with no open gate scores 0


def in_batches(corpus: Corpus, documents: Array, size: int = SPANS_AT_ONCE) -> list[Array]:
    """Positions in `documents`, in runs of about `size` spans."""
    counts = np.cumsum(np.diff(corpus.spans.offsets)[documents])
    n_batches = math.ceil(counts[-1] / size)
    batch = counts // (counts[-1] // n_batches + 1)
    return np.split(np.arange(len(documents)), np.flatnonzero(np.diff(batch)) + 1)


def shares_of(logits: Tensor, sizes: Tensor, owners: Tensor, n: int) -> Tensor:
    """Spans x members: each span's part in its document's mean."""
    gates = logits.sigmoid() * sizes[:, None]
    return gates / (gates.new_zeros(n, gates.shape[1]).index_add(0, owners, gates) + EMPTY)[owners]


def standardised(states: Tensor, centre: Array, scale: float, device: Any) -> Tensor:
    """This may overwrite `states`: fresh memory for each step would treble the time."""
    states = states.to(device).float()
    return states.sub_(states.new_tensor(centre)).div_(scale)


@stored("span gates")
@dataclass(frozen=True)
class SpanGates(Channel):
    """The mean of a few selectors, each of which was trained without some of the rows."""

    name, source, diffuse = "spans", "document", True

    centre: Array
    scale: float
    gate: Array  # width x members, like the next
    value: Array
    bias: Array  # by member
    tuned: dict[str, Array] | None  # the encoder's layers, if they were trained too

    def _states(self, corpus: Corpus, documents: Array) -> Iterator[tuple[Array, Tensor]]:
        import torch

        from dowhy_text.neural.training import resolve_device
        from dowhy_text.text.spans import pooled

        device = resolve_device(corpus.reading.device)
        network = None if self.tuned is None else tuned_network(corpus, self.tuned).to(device)
        for at in in_batches(corpus, documents):
            if network is None:
                states = torch.from_numpy(
                    corpus.spans.encode_all()[corpus.spans.of(documents[at])[0]]
                )
            else:
                states = pooled(
                    network, corpus.reading, corpus.spans.windows(documents[at]), device
                )
            yield documents[at], standardised(states, self.centre, self.scale, device)

    def read(self, corpus: Corpus, documents: Array) -> tuple[Array, Array, Array]:
        """For each span its gate, and what it adds to the score; and each document's vector."""
        import torch

        from dowhy_text.neural.training import to_tensor
        from dowhy_text.threads import default_torch_modes, one_torch_thread

        if self.tuned is None:
            corpus.spans.encode_all()  # while all threads are still allowed
        parts = []
        with one_torch_thread(), default_torch_modes(), torch.no_grad():
            for batch, states in self._states(corpus, documents):
                at, owners_of = corpus.spans.of(batch)
                given = np.vstack([self.gate.T, self.value.T]), self.bias, corpus.spans.sizes[at]
                weights, bias, sizes, owners = (
                    to_tensor(a, states.device) for a in (*given, owners_of)
                )
                logits, values = (states @ weights.contiguous().T).chunk(2, dim=1)
                logits = logits + bias
                shares = shares_of(logits, sizes, owners, len(batch))
                vectors = states.new_zeros(len(batch), states.shape[1])
                vectors.index_add_(0, owners, states.mul_(shares.mean(dim=1, keepdim=True)))
                parts.append((logits.sigmoid().mean(dim=1), (shares * values).mean(dim=1), vectors))
        gates, added, means = (
            torch.cat(arrays).cpu().numpy() for arrays in zip(*parts, strict=True)
        )
        return gates, added, means

    def transform(self, covariates: Covariates) -> DesignMatrix:
        corpus = covariates.text
        documents, rows = np.unique(covariates.documents, return_inverse=True)
        _, added, vectors = self.read(corpus, documents)
        scores = np.bincount(corpus.spans.of(documents)[1], added) * (
            corpus.word_totals[documents] > 0
        )
        columns = {SCORE: scores[rows], VECTORS: vectors[rows]}
        return DesignMatrix(
            len(rows), {k: Column(v, self.name, Role.PASSED) for k, v in columns.items()}
        )


def tuned_network(corpus: Corpus, weights: dict[str, Array]) -> Any:
    """A copy of the encoder with these weights. It shares the word vectors, which stay fixed."""
    import torch

    from dowhy_text.text.states import transformer_of

    network = transformer_of(corpus.reading).checkpoint.network(corpus.reading.depth)
    words = network.get_input_embeddings().weight
    network = deepcopy(network, {id(words): words})
    network.load_state_dict(
        {k: torch.from_numpy(v.copy()) for k, v in weights.items()}, strict=False
    )
    return network
