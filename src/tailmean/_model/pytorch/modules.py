"""A model's networks as PyTorch's modules."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._core.recipe import SMALL_CNN
from tailmean._core.tensors import under
from tailmean._methods.table import METHODS
from tailmean._model.card import Card, FamilyCard
from tailmean._model.narrow import Arrays
from tailmean._model.networks import family_weights
from tailmean._model.outputs import FamilyOutputs, NetworkOutputs, mixed
from tailmean._nets.build import NoRandomWeights, build
from tailmean._nets.classical import KINDS
from tailmean._nets.compact import as_floats
from tailmean._nets.fast import for_inference, in_float32
from tailmean._nets.network import place
from tailmean._task.table import TASKS

Weights = Mapping[str, Tensor]


def as_tensors(arrays: Arrays) -> Weights:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class FamilyNet(nn.Module):
    """A trunk, its members' branches, and their combiner."""

    def __init__(self, card: Card, family: FamilyCard, weights: Weights) -> None:
        super().__init__()
        classes, members = len(card.classes), len(family.members)
        with torch.random.fork_rng(devices=[]), NoRandomWeights():
            self.trunk, branch = build(family.architecture, classes)
        self.member: Any = nn.ModuleList()
        for i, kind in enumerate(family.members):
            if kind == "network":
                self.member.append(copy.deepcopy(branch))
            else:
                self.member.append(KINDS[kind](under(f"member/{i}", weights)))
        self._is_classical = family.is_classical
        self._alike = 1 if family.architecture.name == SMALL_CNN else members
        self.combiner = METHODS[card.combiner].combiner(members, classes, TASKS[card.task])
        self.load_state_dict({key.replace("/", "."): value for key, value in weights.items()})

    def forward(self, trunk_output: Tensor) -> tuple[Tensor, Tensor]:
        """The members' logits [member, N, class], and the family's features."""
        shared = as_floats(trunk_output)
        if self._is_classical:
            return torch.stack([m(shared) for m in self.member]), F.normalize(shared.flatten(1))
        features = [member.features(shared) for member in self.member]
        logits = [m.logits(x, shared) for m, x in zip(self.member, features, strict=True)]
        return torch.stack(logits), self.features_of(torch.stack(features))

    def features_of(self, members: Tensor) -> Tensor:
        """[N, width] the mean of the members' features [member, N, width], of length 1.

        Networks that were not pretrained have unrelated features, so the first stands for all.
        """
        return F.normalize(members[: self._alike].mean(0))

    def weights(self) -> dict[str, Tensor]:
        members = [member.state_dict() for member in self.member]
        return family_weights(self.trunk.state_dict(), members, self.combiner.state_dict())


class Modules(nn.Module):
    """They keep no card, since a model's card changes while its networks stay."""

    def __init__(self, card: Card, weights: Sequence[Weights]) -> None:
        """`weights` are each family's, as `family_weights` lays them out."""
        super().__init__()
        if card.combiner not in METHODS:
            raise ValueError(f"there is no combiner '{card.combiner}'")
        self.families: Any = nn.ModuleList(
            FamilyNet(card, family, own) for family, own in zip(card.families, weights, strict=True)
        )
        self.eval().requires_grad_(False)

    @property
    def lead(self) -> FamilyNet:
        """Those of `card.lead`."""
        return self.families[0]

    def behind_trunks(self, device: torch.device) -> "Modules":
        """A fast copy on `device` for `outputs`, without the trunks."""
        trunks = [family.trunk for family in self.families]
        net = for_inference(self, without=trunks, sharing=True)
        place(net, device)
        return net

    def outputs(self, card: Card, trunk_outputs: Sequence[Tensor]) -> NetworkOutputs:
        """From what each family's trunk gives."""
        families = []
        for net, output in zip(self.families, trunk_outputs, strict=True):
            members, features = net(output)
            families.append(FamilyOutputs(members, features, net.combiner(members)))
        return mixed(card, families)

    def forward(self, card: Card, images: Tensor) -> NetworkOutputs:
        """From uint8 [N, H, W, 3], by plain operations, which can be exported."""
        if card.trunks_round:
            return self.outputs(card, [family.trunk(images) for family in self.families])
        return self.outputs(card, [in_float32(family.trunk, images) for family in self.families])
