"""One ONNX file that holds the whole model, checked before it is handed over."""

import importlib.util
import json
import logging
import sys
import warnings
from contextlib import ExitStack, redirect_stdout
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from tailmean._core.errors import InputError, TailmeanError, missing_extra
from tailmean._core.recipe import MAIN
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import NO_SUMMARY, Model
from tailmean._nets.fast import for_inference
from tailmean._nets.kernels import int8

TOLERANCE, _RARELY = 1e-4, 2e-3
_OF_ROUNDING = 0.1
"""Between the file, which computes in float32, and a model whose trunk rounds."""
_MAX_BYTES = 2**31 - 2**24  # Protocol buffers end at 2 GiB.


class _WithNovelty(torch.nn.Module):
    def __init__(self, ensemble: Ensemble, limit: float) -> None:
        super().__init__()
        self.ensemble, self._limit = ensemble, limit

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.ensemble.outputs([family.trunk(images) for family in self.ensemble.families])
        return found.logits.softmax(-1), found.novelty, found.novelty > self._limit


def as_onnx(ensemble: Ensemble, *, novelty: bool) -> tuple[bytes, float]:
    """The file's content, and how far ONNX Runtime's answers are from the model's at most."""
    if not all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime", "onnxscript")):
        raise missing_extra("export", "onnx")
    card = ensemble.card
    if set(card.families[0].members) != {"network"}:
        raise InputError("Only networks can be exported, and this model is the classical ensemble.")
    if sum(t.numel() * t.element_size() for t in ensemble.state_dict().values()) > _MAX_BYTES:
        raise InputError("This model is over the 2 GiB of one ONNX file. Collapse it first.")
    if novelty and not card.familiar:
        raise InputError(NO_SUMMARY.format("how novel an image is"))
    import onnxruntime

    plain = for_inference(ensemble)
    for about, family in zip(card.families, plain.families, strict=True):
        if about.architecture.trunk_precision == "int8":
            int8.round_weights(family.trunk)
    net = _WithNovelty(plain, card.familiar.limit).eval() if novelty and card.familiar else plain
    size, logger = card.resize.size, logging.getLogger("torch.onnx")
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(sys.stderr),
        ExitStack() as stack,
    ):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        program = torch.onnx.export(
            net,
            (_test_images(2, size),),  # A batch of one would be taken for a constant.
            input_names=["images"],
            output_names=["probabilities", *["novelty", "unfamiliar"] * novelty],
            dynamic_shapes=({0: torch.export.Dim("N")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of whoever exported.
    program.model.producer_name, program.model.producer_version = "tailmean", None
    program.model.metadata_props.update(
        classes=json.dumps(list(card.classes)),
        image_size=str(size),
        interpolation=card.resize.interpolation,
    )
    content = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    gaps: list[float] = []
    for count in (1, 5):
        images = _test_images(count, size)
        ours = net(images)[:2] if novelty else [net(images)]
        theirs = session.run(None, {"images": images.numpy()})[: len(ours)]
        gaps += np.abs(np.column_stack(theirs) - np.column_stack(ours)).max(1).tolist()
    difference = float(np.max(gaps))
    # A last bit can tip the trunk's rounding to float16, which shows in the odd image.
    if not (np.median(gaps) <= TOLERANCE and difference <= _RARELY):
        raise TailmeanError(
            f"ONNX Runtime differs from the model by up to {difference:.1e}, which is too much. "
            "Nothing was written."
        )
    shapes = {family.name: family.architecture for family in card.families}
    if rounding := [n for n, s in shapes.items() if s.compact or s.trunk_precision != "float32"]:
        difference = max(difference, _moved_by_rounding(ensemble, session, rounding))
    return content, difference


def _moved_by_rounding(ensemble: Ensemble, session: Any, families: list[str]) -> float:
    images = _test_images(8, ensemble.card.resize.size).numpy()
    ours = Model(ensemble, torch.device("cpu")).predict_proba(images)
    gaps = np.abs(session.run(None, {"images": images})[0] - ours).max(1)
    if not np.median(gaps) <= _OF_ROUNDING:
        prefixes = ("" if name == MAIN else f"{name}." for name in families)
        settings = " ".join(f"--set {prefix}trunk_precision=float32" for prefix in prefixes)
        raise TailmeanError(
            f"In float32 this model's probabilities move by {np.median(gaps):.2f}, which is too "
            f"much. Nothing was written. Train it with {settings}."
        )
    return float(gaps.max())


def _test_images(count: int, size: int) -> torch.Tensor:
    """Smooth blots of colour, which are nearer to pictures than white noise is."""
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    images = F.interpolate(coarse, size=size, mode="bilinear") * 255
    return images.to(torch.uint8).permute(0, 2, 3, 1).contiguous()
