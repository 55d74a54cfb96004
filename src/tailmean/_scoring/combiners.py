"""Combiners: modules from logits [member, row, class] to logits [row, class].

The same ones serve results, prediction and ONNX.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

META_LEARNERS = ("enm", "enm2")
_HIDDEN, _STEPS, _BATCH = 64, 300, 512


class MeanLogits(nn.Module):
    """Eq. 2 of the Ensemble of Averages, before its softmax."""

    def forward(self, logits: Tensor) -> Tensor:
        return logits.mean(0)


class MeanProbabilities(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1).mean(0).clamp(min=1e-12).log()


class Vote(nn.Module):
    """The mean probability, worth less than one vote, breaks ties."""

    def forward(self, logits: Tensor) -> Tensor:
        classes = torch.arange(logits.shape[-1], device=logits.device)
        votes = (logits.argmax(-1, keepdim=True) == classes).float().sum(0)
        return (votes + 0.5 * logits.softmax(-1).mean(0)).clamp(min=1e-12).log()


class Stacker(nn.Module):
    """A perceptron over all members' probabilities. It starts as their mean."""

    def __init__(self, members: int, classes: int, *, hidden: bool) -> None:
        super().__init__()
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
        x = self.first(logits.softmax(-1).transpose(0, 1).flatten(1))
        return self._gain * (x if self.second is None else self.second(x.relu()))


def make_combiner(name: str, members: int, classes: int) -> nn.Module:
    if name in META_LEARNERS:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return Stacker(members, classes, hidden=name == "enm2")
    return {"ena": MeanProbabilities, "ent": MeanProbabilities, "vote": Vote}.get(
        name, MeanLogits
    )()


@torch.enable_grad()
def fit_combiner(name: str, validation: Floats, labels: Rows) -> nn.Module:
    """`validation` is [member, row, class], on rows that no member trained on."""
    combiner = make_combiner(name, validation.shape[0], validation.shape[2])
    if name in META_LEARNERS:
        logits, targets = torch.from_numpy(validation), torch.from_numpy(labels)
        optimizer = torch.optim.Adam(combiner.parameters(), lr=2e-3)
        generator = torch.Generator().manual_seed(0)
        for _ in range(_STEPS):
            rows = torch.randperm(len(targets), generator=generator)[:_BATCH]
            optimizer.zero_grad()
            F.cross_entropy(combiner(logits[:, rows]), targets[rows]).backward()
            optimizer.step()
    return combiner.eval().requires_grad_(False)


def combine(combiner: nn.Module, logits: Floats) -> Floats:
    return combiner(torch.from_numpy(logits).float()).numpy()
