"""How a run's page opens: what to expect at a new site, what is weakest, and what to do next."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._core.text import count, percent
from tailmean._report.html import Section
from tailmean._report.opening import main_method, opening
from tailmean._report.summary import Summary
from tailmean._report.trust import CalibratedAnswers
from tailmean._report.wording import wording
from tailmean._results.fold import FoldResults
from tailmean._task.task import ClassScore

_GAP = 0.1
"""A difference in the score that is worth acting on."""
_ADAPT = (
    "At each new site, run label, and hand its file to adapt and then to calibrate. They measure "
    "the model there, improve it, and set a rule for which images go to review."
)


class _Site(NamedTuple):
    """The scores at one place."""

    name: str
    score: float
    classes: dict[str, ClassScore]
    validation: float | None
    """The score at the training sites, in the fold that this site was scored in."""

    @property
    def loss(self) -> float:
        return 0.0 if self.validation is None else self.validation - self.score


class _Weakest(NamedTuple):
    score: float
    images: int
    name: str
    site: str
    usual: float
    """The mean score over the classes of that site."""


def decide(
    summary: Summary, folds: Sequence[FoldResults], answers: Sequence[CalibratedAnswers]
) -> tuple[list[str], list[Section]]:
    """The opening lines, the most important first, and the section of next steps."""
    lines = opening(summary)
    if not summary["complete"]:
        return lines, []
    method, first = main_method(summary), folds[0]
    sites = [_site(v.name, v.fold, v.fold.classes, v.logits, v.labels, method) for v in answers]
    # The user's test images are from the sources, so they say nothing about a new site.
    domains = first.manifest.domain_names
    unseen = [site for site, v in zip(sites, answers, strict=True) if v.target in domains]
    when = "when unseen"
    if not unseen and summary.get("expected"):
        held_out = first.evidence.held_out
        unseen = [_site(name, first, *each, method) for name, each in held_out.items()]
        when = "when left out of a trial run"
    if len(unseen) > 1:
        site = min(unseen, key=lambda site: site.score)
        lines.append(f"The weakest site is {site.name}, at {percent(site.score)}% {when}.")
    if weakest := _weakest_class(unseen or [_pooled(sites)]):
        words = wording(first.task)
        found = words.of_class.format(score=percent(weakest.score), images=count(weakest.images))
        where = f"at {weakest.site}, {when}" if unseen else "at the training sites"
        lines.append(f"The weakest {words.part} is {weakest.name}: {found} {where}.")
    return lines, [Section("What to do next", "", steps=_steps(summary, unseen, when, weakest))]


def _site(
    name: str, fold: FoldResults, classes: Sequence[str], logits: Floats, labels: Rows, method: str
) -> _Site:
    each = {classes[i]: found for i, found in fold.task.by_class(logits, labels).items()}
    return _Site(name, fold.task.criterion(logits, labels), each, fold.validation(method))


def _pooled(parts: Sequence[_Site]) -> _Site:
    classes = {}
    for name in {name for part in parts for name in part.classes}:
        scores, images = np.array([p.classes[name] for p in parts if name in p.classes]).T
        classes[name] = ClassScore(float(np.average(scores, weights=images)), int(images.sum()))
    return _Site("", fmean(part.score for part in parts), classes, None)


def _weakest_class(sites: Sequence[_Site]) -> _Weakest | None:
    """At any one site, since a mean over sites would hide where it fails."""
    found = []
    for site in filter(lambda site: site.classes, sites):
        usual = fmean(each.score for each in site.classes.values())
        found += [
            _Weakest(*site.classes[name], name, site.name, usual) for name in sorted(site.classes)
        ]
    return min(found, key=lambda each: (each.score, -each.images), default=None)


def _steps(
    summary: Summary, unseen: Sequence[_Site], when: str, weakest: _Weakest | None
) -> list[str]:
    steps = []
    if not unseen:
        steps.append(
            "Before you ship to another site, evaluate on labelled images from it. Nothing here "
            "measures a change of site."
        )
    elif (site := max(unseen, key=lambda site: site.loss)).loss > _GAP:
        steps.append(
            f"Do not ship on a validation score: {site.name} lost {100 * site.loss:.0f} points, "
            f"from {percent(site.validation)}% on validation to {percent(site.score)}% {when}. "
            "Each new site needs a check."
        )
    if weakest and weakest.usual - weakest.score > _GAP:
        steps.append(f"See the mistakes below, run check --labels, and add more of {weakest.name}.")
    if summary["protocol"] != "train":
        steps.append("A benchmark saves no model. Run train on all domains for one.")
    return [*steps, _ADAPT]
