"""The saved form of a model: for each family a trunk, its members' branches, and a combiner."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tailmean._core.recipe import MAIN
from tailmean._core.tensors import prefixed, under
from tailmean._features.pixels import Resize
from tailmean._methods.table import METHODS
from tailmean._nets.build import build
from tailmean._nets.classical import KINDS
from tailmean._nets.network import Architecture
from tailmean._store import model as model_folder

Weights = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class FamilyCard:
    """One family of a model. `factor` multiplies its logits: its `weight` over their scale."""

    name: str = MAIN
    weight: float = 1.0
    factor: float = 1.0
    architecture: Architecture
    members: Sequence[str]
    """Each member's kind: `network`, or one of the classical ones."""


@dataclass(frozen=True, kw_only=True)
class Card:
    """What `model.json` holds."""

    classes: Sequence[str]
    aliases: Mapping[str, str]
    families: Sequence[FamilyCard]
    combiner: str
    temperature: float
    threshold: float
    no_soup: str | None
    """Why the main family's weights cannot be averaged, if they cannot."""

    @property
    def resize(self) -> Resize:
        """To the one picture that all families start from."""
        main = self.families[0].architecture
        return Resize(main.image_size, main.interpolation)

    @property
    def networks(self) -> int:
        return sum(len(family.members) for family in self.families)


class FamilyNet(nn.Module):
    """A trunk, its members' branches, and their combiner."""

    def __init__(self, card: FamilyCard, classes: int, combiner: str, weights: Weights) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            self.trunk, branch = build(card.architecture, classes)
        self.member = nn.ModuleList(
            copy.deepcopy(branch)
            if kind == "network"
            else KINDS[kind](under(f"member/{i}", weights))
            for i, kind in enumerate(card.members)
        )
        self.combiner = METHODS[combiner].combiner(len(card.members), classes)
        self.load_state_dict({key.replace("/", "."): value for key, value in weights.items()})

    def weights(self) -> dict[str, Tensor]:
        return family_weights(
            self.trunk.state_dict(),
            [m.state_dict() for m in self.member],
            self.combiner.state_dict(),
        )


def family_weights(
    trunk: Weights, members: Sequence[Weights], combiner: Weights
) -> dict[str, Tensor]:
    weights = prefixed("trunk", trunk) | prefixed("combiner", combiner)
    for i, member in enumerate(members):
        weights |= prefixed(f"member/{i}", member)
    return weights


class Ensemble(nn.Module):
    """From uint8 [N, H, W, 3] to calibrated probabilities [N, class]."""

    def __init__(self, card: Card, weights: Sequence[Weights]) -> None:
        """`weights` are each family's, as `family_weights` lays them out."""
        super().__init__()
        if card.combiner not in METHODS:
            raise ValueError(f"there is no combiner '{card.combiner}'")
        self.card = card
        self.families: Any = nn.ModuleList(
            FamilyNet(family, len(card.classes), card.combiner, own)
            for family, own in zip(card.families, weights, strict=True)
        )
        self.eval().requires_grad_(False)

    def member_logits(self, trunk_outputs: Sequence[Tensor]) -> list[Tensor]:
        """[member, N, class] for each family."""
        pairs = zip(self.families, (output.float() for output in trunk_outputs), strict=True)
        return [
            torch.stack([member(shared) for member in family.member]) for family, shared in pairs
        ]

    def probabilities(self, member_logits: Sequence[Tensor]) -> Tensor:
        each = zip(self.card.families, self.families, member_logits, strict=True)
        mixed = torch.stack([card.factor * net.combiner(logits) for card, net, logits in each])
        return (mixed.sum(0) / self.card.temperature).softmax(-1)

    def forward(self, images: Tensor) -> Tensor:
        return self.probabilities(self.member_logits([f.trunk(images) for f in self.families]))

    def save(self, folder: Path) -> None:
        weights: dict[str, Tensor] = {}
        for card, family in zip(self.card.families, self.families, strict=True):
            weights |= prefixed(f"family/{card.name}", family.weights())
        model_folder.write(folder, dataclasses.asdict(self.card), weights)

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        fields, weights = model_folder.read(folder)
        try:
            families = [
                FamilyCard(architecture=Architecture(**family.pop("architecture")), **family)
                for family in fields.pop("families")
            ]
            card = Card(families=families, **fields)
            return cls(card, [under(f"family/{family.name}", weights) for family in families])
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            why = f"it does not fit its weights: {error}"[:300]
            raise model_folder.damaged(folder, why) from error
