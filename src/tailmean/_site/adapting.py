"""From a model and some images of a new site to a model for that site.

Here the networks stay as they are, and a linear layer on their features corrects the logits. So an
adapted model predicts, exports and adapts again like any other. `training/` changes the networks.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._model.ensemble import Ensemble
from tailmean._model.familiar import Centres, centres_of
from tailmean._model.known_groups import with_taught
from tailmean._model.outputs import Outputs
from tailmean._model.taught import Taught
from tailmean._scoring.adaptation import Lesson, cross_validated, from_labels, without_labels

MAX_IMAGES = 5000
_CALIBRATED_FROM = 10
"""The fewest images that may change the temperature."""


def with_labels(ensemble: Ensemble, new: Taught, group_names: Sequence[str] = ()) -> Ensemble:
    """The model that has learned from these images and from those of its earlier rounds."""
    parts = ensemble.parts
    taught = new.added_to(parts.taught)
    # Only labels show that images are of the model's classes, and so make them familiar.
    if centres := parts.centres:
        centres = replace(centres, taught=centres_of(taught.features[:, : centres.width]))
    added = len(taught.digests) - (len(parts.taught.digests) if parts.taught else 0)
    return _knowing(_adapted(ensemble, added), new.digests, group_names).with_parts(
        lesson=_lesson(ensemble, taught), taught=taught, centres=centres
    )


def after_training(
    old: Ensemble, trained: Ensemble, before: Taught, features: Floats, group_names: Sequence[str]
) -> Ensemble:
    """`trained` has learned from the images that `old` saw as `before`, and gives them `features`.

    Its networks hold those labels, so it keeps nothing of single images, and its lesson is empty.
    """
    card, parts, by_ridge = trained.card, trained.parts, _lesson(old, before)
    nothing = np.zeros((len(card.classes), features.shape[1]), np.float32)
    lesson = replace(by_ridge, weight=nothing, bias=nothing[:, 0].copy(), temperature=1.0)
    if centres := parts.centres:
        each = [centres_of(features[:, : centres.width]), centres.training]
        centres = Centres(training=np.concatenate(each))
    added = int((~np.isin(before.digests, parts.files.learned)).sum())
    # It knows these images by heart, so the old model's held-out answers say how hard the site is.
    cooler = by_ridge.temperature
    ridge = parts.adaptation
    assert ridge is not None
    ridge = replace(ridge, weight=ridge.weight / cooler, bias=ridge.bias / cooler)
    per_label = card.per_label and card.per_label.cooled(cooler)
    return (
        _knowing(_adapted(trained, max(added, 1)), before.digests, group_names)
        .with_card(temperature=card.temperature * cooler, per_label=per_label)
        .with_parts(adaptation=ridge, lesson=lesson, centres=centres)
    )


def lifted(adapted: Ensemble, lifts: Floats) -> Ensemble:
    """With `lifts` [class] added to its final logits."""
    lesson = adapted.parts.lesson
    assert lesson is not None
    each = (lifts * lesson.temperature).astype(np.float32)
    return adapted.with_parts(lesson=replace(lesson, lift=each))


def _knowing(ensemble: Ensemble, digests: Rows, group_names: Sequence[str]) -> Ensemble:
    """So that no score counts these images, or their groups."""
    parts = ensemble.parts
    files = replace(parts.files, learned=np.union1d(parts.files.learned, digests))
    if files.validated is not None:
        files = replace(files, validated=np.setdiff1d(files.validated, digests))
    return ensemble.with_parts(files=files, groups=with_taught(parts.groups, group_names, digests))


def held_out(adapted: Ensemble, digests: Rows, groups: Rows) -> Floats | None:
    """The margins of these taught images, each by a fit without its group. None with one group."""
    taught = adapted.parts.taught
    assert taught is not None
    places = np.searchsorted(taught.digests, digests)
    all_groups = -1 - np.arange(len(taught.digests))  # Earlier rounds' groups are not known.
    all_groups[places] = groups
    logits = adapted.before_lesson(taught.logits, taught.features)
    found = cross_validated(logits, taught.features, taught.labels, all_groups)
    assert adapted.parts.lesson is not None
    if found is None:
        return None
    return adapted.card.calibration.margins(found[places]) / adapted.parts.lesson.temperature


def unlabelled(ensemble: Ensemble, outputs: Outputs) -> Ensemble:
    """Any lesson comes after this correction, and so is learned again."""
    features = outputs.features
    new = without_labels(ensemble.before_lesson(outputs.unadapted, features), features)
    if old := ensemble.parts.adaptation:
        new = replace(old, weight=old.weight + new.weight, bias=old.bias + new.bias)
    adapted = _adapted(ensemble, len(features)).with_parts(adaptation=new)
    if taught := adapted.parts.taught:
        return adapted.with_parts(lesson=_lesson(adapted, taught))
    return adapted


def _lesson(ensemble: Ensemble, taught: Taught) -> Lesson:
    features, labels = taught.features, taught.labels
    logits = ensemble.before_lesson(taught.logits, features)
    lesson = from_labels(logits, features, labels)
    if per_label := ensemble.card.per_label:
        lesson = replace(lesson, borders=per_label.borders.astype(np.float32))
    if len(labels) < _CALIBRATED_FROM or lesson.classes.sum() < 2:
        return lesson
    unseen = cross_validated(logits, features, labels, np.arange(len(labels)))
    assert unseen is not None
    temperature = ensemble.task.calibrate(unseen, labels).temperature
    # A few right answers are no ground for more confidence, and a few wrong ones are for less.
    return replace(lesson, temperature=max(temperature, 1.0))


def _adapted(ensemble: Ensemble, images: int) -> Ensemble:
    """What was measured and promised was of the old model, and goes."""
    return ensemble.with_card(
        adapted_on=ensemble.card.adapted_on + images,
        audit=None,
        promise=None,
        no_soup="A soup would lose this model's adaptation. Collapse the original, then adapt.",
    )
