"""From a model and some images of a new site to a model for that site.

The networks stay as they are. A linear layer on their features corrects the logits, so an adapted
model predicts, exports and adapts again like any other.
"""

from collections.abc import Sequence

import numpy as np
import torch

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._model.ensemble import Ensemble, Outputs, Weights
from tailmean._model.familiar import centres_of
from tailmean._model.known_groups import with_taught
from tailmean._scoring.adaptation import cross_validated, from_labels, without_labels
from tailmean._scoring.calibration import fit_temperature
from tailmean._site.taught import Taught

MAX_IMAGES = 5000
_CALIBRATED_FROM = 10
"""The fewest images that may change the temperature."""


def with_labels(ensemble: Ensemble, new: Taught, group_names: Sequence[str] = ()) -> Ensemble:
    """The model that has learned from these images and from those of its earlier rounds."""
    earlier = Taught.kept_by(ensemble)
    taught = new.added_to(earlier)
    memory = {**_lesson(ensemble, taught), **taught.as_memory()}
    memory["digests"] = torch.tensor(np.union1d(ensemble.digests(), new.digests))
    memory |= with_taught(ensemble, group_names, new.digests.numpy())
    if hasattr(ensemble.memory, "validated"):
        memory["validated"] = torch.tensor(np.setdiff1d(ensemble.memory.validated, new.digests))
    # Only labels show that images are of the model's classes, and so make them familiar.
    if ensemble.card.familiar:
        width = ensemble.memory.centres.shape[1]
        memory["lesson_centres"] = centres_of(taught.features[:, :width])
    added = len(taught.digests) - (len(earlier.digests) if earlier else 0)
    return _adapted(ensemble, memory, added)


def held_out(adapted: Ensemble, digests: Rows, groups: Rows) -> Floats | None:
    """The logits of these taught images, each by a fit without its group. None with one group."""
    taught = Taught.kept_by(adapted)
    assert taught is not None
    places = np.searchsorted(taught.digests.numpy(), digests)
    all_groups = -1 - np.arange(len(taught.digests))  # Earlier rounds' groups are not known.
    all_groups[places] = groups
    logits = adapted.before_lesson(taught.logits, taught.features).numpy()
    found = cross_validated(logits, taught.features.numpy(), taught.labels.numpy(), all_groups)
    return None if found is None else found[places]


def unlabelled(ensemble: Ensemble, outputs: Outputs) -> Ensemble:
    """Any lesson comes after this correction, and so is learned again."""
    old, features = ensemble.memory, outputs.features
    logits = ensemble.before_lesson(ensemble.unadapted(outputs.votes), features)
    correction = without_labels(logits.numpy(), features.numpy())
    weight, bias = (torch.tensor(part, dtype=torch.float32) for part in correction)
    memory = {"gain": torch.ones(()), "weight": weight, "bias": bias}
    if hasattr(old, "gain"):
        memory = {"gain": old.gain, "weight": old.weight + weight, "bias": old.bias + bias}
    adapted = _adapted(ensemble, memory, len(features))
    if taught := Taught.kept_by(adapted):
        return adapted.knowing(_lesson(adapted, taught))
    return adapted


def _lesson(ensemble: Ensemble, taught: Taught) -> Weights:
    """As entries of the model's memory."""
    logits = ensemble.before_lesson(taught.logits, taught.features).numpy()
    features, labels = taught.features.numpy(), taught.labels.numpy()
    lesson = from_labels(logits, features, labels)
    temperature = 1.0
    if len(labels) >= _CALIBRATED_FROM and lesson.classes.sum() > 1:
        unseen = cross_validated(logits, features, labels, np.arange(len(labels)))
        assert unseen is not None
        # A few right answers are no ground for more confidence, and a few wrong ones are for less.
        temperature = max(fit_temperature(unseen, labels), 1.0)
    return {
        "lesson_weight": torch.tensor(lesson.correction.weight, dtype=torch.float32),
        "lesson_bias": torch.tensor(lesson.correction.bias, dtype=torch.float32),
        "lesson_classes": torch.tensor(lesson.classes),
        "lesson_temperature": torch.tensor(temperature, dtype=torch.float32),
    }


def _adapted(ensemble: Ensemble, memory: Weights, images: int) -> Ensemble:
    """What was measured and promised was of the old model, and goes."""
    return ensemble.knowing(
        memory,
        adapted_on=ensemble.card.adapted_on + images,
        audit=None,
        promise=None,
        no_soup="A soup would lose this model's adaptation. Collapse the original, then adapt.",
    )
