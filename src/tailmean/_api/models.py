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
from tailmean._dataset.inputs import find_inputs, input_groups, iter_inputs, start_folder
from tailmean._dataset.names import match_classes
from tailmean._model.decision import CutOff
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import Model, on_device, runner_of
from tailmean._model.onnx_file import as_onnx
from tailmean._site.predictions import COLUMNS, MAX_TO_LABEL, Asked, Origin, write_predictions
from tailmean._store import model as model_folder


def load(model: PathLike, *, device: str | None = None) -> Model:
    """Open a saved model.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model that is to move to `device`.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". The default is a GPU where there is one.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = tailmean.load("runs/a", device="cpu")
    >>> model.predict("cell.png")
    ['monocyte']
    """
    if isinstance(model, Model) and device is None:
        return model
    chosen = choose_devices(device)[0]
    if isinstance(model, Model):
        return on_device(model, chosen)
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
    """Label images, and write one CSV row for each.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model.
    images : path
        An image, a folder, a table of paths or an `.npz` file.
    out : path, optional
        The CSV file. The default is standard output.
    probabilities : bool, default=False
        Add a column `p_<class>` for each class.
    review : float, optional
        The share of least confident images to mark for a person, in place of the model's choice.
    to_label : int, optional
        How many images to mark as the most worth labelling for `adapt`.
    threshold : float, optional
        Of two classes, `positive` is the label wherever its probability reaches this.
    positive : str, optional
        The class that `threshold` is for.
    columns : dict, optional
        Which column of a table has which role, as in `{"path": "file"}`.
    root : path, optional
        The folder that a table's paths start from.
    group_pattern : str, optional
        A regular expression whose first bracket finds an image's group in its file's name.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". The default is a GPU where there is one.

    Returns
    -------
    dict
        `out`; the counts `images`, `unreadable`, `per_class`, `to_review` and, where it was asked
        for, `review`; the share that is `unfamiliar`; `estimated_accuracy`, `estimate_reliable`
        and the reason for any `doubt`; and the paths `to_label`.

    Examples
    --------
    >>> tailmean.predict("runs/a", "new_site/", "predictions.csv")["to_review"]
    12
    """
    review = as_fraction(review, "--review")
    threshold = as_fraction(threshold, "--threshold")
    count = as_count(0 if to_label is None else to_label, "--to-label", MAX_TO_LABEL)
    if threshold is None and positive is not None:
        raise InputError("--positive names the class that --threshold is for. Give both.")
    reading = how_to_read(columns, root, group_pattern=group_pattern)
    mark = rf"\A{','.join(COLUMNS)}".encode()
    path = None if out is None else outputs.writable(out, "predictions", mark, images)
    inputs, table = find_inputs(images, reading)
    groups = input_groups(images, table, reading)
    origin = Origin(table=table, folder=start_folder(images, table, path), groups=groups)
    loaded = load(model, device=device)
    cut_off = None
    if threshold is not None:
        cut_off = CutOff(positive_class(loaded, positive, "--threshold"), threshold)
    asked = Asked(probabilities=probabilities, review=review, to_label=count, cut_off=cut_off)
    with progress("Counting images"):
        total = len(table.rows) if table else sum(1 for _ in iter_inputs(images))
    destination = nullcontext(sys.stdout) if path is None else outputs.writing(path)
    with destination as file, progress("Predicting", total) as advance:
        summary = write_predictions(runner_of(loaded), inputs, origin, file, asked, advance)
    return {"out": None if path is None else str(path), **summary}


def positive_class(model: Model, name: object, flag: str) -> int:
    """Never guessed: the wrong one would turn a sensitivity into a specificity."""
    classes = model.classes
    if len(classes) != 2:
        raise InputError(f"{flag} is for a model of two classes, and this has {len(classes)}.")
    if name is None:
        raise InputError(f"{flag} needs the class to find: --positive {' or '.join(classes)}.")
    (index,) = match_classes([as_text(name, "A class")], classes, runner_of(model).card.aliases)
    if index < 0:
        raise unknown("class", name, classes)
    return index


def export(
    model: PathLike, out: PathLike = "model.onnx", *, novelty: bool = False
) -> dict[str, Any]:
    """Write the whole model as one ONNX file, once ONNX Runtime has reproduced its answers.

    The file takes `images`, uint8 [N, size, size, 3], and gives `probabilities`, `label` (an index
    into the classes) and `review`. It needs the `onnx` extra.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model.
    out : path, default="model.onnx"
    novelty : bool, default=False
        Add the outputs `novelty` and `unfamiliar`, after `probabilities`.

    Returns
    -------
    dict
        `out`, `classes`, `image_size`, and `max_difference`, the largest gap between the file's
        answers and the model's on test images.

    Examples
    --------
    >>> tailmean.export("runs/a", "model.onnx")["image_size"]
    224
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
        return runner_of(model).ensemble
    return Ensemble.load(model_folder.find(as_path(model, "model")))
