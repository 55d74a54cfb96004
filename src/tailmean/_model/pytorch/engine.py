"""A model's networks in PyTorch: on a GPU, and wherever ONNX Runtime cannot run them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailmean._core.hardware import memory_advice, without_tf32
from tailmean._core.logits import Floats
from tailmean._model.card import Card
from tailmean._model.outputs import NetworkOutputs
from tailmean._model.pytorch.modules import Modules
from tailmean._model.trunk_cache import TrunkCache, key_of
from tailmean._nets.fast import (
    fast_trunk,
    float32_trunk,
    in_full_batches,
    precision_on,
    trunk_batch,
)
from tailmean._nets.network import Trunk
from tailmean._nets.patches import pooled


class TorchEngine:
    """The networks in their fast forms, on a device. It takes and gives NumPy's arrays."""

    @memory_advice()
    def __init__(self, networks: Modules, card: Card, where: str) -> None:
        device = torch.device(where)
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
        return torch.get_num_threads()

    def __call__(self, pixels: NDArray[np.uint8]) -> NetworkOutputs:
        return self._run(self._trunks, pixels)

    @contextmanager
    def caching(self) -> Iterator[Callable[[NDArray[np.uint8]], NetworkOutputs]]:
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
        tokens = self._trunks[family](torch.from_numpy(pixels))
        members = self._behind.families[family].member
        logits = torch.stack([member.patch_logits(tokens) for member in members])
        return logits.mean(0).cpu().numpy(), pooled(logits).mean(0).cpu().numpy()


def _rounding_trunk(
    trunk: Trunk, precision: str, device: torch.device
) -> Callable[[Tensor], Tensor]:
    fast = fast_trunk(trunk, precision, device)
    return lambda images: trunk.stored(fast(images))
