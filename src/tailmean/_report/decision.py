"""How a run's page opens: what to expect at a new site, what is weakest, and what to do next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailmean._core.text import count, percent
from tailmean._report.html import Section
from tailmean._report.opening import main_method, opening
from tailmean._report.summary import Summary
from tailmean._report.trust import CalibratedAnswers
from tailmean._results.fold import FoldResults

_GAP = 0.1
"""A difference in accuracy that is worth acting on."""
_ADAPT = (
    "At each new site, run label, and hand its file to adapt and then to calibrate. They measure "
    "the accuracy there, improve it, and set a rule for which images go to review."
)


class _Site(NamedTuple):
    """The answers at one place. Both arrays have a row for each image."""

    name: str
    classes: np.ndarray
    right: np.ndarray
    validation: float | None
    """The accuracy at the training sites, in the fold that this site was scored in."""

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def loss(self) -> float:
        return 0.0 if self.validation is None else self.validation - self.accuracy


class _Recall(NamedTuple):
    share: float
    images: int
    name: str
    site: str
    balanced: float
    """The mean share over the classes of that site."""


def decide(
    summary: Summary, folds: Sequence[FoldResults], answers: Sequence[CalibratedAnswers]
) -> tuple[list[str], list[Section]]:
    """The opening lines, the most important first, and the section of next steps."""
    lines = opening(summary)
    if not summary["complete"]:
        return lines, []
    method = main_method(summary)
    # The user's test images are from the sources, so they say nothing about a new site.
    unseen = [_site(v, method) for v in answers if v.target in folds[0].manifest.domain_names]
    when = "when unseen"
    if not unseen and summary.get("expected"):
        validation, held_out = folds[0].validation(method), folds[0].evidence.held_out
        unseen = [_Site(name, *each, validation) for name, each in held_out.items()]
        when = "when left out of a trial run"
    if len(unseen) > 1:
        site = min(unseen, key=lambda site: site.accuracy)
        lines.append(f"The weakest site is {site.name}, at {percent(site.accuracy)}% {when}.")
    weakest = _weakest_class(unseen or [_pooled([_site(v, method) for v in answers])])
    where = f"at {weakest.site}, {when}" if unseen else "at the training sites"
    lines.append(
        f"The weakest class is {weakest.name}: {percent(weakest.share)}% of its "
        f"{count(weakest.images)} are found {where}."
    )
    return lines, [Section("What to do next", "", steps=_steps(summary, unseen, when, weakest))]


def _site(answers: CalibratedAnswers, method: str) -> _Site:
    fold = answers.fold
    classes = np.array(fold.classes)[answers.labels]
    return _Site(answers.name, classes, answers.right, fold.validation(method))


def _pooled(parts: Sequence[_Site]) -> _Site:
    classes = np.concatenate([part.classes for part in parts])
    return _Site("", classes, np.concatenate([part.right for part in parts]), None)


def _weakest_class(sites: Sequence[_Site]) -> _Recall:
    """At any one site, since a mean over sites would hide where it fails."""
    recalls = []
    for site in sites:
        each = {name: site.right[site.classes == name] for name in sorted(set(site.classes))}
        balanced = float(np.mean([right.mean() for right in each.values()]))
        recalls += [
            _Recall(float(right.mean()), len(right), name, site.name, balanced)
            for name, right in each.items()
        ]
    return min(recalls, key=lambda recall: (recall.share, -recall.images))


def _steps(summary: Summary, unseen: Sequence[_Site], when: str, weakest: _Recall) -> list[str]:
    steps = []
    if not unseen:
        steps.append(
            "Before you ship to another site, evaluate on labelled images from it. Nothing here "
            "measures a change of site."
        )
    elif (site := max(unseen, key=lambda site: site.loss)).loss > _GAP:
        steps.append(
            f"Do not ship on a validation score: {site.name} lost {100 * site.loss:.0f} points, "
            f"from {percent(site.validation)}% on validation to {percent(site.accuracy)}% {when}. "
            "Each new site needs a check."
        )
    if weakest.balanced - weakest.share > _GAP:
        steps.append(f"See the mistakes below, run check --labels, and add more of {weakest.name}.")
    if summary["protocol"] != "train":
        steps.append("A benchmark saves no model. Run train on all domains for one.")
    return [*steps, _ADAPT]
