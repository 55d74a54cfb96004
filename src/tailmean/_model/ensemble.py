"""The saved form of a model: for each family a trunk, its members' branches, and a combiner."""

import copy
import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from annotated_types import MinLen
from pydantic import ConfigDict, PositiveFloat, TypeAdapter
from torch import Tensor, nn

from tailmean._core.errors import InputError
from tailmean._core.manifest import Rows
from tailmean._core.recipe import SMALL_CNN
from tailmean._core.scale import Scale
from tailmean._core.tensors import prefixed, under
from tailmean._features.pixels import Resize
from tailmean._methods.table import METHODS
from tailmean._model.familiar import Familiar, novelty
from tailmean._nets.build import NoRandomWeights, build
from tailmean._nets.classical import KINDS
from tailmean._nets.compact import as_floats
from tailmean._nets.fast import for_inference, in_float32
from tailmean._nets.network import Architecture, place
from tailmean._store import atomic, migration
from tailmean._store import model as model_folder

Weights = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class FamilyCard:
    """One family of a model. `factor` multiplies its logits: its `weight` over their scale."""

    name: str
    weight: PositiveFloat = 1.0
    factor: float = 1.0
    architecture: Architecture
    members: Sequence[str]
    """Each member's kind: `network`, or one of the classical ones."""


@dataclass(frozen=True, kw_only=True)
class Promise:
    """What `calibrate` was asked for, and the threshold that keeps it. It is one of two.

    With `sensitivity`, an image of another label goes to review if the probability of `positive`
    reaches the threshold. With `accuracy`, an image goes to review if its confidence is below it.
    """

    positive: str | None = None
    sensitivity: float | None = None
    accuracy: float | None = None
    threshold: float


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The model's accuracy on a random sample of its site, with its 95% interval."""

    images: int
    accuracy: float
    interval: Sequence[float]
    groups: int | None = None
    unanswered: int | None = None
    """How many of the images were skipped or unsure. They count as wrong."""
    date: str | None = None
    """The day on which it was scored. All three are None in an audit of format 3, which left out
    the unanswered images."""


@dataclass(frozen=True, kw_only=True)
class Card:
    """What `model.json` holds."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    classes: Sequence[str]
    aliases: Mapping[str, str]
    families: Annotated[Sequence[FamilyCard], MinLen(1)]
    combiner: str
    temperature: PositiveFloat
    threshold: float
    scale: Scale
    """How it sees deep images."""
    no_soup: str | None
    """Why the lead family's weights cannot be averaged, if they cannot."""
    familiar: Familiar | None = None
    """None in a model of format 1, which kept nothing about its training images."""
    adapted_on: int = 0
    """How many images of new sites it has been adapted on."""
    audit: Audit | None = None
    promise: Promise | None = None
    trunks_round: bool = False
    """Whether its trunks round as the cache of its training did: to their `trunk_precision`, to
    float16 and to packed tokens. Those of formats 1 and 2 do. Any other computes in float32."""

    @property
    def lead(self) -> FamilyCard:
        """The family whose features measure novelty, and whose members make a soup."""
        return self.families[0]

    @property
    def resize(self) -> Resize:
        """To the one picture that all families start from."""
        return Resize.of(self.lead.architecture)

    @property
    def networks(self) -> int:
        return sum(len(family.members) for family in self.families)


class FamilyNet(nn.Module):
    """A trunk, its members' branches, and their combiner."""

    def __init__(self, card: FamilyCard, classes: int, combiner: str, weights: Weights) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]), NoRandomWeights():
            self.trunk, branch = build(card.architecture, classes)
        self.member: Any = nn.ModuleList()
        for i, kind in enumerate(card.members):
            if kind == "network":
                self.member.append(copy.deepcopy(branch))
            else:
                self.member.append(KINDS[kind](under(f"member/{i}", weights)))
        self._alike = 1 if card.architecture.name == SMALL_CNN else len(card.members)
        self.combiner = METHODS[combiner].combiner(len(card.members), classes)
        self.load_state_dict({key.replace("/", "."): value for key, value in weights.items()})

    def forward(self, trunk_output: Tensor) -> tuple[Tensor, Tensor]:
        """The members' logits [member, N, class], and their mean features [N, width], of length 1.

        Networks that were not pretrained have unrelated features, so the first stands for all.
        """
        shared = as_floats(trunk_output)
        if not hasattr(self.member[0], "features"):  # The classical members.
            return torch.stack([m(shared) for m in self.member]), F.normalize(shared.flatten(1))
        features = [member.features(shared) for member in self.member]
        logits = [m.logits(x, shared) for m, x in zip(self.member, features, strict=True)]
        return torch.stack(logits), F.normalize(torch.stack(features[: self._alike]).mean(0))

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


class Outputs(NamedTuple):
    """All that a model has to say about N images."""

    logits: Tensor
    """[N, class], calibrated."""
    agreement: Tensor
    """[N] the share of members whose own answer is the ensemble's."""
    novelty: Tensor
    """[N], or NaN where the model has no summary of its training images."""
    features: Tensor
    """[N, width]: each family's, side by side, in the card's order."""
    votes: Tensor
    """[N, family, class] each family's own logits, before any adaptation."""


class Ensemble(nn.Module):
    """From uint8 [N, H, W, 3] to calibrated probabilities [N, class].

    `memory` holds what it knows beside its networks. Each entry may be absent.

    - `centres` [centre, the lead family's width]: see `familiar.py`.
    - `digests` [image]: the first 8 bytes of each training file's digest, sorted.
    - `validated` [image]: those of the digests whose files only chose among checkpoints.
    - `taught_groups` [group]: digests of the names of the groups that it was adapted on.
    - `audited` [image]: the digests of the files that have been in an audit.
    - `gain` [], `weight` [class, width] and `bias` [class]: an adaptation whose images are not
      kept. It had no labels, or is of format 2.
    - `lesson_weight`, `lesson_bias`, `lesson_classes` and `lesson_temperature`: the `Lesson` of
      all labels from new sites, which follows that. `lesson_centres` are those images' centres.
    - `taught_*`: those images' features and labels. See `_site/taught.py`.
    - `baseline_*`: see `baseline.py`.
    """

    def __init__(self, card: Card, weights: Sequence[Weights], memory: Weights) -> None:
        """`weights` are each family's, as `family_weights` lays them out."""
        super().__init__()
        if card.combiner not in METHODS:
            raise ValueError(f"there is no combiner '{card.combiner}'")
        centres_agree = bool(card.familiar) == ("centres" in memory)
        lacks_adaptation = card.adapted_on and not {"gain", "lesson_weight"} & set(memory)
        if not centres_agree or lacks_adaptation:
            raise ValueError("what it says about its training images is not what it holds")
        if card.promise and card.promise.positive not in (None, *card.classes):
            raise ValueError(f"its rule is for '{card.promise.positive}', which is no class of it")
        self.card = card
        self.families: Any = nn.ModuleList(
            FamilyNet(family, len(card.classes), card.combiner, own)
            for family, own in zip(card.families, weights, strict=True)
        )
        self.memory: Any = nn.Module()
        for name, tensor in memory.items():
            self.memory.register_buffer(name, tensor)
        self.eval().requires_grad_(False)

    @property
    def lead(self) -> FamilyNet:
        """The networks of `card.lead`."""
        return self.families[0]

    def knowing(self, memory: Weights, **changes: Any) -> "Ensemble":
        """The same networks with more in `memory`, and these `changes` to the card."""
        other = copy.deepcopy(self, {id(self.families): self.families})
        other.card = dataclasses.replace(self.card, **changes)
        for name, tensor in memory.items():
            other.memory.register_buffer(name, tensor)
        return other

    def behind_trunks(self, device: torch.device) -> "Ensemble":
        """A fast copy on `device` for `outputs`, without the trunks."""
        trunks = [family.trunk for family in self.families]
        net = for_inference(self, without=trunks, sharing=True)
        place(net, device)
        return net

    def outputs(self, trunk_outputs: Sequence[Tensor]) -> Outputs:
        """From what each family's trunk gives."""
        card = self.card
        member_logits, family_features, shares, votes = [], [], [], []
        for family, net, output in zip(card.families, self.families, trunk_outputs, strict=True):
            own_logits, own_features = net(output)
            share = family.factor * net.combiner(own_logits)
            member_logits.append(own_logits)
            family_features.append(own_features)
            shares.append(share)
            votes.append(share / family.weight / card.temperature)
        features = torch.cat(family_features, 1)
        logits = self.adapted(torch.stack(shares).sum(0) / card.temperature, features)
        agreement = (torch.cat(member_logits).argmax(-1) == logits.argmax(-1)).float().mean(0)
        return Outputs(logits, agreement, self.novelty(features), features, torch.stack(votes, 1))

    def unadapted(self, votes: Tensor) -> Tensor:
        """The logits [N, class] of the networks alone, from the `votes` of `Outputs`."""
        weights = votes.new_tensor([family.weight for family in self.card.families])
        return (votes * weights[:, None]).sum(1)

    def before_lesson(self, unadapted: Tensor, features: Tensor) -> Tensor:
        memory = self.memory
        if not hasattr(memory, "gain"):
            return unadapted
        return memory.gain * unadapted + F.linear(features, memory.weight, memory.bias)

    def adapted(self, unadapted: Tensor, features: Tensor) -> Tensor:
        """The model's own logits. The last step is `Lesson.applied`, in a form that exports."""
        memory, logits = self.memory, self.before_lesson(unadapted, features)
        if not hasattr(memory, "lesson_weight"):
            return logits
        moved = logits + F.linear(features, memory.lesson_weight, memory.lesson_bias)
        was_best, is_best = (
            torch.where(memory.lesson_classes, each, -torch.inf).amax(1, keepdim=True)
            for each in (logits, moved)
        )
        logits = torch.where(memory.lesson_classes, moved - is_best + was_best, logits)
        return logits / memory.lesson_temperature

    def novelty(self, features: Tensor) -> Tensor:
        """[N], from the `features` of `Outputs`."""
        if not self.card.familiar:
            return torch.full_like(features[:, 0], torch.nan)
        centres = self.memory.centres
        if hasattr(self.memory, "lesson_centres"):
            centres = torch.cat([centres, self.memory.lesson_centres])
        return novelty(features[:, : centres.shape[1]], centres)

    def digests(self, kind: str = "digests") -> Rows:
        """An entry of `memory` that lists files. It is empty where the model has none."""
        return np.asarray(getattr(self.memory, kind, ()), dtype=np.int64)

    def trunk_outputs(self, images: Tensor) -> list[Tensor]:
        """By plain operations, which can be exported."""
        if self.card.trunks_round:
            return [family.trunk(images) for family in self.families]
        return [in_float32(family.trunk, images) for family in self.families]

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(self.trunk_outputs(images)).logits.softmax(-1)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        weights = prefixed("memory", self.memory.state_dict())
        for card, family in zip(self.card.families, self.families, strict=True):
            weights |= prefixed(f"family/{card.name}", family.weights())
        return dataclasses.asdict(self.card), weights

    @classmethod
    def _restored(cls, fields: Mapping[str, Any], weights: Weights) -> "Ensemble":
        card = TypeAdapter(Card).validate_python(fields)
        families = [under(f"family/{family.name}", weights) for family in card.families]
        return cls(card, families, under("memory", weights))

    def packed(self) -> tuple[dict[str, Any], bytes]:
        """For another process, which calls `unpacked`."""
        fields, weights = self._stored()
        return {"format": atomic.FORMAT, **fields}, atomic.serialise(weights)

    @classmethod
    def unpacked(cls, fields: dict[str, Any], content: bytes) -> "Ensemble":
        return cls._restored(*migration.pickled_model(fields, safetensors.torch.load(content)))

    @property
    def fingerprint(self) -> str:
        """Of all that decides its answers."""
        fields, weights = self._stored()
        if fields["audit"]:
            del fields["audit"]["date"]
        card = json.dumps(fields, sort_keys=True).encode()
        return atomic.checksum(card + atomic.serialise(weights))

    def save(self, folder: Path) -> None:
        model_folder.write(folder, *self._stored())

    @classmethod
    def load(cls, folder: Path) -> "Ensemble":
        fields, weights = model_folder.read(folder)
        try:
            return cls._restored(fields, weights)
        except InputError:  # Such as a missing extra, which is no damage.
            raise
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            why = f"it does not fit its weights: {' '.join(str(error).split())}"[:300]
            raise model_folder.damaged(folder, why) from error
