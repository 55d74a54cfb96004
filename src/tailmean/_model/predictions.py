"""Write the predictions table for a stream of images."""

import csv
import math
import tempfile
from array import array
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from tailmean._core.progress import Advance, warn
from tailmean._core.text import spreadsheet_safe
from tailmean._dataset.inputs import Input
from tailmean._model.model import Model

COLUMNS = ("path", "label", "confidence", "agreement")
_NAMED = 20


def write_predictions(
    model: Model,
    inputs: Iterable[Input],
    file: IO[str],
    *,
    probabilities: bool,
    review: float | None,
    advance: Advance,
) -> dict[str, Any]:
    """Rows wait on disk until the least certain are known; memory holds one number an image."""
    classes, counts = model.classes, dict.fromkeys(model.classes, 0)
    confidences, unreadable = array("d"), 0
    extra = [f"p_{name}" for name in classes] if probabilities else []
    with tempfile.TemporaryFile(
        "w+", encoding="utf-8", errors="backslashreplace", newline=""
    ) as spool:
        waiting = csv.writer(spool)
        for answer in model._answers(inputs):
            path, p = spreadsheet_safe(answer.path), answer.probabilities
            if p is None:
                unreadable += 1
                if unreadable <= _NAMED:
                    warn(str(answer.error))
                confidences.append(math.nan)
                waiting.writerow([path, "", "", "", *[""] * len(extra), str(answer.error)])
            else:
                label = classes[p.argmax()]
                counts[label] += 1
                confidences.append(p.max())
                numbers = [f"{v:.6f}" for v in (p.max(), answer.agreement, *p[: len(extra)])]
                waiting.writerow([path, spreadsheet_safe(label), *numbers, ""])
            advance(len(confidences))

        confidence, read = np.asarray(confidences), len(confidences) - unreadable
        marked = np.isnan(confidence)
        marked[np.argsort(confidence, kind="stable")[: math.ceil((review or 0) * read - 1e-9)]] = (
            True
        )
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*COLUMNS, *extra, *(["review"] if review is not None else []), "error"])
        spool.seek(0)
        for row, mark in zip(csv.reader(spool), marked, strict=True):
            flag = [str(mark).lower()] if review is not None else []
            writer.writerow([*row[:-1], *flag, row[-1]])

    sure = int((confidence >= model._card.threshold).sum())
    return {
        "images": len(confidences),
        "unreadable": unreadable,
        "per_class": counts,
        "review": int(marked.sum()) if review is not None else None,
        "estimated_accuracy": sure / read if read else None,
    }
