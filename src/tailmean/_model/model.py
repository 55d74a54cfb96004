"""A loaded model as users see it."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.arguments import as_path, as_per
from tailmean._core.errors import InputError
from tailmean._core.scale import Scale
from tailmean._dataset.doubts.search import join_patients
from tailmean._dataset.inputs import find_site, iter_inputs
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import as_data, cell_text, is_table, picture_in
from tailmean._dataset.listing.labels import as_ids
from tailmean._dataset.pictures.images import decode, decode_file, to_rgb
from tailmean._model.card import NO_SUMMARY
from tailmean._model.decision import Decision
from tailmean._model.ensemble import Ensemble
from tailmean._model.flagging import Flag, group_decisions, named_positives, positives_to_flag
from tailmean._model.runner import NamedImage, Runner
from tailmean._task.positive import Positive

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
Images = Iterable[ImageLike] | ImageLike


class Model:
    """A trained classifier, from `tailmean.load`.

    It serves wherever a model's path does, and it can be pickled. Each method takes `images`: one
    or many paths, PIL images or uint8 arrays (H×W, or H×W×1, 3 or 4), a DataFrame or a Dataset of
    them, or the path of a folder, a table or an `.npz` file. An image that cannot be read raises
    `InputError`.

    Attributes
    ----------
    classes : list of str
        The names of the classes, in the order of `predict_proba`'s columns.
    scale
        How it sees 16-bit and float images, for `read_image`.

    Examples
    --------
    >>> model = tailmean.load("runs/a")
    >>> model.predict(["a.jpg", "b.jpg"])
    ['monocyte', 'neutrophil']
    >>> [each["review"] for each in model.decide(["a.jpg", "b.jpg"])]
    [False, True]
    """

    def __init__(self, ensemble: Ensemble, device: object, folder: Path | None = None) -> None:
        self._runner = Runner(ensemble, device)
        self._folder = folder

    def __fspath__(self) -> str:
        return str(self._folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that the other process needs no folder."""
        return _unpickled, (*self._runner.ensemble.packed(), self._runner.device, self._folder)

    @property
    def classes(self) -> list[str]:
        """The names, in the order of `predict_proba`'s columns."""
        return list(self._runner.card.classes)

    @property
    def scale(self) -> Scale:
        """How it sees deep images. `read_image(path, model.scale)` gives what it sees."""
        return self._runner.card.scale

    def decide(
        self,
        images: Images,
        *,
        per: str = "image",
        groups: Iterable[object] | None = None,
        positive: str | Sequence[str] | None = None,
    ) -> list[dict[str, Any]]:
        """Label each image and say whether a person should review it, or flag whole groups.

        The predictions file, the server and the ONNX file give the same decisions.

        Parameters
        ----------
        images : path, PIL image, uint8 array, or an iterable of them
        per : {"image", "group"}, default "image"
            A group is flagged if any of its images gets `positive` or goes to review.
        groups : iterable, optional
            Each image's patient or object. Without it, those of a folder or a table are found as
            `predict` finds them. Other images are one group, unless DICOM headers name several.
        positive : str or list of str, optional
            The class that flags a group, as does any later grade, or some of several labels. The
            default is that of the model's rule.

        Returns
        -------
        list of dict
            For each image its `label`, that label's `confidence`, the `probabilities` by class,
            its `novelty`, whether it is `unfamiliar`, and whether it needs `review`, because it
            is unfamiliar or the model is unsure. `novelty` and `unfamiliar` are None from a model
            that keeps nothing about its training images. For each `group` instead, its number of
            `images`, whether it is `flagged`, and the `index` and any `path` of the image that
            decided. With several labels, `label` is a list of names, and `confidence` is the share
            of all labels that the model expects to have answered rightly.

        Examples
        --------
        >>> (decision,) = model.decide("a.jpg")
        >>> decision["label"], decision["review"]
        ('monocyte', False)
        >>> (patient,) = model.decide(["left.jpg", "right.jpg"], per="group")
        >>> patient["flagged"], patient["path"]
        (True, 'right.jpg')
        """
        if as_per(per) == "group":
            card = self._runner.card
            positives = positives_to_flag(card, named_positives(card, positive))
            return self._decide_groups(images, groups, positives)
        if groups is not None or positive is not None:
            raise InputError("'groups' and 'positive' go with per='group'.")
        keys = ("confidence", "probabilities", "novelty", "unfamiliar", "review")
        return [
            {"label": self._answer(each), **{key: getattr(each, key) for key in keys}}
            for each in self._decisions(images)
        ]

    def predict(self, images: Images) -> list[Any]:
        """Label each image.

        Parameters
        ----------
        images : path, PIL image, uint8 array, or an iterable of them

        Returns
        -------
        list of str, or list of lists of str
            The most probable class of each. With several labels, those that reach their thresholds.

        Examples
        --------
        >>> model.predict(Image.open("a.jpg"))
        ['monocyte']
        """
        return [self._answer(each) for each in self._decisions(images)]

    def predict_proba(self, images: Images) -> NDArray[np.float32]:
        """Give each image's calibrated probabilities.

        Parameters
        ----------
        images : path, PIL image, uint8 array, or an iterable of them

        Returns
        -------
        ndarray of shape (images, classes)
            The columns are in the order of `classes`. With several labels, each has a probability
            of its own, and a row need not sum to 1.

        Examples
        --------
        >>> model.predict_proba(["a.jpg", "b.jpg"]).shape
        (2, 4)
        """
        rows = (list(each.probabilities.values()) for each in self._decisions(images))
        return np.fromiter(rows, np.dtype((np.float32, (len(self.classes),))))

    def novelty(self, images: Images) -> NDArray[np.float32]:
        """Measure how far each image is from the training images.

        Parameters
        ----------
        images : path, PIL image, uint8 array, or an iterable of them

        Returns
        -------
        ndarray of shape (images,)
            A cosine distance between features. Higher is stranger.

        Examples
        --------
        >>> strangest = paths[model.novelty(paths).argmax()]
        """
        self._require_summary()
        return np.array([each.novelty for each in self._decisions(images)], np.float32)

    def unfamiliar(self, images: Images) -> NDArray[np.bool_]:
        """Say which images are too unlike the training images for their labels to be trusted.

        Parameters
        ----------
        images : path, PIL image, uint8 array, or an iterable of them

        Returns
        -------
        ndarray of bool, of shape (images,)

        Examples
        --------
        >>> model.unfamiliar(["a.jpg", "holiday.jpg"])
        array([False,  True])
        """
        self._require_summary()
        return np.array([each.unfamiliar for each in self._decisions(images)], np.bool_)

    def embed(self, images: Images) -> NDArray[np.float32]:
        """Give the features from which the model decides, for a plot or a search of your own.

        Parameters
        ----------
        images : path, PIL image, uint8 array, or an iterable of them

        Returns
        -------
        ndarray of shape (images, width)
            Each family's features side by side. They are the mean of its members', of length 1.

        Examples
        --------
        >>> points = PCA(2).fit_transform(model.embed(paths))
        """
        answers = self._runner.answers(self._named(images))
        features = [answer.outputs.features for answer in answers]
        return np.stack(features) if features else np.zeros((0, 0), np.float32)

    def _answer(self, decision: Decision) -> str | list[str]:
        return self._runner.rule.task.as_answer(decision.labels)

    def _require_summary(self) -> None:
        if not self._runner.card.familiar:
            raise InputError(NO_SUMMARY.format("how novel an image is"))

    def _decisions(self, images: Images) -> Iterator[Decision]:
        return (answer.decision for answer in self._runner.answers(self._named(images)))

    def _decide_groups(
        self, images: Images, groups: Iterable[object] | None, positives: Sequence[Positive]
    ) -> list[dict[str, Any]]:
        listed, names = self._named(images), None
        if groups is not None:
            if isinstance(groups, str) or not isinstance(groups, Iterable):
                raise InputError("'groups' takes a list, with an entry for each image.")
            names = as_ids([cell_text(each) or "NA" for each in groups])
        elif _is_listing(images):
            data = as_data(images, "images", Reading())
            listed, listing = find_site(data, Reading().without("split"), self.classes)
            names = [entry.group for entry in listing.entries]

        paths: list[str] = []

        def noting_paths() -> Iterator[NamedImage]:
            for path, image in listed:
                paths.append(path)
                yield path, image

        flags, patients = [], []
        for answer in self._runner.answers(noting_paths()):
            flags.append(Flag.of(answer.decision, positives))
            patients.append(answer.picture.group)
        if names is not None and len(names) != len(flags):
            raise InputError(f"There are {len(flags):,} images and {len(names):,} groups.")
        if groups is None:
            names = join_patients(names or [""] * len(flags), patients)
        if names and any(names):
            decided = group_decisions(names, flags)
        elif len(flags) > 1 and (groups is not None or _is_listing(images)):
            raise InputError("No image has a group. Give each one's patient or object in 'groups'.")
        else:
            decided = [
                one._replace(group="") for one in group_decisions(["all"] * len(flags), flags)
            ]
        return [
            {
                "group": name or None,
                "images": size,
                "flagged": flagged,
                "path": paths[row] or None,
                "index": row,
            }
            for name, size, flagged, row in decided
        ]

    def _named(self, images: Images) -> Iterator[NamedImage]:
        if _is_listing(images):
            yield from iter_inputs(as_data(images, "images", Reading()))
            return
        for image in map(picture_in, one_by_one(images)):
            if isinstance(image, str | os.PathLike):
                yield os.fspath(image), partial(decode, as_path(image, "images"), None)
            elif isinstance(image, bytes):
                yield "", partial(decode_file, io.BytesIO(image), "<bytes>", None)
            else:  # At once: its owner may close or refill it, and threads cannot share its file.
                yield "", self._runner.prepare(partial(to_rgb, image))


def runner_of(model: Model) -> Runner:
    """What lies beneath a model, for the rest of tailmean."""
    return model._runner


def has_folder(model: Model) -> bool:
    return model._folder is not None


def _is_listing(images: Any) -> bool:
    return isinstance(images, str | os.PathLike) or is_table(images)


def on_device(model: Model, device: object) -> Model:
    return Model(model._runner.ensemble, device, model._folder)


def with_ensemble(model: Model, ensemble: Ensemble) -> Model:
    """On the same device, and as if from the same folder."""
    return Model(ensemble, model._runner.device, model._folder)


def _unpickled(fields: Any, content: bytes, device: object, folder: Path | None) -> Model:
    return Model(Ensemble.unpacked(fields, content), device, folder)


def one_by_one(images: Any) -> Iterable[Any]:
    if isinstance(images, Image.Image) or _is_one_array(images):
        return [images]
    if not isinstance(images, Iterable) or isinstance(images, bytes) or _is_tensor(images):
        raise InputError(f"Give paths, PIL images or uint8 arrays, not {type(images).__name__}.")
    return images


def _is_tensor(value: object) -> bool:
    """Whoever has one has imported torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_one_array(images: Any) -> bool:
    """Three axes are one picture if the last is its channels, and else a stack of grey ones."""
    if not isinstance(images, np.ndarray) or images.dtype.kind in "OUS":  # Those hold paths.
        return False
    if images.ndim != 3:
        return images.ndim < 3
    if images.shape[2] in (1, 3, 4):
        return True
    if len(images) in (3, 4):
        raise InputError(
            f"An array of shape {images.shape} may be one image with its channels first, or "
            f"{len(images)} grey ones. For one image pass array.transpose(1, 2, 0), and for "
            "several list(array)."
        )
    return False
