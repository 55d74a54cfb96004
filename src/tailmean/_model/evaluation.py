"""Score a model on those images of labelled data that are new to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailmean._core.arguments import Per
from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.manifest import SPLIT_NAMES, TEST, TRAIN, VALIDATION, Manifest, Rows
from tailmean._core.progress import say, warn
from tailmean._core.text import HOW_TO_AUDIT, count, not_new
from tailmean._dataset.listing.entries import AUDIT, FOR_GROUP, OWN_CHOICE
from tailmean._dataset.names import name_key
from tailmean._dataset.reader import Dataset
from tailmean._model.flagging import highest, named_groups
from tailmean._model.labelled import Labelled, Mask, as_labelled, knows_its_training
from tailmean._model.model import Model, runner_of
from tailmean._scoring import analyses
from tailmean._scoring.diagnostics import class_rates, operating_point, rates_of_one
from tailmean._scoring.intervals import share_interval
from tailmean._scoring.label_scores import label_scores, of_groups
from tailmean._scoring.metrics import is_wrong, rates
from tailmean._task.positive import Positive

_OTHER_IDS = " If the ids are equal but the patients are not, put their site's name before each id."


def to_score(labelled: Labelled) -> Labelled:
    """Of a file of labels, its audit. The rows that tailmean chose are no sample of their site."""
    if (labelled.reasons == FOR_GROUP).any():
        warn("Each group's answer is taken for its deciding image's, so no figure is of images.")
        return labelled
    kept = labelled.drawn
    if not kept.any():
        kept = labelled.reasons == OWN_CHOICE
        if not kept.any():
            raise InputError(
                "The only answers are for images that tailmean chose to learn from, so they say "
                f"nothing about the accuracy at their site. {HOW_TO_AUDIT}"
            )
        warn("These rows were picked out, and not drawn at random. The site's figures may differ.")
    if not kept.all():
        say(
            f"Note: Left out {count(int((~kept).sum()))} that were chosen, and not drawn at random."
        )
    return labelled.only(kept)


def require_new(labelled: Labelled) -> None:
    """Say what no score will count, and stop if that is everything."""
    if labelled.new.all():
        return
    left_out = not_new(labelled.learned.sum(), labelled.leaked.sum())
    other_ids = _OTHER_IDS if labelled.leaked.any() and not labelled.learned.any() else ""
    if not labelled.new.any():
        raise InputError(
            f"Nothing is left to score. The data holds only {left_out}. Give images that it was "
            f"neither trained nor adapted on.{other_ids}"
        )
    say(f"Note: Left out {left_out}.{other_ids}")


def for_threshold(labelled: Labelled, positive: Positive) -> Mask:
    """[row] those that may choose a threshold: the validation rows, or else all but test.

    The rows that validated the model may be among them only if none of the new rows are for
    validation, so that a new site's threshold is chosen at that site.
    """
    marks = labelled.marks
    chosen = labelled.new & (marks == VALIDATION)
    if not chosen.any():
        chosen = labelled.only_validated & (marks == VALIDATION)
    has_validation = chosen.any()
    if not has_validation:
        chosen = labelled.new & (marks == TRAIN)
    chosen &= ~positive.is_unknown(labelled.labels)
    is_positive = positive.holds_for(labelled.labels[chosen])
    if is_positive.any() and not is_positive.all():
        return chosen
    kind = "validation images" if has_validation else "images"
    message = (
        f"--sensitivity needs {kind} of both classes that the model has not learned from, and "
        f"there are {is_positive.sum():,} positive and {(~is_positive).sum():,} other ones."
    )
    if tests := (marks[labelled.new] == TEST).sum():
        message += (
            f" Another {tests:,} are marked as test, and never choose a threshold. Mark some of "
            "them as validation, or give other images."
        )
    raise InputError(message)


class Evaluation:
    """A model's log-probabilities `logs` [row, class] for the manifest's `rows` that are new.

    `margins` are logits whose answers, by the task, are the model's.
    """

    def __init__(self, model: Model, manifest: Manifest, labelled: Labelled | None = None) -> None:
        labelled = labelled or as_labelled(model, manifest)
        self.model = model
        self.task = runner_of(model).ensemble.task
        self.manifest = manifest
        self.rows = labelled.rows[labelled.new]
        self.labels = labelled.labels[labelled.new]
        logits, self.review = self._run(self.rows)
        self.logs = self.task.log_probabilities(logits)
        self.margins = runner_of(model).card.calibration.margins(logits)
        self.answers = self.task.answers(self.margins)
        self.right = ~is_wrong(self.answers, self.labels)
        self._groups = self.manifest.groups[self.rows]
        self._labelled = labelled

    def _run(self, rows: Rows) -> tuple[Floats, Mask]:
        """Their logits, and which of them go to review."""
        logits, review = np.zeros((len(rows), len(self.model.classes))), np.zeros(len(rows), bool)
        answers = runner_of(self.model).on_rows(self.manifest, rows, "Evaluating")
        for i, answer in enumerate(answers):
            logits[i], review[i] = answer.outputs.logits, answer.decision.review
        return logits, review

    def summary(self, dataset: Dataset) -> dict[str, Any]:
        """What `evaluate` returns, less the operating point and the fingerprints."""
        manifest, labelled = self.manifest, self._labelled
        scores, details = self._scores(exact=bool((labelled.reasons == AUDIT).any()))
        scores = {"images": len(self.labels), **scores}
        said, true, error = analyses.reliability(*self._said_and_true())
        per_split = {}
        if dataset.marks:
            per_split = self._score_by(SPLIT_NAMES, labelled.marks[labelled.new])
        group_names, named = self._named_groups()
        certain = knows_its_training(self.model)
        learned = int(labelled.learned.sum())
        return {
            "task": self.task.name,
            **scores,
            **details,
            "per_domain": self.by(manifest.domain_names, manifest.domains),
            "per_group": self._accuracy_by(group_names, named),
            "group_sizes": {
                n: int(size) for n, size in zip(group_names, np.bincount(named), strict=True) if n
            },
            "by_group": self._by_group() if manifest.group_names else None,
            "per_split": per_split,
            "groups": len(np.unique(self._groups)),
            "calibration": {"error": error, "confidence": said.tolist(), "accuracy": true.tolist()},
            "left_out": labelled.left_out,
            "skipped": [
                problem.message
                for problem in dataset.problems
                if problem.kind in ("unreadable", "unsupported_format")
            ],
            "seen_in_training": learned if certain or learned else None,
            "leaked": int(labelled.leaked.sum()),
            "without_seen": scores if certain else None,
        }

    def _scores(self, *, exact: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """The main ones, and those of each class. An audit's intervals are `exact`."""
        classes, metrics = self.model.classes, self.task.metrics
        scores = {
            **{key: metric.score(self.logs, self.labels) for key, metric in metrics.items()},
            "interval": share_interval(self.right, self._groups, exact=exact),
        }
        each = class_rates(self.task, self.logs, self.labels, self._groups, exact=exact)
        aurocs = [one["auroc"] for one in each if one["auroc"] is not None]
        return scores, {
            "auroc": float(np.mean(aurocs)) if aurocs else None,
            "per_class": self._accuracy_by(classes, self.labels),
            "classes": dict(zip(classes, each, strict=True)),
            "confusion": analyses.confusion(self.answers, self.labels, len(classes)).tolist(),
        }

    def _said_and_true(self) -> tuple[Floats, np.ndarray]:
        """Probabilities, and whether what each is of came true."""
        return self.task.confidence(self.logs), self.right

    def _by_group(self) -> dict[str, Any]:
        """Every group, as a whole.

        Where each has one class, it gets one answer, from the mean of its images' probabilities.
        Otherwise no one answer is right, and there is no accuracy: a group has each class that any
        of its images has, and gets each class that any of them gets.
        """
        task = self.task
        _, places, sizes = np.unique(self._groups, return_inverse=True, return_counts=True)
        shape, each = (len(sizes), self.logs.shape[1]), np.arange(len(sizes))
        has = np.zeros(shape, bool)
        has[places, self.labels] = True
        mixed = int((has.sum(1) > 1).sum())
        if mixed:
            gets = np.zeros(shape, bool)
            gets[places, self.answers] = True
            scores: dict[str, Any] = dict.fromkeys([*task.metrics, "interval"])
            classes = [
                rates_of_one(*columns, each)
                for columns in zip(has.T, gets.T, highest(self.logs, places).T, strict=True)
            ]
        else:
            means, labels = np.zeros(shape), has.nonzero()[1]
            np.add.at(means, places, np.exp(self.logs) / sizes[places, None])
            scores = {key: metric.score(means, labels) for key, metric in task.metrics.items()}
            scores["interval"] = share_interval(task.right(means, labels), each)
            classes = class_rates(task, means, labels, each)
        by_name = dict(zip(self.model.classes, classes, strict=True))
        return {"groups": len(sizes), **scores, "classes": by_name, "mixed": mixed}

    def at_sensitivity(
        self, positive: Positive, wanted: float, chosen: Mask, per: Per = "image"
    ) -> dict[str, Any]:
        """The threshold that finds the `wanted` share of a class among the `chosen` rows."""
        labelled = self._labelled
        rows = labelled.rows[chosen]
        if labelled.new[chosen].all():
            logs = self.logs[chosen[labelled.new]]
        else:
            logs = self.task.log_probabilities(self._run(rows)[0])
        scores = positive.probability(np.exp(logs))
        is_positive = positive.holds_for(labelled.labels[chosen])
        groups, name = self.manifest.groups[rows], positive.name
        if per == "group":
            named = named_groups([self.manifest.group_names[row] for row in rows])
            places = np.unique(named, return_inverse=True)[1]
            scores, is_positive, groups = (
                highest(x, places) for x in (scores, is_positive, groups)
            )
            if is_positive.all():
                raise InputError(f"--sensitivity needs a group without '{name}', and all have it.")
        found = operating_point(scores, is_positive, groups, wanted)
        return {"positive": name, "images": len(rows), "per": per, **found}

    def by(self, names: Sequence[str], numbers: Rows) -> dict[str, float]:
        """The task's main score under each name, given each manifest row's number among them."""
        return self._score_by(names, numbers[self.rows])

    def _score_by(self, names: Sequence[str], numbers: Rows) -> dict[str, float]:
        """The same, given each row's number. Rows that cannot be scored have none."""
        each = ((names[number], numbers == number) for number in np.unique(numbers).tolist())
        return {
            name: self.task.criterion(self.margins[rows], self.labels[rows])
            for name, rows in each
            if name and self.task.can_score(self.labels[rows])
        }

    def _accuracy_by(self, names: Sequence[str], numbers: Rows) -> dict[str, float]:
        """Under each name that is not empty, given each row's number among them."""
        return {names[i]: rate for i, rate in rates(self.right, numbers).items() if names[i]}

    def _named_groups(self) -> tuple[list[str], Rows]:
        """The declared groups, each in its first spelling, and each row's number among them."""
        spellings: dict[str, str] = {}
        named = []
        for row in self.rows:
            name = self.manifest.group_names[row] if self.manifest.group_names else ""
            named.append(spellings.setdefault(name_key(name), name))
        names, numbers = np.unique(np.array(named, dtype=object), return_inverse=True)
        return names.tolist(), numbers


class _OfLabels(Evaluation):
    """An image is `right` if all its known labels are. `interval` is of the mean AUROC."""

    def _scores(self, *, exact: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        classes = self.model.classes
        details = label_scores(classes, self.margins, self.labels, self._groups, exact=exact)
        scores = {key: details.pop(key) for key in (*self.task.metrics, "interval")}
        scores["accuracy"] = float(self.right.mean())
        scores["accuracy_interval"] = share_interval(self.right, self._groups, exact=exact)
        found = {n: each["sensitivity"] for n, each in details["classes"].items() if each["images"]}
        thresholds = dict(zip(classes, runner_of(self.model).rule.thresholds or (), strict=True))
        return scores, {**details, "thresholds": thresholds, "per_class": found, "confusion": None}

    def _said_and_true(self) -> tuple[Floats, np.ndarray]:
        known = self.labels >= 0
        return np.exp(self.logs[known]), self.labels[known]

    def _by_group(self) -> dict[str, Any]:
        """A group has each label that any of its images has, and gets each that any gets."""
        places = np.unique(self._groups, return_inverse=True)[1]
        margins, labels = highest(self.margins, places), of_groups(self.labels, places)
        scores = label_scores(self.model.classes, margins, labels, np.arange(len(labels)))
        return {"groups": len(labels), **scores}


def evaluation_of(model: Model, manifest: Manifest, labelled: Labelled) -> Evaluation:
    kind = _OfLabels if runner_of(model).ensemble.task.several else Evaluation
    return kind(model, manifest, labelled)
