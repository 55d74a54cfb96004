"""One ONNX file that holds the whole model, checked before it is handed over."""

import importlib.util
import json
import logging
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailmean._core.errors import InputError, TailmeanError, missing_extra
from tailmean._core.logits import Floats
from tailmean._core.onnx_runtime import onnx_runtime
from tailmean._core.progress import warn
from tailmean._model.card import NO_SUMMARY, Card
from tailmean._model.decision import Rule
from tailmean._model.ensemble import Ensemble
from tailmean._model.pytorch.tracing import made_up_images
from tailmean._model.runner import Runner
from tailmean._nets.fast import for_inference
from tailmean._nets.kernels import int8

PROMISED = 0.005
"""The most that any probability may differ between the file and the model."""
TOLERANCE = 1e-4
"""Between ONNX Runtime and PyTorch on the same network, for most images."""
_RARELY = 2e-3
"""And for all. A last bit can tip a trunk's rounding to float16, which shows in the odd image."""
_OF_ROUNDING = 0.1
"""For most images, between the file and a model whose trunks round."""
_SAVE_AGAIN = (
    "Repeat its train command, which trains nothing again and saves a model that equals its export."
)
ONLY_NETWORKS = "Only networks can be exported, and this model is the classical ensemble."
_MAX_BYTES = 2**31 - 2**24  # Protocol buffers end at 2 GiB.


class _Exported(torch.nn.Module):
    """From uint8 [N, H, W, 3] to the file's outputs, in the order of `names`."""

    def __init__(self, ensemble: Ensemble, names: Sequence[str]) -> None:
        super().__init__()
        self.ensemble = ensemble
        self.networks = for_inference(ensemble.networks.modules)
        self.names = names
        self._rule = Rule.of(ensemble.card)
        for card, family in zip(ensemble.card.families, self.networks.families, strict=True):
            if ensemble.card.trunks_round and card.architecture.trunk_precision == "int8":
                int8.round_weights(family.trunk)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        found = self.networks(self.ensemble.card, images)
        logits = self.ensemble.adapted(found.logits, found.features)
        novelty = self.ensemble.novelty(found.features)
        named = {"novelty": novelty, **self._rule.apply(logits, novelty)._asdict()}
        return tuple(named[name] for name in self.names)


def as_onnx(ensemble: Ensemble, *, novelty: bool) -> tuple[bytes, float]:
    """The file's content, and how far ONNX Runtime's answers are from the model's at most."""
    if not importlib.util.find_spec("onnxscript"):
        raise missing_extra("export to one file", "onnx")
    card = ensemble.card
    if card.lead.is_classical:
        raise InputError(ONLY_NETWORKS)
    if sum(array.nbytes for array in ensemble.networks.arrays.values()) > _MAX_BYTES:
        raise InputError("This model is over the 2 GiB of one ONNX file. Collapse it first.")
    if novelty and not card.familiar:
        raise InputError(NO_SUMMARY.format("how novel an image is"))
    onnxruntime = onnx_runtime()  # Before the exporter can import it.
    names = ["probabilities"]
    if novelty:
        names += ["novelty", "unfamiliar"]
    net = _Exported(ensemble, [*names, "label", "review"])
    content = _serialised(net, card)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, max(_check_against_net(session, net), _check_against_model(session, ensemble))


def _serialised(net: _Exported, card: Card) -> bytes:
    logger = logging.getLogger("torch.onnx")
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(sys.stderr),
        ExitStack() as stack,
    ):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        program = torch.onnx.export(
            net,
            (made_up_images(2, card.resize.shape),),  # A batch of one would become a constant.
            input_names=["images"],
            output_names=net.names,
            dynamic_shapes=({0: torch.export.Dim("N")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of whoever exported.
    program.model.producer_name = "tailmean"
    program.model.producer_version = None
    program.model.metadata_props.update(
        classes=json.dumps(list(card.classes)),
        model=net.ensemble.fingerprint,
        rule=json.dumps(card.promise and card.promise.stated()),
        interpolation=card.resize.interpolation,
        **{key: str(side) for key, side in card.resize.sides.items() if side},
    )
    if card.per_label:
        program.model.metadata_props["thresholds"] = json.dumps(list(card.per_label.thresholds))
    return program.model_proto.SerializeToString()


def _check_against_net(session: Any, net: _Exported) -> float:
    """The largest gap between the file and the network that was exported, if it is small."""
    compared = [name for name in net.names if name in ("probabilities", "novelty")]
    gaps: list[float] = []
    for count in (1, 5):
        images = made_up_images(count, net.ensemble.card.resize.shape)
        ours = np.column_stack(net(images)[: len(compared)])
        theirs = np.column_stack(session.run(compared, {"images": images.numpy()}))
        gaps += np.abs(theirs - ours).max(1).tolist()
    largest = float(np.max(gaps))
    if not (np.median(gaps) <= TOLERANCE and largest <= _RARELY):
        raise _too_far(largest)
    return largest


def _check_against_model(session: Any, ensemble: Ensemble) -> float:
    """Likewise between the file and the model as `predict` runs it."""
    images = made_up_images(8, ensemble.card.resize.shape).numpy()
    ours = ensemble.task.probabilities(Runner(ensemble, torch.device("cpu")).outputs(images).logits)
    (theirs,) = session.run(["probabilities"], {"images": images})
    return require_close(np.abs(theirs - ours).max(1), ensemble.card)


def require_close(gaps: Floats, card: Card) -> float:
    """The largest of these gaps [image] between a model and its export, if it is small."""
    largest = float(gaps.max())
    if largest <= PROMISED:
        return largest
    if not card.trunks_round:
        raise _too_far(largest)
    rounds = (
        f"This model rounds, and its export does not: probabilities differ by up to {largest:.3f}."
    )
    if not np.median(gaps) <= _OF_ROUNDING:
        raise TailmeanError(f"{rounds} Nothing was written. {_SAVE_AGAIN}")
    warn(f"{rounds} {_SAVE_AGAIN}")
    return largest


def _too_far(gap: float) -> TailmeanError:
    return TailmeanError(
        f"ONNX Runtime differs from the model by up to {gap:.1e}, which is too much. "
        "Nothing was written."
    )
