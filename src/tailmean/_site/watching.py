"""What may be said about the present images: whether they have drifted, and their accuracy."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailmean._core.logits import Floats
from tailmean._dataset.groups.links import group_numbers
from tailmean._model.baseline import baseline_of, measures_of
from tailmean._model.ensemble import Ensemble
from tailmean._model.runner import Answer
from tailmean._scoring.drift import FEWEST_GROUPS, FEWEST_IMAGES, NOVELTY, Drift, judge

RECENT_IMAGES = 200


def drift_of(ensemble: Ensemble, measures: Sequence[Floats], names: Sequence[str]) -> Drift | None:
    """`names` are the images' groups. None where it cannot be judged."""
    baseline = baseline_of(ensemble)
    if baseline is None:
        return None
    return judge(baseline, np.array(measures), group_numbers(names))


def estimate(ensemble: Ensemble, drift: Drift | None, *, own_labels: bool) -> dict[str, Any]:
    """The audited accuracy, unless there is a `doubt` that it holds for these images.

    `own_labels` says that the model's labels were not changed by a threshold.
    """
    audit, doubt = ensemble.card.audit, None
    if audit is None:
        doubt = "the model has not been audited at its site"
    elif not own_labels:
        doubt = "the audit knew nothing of --threshold"
    elif drift is None:
        doubt = (
            f"it takes {FEWEST_IMAGES} images of {FEWEST_GROUPS} groups or more, here and in the "
            "audit, to see whether they differ"
        )
    elif drift.drifted:
        doubt = "these images differ from those that were audited"
    holds = audit if doubt is None else None
    return {
        "estimated_accuracy": holds.accuracy if holds else None,
        "estimate_interval": list(holds.interval) if holds else None,
        "estimate_reliable": holds is not None,
        "doubt": doubt,
    }


class Recent:
    """The measures of a server's latest images. Any thread may use it."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        self._images: deque[tuple[Floats, str]] = deque(maxlen=RECENT_IMAGES)
        self._lock = threading.Lock()

    def add(self, answer: Answer) -> None:
        measures = measures_of(answer)
        # An image that is sent again, as a probe of the server's health is, counts once.
        name = answer.picture.group or measures[:NOVELTY].tobytes().hex()
        with self._lock:
            self._images.append((measures, name))

    def drift(self) -> Drift | None:
        with self._lock:
            images = list(self._images)
        return drift_of(self._ensemble, [each for each, _ in images], [name for _, name in images])
