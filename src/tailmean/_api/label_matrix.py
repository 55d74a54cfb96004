"""Several labels as scikit-learn gives them: a matrix with a column for each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN, Rows
from tailmean._dataset.listing.frames import cell_text, columns_of, is_table
from tailmean._dataset.several.columns import truth_in
from tailmean._scoring.metrics import is_wrong


@dataclass(frozen=True)
class LabelMatrix:
    truths: Rows
    """[image, label], as in `Manifest`."""
    classes: NDArray[Any]
    """A data frame's titles, or else the columns' numbers."""
    dtype: np.dtype[Any]
    """The type to answer in."""


def as_matrix(labels: Any) -> LabelMatrix | None:
    """None where they have fewer than two columns, and so are classes."""
    if is_table(labels):
        columns = columns_of(labels, "labels")
        if len(columns) < 2:
            return None
        classes, dtype = np.array(list(columns), object), np.dtype(np.int64)
        cells = np.array([list(map(cell_text, own)) for own in columns.values()]).T
    else:
        try:
            cells = labels.toarray() if scipy.sparse.issparse(labels) else np.asarray(labels)
        except ValueError as error:
            raise InputError(
                "The rows of 'labels' differ in length. MultiLabelBinarizer turns lists of names "
                "into a matrix of zeros and ones."
            ) from error
        if cells.ndim != 2 or cells.shape[1] < 2:
            return None
        classes = np.arange(cells.shape[1])
        dtype = cells.dtype if cells.dtype.kind in "biuf" else np.dtype(np.int64)
    return LabelMatrix(_truths(cells, classes), classes, dtype)


def _truths(cells: NDArray[Any], classes: NDArray[Any]) -> Rows:
    if cells.dtype.hasobject:
        cells = np.vectorize(cell_text, otypes=[str])(cells)
    values, places = np.unique(cells, return_inverse=True)
    places = places.reshape(cells.shape)
    truths = [truth_in(cell_text(value)) for value in values]
    for place, truth in enumerate(truths):
        if truth not in (PRESENT, ABSENT, UNKNOWN):
            row, column = np.argwhere(places == place)[0]
            raise InputError(
                f"Image {row} has {cell_text(values[place]) or 'a blank'} for the label "
                f"'{classes[column]}'. A matrix of labels takes 1 for present, 0 for absent and -1 "
                "for unknown."
            )
    return np.array(truths, np.int64)[places]


def all_right(answers: NDArray[Any], truths: Rows, weights: Any) -> float:
    """The share of images whose known labels are all answered rightly, among those with any."""
    if answers.shape != truths.shape:
        raise InputError(f"The labels have the shape {truths.shape}, not {answers.shape}.")
    if not (rows := (truths != UNKNOWN).any(1)).any():
        raise InputError("Every label is unknown, so there is nothing to score.")
    counted = None if weights is None else np.asarray(weights)[rows]
    return float(np.average(~is_wrong(answers, truths)[rows], weights=counted))
