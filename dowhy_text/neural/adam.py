"""Adam, through torch's function for it.

Torch's optimiser classes import its compiler, which takes as long as importing torch itself.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from dowhy_text.parallel import stop_if_abandoned


class Group:
    """Parameters that share a rate, and any decoupled decay."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, decay: float = 0.0) -> None:
        self.parameters, self.rate, self.decay = list(parameters), rate, decay
        self.moments = [[torch.zeros_like(weight) for weight in self.parameters] for _ in range(2)]
        self.steps = [weight.new_zeros(()) for weight in self.parameters]


class Adam:
    def __init__(self, *groups: Group, momentum: tuple[float, float] = (0.9, 0.999)) -> None:
        self._groups, self._momentum = groups, momentum
        self._parameters = [weight for group in groups for weight in group.parameters]

    def descend(self, loss: Tensor, pace: float = 1.0, longest: float | None = None) -> None:
        """One step, at `pace` times the rates. A group's gradient is cut to the `longest` norm."""
        stop_if_abandoned()
        gradients = iter(torch.autograd.grad(loss, self._parameters, materialize_grads=True))
        for group in self._groups:
            # The fused step reads a gradient as if it were laid out like its parameter.
            slopes = [
                found if found.stride() == like.stride() else torch.empty_like(like).copy_(found)
                for like, found in zip(group.parameters, gradients, strict=False)
            ]
            if longest is not None:
                share = (longest / (torch.nn.utils.get_total_norm(slopes) + 1e-6)).clamp(max=1)
                slopes = [share * found for found in slopes]
            with torch.no_grad():
                adamw(
                    group.parameters,
                    slopes,
                    group.moments[0],
                    group.moments[1],
                    [],
                    group.steps,
                    fused=True,
                    amsgrad=False,
                    beta1=self._momentum[0],
                    beta2=self._momentum[1],
                    lr=pace * group.rate,
                    weight_decay=group.decay,
                    eps=1e-8,
                    maximize=False,
                )
