"""The most confident mistakes, as pictures."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.text import percent
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._report.figures import Picture, thumbnail
from tailmean._report.html import Section

MISTAKES = 24


def surest_mistakes(
    manifest: Manifest, rows: Rows, classes: Sequence[str], labels: Rows, said: Rows, sure: Floats
) -> list[tuple[str, str]]:
    """The path and the caption of each."""
    wrong = np.flatnonzero(said != labels)
    return [
        (
            manifest.paths[rows[i]],
            f"{classes[labels[i]]}, taken for {classes[said[i]]} ({percent(sure[i])}%)",
        )
        for i in wrong[np.argsort(-sure[wrong], kind="stable")][:MISTAKES]
    ]


def surest_label_mistakes(
    manifest: Manifest,
    rows: Rows,
    names: Sequence[str],
    labels: Rows,
    answers: Rows,
    probabilities: Floats,
) -> list[tuple[str, str]]:
    """The path and the caption of each. An image comes once, with its worst label."""
    wrong = np.argwhere((labels >= 0) & (answers != labels))
    gaps = np.abs(labels - probabilities)[*wrong.T]
    captions: dict[int, str] = {}
    for row, label in wrong[np.argsort(-gaps, kind="stable")].tolist():
        if len(captions) == MISTAKES:
            break
        how = "missed" if labels[row, label] else "wrongly given"
        captions.setdefault(row, f"{names[label]}, {how} ({percent(probabilities[row, label])}%)")
    return [(manifest.paths[rows[row]], caption) for row, caption in captions.items()]


def gallery(manifest: Manifest, found: Sequence[tuple[str, str]], images: bool) -> Section:
    """Without `images` it has no paths either, since a file or its folder may name a patient."""
    reading = (
        "The model was surest about these and wrong. Look for wrong labels, and for a kind of "
        "image that the training data lacks."
    )
    if images:
        source = ImageSource.of(manifest)
        pictures = [thumbnail(f"{caption}\n{path}", source, path) for path, caption in found]
    else:
        pictures = [Picture(caption, thumbnail=True) for _, caption in found]
    return Section(
        "The most confident mistakes", reading if found else "There were none.", [], pictures
    )
