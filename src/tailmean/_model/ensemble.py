"""The saved form of a model: one trunk, its members' branches, and a combiner."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from tailmean._core.tensors import prefixed, under
from tailmean._methods.table import METHODS
from tailmean._nets.build import build
from tailmean._nets.classical import KINDS
from tailmean._nets.network import Architecture
from tailmean._store import model as model_folder

Weights = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Card:
    """What `model.json` holds."""

    classes: Sequence[str]
    aliases: Mapping[str, str]
    architecture: Architecture
    members: Sequence[str]
    """Each member's kind: `network`, or one of the classical ones."""
    combiner: str
    temperature: float
    threshold: float
    no_soup: str | None
    """Why the members' weights cannot be averaged, if they cannot."""


class Ensemble(nn.Module):
    """From uint8 [N, H, W, 3] to calibrated probabilities [N, class]."""

    def __init__(
        self, card: Card, trunk: Weights, members: Sequence[Weights], combiner: Weights
    ) -> None:
        super().__init__()
        if card.combiner not in METHODS:
            raise ValueError(f"there is no combiner '{card.combiner}'")
        self.card = card
        with torch.random.fork_rng(devices=[]):
            self.trunk, branch = build(card.architecture, len(card.classes))
        self.trunk.load_state_dict(trunk)
        self.members = nn.ModuleList()
        for kind, weights in zip(card.members, members, strict=True):
            member = copy.deepcopy(branch) if kind == "network" else KINDS[kind](weights)
            member.load_state_dict(weights)
            self.members.append(member)
        self.combiner = METHODS[card.combiner].combiner(len(members), len(card.classes))
        self.combiner.load_state_dict(combiner)
        self.eval().requires_grad_(False)

    def member_logits(self, trunk_output: Tensor) -> Tensor:
        """[member, N, class]"""
        shared = trunk_output.float()
        return torch.stack([member(shared) for member in self.members])

    def probabilities(self, member_logits: Tensor) -> Tensor:
        return (self.combiner(member_logits) / self.card.temperature).softmax(-1)

    def forward(self, images: Tensor) -> Tensor:
        return self.probabilities(self.member_logits(self.trunk(images)))

    def save(self, folder: Path) -> None:
        weights = prefixed("trunk", self.trunk.state_dict())
        weights |= prefixed("combiner", self.combiner.state_dict())
        for i, member in enumerate(self.members):
            weights |= prefixed(f"member/{i}", member.state_dict())
        model_folder.write(folder, dataclasses.asdict(self.card), weights)

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        fields, weights = model_folder.read(folder)
        try:
            card = Card(architecture=Architecture(**fields.pop("architecture")), **fields)
            count = len({key.partition("/")[0] for key in under("member", weights)})
            members = [under(f"member/{i}", weights) for i in range(count)]
            return cls(card, under("trunk", weights), members, under("combiner", weights))
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            why = f"it does not fit its weights: {error}"[:300]
            raise model_folder.damaged(folder, why) from error
