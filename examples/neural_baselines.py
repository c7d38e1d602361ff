"""TARNet, CFRNet, DragonNet and a CausalBERT-style model, for catr_paper.py.

Each reads the mean token state of the same frozen encoder that CATR reads. The originals
fine-tune their encoder; in place of CausalBERT's language-model loss, this one has its
representation predict the document's words.
"""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

NAMES = ("TARNet", "CFRNet", "DragonNet", "CausalBERT")
WITH_PROPENSITY = ("DragonNet", "CausalBERT")
WIDTH = 200  # DragonNet's


def _loss(name, network, x, words, t, y):
    z = network["body"](x)
    *outcomes, logit = network["heads"](z).T
    loss = functional.mse_loss(torch.where(t > 0, outcomes[1], outcomes[0]), y)
    if name == "CFRNet":  # the linear maximum mean discrepancy between the arms
        loss += (
            ((t / t.sum().clamp(min=1) - (1 - t) / (1 - t).sum().clamp(min=1)) @ z).square().sum()
        )
    if name in WITH_PROPENSITY:
        loss += functional.binary_cross_entropy_with_logits(logit, t)
    if name == "CausalBERT":
        loss += functional.cross_entropy(network["words"](z), words)
    return loss


def predict(name, states, word_shares, t, y, test):
    """For the `test` rows: the outcome under control, under treatment, and the propensity."""
    torch.manual_seed(0)
    rows = torch.from_numpy(np.flatnonzero(~test))
    rows = rows[torch.randperm(len(rows))]
    data = [torch.tensor(a).float() for a in (states, word_shares, t, y - y[~test].mean())]
    validation, training = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    body = nn.Sequential(
        nn.Linear(states.shape[1], WIDTH), nn.ELU(), nn.Linear(WIDTH, WIDTH), nn.ELU()
    )
    network = nn.ModuleDict(
        {
            "body": body,
            "heads": nn.Linear(WIDTH, 3),
            "words": nn.Linear(WIDTH, word_shares.shape[1]),
        }
    )
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    best, best_loss, best_epoch = network, np.inf, 0
    for epoch in range(60):
        for batch in training[torch.randperm(len(training))].split(64):
            optimiser.zero_grad()
            _loss(name, network, *(part[batch] for part in data)).backward()
            optimiser.step()
        loss = _loss(name, network, *(part[validation] for part in data)).item()
        if loss < best_loss:
            best, best_loss, best_epoch = copy.deepcopy(network), loss, epoch
        elif epoch > best_epoch + 4:
            break
    *outcomes, logit = best["heads"](best["body"](data[0][test])).detach().T
    return *(y[~test].mean() + outcome.numpy() for outcome in outcomes), logit.sigmoid().numpy()
