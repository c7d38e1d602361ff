"""Run a transformer over windows of pieces, in batches of like length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dowhy_text.arrays import Array
from dowhy_text.text.transformer import TransformerEncoder
from dowhy_text.threads import default_torch_modes

HALF_PRECISION_DEVICES = ("cuda",)  # where it is the faster
TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 65536}


@default_torch_modes()
@torch.no_grad()
def _forward(network: Any, ids: Tensor, mask: Tensor, half: bool) -> Tensor:
    with torch.autocast(ids.device.type, torch.half, enabled=half):
        hidden = network(input_ids=ids, attention_mask=mask.long())[0]
    return hidden.float().masked_fill(~mask[:, :, None], 0)


def hidden_states(
    encoder: TransformerEncoder, windows: Sequence[Array | list[int]], device: torch.device
) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Batches of (positions in `windows`, windows x tokens x width, which tokens are real).

    A window holds up to `encoder.max_pieces` pieces, and gains the special tokens here. The states
    are finite, in single precision, and zero where a window is padded.
    """
    network = encoder.checkpoint.network().to(device)
    before, after = encoder.splitter.before, encoder.splitter.after
    inputs = [torch.from_numpy(np.r_[before, own, after].astype(np.int64)) for own in windows]
    waiting = sorted(range(len(inputs)), key=lambda w: len(inputs[w]))
    half = device.type in HALF_PRECISION_DEVICES
    while waiting:
        count = max(1, TOKENS_PER_BATCH[device.type] // len(inputs[waiting[-1]]))
        waiting, batch = waiting[:-count], waiting[-count:]
        padded = pad_sequence([inputs[w] for w in batch], batch_first=True, padding_value=-1)
        padded = padded.to(device)
        ids, mask = padded.clamp(min=0), padded >= 0
        hidden = _forward(network, ids, mask, half)
        if half and not hidden.isfinite().all():  # some encoders, such as T5, overflow within
            half = False
            hidden = _forward(network, ids, mask, half)
        if not hidden.isfinite().all():
            raise ValueError(
                f"The encoder {encoder.id.name!r} gives token states that are NaN or infinite, so "
                "its weights are damaged. Download it again, or use another encoder."
            )
        yield batch, hidden, mask
