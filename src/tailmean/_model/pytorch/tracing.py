"""From a family's networks to ONNX graphs that hold none of their weights.

This takes the exporter that is built on TorchScript. The one that is built on `torch.export` takes
about ten times as long, half a minute for a default model, which every training would pay.
"""

import copy
import io
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tailmean._core.architecture import Shape
from tailmean._model.narrow import Arrays
from tailmean._model.onnx_engine import Family, Untraceable, cause_of
from tailmean._model.pytorch.modules import FamilyNet
from tailmean._nets.fast import in_float32
from tailmean._nets.patches import PatchBranch, pooled
from tailmean._store.graphs import FamilyGraphs, Graph

_OPSET = 20
"""The first with GELU as one operation."""
_TOLERANCE = 1e-3
"""As a share of the largest logit or feature."""
_exporter = threading.Lock()
"""It keeps its state in globals."""


class _Piece(nn.Module):
    """Of one graph. The weights are named as in `net`."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        # With zeros for weights, a value that the tracer takes for a constant fails the check.
        self.net: Any = copy.deepcopy(net)
        for tensor in self.net.state_dict().values():
            if tensor.is_floating_point():
                tensor.zero_()
        self.eval()
        # The exporter always turns its log on, and would print a graph that fails into the output.
        self.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))


class _Trunk(_Piece):
    def forward(self, pixels: Tensor) -> Tensor:
        return in_float32(self.net, pixels).clone()  # An empty trunk needs an operation too.


class _Member(_Piece):
    def forward(self, shared: Tensor) -> tuple[Tensor, ...]:
        features = self.net.features(shared)
        outputs = self.net.logits(features, shared), features
        if not isinstance(self.net, PatchBranch):
            return outputs
        patches = self.net.patch_logits(shared)
        return *outputs, patches, pooled(patches)


class _Joint(_Piece):
    def __init__(self, family: FamilyNet) -> None:
        super().__init__(family.combiner)
        self._features = family.features_of

    def forward(self, logits: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        return self._features(features), self.net(logits)


class _FixedSizes(TorchFunctionMode):
    """Sizes as plain numbers. The tracer makes tensors of them, which few networks expect.

    With them a linear layer becomes one product of matrices, which takes its weights as they lie.
    ONNX Runtime would otherwise hold a transposed copy of each while it opens the graph.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and args[0].ndim > 2:
            *leading, width = map(int, args[0].shape)
            rows = F.linear(args[0].reshape(-1, width), *args[1:], **(kwargs or {}))
            return rows.reshape(*leading, -1)
        found = func(*args, **(kwargs or {}))
        if isinstance(found, torch.Size):
            return torch.Size([int(side) for side in found])
        return int(found) if func is Tensor.size else found


@torch.no_grad()
def traced(net: FamilyNet, shape: Shape, weights: Arrays, heads: Collection[str]) -> FamilyGraphs:
    """For pictures of that shape. A member's `heads` may later have another number of classes."""
    pixels = made_up_images(1, shape)
    shared = in_float32(net.trunk, pixels)
    logits, features = net(shared)
    each = features.expand(len(logits), -1, -1)
    try:
        graphs = FamilyGraphs(
            trunk=_graph(_Trunk(net.trunk), {"pixels": pixels}, gives=shared.shape),
            member=_graph(_Member(net.member[0]), {"shared": shared}, fed=heads),
            joint=_graph(_Joint(net), {"logits": logits, "features": each}, any_size="logits"),
        )
        family = Family(graphs, weights)
        theirs = family.behind_trunk(family.trunk(pixels.numpy()))
    except MemoryError:
        raise
    except Exception as error:
        raise Untraceable(f"This model cannot run in ONNX Runtime: {cause_of(error)}") from error
    for ours, other in zip((logits, features, net.combiner(logits)), theirs, strict=True):
        most = _TOLERANCE * max(float(ours.abs().max()), 0.1)
        if ours.shape != other.shape or not np.allclose(ours.numpy(), other, 0, most):
            raise Untraceable("ONNX Runtime gives other answers with this model than PyTorch.")
    return graphs


def _graph(
    piece: _Piece,
    inputs: Mapping[str, Tensor],
    *,
    gives: Sequence[int] = (),
    fed: Collection[str] = (),
    any_size: str = "",
) -> Graph:
    """`gives` is the shape of its one output. The last axis of the input `any_size` may change."""
    import onnx

    file = io.BytesIO()
    sizes = nullcontext() if any_size else _FixedSizes()
    with _exporter, warnings.catch_warnings(action="ignore"), sizes:
        torch.onnx.export(
            piece,
            tuple(map(torch.zeros_like, inputs.values())),  # For the same reason as the weights.
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=_OPSET,
            input_names=list(inputs),
            dynamic_axes={any_size: {inputs[any_size].ndim - 1: "classes"}} if any_size else None,
            # These three leave each weight an input of its own, as it is.
            export_params=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    model = onnx.load_from_string(file.getvalue())
    graph, used = model.graph, {name for node in model.graph.node for name in node.input}
    weights = {f"net.{name}": name for name in piece.net.state_dict() if f"net.{name}" in used}
    for node in graph.node:
        node.name = ""
        node.input[:] = [weights.get(name, name) for name in node.input]
    for value in list(graph.input):
        if value.name in inputs:
            continue
        value.name = weights.get(value.name, "")
        kind = value.type.tensor_type
        if value.name in fed:
            kind.shape.dim[0].dim_param = "classes"
            continue
        if value.name:
            tensor = graph.initializer.add(
                name=value.name,
                data_type=kind.elem_type,
                dims=[side.dim_value for side in kind.shape.dim],
                data_location=onnx.TensorProto.EXTERNAL,
            )
            tensor.external_data.add(key="location", value="weights")
        graph.input.remove(value)
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
        for side in gives:
            output.type.tensor_type.shape.dim.add(dim_value=side)
    return Graph(
        onnx=model.SerializeToString(),
        held=[tensor.name for tensor in graph.initializer],
        fed=[value.name for value in graph.input if value.name not in inputs],
    )


def made_up_images(count: int, shape: Shape) -> Tensor:
    """Smooth blots of colour, which are nearer to pictures than white noise is."""
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    images = F.interpolate(coarse, size=shape, mode="bilinear") * 255
    return images.to(torch.uint8).permute(0, 2, 3, 1).contiguous()
