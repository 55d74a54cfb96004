"""The verb that writes a model for shipping: as a folder, or as one ONNX file."""

from typing import Any

from tailmean._api import outputs
from tailmean._api.models import ensemble_of
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError
from tailmean._model.card import Card
from tailmean._model.onnx_file import as_onnx
from tailmean._model.pytorch.folder_export import for_folder
from tailmean._store import model as model_folder

_BITS = (8, 16, 32)


def export(
    model: PathLike, out: PathLike = "model.onnx", *, novelty: bool = False, bits: int | None = None
) -> dict[str, Any]:
    """Write a model for use without PyTorch, once ONNX Runtime has reproduced its answers.

    A folder is a whole model, which the runtime opens too. An `.onnx` file runs without tailmean:
    it takes `images`, uint8 [N, height, width, 3], and gives `probabilities`, `label` (an index
    into the classes) and `review`. Writing that needs the `onnx` extra.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model.
    out : path, default="model.onnx"
        An `.onnx` file, or else a new or empty folder.
    novelty : bool, default=False
        Add the outputs `novelty` and `unfamiliar` to the file, after `probabilities`.
    bits : {8, 16, 32}, optional
        Store a folder's weights in so many bits. Fewer make it another model, which has no audit
        and no rule. It still computes in float32.

    Returns
    -------
    dict
        `out`, `classes`, `image_height`, `image_width`, `image_size` (the side of a square, or
        None), and `max_difference`, the largest gap between the export's answers and the model's on
        made-up images. A folder adds its `bits` and its `bytes`.

    Examples
    --------
    >>> tailmean.export("models/live", "site/")["bytes"]
    >>> tailmean.export("runs/a", "model.onnx")["image_width"]
    224
    """
    if bits is not None and bits not in _BITS:
        raise InputError(f"--bits takes 8, 16 or 32, not {bits!r}.")
    if not outputs.promises_a_file(out):
        return _to_folder(model, out, None if bits is None else int(bits))
    if bits is not None:
        raise InputError("--bits is for a folder. Leave it out, or give --out FOLDER.")
    path = outputs.writable(out, "an ONNX model", b"\x12\x08tailmean")
    ensemble = ensemble_of(model)
    content, difference = as_onnx(ensemble, novelty=bool(novelty))
    with outputs.writing(path, None) as file:
        file.write(content)
    return {"out": str(path), **_about(ensemble.card, difference)}


def _to_folder(model: PathLike, out: PathLike, bits: int | None) -> dict[str, Any]:
    path = outputs.folder(out)
    model_folder.require_free(path)
    ensemble, difference = for_folder(ensemble_of(model), bits)
    ensemble.save(path)
    return {
        "out": str(path),
        **_about(ensemble.card, difference),
        "bits": ensemble.networks.bits,
        "bytes": sum(file.stat().st_size for file in path.iterdir()),
    }


def _about(card: Card, difference: float) -> dict[str, Any]:
    return {"classes": list(card.classes), **card.resize.sides, "max_difference": difference}
