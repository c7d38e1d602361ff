"""CTAM's three players and their game (Yao et al., 2019, Equations 2 to 7)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dowhy_text.arrays import Array
from dowhy_text.inputs.sample import Sample
from dowhy_text.neural import objective
from dowhy_text.neural.adam import Adam, Group
from dowhy_text.neural.training import dense, perceptron, to_tensor, train
from dowhy_text.threads import one_torch_thread

HIDDEN, WIDTH = 32, 6  # nearest neighbours are far apart in more dimensions than these
N_CLASSES = 4
MARGIN = 1.0  # rows of different classes that are this far apart are pushed no further
BATCH, DISTANCE_ROWS = 384, 96  # the distances' cost is quadratic
# The inputs are few and already selected, so a short training at a high rate is enough.
STEPS_PER_EPOCH, MAX_EPOCHS, COOLING_EPOCHS = 15, 8, 5
RATE, DECAY = 0.015, 0.3
# The discriminator must stay ahead, or fooling it means nothing.
DISCRIMINATOR_RATE = 0.08
MOMENTUM = (0.5, 0.99)  # low, as is usual in adversarial games


@dataclass(frozen=True)
class Game:
    adversary_weight: float
    distance_weight: float
    played: bool = True  # if not, the network keeps its random start


class Representation(nn.Module):
    """Phi, and the pseudo-outcome head of each arm (Psi)."""

    def __init__(self, n_inputs: int, n_arms: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.phi = perceptron([n_inputs, HIDDEN, WIDTH], rng)
        self.psi = dense(WIDTH, n_arms, rng)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        z = self.phi(inputs)
        return z, self.psi(z)


def outcome_classes(sample: Sample) -> Array:
    """The paper's label classes; for a continuous outcome, its quartiles within each arm."""
    if sample.outcome.binary:
        return sample.y.astype(int)
    classes = np.zeros(len(sample), int)
    for arm in np.unique(sample.arms):
        outcomes = sample.y[sample.arms == arm]
        edges = np.quantile(outcomes, np.linspace(0, 1, N_CLASSES + 1)[1:-1])
        classes[sample.arms == arm] = np.searchsorted(edges, outcomes)
    return classes


def group_distance(z: Tensor, arms: Tensor, classes: Tensor) -> Tensor:
    """Within each arm, the mean distance within classes less that between them (Equation 5).

    The paper's second term has no lower bound; capping it at MARGIN gives it one.
    """
    squares = z.square().sum(dim=1)
    distances = (squares[:, None] + squares - 2 * z @ z.T).clamp(min=1e-4).sqrt()
    same_arm, same_class = arms[:, None] == arms, classes[:, None] == classes
    within, between = same_arm & same_class, same_arm & ~same_class
    pull = (distances * within).sum() / within.sum()
    push = (distances.clamp(max=MARGIN) * between).sum() / between.sum().clamp(min=1)
    return pull - push


@one_torch_thread()
def train_representation(
    inputs: Array,
    sample: Sample,
    game: Game,
    device: torch.device,
    rng: np.random.Generator,
) -> Representation:
    network = Representation(inputs.shape[1], sample.n_arms, rng).to(device)
    if not game.played:
        return network
    discriminator = perceptron([WIDTH + sample.n_arms, HIDDEN, sample.n_arms], rng).to(device)
    player = Group(network.parameters(), RATE, DECAY)
    adversary = Group(discriminator.parameters(), DISCRIMINATOR_RATE)
    optimiser = Adam(player, adversary, momentum=MOMENTUM)
    data = inputs, sample.y, sample.arms, sample.indicators, outcome_classes(sample)
    x, outcome, arms, indicators, classes = (to_tensor(part, device) for part in data)
    held_out = sample.validation_rows(rng)
    chances = sample.weights * ~held_out

    def discriminator_loss(z: Tensor, pseudo: Tensor, rows: Tensor) -> Tensor:
        logits = discriminator(torch.cat([z, pseudo], dim=1))
        return objective.treatment_loss(logits.T, indicators[rows].T).mean()

    def fit_loss(pseudo: Tensor, rows: Tensor) -> Tensor:
        factual = (pseudo * indicators[rows]).sum(dim=1)
        return objective.outcome_loss(
            factual, outcome[rows], sample.outcome.binary, noise=0.5
        ).mean()

    def game_loss(rows: Tensor) -> Tensor:
        """Equation 4, and the discriminator's own loss. The pseudo-outcomes only condition it: were
        they to learn from it too, they would fool it by forgetting the confounders."""
        (z, pseudo), few = network(x[rows]), rows[:DISTANCE_ROWS]
        distance = group_distance(z[:DISTANCE_ROWS], arms[few], classes[few])
        # The same values, with their gradient reversed, so that one step moves both sides.
        opposed = torch.lerp(z.detach(), z, -game.adversary_weight)
        fooled = discriminator_loss(opposed, pseudo.detach(), rows)
        return fit_loss(pseudo, rows) + game.distance_weight * distance + fooled

    def epochs(rates: Iterable[float]) -> Iterator[None]:
        for rate in rates:
            player.rate = rate
            draws = rng.choice(len(sample), (STEPS_PER_EPOCH, BATCH), p=chances / chances.sum())
            for rows in to_tensor(draws, device):
                optimiser.descend(game_loss(rows))
            yield

    validation = to_tensor(np.flatnonzero(held_out), device)

    def held_out_loss() -> Tensor:
        return fit_loss(network(x[validation])[1], validation)

    train(network, epochs([RATE] * MAX_EPOCHS), held_out_loss, patience=2)
    # At a constant rate the players circle each other. Slowing one down lets the game settle.
    for _ in epochs(RATE * np.linspace(0.8, 0.15, COOLING_EPOCHS) ** 2):
        pass
    return network
