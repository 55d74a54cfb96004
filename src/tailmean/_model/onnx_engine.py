"""A model's networks in ONNX Runtime, on a CPU.

Each image passes the graphs alone, in one thread, and the cores take an image each. So no answer
depends on its batch or on the number of cores, no thread waits for another between layers, and the
activations stay in the processor's cache.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import count, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailmean._core.devices import usable_threads
from tailmean._core.errors import InputError, TailmeanError
from tailmean._core.logits import Floats
from tailmean._core.onnx_runtime import onnx_runtime
from tailmean._core.tensors import under
from tailmean._core.threads import in_threads
from tailmean._model.card import Card
from tailmean._model.engine import Pixels
from tailmean._model.narrow import Arrays
from tailmean._model.outputs import FamilyOutputs, NetworkOutputs, mixed
from tailmean._model.trunk_cache import TrunkCache, key_of
from tailmean._store import atomic
from tailmean._store.graphs import FamilyGraphs, Graph

_Trunk = Callable[[Pixels], NDArray[Any]]


class Untraceable(TailmeanError):
    """No graphs could be made that ONNX Runtime runs as PyTorch runs the networks."""


def cause_of(error: Exception) -> str:
    """Of the exporter's or ONNX Runtime's errors, which are long and have no kind in common."""
    return str(error).strip().partition("\n")[0][:300]


class _Session:
    """A graph with its weights. Any number of threads may call it."""

    def __init__(self, graph: Graph, weights: Arrays) -> None:
        ort = onnx_runtime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        # Each of the many sessions, and each thread, would keep a block of its own.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.log_severity_level = 4  # An error is raised too.
        # A graph may name files to take weights from, and ONNX Runtime would look for them in the
        # working folder. It keeps within the folder that it is given, and a file holds no others.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", __file__
        )
        self._held = [ort.OrtValue.ortvalue_from_numpy(weights[name]) for name in graph.held]
        if graph.held:
            options.add_external_initializers(graph.held, self._held)
        self._session = ort.InferenceSession(graph.onnx, options, ["CPUExecutionProvider"])
        self._fed = {name: weights[name] for name in graph.fed}

    def __call__(self, **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        return self._session.run(None, inputs | self._fed)

    def example(self) -> NDArray[Any]:
        """Zeros like its first output, without the axis of the images."""
        output = self._session.get_outputs()[0]
        return np.zeros(output.shape[1:], np.uint8 if "uint8" in output.type else np.float32)


class Family:
    """Its methods are for one image, whose axis stays."""

    def __init__(self, graphs: FamilyGraphs, weights: Arrays) -> None:
        self._graph, self._weights = graphs.trunk, under("trunk", weights)
        self._trunk = _Session(graphs.trunk, self._weights)
        members = takewhile(bool, (under(f"member/{i}", weights) for i in count()))
        self._members = [_Session(graphs.member, member) for member in members]
        self._joint = _Session(graphs.joint, under("combiner", weights))

    def trunk(self, pixels: Pixels) -> NDArray[Any]:
        return self._trunk(pixels=pixels)[0]

    def members(self, shared: NDArray[Any]) -> list[Floats]:
        """[member, …] their logits and features, and any patches' logits and their pool."""
        outputs = [member(shared=shared) for member in self._members]
        return [np.stack(each) for each in zip(*outputs, strict=True)]

    def behind_trunk(self, shared: NDArray[Any]) -> FamilyOutputs:
        logits, features, *_ = self.members(shared)
        return FamilyOutputs(logits, *self._joint(logits=logits, features=features))

    @cached_property
    def cacheable(self) -> tuple[str, NDArray[Any]] | None:
        """All that decides its trunk's output, and one such output. None for an empty trunk."""
        if not self._weights:
            return None
        facts = [atomic.checksum(self._graph.onnx), onnx_runtime().__version__]
        return key_of(self._weights, facts), self._trunk.example()


class OnnxEngine:
    def __init__(self, card: Card, families: Sequence[tuple[FamilyGraphs, Arrays]]) -> None:
        self._card = card
        try:
            self._families = [Family(graphs, weights) for graphs, weights in families]
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"ONNX Runtime cannot open this model's graphs ({cause_of(error)}). Restore its "
                "folder, or install onnxruntime again."
            ) from error
        self._trunks: list[_Trunk] = [partial(self._through, f) for f in self._families]
        self.threads = usable_threads()

    def __call__(self, pixels: Pixels) -> NetworkOutputs:
        return self._run(self._trunks, pixels)

    @contextmanager
    def caching(self) -> Iterator[Callable[[Pixels], NetworkOutputs]]:
        with ExitStack() as stack:
            trunks = list(self._trunks)
            for i, family in enumerate(self._families):
                if family.cacheable:
                    trunks[i] = cache = TrunkCache(*family.cacheable, trunks[i])
                    stack.callback(cache.save)
            yield partial(self._run, trunks)

    def patch_logits(self, family: int, pixels: Pixels) -> tuple[Floats, Floats]:
        found = self._each(self._families[family].members, self._trunks[family](pixels))
        *_, each, pooled = (np.concatenate(column, 1) for column in zip(*found, strict=True))
        return each.mean(0), pooled.mean(0)

    def _run(self, trunks: Sequence[_Trunk], pixels: Pixels) -> NetworkOutputs:
        outputs = []
        for family, trunk in zip(self._families, trunks, strict=True):
            found = self._each(family.behind_trunk, trunk(pixels))
            members, *others = zip(*found, strict=True)
            outputs.append(FamilyOutputs(np.concatenate(members, 1), *map(np.concatenate, others)))
        return mixed(self._card, outputs)

    def _through(self, family: Family, pixels: Pixels) -> NDArray[Any]:
        return np.concatenate(self._each(family.trunk, pixels))

    def _each(self, work: Callable[[NDArray[Any]], Any], batch: NDArray[Any]) -> list[Any]:
        return in_threads(work, np.ascontiguousarray(batch)[:, None], self.threads)
