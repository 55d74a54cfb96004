"""The meta-learners of the second paper."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from tailmean._task.on_tensors import OnTensors

_HIDDEN, _STEPS, _BATCH = 64, 300, 512
_SPREAD = 0.05
"""Of a guarded fit's Gaussian prior around the weights of the plain mean."""


class Stacker(nn.Module):
    """A perceptron over all members' probabilities. It starts as their mean."""

    def __init__(self, task: OnTensors, members: int, classes: int, *, hidden: bool) -> None:
        super().__init__()
        self._task = task
        width = max(_HIDDEN, classes) if hidden else classes
        self.first = nn.Linear(members * classes, width)
        self.second = nn.Linear(width, classes) if hidden else None
        with torch.no_grad():
            self.first.weight[:classes] = torch.eye(classes).repeat(1, members) / members
            self.first.bias[:classes] = 0
            if self.second is not None:
                self.second.weight.copy_(torch.eye(classes, width))
                self.second.bias.zero_()
        self._gain = 4 + math.log(classes)  # So that a unanimous answer starts out as a sure one.

    def forward(self, logits: Tensor) -> Tensor:
        x = self.first(self._task.probabilities(logits).transpose(0, 1).flatten(1))
        if self.second is not None:
            x = self.second(x.relu())
        return self._gain * (x - self._task.undecided)

    @torch.enable_grad()
    def fit(self, logits: Tensor, labels: Tensor, *, guarded: bool = False) -> None:
        """`logits` are [member, row, class], on rows that no member trained on."""
        optimizer = torch.optim.Adam(self.parameters(), lr=2e-3)
        generator = torch.Generator().manual_seed(0)
        start = parameters_to_vector(self.parameters()).detach()
        pull = 1 / (2 * _SPREAD**2 * len(labels)) if guarded else 0.0
        for _ in range(_STEPS):
            rows = torch.randperm(len(labels), generator=generator)[:_BATCH]
            optimizer.zero_grad()
            moved = (parameters_to_vector(self.parameters()) - start).square().sum()
            loss = self._task.losses(self(logits[:, rows]), labels[rows]).mean()
            (loss + pull * moved).backward()
            optimizer.step()
