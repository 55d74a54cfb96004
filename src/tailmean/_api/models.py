"""The verbs that use a saved model."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tailmean._api.data import PathLike, manifest_to_score
from tailmean._api.outputs import require_writable
from tailmean._core.errors import InputError
from tailmean._core.hardware import choose_devices
from tailmean._core.progress import progress
from tailmean._dataset.inputs import iter_inputs
from tailmean._model.ensemble import Ensemble
from tailmean._model.evaluation import evaluate_model
from tailmean._model.model import Model
from tailmean._model.onnx_file import write_onnx
from tailmean._model.predictions import COLUMNS, write_predictions
from tailmean._store import atomic
from tailmean._store import model as model_folder


def load(model: PathLike, *, device: str | None = None) -> Model:
    """Open a run folder or its `model/` folder."""
    chosen = choose_devices(device)[0]
    return Model(Ensemble.load(model_folder.find(model)), chosen)


def predict(
    model: PathLike,
    images: PathLike,
    out: PathLike | None = None,
    *,
    probabilities: bool = False,
    review: float | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Write one CSV row per image to `out`, or else to standard output, and return a summary.

    `images` is a file, a folder, a table with a `path` column or an `.npz` file. `review` is the
    fraction of least certain images to mark for a person.
    """
    if review is not None and not 0 <= review <= 1:
        raise InputError(f"--review takes a fraction from 0 to 1, such as 0.1, not {review}.")
    if out is not None:
        require_writable(Path(out), "predictions", rf"\A{','.join(COLUMNS)}".encode())
    inputs, loaded = iter_inputs(images), load(model, device=device)
    with progress("Counting images"):
        total = sum(1 for _ in iter_inputs(images))
    destination = nullcontext(sys.stdout) if out is None else atomic.replacing(Path(out), "utf-8")
    with destination as file, progress("Predicting", total) as advance:
        summary = write_predictions(
            loaded, inputs, file, probabilities=probabilities, review=review, advance=advance
        )
    return {"out": None if out is None else str(Path(out)), **summary}


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    device: str | None = None,
) -> dict[str, Any]:
    """The model's accuracy on labelled data: overall, balanced, per class and per domain."""
    loaded = load(model, device=device)
    return evaluate_model(loaded, manifest_to_score(data, aliases, skip_unreadable))


def export(model: PathLike, out: PathLike = "model.onnx") -> dict[str, Any]:
    """Write the whole model as one ONNX file, once ONNX Runtime has reproduced its answers."""
    require_writable(Path(out), "an ONNX model", b"\x12\x08tailmean")
    ensemble = Ensemble.load(model_folder.find(model))
    difference = write_onnx(ensemble, Path(out))
    return {
        "out": str(Path(out)),
        "classes": list(ensemble.card.classes),
        "image_size": ensemble.card.resize.size,
        "max_difference": difference,
    }
