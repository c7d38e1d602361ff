"""Train the encoder's layers together with a span selector."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dowhy_text.arrays import Array
from dowhy_text.channels.spans import SpanGates, in_batches, tuned_network
from dowhy_text.inputs.sample import Sample
from dowhy_text.neural.adam import Adam, Group
from dowhy_text.neural.training import to_array, to_tensor, train
from dowhy_text.selection.span_network import Selectors
from dowhy_text.text.spans import pooled

EPOCHS, PATIENCE, RATE, BATCH_ROWS = 3, 2, 1e-4, 16  # as is usual for small encoders
HEAD_RATE_SHARE = 0.05  # of the selector's usual rates, as there are many more steps
VALIDATION_SHARE = 0.1
KEPT = 0.8  # of each weight's change: the last of what was learned is mostly the outcome's noise
MAX_SPANS = 600  # in a step, which bounds its memory; a longer document is not trained on


def validation_rows(sample: Sample, folds: list[Array], rng: np.random.Generator) -> Array:
    """Some units of the first inner fold."""
    units = rng.permutation(np.unique(sample.units[folds[0]]))
    size = max(1, round(VALIDATION_SHARE * len(folds) * len(units)))
    return np.flatnonzero(np.isin(sample.units, units[:size]))


def _rate(step: int, n_steps: int) -> float:
    """Up over the first tenth of the steps, then down to nothing."""
    return max(min(10 * (step + 1) / n_steps, 1.1 * (1 - step / n_steps), 1), 0)


class _SeededDropout(TorchFunctionMode):
    """The encoder's own dropout, but from our seed, as torch's is shared by the whole process."""

    def __init__(self, device: torch.device, rng: np.random.Generator) -> None:
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not nn.functional.dropout:
            return function(*args, **(kwargs or {}))
        values, share = args[0], kwargs["p"]
        if not torch.is_grad_enabled():
            return values
        draws = torch.rand(values.shape, generator=self._generator, device=values.device)
        return values * (draws >= share) / (1 - share)


def fine_tune(selector: Selectors, rng: np.random.Generator) -> tuple[SpanGates, Array]:
    """From a selector of one member. The scores are NaN in all but its held-out rows."""
    corpus, device, documents = selector.corpus, selector.device, selector.documents
    n_spans = np.diff(corpus.spans.offsets)[documents]
    n_pieces = np.bincount(corpus.spans.owners, corpus.spans.sizes)[documents]
    held_out = np.flatnonzero(~selector.trained_on[:, 0])
    rows = np.flatnonzero(selector.trained_on[:, 0] & (n_spans <= MAX_SPANS))
    if len(rows) < len(documents) / 4:
        raise ValueError(
            "fine_tune=True trains on documents of up to about 3,500 words, and most are longer. "
            "Keep the sections that matter, or drop fine_tune."
        )
    network = tuned_network(corpus, {}).to(device).train()
    network.set_attn_implementation("eager")  # the fused kind draws its own dropout
    dropout = _SeededDropout(device, rng)
    words = network.get_input_embeddings().weight
    layers = {name: weight for name, weight in network.named_parameters() if weight is not words}
    trained = nn.ModuleList([selector, nn.ParameterList(layers.values())])

    size = int(min(MAX_SPANS, BATCH_ROWS * n_spans.mean()))
    n_steps = EPOCHS * len(in_batches(corpus, documents[rows], size))
    optimiser = Adam(*selector.groups(HEAD_RATE_SHARE), Group(layers.values(), RATE))
    paces = (_rate(step, n_steps) for step in count())

    def states(batch: Array) -> Tensor:
        windows = corpus.spans.windows(documents[batch])
        with dropout:
            return selector.standard(pooled(network, corpus.reading, windows, device))

    def epochs() -> Iterator[None]:
        for _ in range(EPOCHS):
            # Documents of like length go together, as padding would double the work.
            order = rows[np.argsort(n_pieces[rows] * rng.uniform(0.85, 1.15, len(rows)))]
            batches = in_batches(corpus, documents[order], size)
            for batch in (order[batches[k]] for k in rng.permutation(len(batches))):
                optimiser.descend(
                    selector.loss(batch, states(batch)) / BATCH_ROWS, next(paces), 1.0
                )
            yield

    parts = [held_out[at] for at in in_batches(corpus, documents[held_out])]

    @torch.no_grad()
    def held_out_scores() -> Tensor:
        return torch.cat([selector.scores(batch, states(batch))[0][:, 0] for batch in parts])

    def held_out_error() -> Tensor:
        """At the best slope and level, since the stack refits those."""
        at = to_tensor(held_out, device)
        both = torch.stack([held_out_scores(), selector.target[at]])
        moments = both.cov(correction=0, aweights=selector.held_out[at, 0])
        return -moments[0, 1] / (moments[0, 0] + 1e-9).sqrt()

    start = [weight.detach().clone() for weight in trained.parameters()]
    train(trained, epochs(), held_out_error, PATIENCE, keep_start=True)
    for weight, before in zip(trained.parameters(), start, strict=True):
        weight.data.lerp_(before, 1 - KEPT)
    scores = np.full(len(documents), np.nan)
    scores[held_out] = to_array(held_out_scores())
    weights = {name: weight.detach().half().cpu().numpy() for name, weight in layers.items()}
    return selector.channel(weights), scores
