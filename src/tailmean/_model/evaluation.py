"""Score a model on labelled data, whose classes are matched to the model's by name."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest
from tailmean._core.progress import progress, warn
from tailmean._dataset.names import match_classes
from tailmean._dataset.sources import ImageSource
from tailmean._model.model import Model
from tailmean._scoring.metrics import METRICS, rates


def evaluate_model(model: Model, manifest: Manifest) -> dict[str, Any]:
    columns = match_classes(manifest.classes, model.classes, model._card.aliases)
    labels = np.array(columns)[manifest.labels]
    rows = np.flatnonzero(labels >= 0)
    if not len(rows):
        raise InputError(
            f"None of the data's classes ({', '.join(manifest.classes)}) is one of the model's "
            f"({', '.join(model.classes)}). Rename them, or pass --alias theirs=ours."
        )
    left_out = Counter(manifest.classes[i] for i in manifest.labels[labels < 0])
    if left_out:
        listed = ", ".join(f"{name} ({count})" for name, count in left_out.items())
        warn(f"Left out of the score, because the model has no such class: {listed}.")

    source = ImageSource(manifest.root)
    inputs = ((manifest.paths[r], partial(source.open, manifest.paths[r])) for r in rows)
    logits = np.zeros((len(rows), len(model.classes)), np.float32)
    with progress("Evaluating", len(rows)) as advance:
        for i, answer in enumerate(model._answers(inputs)):
            if answer.probabilities is None:
                raise InputError(str(answer.error))
            logits[i] = np.log(answer.probabilities.clip(min=1e-30))
            advance(i + 1)
    right = logits.argmax(1) == labels[rows]
    per_class = rates(right, labels[rows])
    return {
        "images": len(rows),
        **{key: metric.score(logits, labels[rows]) for key, metric in METRICS.items()},
        "per_class": {model.classes[i]: rate for i, rate in per_class.items()},
        "per_domain": {
            manifest.domain_names[i]: rate
            for i, rate in rates(right, manifest.domains[rows]).items()
        },
        "left_out": dict(left_out),
    }
