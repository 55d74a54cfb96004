"""Several labels on a page: a row for each, where one class has a confusion matrix."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.text import percent
from tailmean._report.mistakes import MISTAKES
from tailmean._report.table import Table
from tailmean._task import ranking
from tailmean._task.several_labels import scored_columns

READING = (
    "AUROC is the chance that an image with a label scores above one without it, and 50% is a "
    "guess. Average precision is what share of the top images have it, and a guess gets the "
    "label's share of all images. An image gets a label from its threshold on. Sensitivity is then "
    "the share of the images with it that get it, specificity the share of the others that do "
    "not, and precision how often it is right. Unknown labels are in no figure."
)


def label_table(
    title: str,
    names: Sequence[str],
    logits: Floats,
    labels: Rows,
    answers: Rows,
    thresholds: Sequence[float],
) -> Table:
    """The arrays are [row, label]."""
    ranked = {
        label: (ranking.auroc(scores, has), ranking.average_precision(scores, has))
        for label, scores, has in scored_columns(logits, labels)
    }
    rows = []
    for label, name in enumerate(names):
        has, lacks, gets = labels[:, label] == 1, labels[:, label] == 0, answers[:, label] == 1
        rates = _share(gets[has]), _share(~gets[lacks]), _share(has[gets & (has | lacks)])
        figures = *ranked.get(label, (None, None)), thresholds[label], *rates
        rows.append((name, f"{has.sum():,} of {(has | lacks).sum():,}", *map(percent, figures)))
    header = ("label", "images", "AUROC", "average precision", "threshold")
    return Table(title, (*header, "sensitivity", "specificity", "precision"), tuple(rows))


def _share(marks: np.ndarray) -> float | None:
    return float(marks.mean()) if len(marks) else None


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
