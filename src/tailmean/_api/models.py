"""The verbs that load a saved model and export it."""

import os
from typing import Any

from tailmean._api import outputs
from tailmean._core.arguments import PathLike, as_path, as_text
from tailmean._core.errors import InputError, unknown
from tailmean._core.hardware import choose_devices
from tailmean._core.text import some
from tailmean._dataset.names import match_classes
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import Model, on_device, runner_of
from tailmean._model.onnx_file import as_onnx
from tailmean._store import model as model_folder
from tailmean._task.positive import Positive


def load(model: PathLike, *, device: str | None = None) -> Model:
    """Open a saved model.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model that is to move to `device`. A fitted
        `Classifier` stands for its model, here and in every verb.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". The default is a CUDA device if there is one.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = tailmean.load("runs/a", device="cpu")
    >>> model.predict("cell.png")
    ['monocyte']
    """
    model = _or_its_model(model)
    if isinstance(model, Model) and device is None:
        return model
    chosen = choose_devices(device)[0]
    if isinstance(model, Model):
        return on_device(model, chosen)
    folder = model_folder.find(as_path(model, "model"))
    return Model(Ensemble.load(folder), chosen, folder)


def _or_its_model(model: Any) -> PathLike:
    if isinstance(model, str | os.PathLike):
        return model
    from tailmean._api.classifier import Classifier  # scikit-learn is slow to import.

    if not isinstance(model, Classifier):
        return model
    if not hasattr(model, "model_"):
        raise InputError("This Classifier has no model yet. Call its fit first.")
    return model.model_


def positive_of_two(model: Model, name: object, flag: str) -> int:
    if len(model.classes) != 2:
        raise InputError(
            f"{flag} is for a model of two classes, and this has {len(model.classes)}. "
            "tailmean calibrate sets a sensitivity for any number."
        )
    return positive_class(model, name, flag).index


def positive_class(model: Model, name: object, flag: str) -> Positive:
    """Never guessed: the wrong one would turn a sensitivity into a specificity."""
    classes, card = model.classes, runner_of(model).card
    if name is None:
        choices = " or ".join(classes) if len(classes) == 2 else f"and one of {some(classes)}"
        raise InputError(f"{flag} needs the class to find: --positive {choices}.")
    (index,) = match_classes([as_text(name, "A class")], classes, card.aliases)
    if index < 0:
        raise unknown("class", name, classes)
    return card.positive(classes[index])


def export(
    model: PathLike, out: PathLike = "model.onnx", *, novelty: bool = False
) -> dict[str, Any]:
    """Write the whole model as one ONNX file, once ONNX Runtime has reproduced its answers.

    The file takes `images`, uint8 [N, height, width, 3], and gives `probabilities`, `label` (an
    index into the classes) and `review`. It needs the `onnx` extra.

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
        `out`, `classes`, `image_height`, `image_width`, `image_size` (the side of a square, or
        None), and `max_difference`, the largest gap between the file's answers and the model's on
        test images.

    Examples
    --------
    >>> tailmean.export("runs/a", "model.onnx")["image_width"]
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
        **ensemble.card.resize.sides,
        "max_difference": difference,
    }


def ensemble_of(model: PathLike) -> Ensemble:
    model = _or_its_model(model)
    if isinstance(model, Model):
        return runner_of(model).ensemble
    return Ensemble.load(model_folder.find(as_path(model, "model")))
