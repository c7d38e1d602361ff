"""Devices, seeded layers, and early stopping."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from dowhy_text.arrays import Array


@cache
def _fault(gpu: torch.device) -> str | None:
    """Why a GPU cannot compute. Torch also lists cards that its build has no kernels for."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        gpu = torch.device("cuda")
        return gpu if torch.cuda.is_available() and _fault(gpu) is None else torch.device("cpu")
    choices = 'Use "auto", "cpu" or "cuda".'
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise ValueError(f"device={name!r} is not a device. {choices}") from error
    if device.type == "cpu":
        return device
    if device.type != "cuda":  # "mps", for one, has no kernel for pdist
        raise ValueError(f"device={name!r} is not supported. {choices}")
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f'device={name!r}, but torch finds no such GPU. Use device="auto".')
    if (fault := _fault(device)) is not None:
        raise ValueError(
            f"device={name!r}, but this torch cannot run on that GPU ({fault}). Install a build "
            'of torch that supports the card, or use device="cpu".'
        )
    return device


def to_tensor(array: Array, device: torch.device) -> Tensor:
    """A copy on the device: single precision for numbers, 64 bits for indices."""
    array = np.asarray(array)
    return torch.from_numpy(
        np.array(array, np.int64 if array.dtype.kind in "iu" else np.float32)
    ).to(device)


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().astype(float)


def dense(n_in: int, n_out: int, rng: np.random.Generator) -> nn.Linear:
    """A layer drawn from `rng`, which leaves torch's global generator alone."""
    layer = nn.Linear(n_in, n_out, device="meta")
    bound = 1 / np.sqrt(max(n_in, 1))
    layer.weight = nn.Parameter(torch.from_numpy(rng.uniform(-bound, bound, (n_out, n_in))).float())
    layer.bias = nn.Parameter(layer.weight.new_zeros(n_out))
    return layer


def perceptron(sizes: list[int], rng: np.random.Generator) -> nn.Sequential:
    layers = [part for pair in pairwise(sizes) for part in (dense(*pair, rng), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def weights_of(network: nn.Module) -> dict[str, Array]:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def restore(network: nn.Module, weights: dict[str, Array]) -> None:
    network.load_state_dict(
        {name: torch.from_numpy(value.copy()) for name, value in weights.items()}
    )


def batches(rows: Array, size: int, rng: np.random.Generator) -> list[Array]:
    return np.array_split(rng.permutation(rows), max(1, round(len(rows) / size)))


def train(
    network: nn.Module,
    epochs: Iterable[object],
    held_out_loss: Callable[[], Tensor],
    patience: int,
    keep_start: bool = False,
) -> None:
    """Run `epochs`, which trains as it is iterated, and keep the best weights on held-out loss.

    The host waits for the device once an epoch, never within one.
    """

    def snapshot() -> dict[str, Tensor]:
        return {name: value.clone() for name, value in network.state_dict().items()}

    @torch.no_grad()
    def measure() -> float:
        return float(held_out_loss())

    best, best_loss, waited = snapshot(), measure() if keep_start else np.inf, 0
    for _ in epochs:
        if (loss := measure()) < best_loss - 1e-4:
            best, best_loss, waited = snapshot(), loss, 0
        elif (waited := waited + 1) >= patience:
            break
    network.load_state_dict(best)
