"""The verbs that load a saved model, predict with it and export it."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._core.arguments import PathLike, as_count, as_fraction, as_path, as_text
from tailmean._core.errors import InputError, unknown
from tailmean._core.hardware import choose_devices
from tailmean._core.progress import progress
from tailmean._dataset.inputs import find_inputs, iter_inputs
from tailmean._dataset.names import match_classes
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import Model
from tailmean._model.onnx_file import as_onnx
from tailmean._model.predictions import COLUMNS, MAX_TO_LABEL, Asked, write_predictions
from tailmean._store import model as model_folder


def load(model: PathLike, *, device: str | None = None) -> Model:
    """Open a run folder or its `model/` folder."""
    if isinstance(model, Model) and device is None:
        return model
    chosen = choose_devices(device)[0]
    if isinstance(model, Model):
        return Model(model._ensemble, chosen, model._folder)
    folder = model_folder.find(as_path(model, "model"))
    return Model(Ensemble.load(folder), chosen, folder)


def predict(
    model: PathLike,
    images: PathLike,
    out: PathLike | None = None,
    *,
    probabilities: bool = False,
    review: float | None = None,
    to_label: int | None = None,
    threshold: float | None = None,
    positive: str | None = None,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    group_pattern: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Write one CSV row per image to `out`, or else to standard output, and return a summary.

    `images` is a file, a folder, a table of paths or an `.npz` file. `review` is the fraction of
    least certain images to mark for a person, and `to_label` the number to mark for `adapt`. Of
    two classes, `positive` is the answer wherever its probability reaches `threshold`.
    """
    review, threshold = as_fraction(review, "--review"), as_fraction(threshold, "--threshold")
    count = as_count(0 if to_label is None else to_label, "--to-label", MAX_TO_LABEL)
    if threshold is None and positive is not None:
        raise InputError("--positive names the class that --threshold is for. Give both.")
    mark, reading = (
        rf"\A{','.join(COLUMNS)}".encode(),
        how_to_read(columns, root, group_pattern=group_pattern),
    )
    path = None if out is None else outputs.writable(out, "predictions", mark, images)
    (inputs, table), loaded = find_inputs(images, reading), load(model, device=device)
    cut_off = (
        None if threshold is None else (positive_class(loaded, positive, "--threshold"), threshold)
    )
    asked = Asked(probabilities=probabilities, review=review, to_label=count, cut_off=cut_off)
    with progress("Counting images"):
        total = len(table.rows) if table else sum(1 for _ in iter_inputs(images))
    destination = nullcontext(sys.stdout) if path is None else outputs.writing(path)
    with destination as file, progress("Predicting", total) as advance:
        summary = write_predictions(loaded, inputs, table, file, asked, advance)
    return {"out": None if path is None else str(path), **summary}


def positive_class(model: Model, name: object, flag: str) -> int:
    """Never guessed: the wrong one would turn a sensitivity into a specificity."""
    classes = model.classes
    if len(classes) != 2:
        raise InputError(f"{flag} is for a model of two classes, and this has {len(classes)}.")
    if name is None:
        raise InputError(f"{flag} needs the class to find: --positive {' or '.join(classes)}.")
    (index,) = match_classes([as_text(name, "A class")], classes, model._card.aliases)
    if index < 0:
        raise unknown("class", name, classes)
    return index


def export(
    model: PathLike, out: PathLike = "model.onnx", *, novelty: bool = False
) -> dict[str, Any]:
    """Write the whole model as one ONNX file, once ONNX Runtime has reproduced its answers.

    With `novelty`, the outputs `novelty` and `unfamiliar` follow `probabilities`.
    """
    path = outputs.writable(out, "an ONNX model", b"\x12\x08tailmean")
    ensemble = ensemble_of(model)
    content, difference = as_onnx(ensemble, novelty=bool(novelty))
    with outputs.writing(path, None) as file:
        file.write(content)
    return {
        "out": str(path),
        "classes": list(ensemble.card.classes),
        "image_size": ensemble.card.resize.size,
        "max_difference": difference,
    }


def ensemble_of(model: PathLike) -> Ensemble:
    if isinstance(model, Model):
        return model._ensemble
    return Ensemble.load(model_folder.find(as_path(model, "model")))
