"""The verb that loads a saved model."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from tailmean._core.arguments import PathLike, as_path
from tailmean._core.devices import device_for
from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._model.ensemble import Ensemble
from tailmean._model.flagging import named_positives
from tailmean._model.model import Model, on_device, runner_of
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
    chosen = device_for(device)
    if isinstance(model, Model):
        return on_device(model, chosen)
    folder = model_folder.find(as_path(model, "model"))
    return Model(Ensemble.load(folder), chosen, folder)


def _or_its_model(model: Any) -> PathLike:
    if isinstance(model, str | os.PathLike):
        return model
    module = sys.modules.get("tailmean._api.classifier")  # Whoever has one has imported it.
    if not (module and isinstance(model, module.Classifier)):
        return model
    if not hasattr(model, "model_"):
        raise InputError("This Classifier has no model yet. Call its fit first.")
    return model.model_


def positives_with_threshold(model: Model, given: object, flag: str) -> tuple[Positive, ...]:
    """One threshold decides between two classes, or about one of several labels."""
    if len(model.classes) != 2 and not runner_of(model).ensemble.task.several:
        raise InputError(
            f"{flag} is for a model of two classes, and this has {len(model.classes)}. "
            "tailmean calibrate sets a sensitivity for any number."
        )
    return positives_of(model, given, flag)


def positives_of(model: Model, given: object, flag: str) -> tuple[Positive, ...]:
    """Never guessed: the wrong one would turn a sensitivity into a specificity."""
    if positives := named_positives(runner_of(model).card, given):
        return positives
    classes = model.classes
    choices = " or ".join(classes) if len(classes) == 2 else f"and one of {some(classes)}"
    raise InputError(f"{flag} needs the class to find: --positive {choices}.")


def only_one(positives: Sequence[Positive], verb: str) -> Positive:
    if len(positives) > 1:
        raise InputError(f"{verb} takes one label at a time. Name one in --positive.")
    return positives[0]


def ensemble_of(model: PathLike) -> Ensemble:
    model = _or_its_model(model)
    if isinstance(model, Model):
        return runner_of(model).ensemble
    return Ensemble.load(model_folder.find(as_path(model, "model")))
