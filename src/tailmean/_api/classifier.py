"""tailmean as an estimator of scikit-learn."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from tailmean._api import outputs
from tailmean._api.label_matrix import all_right, as_matrix
from tailmean._api.run_plan import Request
from tailmean._api.runs import carry_out
from tailmean._api.train import given_settings
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError
from tailmean._core.hardware import choose_devices
from tailmean._core.settings import PLAIN_NAMES
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import cell_text, frame_of, is_table, only_column
from tailmean._dataset.listing.sheets.sheet import LABEL_PREFIX
from tailmean._dataset.names import match_classes, name_key
from tailmean._dataset.usual import sounds_unlabelled
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import Images, Model, one_by_one, runner_of
from tailmean._store import model as model_folder

_NOT_SETTINGS = ("out", "device", "config")


class Classifier(ClassifierMixin, BaseEstimator):
    """An image classifier for scikit-learn, which trains as `train` does.

    Images are paths, PIL images or uint8 arrays, in a list, an array or a column. It learns from
    all that it is given, apart from the share that it sets aside for validation.

    Parameters
    ----------
    preset : str, optional
        Such as "default", "fast" or "small-cnn".
    out : path, optional
        A run folder to keep, with its report. A fit that was interrupted resumes there. Without
        it, the run is temporary.
    device : str, optional
        Such as "cpu" or "cuda:0". By default it is chosen.
    config : path, optional
        A TOML file of settings.
    **settings
        Any setting, such as `members` or `lr`. A family's own is `cnn__lr`, or is in a dictionary
        under the family's name.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted and of the type that they were given in. With a matrix of labels, the
        numbers of its columns, or a data frame's titles.
    model_ : Model
        For `decide` and `embed`, and for verbs such as `adapt`. Its classes are the labels as text.
    summary_ : dict
        What `train` found, as in `Run.summary`.

    Examples
    --------
    >>> classifier = tailmean.Classifier(preset="fast", members=3)
    >>> classifier.fit(frame.path, frame.label, domains=frame.site, groups=frame.patient)
    >>> classifier.predict(["a.jpg"])
    array(['monocyte'], dtype=object)
    >>> cross_val_score(classifier, frame.path, frame.label, groups=frame.site,
    ...                 cv=LeaveOneGroupOut(), params={"domains": frame.site})
    """

    # scikit-learn takes any argument that is not called X or y for metadata to route.
    __metadata_request__fit: ClassVar = {"images": UNUSED, "labels": UNUSED}
    __metadata_request__predict: ClassVar = {"images": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"images": UNUSED}

    _matrix_type: np.dtype[Any] | None = None
    """That of the labels, if they were a matrix."""

    def __init__(
        self,
        preset: str | None = None,
        *,
        out: PathLike | None = None,
        device: str | None = None,
        config: PathLike | None = None,
        **settings: Any,
    ) -> None:
        self.preset = preset
        self.out = out
        self.device = device
        self.config = config
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        """Each setting that was given is an attribute, as scikit-learn expects."""
        try:
            return vars(self)["_settings"][name]
        except KeyError:
            raise AttributeError(f"'Classifier' object has no attribute '{name}'") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in PLAIN_NAMES.keys() - {"preset"} or name in vars(self).get("_settings", ()):
            self._settings = self._settings | {name: value}
        else:
            super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the arguments that it was made with, or that were set since."""
        return super().get_params(deep) | self._settings

    def set_params(self, **params: Any) -> Self:
        """Change any argument or setting, also one that was not given before. `fit` checks them."""
        named = {key: params.pop(key) for key in ("preset", *_NOT_SETTINGS) if key in params}
        self._settings = self._settings | params
        return super().set_params(**named)

    def fit(
        self,
        images: Images,
        labels: ArrayLike,
        *,
        domains: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the ensemble.

        Parameters
        ----------
        images : list, array or column of paths, PIL images or uint8 arrays
        labels : array-like of shape (images,) or (images, labels)
            Names or whole numbers. For several labels an image, a matrix with 1 for present, 0 for
            absent and -1 for unknown. It may be sparse, or a data frame whose titles name them.
        domains : array-like of shape (images,), optional
            Each image's site, camera or style. Without them all images are one domain.
        groups : array-like of shape (images,), optional
            Each image's patient or object. A group is never in both training and validation.

        Returns
        -------
        self
        """
        matrix = as_matrix(labels)
        columns: dict[str, Any] = {"image": _listed(images)}
        columns["label"] = matrix.truths if matrix else _checked(labels)
        if domains is not None:
            columns["domain"] = column_or_1d(np.asarray(domains, object))
        if groups is not None:  # An empty cell would be read as the group above it.
            columns["group"] = [
                cell_text(g) or "NA" for g in column_or_1d(np.asarray(groups, object))
            ]
        for title, cells in columns.items():
            if len(cells) != len(columns["image"]):
                raise InputError(
                    f"There are {len(columns['image']):,} images and {len(cells):,} {title}s. Give "
                    "one for each image."
                )
        classes = matrix.classes if matrix else np.unique(columns["label"])
        names = _names(classes)
        if matrix:
            titles = (LABEL_PREFIX + name for name in names)
            columns |= zip(titles, np.transpose(columns.pop("label")).tolist(), strict=True)

        own = {key.replace("__", "."): value for key, value in self._settings.items()}
        settings = given_settings(self.config, {"preset": self.preset, **own})
        settings["aliases"] |= {name: name for name in names if sounds_unlabelled(name)}
        # Folders named `test` in the paths set nothing apart: the caller has made the split.
        reading = Reading(columns={"split": ""}, labels=names if matrix else [])
        with ExitStack() as stack:
            out = self.out or stack.enter_context(tempfile.TemporaryDirectory(prefix="tailmean-"))
            request = Request(
                protocol="train",
                data=frame_of("DataFrame", columns, reading),
                out=out,
                reading=reading,
                settings=settings,
                holdout=(),
                device=self.device,
                ray=None,
                images=True,
                for_a_person=self.out is not None,
            )
            run = carry_out(request)
            folder = model_folder.find(run)
            ensemble = Ensemble.load(folder)
        self.model_ = Model(ensemble, choose_devices(self.device)[0], folder if self.out else None)
        self.summary_ = run.summary
        self.classes_ = classes
        self._columns = _columns_of(names, ensemble)
        self._matrix_type = matrix.dtype if matrix else None
        return self

    def predict_proba(self, images: Images) -> NDArray[np.float32]:
        """Give each image's calibrated probabilities.

        Parameters
        ----------
        images : list, array or column of paths, PIL images or uint8 arrays

        Returns
        -------
        ndarray of shape (images, classes)
            The columns are in the order of `classes_`. With several labels, each has a probability
            of its own, which is 0 for one that no training image had.
        """
        check_is_fitted(self)
        own = self.model_.predict_proba(_listed(images))
        probabilities = np.zeros((len(own), len(self.classes_)), np.float32)
        probabilities[:, self._columns] = own
        return probabilities

    def predict(self, images: Images) -> NDArray[Any]:
        """Label each image.

        Parameters
        ----------
        images : list, array or column of paths, PIL images or uint8 arrays

        Returns
        -------
        ndarray of shape (images,) or (images, labels)
            Each is one of `classes_`. With several labels, 1 where a label reaches its threshold.
        """
        check_is_fitted(self)
        if self._matrix_type is None:
            probabilities = self.predict_proba(images)
            return self.classes_[runner_of(self.model_).ensemble.task.answers(probabilities)]
        column_of = dict(zip(self.model_.classes, self._columns, strict=True))
        found = self.model_.predict(_listed(images))
        answers = np.zeros((len(found), len(self.classes_)), self._matrix_type)
        for row, names in enumerate(found):
            answers[row, [column_of[name] for name in names]] = 1
        return answers

    def score(self, X: Images, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Give the accuracy. With several labels, an image is right if all its known ones are.

        Parameters
        ----------
        X : list, array or column of paths, PIL images or uint8 arrays
        y : array-like
            Their labels, as for `fit`.
        sample_weight : array-like of shape (images,), optional

        Returns
        -------
        float
        """
        if (matrix := as_matrix(y)) is None:
            return super().score(X, y, sample_weight)
        return all_right(self.predict(X), matrix.truths, sample_weight)

    def save(self, out: PathLike) -> Path:
        """Write the model folder that `tailmean.load` and the command line take.

        Parameters
        ----------
        out : path
            A new or empty folder.

        Returns
        -------
        Path
        """
        check_is_fitted(self)
        path = outputs.folder(out)
        model_folder.require_free(path)
        runner_of(self.model_).ensemble.save(path)
        return path

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        return tags


def _listed(images: Any) -> Sequence[Any]:
    """Without copying a picture."""
    if isinstance(images, str | os.PathLike):
        raise InputError("Give a list of images. For a folder or a table, use tailmean.train.")
    if is_table(images):
        return only_column(images, "images")
    if isinstance(images, np.ndarray) and images.dtype.kind in "OUS":
        return column_or_1d(images).tolist()
    if isinstance(images, np.ndarray) and images.ndim < 3:
        raise InputError(
            f"An array of shape {images.shape} is no stack of images. Reshape it to "
            "(images, height, width), or to (images, height, width, 3)."
        )
    return list(one_by_one(images))


def _checked(labels: Any) -> Any:
    labels = column_or_1d(labels, warn=True)
    for row, label in enumerate(labels):
        if not cell_text(label):
            raise InputError(f"Image {row} has no label. Give it one, or leave it out.")
    check_classification_targets(labels)
    return labels


def _names(classes: NDArray[Any]) -> list[str]:
    names = [cell_text(each) for each in classes]
    keys = [name_key(name) for name in names]
    if alike := [str(each) for each, key in zip(classes, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(
            f"The labels {some(alike)} differ only in case or spaces. Spell each class one way, or "
            "give them as numbers."
        )
    return names


def _columns_of(names: list[str], ensemble: Ensemble) -> list[int]:
    """For each class of the model, its place among the labels' `names`."""
    columns = match_classes(ensemble.card.classes, names, ensemble.card.aliases)
    if -1 in columns:
        raise InputError(
            f"The labels were read as the classes {some(ensemble.card.classes)}. Give them as "
            "plain names or as numbers."
        )
    return columns
