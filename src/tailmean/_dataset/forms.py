"""The two forms of a manifest's labels, and all that reading and splitting do differently for them.

Classes and grades are one number for each image. Several labels are a row of a matrix.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailmean._core.manifest import PRESENT, Manifest, Problem, Rows
from tailmean._dataset import holding_out
from tailmean._dataset.checks import counts
from tailmean._dataset.classes import settle_classes
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.several import counts as label_counts
from tailmean._dataset.several import holding_out as holding_out_labels
from tailmean._dataset.several.label_set import places_of
from tailmean._dataset.several.names import settle_labels
from tailmean._task.several_labels import SEVERAL_LABELS


@dataclass(frozen=True, kw_only=True)
class Form:
    settle: Callable[[Listing, Reading, Mapping[str, str], Sequence[str] | None], Listing]
    """From the names as they are spelt to the data set's, given aliases and those to drop."""
    finish: Callable[[Manifest, Listing], Manifest]
    """From a manifest of the entries' classes to the one of this form."""
    check_counts: Callable[[Manifest, set[tuple[str, str]]], Iterator[Problem]]
    domain_counts: Callable[[Manifest], list[dict[str, Any]]]
    classes_in: Callable[[Rows], Rows]
    """Those that some of these labels' images have."""
    narrow: Callable[[Manifest, Rows], Rows]
    """Its labels for a model that has only these classes."""
    lacks_to_learn: Callable[[Manifest, Rows], str]
    """What these rows have too little of for training, in words. Empty if they will do."""
    lacks_to_score: Callable[[Rows], str]
    """Likewise, of these labels for a score."""
    hold_out: Callable[[Manifest, Rows, float, np.random.Generator, bool], Rows]


def _among_classes(manifest: Manifest, classes: Rows) -> Rows:
    column = np.full(len(manifest.classes), -1)
    column[classes] = np.arange(len(classes))
    return column[manifest.labels]


def _lacks_two_classes(manifest: Manifest, rows: Rows) -> str:
    classes = np.unique(manifest.labels[rows])
    if len(classes) > 1:
        return ""
    only = f"the class '{manifest.classes[classes[0]]}'" if len(classes) else "test images"
    return f"only {only}. Training needs two classes"


def _as_matrix(manifest: Manifest, listing: Listing) -> Manifest:
    places = places_of(listing.label_names or ())
    labels = np.empty((len(manifest), len(places)), np.int64)
    for row, entry in enumerate(listing.entries):
        labels[row] = entry.label_set.truths(places)
    return replace(manifest, task=SEVERAL_LABELS.name, classes=tuple(places), labels=labels)


def _lacks_a_contrast(labels: Rows) -> str:
    if SEVERAL_LABELS.can_score(labels):
        return ""
    return "no label that is present in one image and absent from another"


ONE_FOR_EACH = Form(
    settle=lambda listing, _, aliases, dropped: settle_classes(listing, aliases, dropped),
    finish=lambda manifest, _: manifest,
    check_counts=counts.check_counts,
    domain_counts=counts.domain_counts,
    classes_in=np.unique,
    narrow=_among_classes,
    lacks_to_learn=_lacks_two_classes,
    lacks_to_score=lambda _: "",
    hold_out=holding_out.hold_out,
)
SEVERAL = Form(
    settle=settle_labels,
    finish=_as_matrix,
    check_counts=lambda manifest, _: label_counts.check_counts(manifest),
    domain_counts=label_counts.domain_counts,
    classes_in=lambda labels: np.flatnonzero((labels == PRESENT).any(0)),
    narrow=lambda manifest, classes: manifest.labels[:, classes],
    lacks_to_learn=lambda manifest, rows: _lacks_a_contrast(manifest.labels[rows]),
    lacks_to_score=_lacks_a_contrast,
    hold_out=holding_out_labels.hold_out,
)


def form_of(data: Manifest | Listing) -> Form:
    has_several = (
        data.labels.ndim > 1 if isinstance(data, Manifest) else data.label_names is not None
    )
    return SEVERAL if has_several else ONE_FOR_EACH
