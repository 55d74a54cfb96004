"""A model's networks: for each family a trunk, its members' branches, and a combiner.

They are arrays here. ONNX Runtime runs them on a CPU. PyTorch runs them on a GPU and trains them,
and is imported only for that, or to trace networks of a shape that has no graphs yet.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from tailmean._core.devices import CPU
from tailmean._core.errors import needing_pytorch
from tailmean._core.progress import warn
from tailmean._core.tensors import prefixed, under
from tailmean._model import narrow
from tailmean._model.card import Card, FamilyCard
from tailmean._model.engine import Engine
from tailmean._model.narrow import Arrays
from tailmean._model.onnx_engine import OnnxEngine, Untraceable
from tailmean._store import atomic
from tailmean._store import graphs as stored_graphs
from tailmean._store.graphs import FamilyGraphs, Graphs

if TYPE_CHECKING:
    from tailmean._model.pytorch.modules import FamilyNet, Modules

Weights = Mapping[str, Any]
"""Tensors, by name."""

HEADS = ("head.weight", "head.bias", "probe_weight", "probe_bias", "patch_weight", "patch_bias")
"""A member's tensors that have a row for each class."""
_KIND_OF_GRAPHS = 1
"""It changes with their inputs and outputs."""
_traced: dict[str, FamilyGraphs] = {}
"""By this process, whose cache may be off."""


def family_weights(trunk: Weights, members: Sequence[Weights], combiner: Weights) -> dict[str, Any]:
    weights = prefixed("trunk", trunk) | prefixed("combiner", combiner)
    for i, member in enumerate(members):
        weights |= prefixed(f"member/{i}", member)
    return weights


class Networks:
    """Of the card they use only what never changes: the families' shapes, and the task."""

    stored: Arrays
    """As the model's file has them: named `family/<name>/…`, and perhaps in fewer bits."""
    arrays: Arrays
    """As they compute."""

    def __init__(self, card: Card, weights: Sequence[Weights]) -> None:
        """`weights` are each family's, as `family_weights` lays them out."""
        from tailmean._model.pytorch.modules import Modules

        self.modules = Modules(card, weights)
        stored: dict[str, NDArray[Any]] = {}
        for family, own in zip(card.families, self.weights(), strict=True):
            stored |= prefixed(f"family/{family.name}", {k: t.numpy() for k, t in own.items()})
        self._hold(card, stored, {})

    @classmethod
    def restored(cls, card: Card, stored: Arrays, graphs: Graphs) -> Self:
        networks = cls.__new__(cls)
        networks._hold(card, stored, graphs)
        return networks

    def _hold(self, card: Card, stored: Arrays, graphs: Graphs) -> None:
        self._card, self._graphs = card, dict(graphs)
        self.stored, self.arrays = stored, narrow.widened(stored)

    def require_fit(self) -> None:
        """Raise unless the weights fit the card, as they did wherever graphs were made for both."""
        found = (self._graphs.get(key) or stored_graphs.cached(key) for key in self._keys)
        if not (_can_have_graphs(self._card) and all(found)):
            self.modules  # noqa: B018 (PyTorch checks them)

    @property
    def bits(self) -> int:
        return narrow.bits_of(self.stored)

    def in_bits(self, bits: int) -> Self:
        stored = self.arrays if bits == 32 else narrow.narrowed(self.arrays, bits, but=HEADS)
        return self.restored(self._card, stored, self._graphs)

    def with_heads(self, card: Card, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        """For a `card` with further classes. No graph of a plain combiner knows their number."""
        stored = {
            name: change(array) if name.rpartition("/")[2] in HEADS else array
            for name, array in self.stored.items()
        }
        other = self.restored(card, stored, {})
        other._graphs = dict(zip(other._keys, self.graphs().values(), strict=False))
        return other

    def engine(self, card: Card, device: str) -> Engine:
        if device == CPU and (graphs := self.graphs()) and all(graphs.values()):
            each = zip(filter(None, graphs.values()), self._of_families(), strict=True)
            return OnnxEngine(card, list(each))
        return self.pytorch_engine(card, device)

    def pytorch_engine(self, card: Card, device: str) -> Engine:
        modules = self.modules
        from tailmean._model.pytorch.engine import TorchEngine

        return TorchEngine(modules, card, device)

    def graphs(self) -> Graphs:
        """Each family's. There are none for classical members, nor for trunks that round."""
        if not _can_have_graphs(self._card):
            return {}
        for number, key in enumerate(self._keys):
            if key not in self._graphs:
                try:
                    self._graphs[key] = self._found_or_traced(number, key)
                except Untraceable as error:  # Its cause may pass, so the cache is not told.
                    warn(f"This model needs PyTorch, so the runtime cannot open it. {error}")
                    self._graphs[key] = None
        return {key: self._graphs[key] for key in self._keys}

    def require_graphs(self) -> None:
        """What could not be traced is tried again, and raises its cause."""
        for number, key in enumerate(self._keys):
            self._graphs[key] = self._graphs.get(key) or self._found_or_traced(number, key)

    def _found_or_traced(self, number: int, key: str) -> FamilyGraphs:
        if cached := stored_graphs.cached(key):
            return cached
        if key not in _traced:
            net = self.families[number]
            from tailmean._model.pytorch.tracing import traced

            _traced[key] = traced(net, self._card.resize.shape, self._of_families()[number], HEADS)
        stored_graphs.cache(key, _traced[key])
        return _traced[key]

    def _of_families(self) -> list[Arrays]:
        return [under(f"family/{family.name}", self.arrays) for family in self._card.families]

    @cached_property
    def _keys(self) -> list[str]:
        each = zip(self._card.families, self._of_families(), strict=True)
        return [_key(self._card, family, arrays) for family, arrays in each]

    @cached_property
    def modules(self) -> "Modules":
        """In PyTorch."""
        instead = "Where that is installed, run tailmean export MODEL --out FOLDER, and use FOLDER."
        with needing_pytorch("This model has no graphs for ONNX Runtime, so it", instead):
            from tailmean._model.pytorch.modules import Modules, as_tensors
        return Modules(self._card, [as_tensors(arrays) for arrays in self._of_families()])

    @property
    def families(self) -> Any:
        return self.modules.families

    @property
    def lead(self) -> "FamilyNet":
        """Those of `card.lead`."""
        return self.families[0]

    def weights(self) -> list[dict[str, Any]]:
        return [family.weights() for family in self.families]

    def behind_trunks(self, device: Any) -> "Modules":
        return self.modules.behind_trunks(device)


def _can_have_graphs(card: Card) -> bool:
    return not (card.trunks_round or any(family.is_classical for family in card.families))


def _key(card: Card, family: FamilyCard, arrays: Arrays) -> str:
    """Of all that decides a family's graphs, which know no weight's value."""
    architecture = family.architecture.stored()
    facts = [
        _KIND_OF_GRAPHS,
        [card.task, len(card.classes), card.combiner, card.resize.shape],
        [family.name, family.members],
        {k: v for k, v in architecture.items() if k not in ("revision", "trunk_precision")},
        {name: [array.dtype.name, array.shape] for name, array in arrays.items()},
    ]
    return atomic.checksum_of_json(facts)
