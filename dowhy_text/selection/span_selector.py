"""Train gates on the encoder's spans."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dowhy_text.arrays import Array
from dowhy_text.channels.spans import SpanGates, in_batches
from dowhy_text.inputs.sample import Sample
from dowhy_text.neural.adam import Adam
from dowhy_text.neural.objective import Penalties
from dowhy_text.neural.training import to_array, train
from dowhy_text.selection.fine_tuning import fine_tune, validation_rows
from dowhy_text.selection.span_network import Selectors
from dowhy_text.threads import one_torch_thread

STEPS, STEPS_PER_CHECK, PATIENCE = 32, 4, 2  # training starts from a ridge, so it is short


def _train_frozen(selectors: Selectors, rng: np.random.Generator) -> Array:
    """Train, and give each row's score by the member that held it out."""
    order = rng.permutation(len(selectors.documents))
    batches = [order[at] for at in in_batches(selectors.corpus, selectors.documents[order])]
    few = len(batches) <= STEPS_PER_CHECK  # then their states are kept, in single precision
    kept = [selectors.frozen(rows) for rows in batches] if few else []
    optimiser = Adam(*selectors.groups())

    def batch(number: int) -> tuple[Array, Tensor]:
        rows = batches[number % len(batches)]
        return rows, kept[number % len(batches)] if few else selectors.frozen(rows)

    def rounds() -> Iterator[None]:
        for step in range(STEPS):
            optimiser.descend(selectors.loss(*batch(step)))
            if step % STEPS_PER_CHECK == STEPS_PER_CHECK - 1:
                yield

    def held_out_error() -> Tensor:
        checked = range(min(len(batches), STEPS_PER_CHECK))
        return torch.stack([selectors.error(*batch(k)) for k in checked]).sum()

    train(selectors, rounds(), held_out_error, PATIENCE, keep_start=True)
    with torch.no_grad():
        scores = torch.cat([selectors.scores(*batch(k))[0] for k in range(len(batches))])
    return (to_array(scores)[np.argsort(order)] * ~selectors.trained_on).sum(axis=1)


@one_torch_thread()
def train_span_gates(
    sample: Sample,
    target: Array,
    folds: list[Array],
    terms: Penalties,
    tune_encoder: bool,
    device: torch.device,
    rng: np.random.Generator,
) -> tuple[SpanGates, Array]:
    """Gates that read `target`, and each row's score when it is held out (NaN if it never is).

    There is a member for each of the inner `folds`, but fine-tuning is too dear for more than one.
    """
    target = (target - target.mean()) / (target.std() + 1e-9)
    held_out = [validation_rows(sample, folds, rng)] if tune_encoder else folds
    trained_on = np.column_stack([~np.isin(np.arange(len(sample)), rows) for rows in held_out])
    selectors = Selectors(sample, target, trained_on, terms, device)
    scores = _train_frozen(selectors, rng)
    return fine_tune(selectors, rng) if tune_encoder else (selectors.channel(), scores)
