"""Train the encoder's layers together with a span selector."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from dowhy_text.arrays import Array
from dowhy_text.channels.spans import SpanGates, in_batches, tuned_network
from dowhy_text.inputs.sample import Sample
from dowhy_text.neural.training import to_array, train
from dowhy_text.selection.span_network import Selectors
from dowhy_text.text.spans import pooled

EPOCHS, PATIENCE, RATE, BATCH_ROWS = 3, 2, 1e-4, 16  # as is usual for small encoders
HEAD_RATE_SHARE = 0.05  # of the selector's usual rates, as there are many more steps
VALIDATION_SHARE = 0.125
MAX_SPANS = 600  # in a step, which bounds its memory; a longer document is not trained on


def validation_rows(sample: Sample, folds: list[Array], rng: np.random.Generator) -> Array:
    """Some units of the first inner fold."""
    units = rng.permutation(np.unique(sample.units[folds[0]]))
    count = max(1, round(VALIDATION_SHARE * len(folds) * len(units)))
    return np.flatnonzero(np.isin(sample.units, units[:count]))


def _rate(step: int, n_steps: int) -> float:
    """Up over the first tenth of the steps, then down to nothing."""
    return max(min(10 * (step + 1) / n_steps, 1.1 * (1 - step / n_steps), 1), 0)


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
    network = tuned_network(corpus, {}).to(device)
    words = network.get_input_embeddings().weight
    layers = {name: own for name, own in network.named_parameters() if own is not words}
    trained = nn.ModuleList([selector, nn.ParameterList(layers.values())])

    size = int(min(MAX_SPANS, BATCH_ROWS * n_spans.mean()))
    n_steps = EPOCHS * len(in_batches(corpus, documents[rows], size))
    groups = [*selector.groups(HEAD_RATE_SHARE), {"params": [*layers.values()], "lr": RATE}]
    optimiser = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: _rate(step, n_steps))

    def states(own: Array) -> Tensor:
        windows = corpus.spans.windows(documents[own])
        return selector.standard(pooled(network, corpus.reading, windows, device))

    def epochs() -> Iterator[None]:
        for _ in range(EPOCHS):
            # Documents of like length go together, as padding would double the work.
            order = rows[np.argsort(n_pieces[rows] * rng.uniform(0.85, 1.15, len(rows)))]
            batches = in_batches(corpus, documents[order], size)
            for own in (order[batches[k]] for k in rng.permutation(len(batches))):
                optimiser.zero_grad()
                loss = selector.loss(own, states(own)) / BATCH_ROWS
                loss.backward(inputs=list(trained.parameters()))
                nn.utils.clip_grad_norm_(layers.values(), 1.0)
                optimiser.step()
                schedule.step()
            yield

    parts = [held_out[at] for at in in_batches(corpus, documents[held_out])]

    def held_out_error() -> Tensor:
        return torch.stack([selector.error(own, states(own)) for own in parts]).sum()

    train(trained, epochs(), held_out_error, PATIENCE, keep_start=True)
    scores = np.full(len(documents), np.nan)
    with torch.no_grad():
        for own in parts:
            scores[own] = to_array(selector.scores(own, states(own))[0])[:, 0]
    weights = {name: own.detach().half().cpu().numpy() for name, own in layers.items()}
    return selector.channel(weights), scores
