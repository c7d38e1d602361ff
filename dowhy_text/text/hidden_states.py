"""Run a transformer over windows of pieces, in batches of like length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dowhy_text.arrays import Array
from dowhy_text.parallel import stop_if_abandoned
from dowhy_text.text.rules import Reading
from dowhy_text.text.transformer import TransformerEncoder
from dowhy_text.threads import default_torch_modes

TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 65536}  # more would leave a processor's cache


def _forward(
    network: Any, ids: Tensor, mask: Tensor, precision: torch.dtype, learns: bool
) -> Tensor:
    mixed = torch.autocast(ids.device.type, precision, enabled=precision != torch.float)
    with default_torch_modes(), torch.set_grad_enabled(learns), mixed:
        hidden = network(input_ids=ids, attention_mask=mask.long())[0]
        return hidden.float().masked_fill(~mask[:, :, None], 0)


@contextmanager
def _blamed_on(encoder: TransformerEncoder) -> Iterator[None]:
    """Transformers has hundreds of architectures, and some need more than tokens and a mask."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"The encoder {encoder.id.name!r} failed to read the text ({reason}). Use another "
            'encoder, or contextual=False without preset="paper".'
        ) from error


def fastest_precision(device: torch.device) -> torch.dtype:
    """Where bfloat16 is only emulated, it is ten times as slow as single precision."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.half
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float


def half_states(states: Tensor, reading: Reading) -> Tensor:
    if not (states := states.half()).isfinite().all():
        raise ValueError(
            f"The encoder {reading.encoder.name!r} gives token states that are too large to keep "
            'in half precision. Use another encoder, or contextual=False without preset="paper".'
        )
    return states


def hidden_states(
    encoder: TransformerEncoder,
    windows: Sequence[Array | list[int]],
    device: torch.device,
    precision: torch.dtype | None = None,
    tuned: Any = None,
    depth: float = 1.0,
) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Batches of (positions in `windows`, windows x tokens x width, which tokens are real).

    A window holds up to `encoder.max_pieces` pieces, and gains the special tokens here. The states
    are finite, in single precision, and zero where a window is padded. A `tuned` copy of the
    network takes the encoder's place, and passes gradients.
    """
    network = encoder.checkpoint.network(depth).to(device) if tuned is None else tuned
    learns = tuned is not None and torch.is_grad_enabled()
    before, after = encoder.splitter.before, encoder.splitter.after
    inputs = [torch.from_numpy(np.r_[before, window, after].astype(np.int64)) for window in windows]
    waiting = sorted(range(len(inputs)), key=lambda w: len(inputs[w]))
    precision = precision or (torch.half if device.type == "cuda" else torch.float)
    if learns and precision == torch.half:  # whose gradients underflow
        precision = torch.float
    while waiting:
        stop_if_abandoned()
        count = max(1, TOKENS_PER_BATCH[device.type] // len(inputs[waiting[-1]]))
        waiting, batch = waiting[:-count], waiting[-count:]
        padded = pad_sequence([inputs[w] for w in batch], batch_first=True, padding_value=-1)
        padded = padded.to(device)
        ids, mask = padded.clamp(min=0), padded >= 0
        hidden = None
        if precision != torch.float:
            with suppress(RuntimeError):  # DeBERTa v1 masks with a number that only single holds
                hidden = _forward(network, ids, mask, precision, learns)
        if hidden is None or not hidden.isfinite().all():  # T5, for one, overflows in half
            precision = torch.float
            with _blamed_on(encoder):
                hidden = _forward(network, ids, mask, precision, learns)
        if not hidden.isfinite().all():
            raise ValueError(
                f"The encoder {encoder.id.name!r} gives token states that are NaN or infinite, so "
                "its weights are damaged. Download it again, or use another encoder."
            )
        yield batch, hidden, mask
