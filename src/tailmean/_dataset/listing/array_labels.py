"""The labels of array files: an .npz of `images`, `labels` and `classes` is one domain."""

import math
import zipfile
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN
from tailmean._dataset.listing.entries import Entry, Listing, with_label_sets
from tailmean._dataset.names import tidy
from tailmean._dataset.pictures.arrays import (
    MAX_ARRAY_IMAGES,
    SPLITS,
    image_shape,
    open_archive,
    open_member,
    read_header,
    split_prefixes,
)
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.several.label_set import LabelSet

_MAX_LABEL_BYTES = 2**30


def is_foreign(path: Path) -> bool:
    """Whether this is a sound .npz of something else, such as statistics or weights."""
    try:
        with open_archive(path) as archive:
            known = {f"{p}{name}.npy" for p in SPLITS for name in ("images", "labels")}
            return not known & set(archive.namelist())
    except UnreadableImage:
        return False


def list_arrays(root: Path, names: list[str]) -> Listing:
    """One domain for each of these files in `root`. A faulty file is a problem, unless all are."""
    listing = Listing(root, "Domains are the .npz files, and classes are their labels.")
    for name in names:
        try:
            labels, classes, splits = _labels(root / name)
        except UnreadableImage as error:
            listing.report("unreadable", name, f"Cannot read '{name}': {error.cause}", "error")
            continue
        domain = Path(name).stem
        entries = [Entry(f"{name}#{i}", (), domain, split=own) for i, own in enumerate(splits)]
        if listing.entries and isinstance(labels, list) != (listing.label_names is None):
            raise InputError(
                f"Of the array files in '{root}', some give an image one class and others several "
                f"labels, as '{name}' shows. Store the labels of all in one way."
            )
        if isinstance(labels, list):
            listing.declared |= {(domain, label) for label in classes}
            pairs = zip(entries, labels, strict=True)
            listing.entries += [entry._replace(labels=(label,)) for entry, label in pairs]
        else:
            listing.label_names = list(dict.fromkeys([*(listing.label_names or ()), *classes]))
            listing.entries += with_label_sets(entries, _label_sets(labels, classes))
            listing.taken = "Domains are the .npz files, and an image may have several labels."
    if not listing.entries:
        raise InputError("\n".join(problem.message for problem in listing.problems))
    return listing


def _label_sets(matrix: NDArray[Any], names: list[str]) -> list[LabelSet]:
    distinct, places = np.unique(matrix, axis=0, return_inverse=True)
    found = [
        LabelSet(tuple(compress(names, row == PRESENT)), tuple(compress(names, row == ABSENT)))
        for row in distinct
    ]
    return [found[place] for place in places.ravel()]


def _labels(path: Path) -> tuple[list[str] | NDArray[Any], list[str], list[int]]:
    """The class name of each image or else a matrix of several labels, the file's own class list,
    and each image's split."""
    image_shape(path)
    parts: list[NDArray[Any]] = []
    splits = []
    with open_archive(path) as archive:
        for prefix in split_prefixes(archive):
            with archive.open(f"{prefix}images.npy") as file:
                size = read_header(file)[0][0]
            part = _small_array(archive, path, f"{prefix}labels")
            if part.shape == (size,):
                part = part[:, None]
            width = parts[0].shape[1] if parts else max([1, *part.shape[1:]])
            if part.shape != (size, width):
                cause = f"has shape {part.shape}. Give one label for each of {size:,} images"
                raise UnreadableImage(path, f"'{prefix}labels' {cause}, or one row of a matrix.")
            parts.append(part)
            splits += [SPLITS[prefix]] * size
        named = "classes.npy" in archive.namelist()
        classes = _texts(_small_array(archive, path, "classes").ravel()) if named else []
    labels = np.concatenate(parts)
    if labels.shape[1] > 1:
        return labels, _label_names(path, labels, classes), splits
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        names = _texts(labels)
    elif labels.dtype.kind not in "biuf":
        raise UnreadableImage(path, f"'labels' is {labels.dtype}. Store whole numbers or names.")
    else:
        valid = (labels >= 0) & (labels < (len(classes) if named else 2**62))
        if labels.dtype.kind == "f":
            valid &= labels == np.floor(labels)
        if not valid.all():
            row = int(valid.argmin())
            span = f"from 0 to {len(classes) - 1}, to index 'classes'" if named else "from 0"
            raise UnreadableImage(
                path, f"image {row} has the label {labels[row]}. Use whole numbers {span}."
            )
        names = [classes[i] if named else str(i) for i in labels.astype(np.int64).tolist()]
    if not all(map(tidy, {*names, *classes})):
        raise UnreadableImage(path, "a class has an empty name. Name every class.")
    return names, classes, splits


def _label_names(path: Path, matrix: NDArray[Any], classes: list[str]) -> list[str]:
    if matrix.dtype.kind not in "biuf" or not np.isin(matrix, (PRESENT, ABSENT, UNKNOWN)).all():
        raise UnreadableImage(path, "a matrix of labels takes only 1, 0, and -1 for unknown.")
    names = classes or [str(place) for place in range(matrix.shape[1])]
    if len(set(filter(tidy, names))) != len(names) or len(names) != matrix.shape[1]:
        cause = f"'classes' must name each of the {matrix.shape[1]:,} columns of 'labels' once."
        raise UnreadableImage(path, cause)
    return names


def _texts(array: NDArray[Any]) -> list[str]:
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in array.tolist()]


def _small_array(archive: zipfile.ZipFile, path: Path, name: str) -> NDArray[Any]:
    with open_member(archive, path, name) as file:
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            cause = (
                f"pickled Python objects, which are never loaded. Save numpy.array(list({name}))"
            )
            raise UnreadableImage(path, f"'{name}' holds {cause} instead.")
        too_large = math.prod(shape) * max(dtype.itemsize, 8) > _MAX_LABEL_BYTES
        if too_large or max(shape, default=0) > MAX_ARRAY_IMAGES:
            cause = f"'{name}' has shape {shape}, past the limit for labels."
            raise UnreadableImage(path, cause)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
