"""From a model and some images of a new site to a model for that site.

The networks stay as they are. A linear layer on their features corrects the logits, so an adapted
model predicts, exports and adapts again like any other.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._model.ensemble import Ensemble, Outputs
from tailmean._model.familiar import widened
from tailmean._model.labelled import Mask
from tailmean._scoring.adaptation import Correction, cross_validated, from_labels, without_labels
from tailmean._scoring.calibration import fit_temperature
from tailmean._scoring.metrics import METRICS

MAX_IMAGES = 5000
_CALIBRATED_FROM = 10
"""The fewest scored images that may change the temperature."""


def stacked(each: Iterable[Outputs]) -> Outputs:
    return Outputs(*map(torch.stack, zip(*each, strict=True)))


def with_labels(
    ensemble: Ensemble, outputs: Outputs, labels: Rows, groups: Rows, digests: Rows, new: Mask
) -> tuple[Ensemble, dict[str, Any]]:
    """The new model, with `before` and `after` on the rows that are `new` to the old one.

    `after` is of each image as a fit without its group sees it.
    """
    logits, features = outputs.logits.numpy(), outputs.features.numpy()
    correction = from_labels(logits, features, labels)
    scores: dict[str, Any] = {"before": None, "after": None}
    held_out = None
    if new.any():
        scores["before"] = _scores(logits[new], labels[new])
        held_out = cross_validated(logits, features, labels, groups)
    if held_out is not None:
        scores["after"] = _scores(held_out[new], labels[new])
    if held_out is not None and new.sum() >= _CALIBRATED_FROM:
        # A few right answers are no ground for more confidence, and a few wrong ones are for less.
        temperature = max(fit_temperature(held_out[new], labels[new]), 1)
        correction = Correction(*(part / temperature for part in correction))
    known = np.asarray(getattr(ensemble.memory, "digests", ()), dtype=np.int64)
    memory = {"digests": torch.tensor(np.union1d(known, digests))}
    if hasattr(ensemble.memory, "validated"):
        memory["validated"] = torch.tensor(np.setdiff1d(ensemble.memory.validated, digests))
    return _corrected(ensemble, correction, outputs, labelled=True).knowing(memory), scores


def _scores(logits: Floats, labels: Rows) -> dict[str, float]:
    found = {key: metric.score(logits, labels) for key, metric in METRICS.items()}
    return {"images": len(labels), **found}


def unlabelled(ensemble: Ensemble, outputs: Outputs) -> Ensemble:
    correction = without_labels(outputs.logits.numpy(), outputs.features.numpy())
    return _corrected(ensemble, correction, outputs, labelled=False)


def _corrected(
    ensemble: Ensemble, correction: Correction, outputs: Outputs, *, labelled: bool
) -> Ensemble:
    """Only labels show that images are of the model's classes, and so make them familiar."""
    card, old = ensemble.card, ensemble.memory
    gain, weight, bias = (torch.tensor(part, dtype=torch.float32) for part in correction)
    if card.adapted_on:
        weight = gain * old.weight + weight
        bias = gain * old.bias + bias
        gain = gain * old.gain
    memory = {"gain": gain, "weight": weight, "bias": bias}
    familiar = card.familiar
    if familiar:
        familiar = dataclasses.replace(familiar, estimates=False)
        if labelled:
            memory["centres"] = widened(old.centres, outputs.features[:, : old.centres.shape[1]])
    return ensemble.knowing(
        memory,
        familiar=familiar,
        adapted_on=card.adapted_on + len(outputs.logits),
        no_soup="A soup would lose this model's adaptation. Collapse the original, then adapt.",
    )
