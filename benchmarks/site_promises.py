"""Simulated audits, rules and drift at one site, for `new_site.py`.

Each function yields a row's title and one draw's value. The model has had 40 labels in rounds, and
the groups that gave those take no part.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from mapie.classification import SplitConformalClassifier
from mapie.risk_control import BinaryClassificationController
from PIL import Image, ImageFilter
from sklearn.base import BaseEstimator, ClassifierMixin
from unseen_sites import Draw, Site

from tailmean import InputError, read_image
from tailmean._model.baseline import with_outputs
from tailmean._model.card import Card, Promise
from tailmean._model.decision import Rule, Ruling
from tailmean._scoring import drift
from tailmean._scoring.asking import draw_audit
from tailmean._scoring.intervals import share_interval
from tailmean._site import promises
from tailmean._site.audit import Sample, harm
from tailmean._site.seen import BASELINE_IMAGES

Values = Iterator[tuple[str, float]]
REPEATS, AUDIT, BATCH = 20, 60, 100
BESIDE_MAPIE = 2
"""Of the repeats. It is slow."""
CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "of the same site": lambda image: image,
    "blurred by 1.5 px": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "a third darker": lambda image: image.point(lambda level: level * 2 // 3),
}


def repeats(site: Site) -> Iterator[tuple[Draw, np.ndarray, int]]:
    """Each draw of labels several times, with the rows that are new to its model, and a seed."""
    for number, draw in enumerate(site.draws):
        for repeat in range(REPEATS):
            yield draw, site.others(draw.taken), number * REPEATS + repeat


def audits(site: Site) -> Values:
    for draw, new, seed in repeats(site):
        free = np.isin(np.arange(len(site.labels)), new)
        rows = draw_audit(site.groups, free, min(AUDIT, len(new) // 2), seed)
        rest = np.setdiff1d(new, rows)
        before, after = site.logits.argmax(1), draw.outputs.logits.argmax(1)
        for right in (before == site.labels, after == site.labels):
            low, high = share_interval(right[rows], site.groups[rows], exact=True)
            yield "The interval holds the site's accuracy", low <= right[new].mean() <= high + 1e-9
            holds = low <= right[rest].mean() <= high + 1e-9
            yield "It holds that of the images without a label", holds
        sample = (each[rows] for each in (before, after, site.labels, site.groups))
        yield "`adapt` finds harm", harm(site.model.card.classes, *sample) is not None


def rules(site: Site) -> Values:
    """Half of the new groups are the sample, and the others are scored."""
    classes = site.model.card.classes
    for draw, new, seed in repeats(site):
        rows, rest = site.split(new, 0.5, seed)
        plain = _ruling(site.model.card, draw)
        probabilities, labels = plain.probabilities, plain.label
        drawn = Sample(site.labels[rows], site.groups[rows])
        sample = drawn, Ruling(*(each[rows] for each in plain))
        right, compare = labels == site.labels, seed % REPEATS < BESIDE_MAPIE
        yield "Unfamiliar, and so always reviewed", plain.unfamiliar[rest].mean()

        positive = int(np.random.default_rng(seed).choice(site.labels[new]))
        mine = rest[site.labels[rest] == positive]
        with suppress(InputError):  # Too few of that class.
            threshold = promises.for_sensitivity(
                *sample, site.model.card.positive(classes[positive]), 0.95
            )
            promise = Promise(positive=classes[positive], sensitivity=0.95, threshold=threshold)
            review = _review(site, draw, promise)
            if len(mine):
                yield "95% sensitivity: missed", (~right & ~review)[mine].mean()
            yield "95% sensitivity: to review", review[rest].mean()
            known = rows[site.labels[rows] == positive]
            if compare and len(known) > 20:
                theirs = _in_mapies_set(probabilities, known, positive) & (labels != positive)
                yield from _beside("95% sensitivity", review[rest], theirs[rest], plain, rest)

        try:
            threshold = promises.for_accuracy(*sample, 0.9)
            review = _review(site, draw, Promise(accuracy=0.9, threshold=threshold))
        except InputError:
            review = np.ones(len(right), bool)
        kept = rest[~review[rest]]
        yield "90% accuracy: a rule is found", len(kept) > 0
        fails = len(kept) > 0 and right[kept].mean() < 0.9
        yield "90% accuracy: a rule is found, and falls short", fails
        if len(kept):
            yield "90% accuracy: to review", review[rest].mean()
        if compare:
            theirs = ~_kept_by_mapie(plain.confidence, right, rows)
            yield from _beside("90% accuracy", review[rest], theirs[rest], plain, rest)


def _review(site: Site, draw: Draw, promise: Promise) -> np.ndarray:
    return _ruling(site.model.with_card(promise=promise).card, draw).review


def _ruling(card: Card, draw: Draw) -> Ruling:
    return Rule.of(card).apply(draw.outputs.logits, draw.outputs.novelty)


def _beside(
    rule: str, ours: np.ndarray, theirs: np.ndarray, plain: Ruling, rest: np.ndarray
) -> Values:
    yield f"{rule}, same draws: ours to review", ours.mean()
    yield f"{rule}, same draws: MAPIE's", theirs.mean()
    unfamiliar = plain.unfamiliar[rest]
    yield f"{rule}, same draws: MAPIE's and the unfamiliar", (theirs | unfamiliar).mean()


class _Given(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its probabilities."""

    def fit(self, probabilities: np.ndarray, _: object = None) -> "_Given":
        self.classes_ = np.arange(probabilities.shape[1])
        return self

    def predict_proba(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(1)


def _in_mapies_set(probabilities: np.ndarray, known: np.ndarray, positive: int) -> np.ndarray:
    """Split conformal prediction on the images of the positive class."""
    mapie = SplitConformalClassifier(_Given().fit(probabilities), confidence_level=0.95)
    with warnings.catch_warnings(action="ignore"):
        mapie.conformalize(probabilities[known], np.full(len(known), positive))
        return mapie.predict_set(probabilities)[1][:, positive, 0]


def _kept_by_mapie(confidence: np.ndarray, right: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Learn then Test with its defaults, for the precision of "this answer is right"."""
    mapie = BinaryClassificationController(lambda c: np.c_[1 - c, c], "precision", 0.9, 0.9)
    with warnings.catch_warnings(action="ignore"):
        mapie.calibrate(confidence[rows], right[rows].astype(int))
    if mapie.best_predict_param is None:
        return np.zeros(len(right), bool)
    return confidence >= mapie.best_predict_param


def drifts(site: Site) -> Values:
    """Half of the new groups make the baseline, as `adapt` does, and batches are of the others.

    Changed images do not go through the model, which could only add to what is found.
    """
    images, resize = [read_image(path) for path in site.paths], site.model.card.resize
    measures = {
        name: np.stack([drift.measure(resize(change(image))) for image in images])
        for name, change in CHANGES.items()
    }
    plain = measures["of the same site"]
    for draw, new, seed in repeats(site):
        rng = np.random.default_rng(seed)
        card, outputs = site.model.card, draw.outputs
        unfamiliar = _ruling(card, draw).unfamiliar
        plain[:] = with_outputs(card, plain, outputs.logits, outputs.novelty, unfamiliar)
        rows, rest = (rng.permutation(half) for half in site.split(new, 0.5, seed))
        rows, batch = rows[:BASELINE_IMAGES], rest[:BATCH]
        if not (drift.is_enough(site.groups[rows]) and drift.is_enough(site.groups[batch])):
            continue
        baseline = drift.Baseline.of_one_site(plain[rows], site.groups[rows])
        for name, each in measures.items():
            found = drift.judge(baseline, each[batch], site.groups[batch])
            yield f"Drift in batches {name}", found.drifted
