"""A model's networks in PyTorch: for each family a trunk, its members' branches, and a combiner."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from tailmean._core.hardware import memory_advice, without_tf32
from tailmean._core.logits import Floats
from tailmean._core.recipe import SMALL_CNN
from tailmean._core.tensors import prefixed, under
from tailmean._methods.table import METHODS
from tailmean._model.card import Card, FamilyCard
from tailmean._model.outputs import NetworkOutputs
from tailmean._model.trunk_cache import TrunkCache, key_of
from tailmean._nets.build import NoRandomWeights, build
from tailmean._nets.classical import KINDS
from tailmean._nets.compact import as_floats
from tailmean._nets.fast import (
    fast_trunk,
    float32_trunk,
    for_inference,
    in_float32,
    in_full_batches,
    precision_on,
    trunk_batch,
)
from tailmean._nets.network import Trunk, place
from tailmean._nets.patches import pooled
from tailmean._task.table import TASKS

Weights = Mapping[str, Tensor]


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
        """The members' logits [member, N, class], and their mean features [N, width], of length 1.

        Networks that were not pretrained have unrelated features, so the first stands for all.
        """
        shared = as_floats(trunk_output)
        if self._is_classical:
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


class Networks(nn.Module):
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

    def weights(self) -> list[dict[str, Tensor]]:
        return [family.weights() for family in self.families]

    def engine(self, card: Card, device: torch.device) -> "Engine":
        return Engine(self, card, device)

    def behind_trunks(self, device: torch.device) -> "Networks":
        """A fast copy on `device` for `outputs`, without the trunks."""
        trunks = [family.trunk for family in self.families]
        net = for_inference(self, without=trunks, sharing=True)
        place(net, device)
        return net

    def outputs(self, card: Card, trunk_outputs: Sequence[Tensor]) -> NetworkOutputs:
        """From what each family's trunk gives."""
        members, features, shares, votes = [], [], [], []
        for family, net, output in zip(card.families, self.families, trunk_outputs, strict=True):
            own_logits, own_features = net(output)
            share = family.factor * net.combiner(own_logits)
            members.append(own_logits)
            features.append(own_features)
            shares.append(share)
            votes.append(share / family.weight / card.temperature)
        return NetworkOutputs(
            logits=torch.stack(shares).sum(0) / card.temperature,
            members=torch.cat(members).transpose(0, 1),
            features=torch.cat(features, 1),
            votes=torch.stack(votes, 1),
        )

    def forward(self, card: Card, images: Tensor) -> NetworkOutputs:
        """From uint8 [N, H, W, 3], by plain operations, which can be exported."""
        if card.trunks_round:
            return self.outputs(card, [family.trunk(images) for family in self.families])
        return self.outputs(card, [in_float32(family.trunk, images) for family in self.families])


class Engine:
    """The networks in their fast forms, on a device. It takes and gives NumPy's arrays."""

    @memory_advice()
    def __init__(self, networks: Networks, card: Card, device: torch.device) -> None:
        self._card, self._networks, self._device = card, networks, device
        self._trunks = []
        for family, net in zip(card.families, networks.families, strict=True):
            if card.trunks_round:
                trunk = _rounding_trunk(net.trunk, family.architecture.trunk_precision, device)
            else:
                trunk = float32_trunk(net.trunk, device)
            self._trunks.append(trunk)
        self._behind = networks.behind_trunks(device)

    @property
    def threads(self) -> int:
        """Its share of the cores, which decoding keeps to as well."""
        return torch.get_num_threads()

    def __call__(self, pixels: NDArray[np.uint8]) -> NetworkOutputs:
        return self._run(self._trunks, pixels)

    @contextmanager
    def caching(self) -> Iterator[Callable[[NDArray[np.uint8]], NetworkOutputs]]:
        """The same, but what a trunk gives is kept on disk, for any model with that trunk."""
        with ExitStack() as stack:
            trunks = list(self._trunks)
            for family, (key, example) in self._cacheable.items():
                cache = TrunkCache(key, example, partial(self._in_any_batch, family))
                stack.callback(cache.save)
                trunks[family] = partial(self._through, cache)
            yield partial(self._run, trunks)

    def _through(self, cache: TrunkCache, images: Tensor) -> Tensor:
        return torch.from_numpy(cache(images.numpy())).to(self._device)

    def _in_any_batch(self, family: int, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """Kernels are chosen by shape, so one shape makes an image's output its own."""
        size = trunk_batch("float32", self._device)
        return in_full_batches(self._trunks[family], torch.from_numpy(pixels), size).cpu().numpy()

    @cached_property
    def _cacheable(self) -> dict[int, tuple[str, NDArray[Any]]]:
        """For each family that has a trunk, all that decides its output, and one such output."""
        card, found = self._card, {}
        blank = torch.zeros(1, *card.resize.shape, 3, dtype=torch.uint8)
        for i, (family, net) in enumerate(zip(card.families, self._networks.families, strict=True)):
            if net.trunk.empty:
                continue
            precision = "unrounded"
            if card.trunks_round:
                precision = precision_on(family.architecture.trunk_precision, self._device)
            shape = replace(family.architecture, revision="", trunk_precision=precision).stored()
            key = key_of(net.trunk.state_dict(), [shape, blank.shape, self._device.type])
            found[i] = key, self._trunks[i](blank)[0].cpu().numpy()
        return found

    @memory_advice()
    @without_tf32()
    @torch.no_grad()
    def _run(
        self, trunks: Sequence[Callable[[Tensor], Tensor]], pixels: NDArray[np.uint8]
    ) -> NetworkOutputs:
        images = torch.from_numpy(pixels)
        outputs = self._behind.outputs(self._card, [trunk(images) for trunk in trunks])
        return NetworkOutputs(*(each.cpu().numpy() for each in outputs))

    @without_tf32()
    @torch.no_grad()
    def patch_logits(self, family: int, pixels: NDArray[np.uint8]) -> tuple[Floats, Floats]:
        """Of a family that pools patches, as its members' mean: [N, class, patch], and pooled."""
        tokens = self._trunks[family](torch.from_numpy(pixels))
        members = self._behind.families[family].member
        logits = torch.stack([member.patch_logits(tokens) for member in members])
        return logits.mean(0).cpu().numpy(), pooled(logits).mean(0).cpu().numpy()


def _rounding_trunk(
    trunk: Trunk, precision: str, device: torch.device
) -> Callable[[Tensor], Tensor]:
    fast = fast_trunk(trunk, precision, device)
    return lambda images: trunk.stored(fast(images))
