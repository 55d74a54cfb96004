"""How a run's page opens: what to expect at a new site, what is weakest, and what to do next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from tailmean._core.text import percent
from tailmean._report.html import Section
from tailmean._report.opening import opening
from tailmean._report.summary import Summary
from tailmean._report.trust import CalibratedAnswers
from tailmean._results.fold import FoldResults
from tailmean._scoring.metrics import rates

_GAP = 0.1
"""A difference in accuracy that is worth acting on."""
_ADAPT = (
    "At each new site, run label, and hand its file to adapt and then to calibrate. They measure "
    "the accuracy there, improve it, and set a rule for which images go to review."
)


def decide(
    summary: Summary, folds: Sequence[FoldResults], answers: Sequence[CalibratedAnswers]
) -> tuple[list[str], list[Section]]:
    """The opening lines, the most important first, and the section of next steps."""
    lines = opening(summary)
    if not summary["complete"]:
        return lines, []
    # The user's test images are from the sources, so they say nothing about a new site.
    unseen = [v for v in answers if v.target in folds[0].manifest.domain_names]
    evidence = folds[0].evidence
    sites = {v.name: float(v.right.mean()) for v in unseen}
    classes = _recalls(unseen or answers)
    where = "at unseen domains" if unseen else "at the training sites"
    validation = fmean(fold.validation("eoa") or 0 for fold in folds)
    if not unseen and summary.get("expected"):
        sites, classes, where = evidence.sites, evidence.classes, "at sites that were left out"
    if len(sites) > 1:
        site, accuracy = _weakest(sites)
        lines.append(f"The weakest site is {site}, at {accuracy}% when unseen.")
    name, recall = _weakest(classes)
    lines.append(f"The weakest class is {name}: {recall}% of its images are found {where}.")
    steps = _steps(summary, validation, sites, classes)
    return lines, [Section("What to do next", "", steps=steps)]


def _recalls(answers: Sequence[CalibratedAnswers]) -> dict[str, float]:
    found = defaultdict(list)
    for v in answers:
        for label, recall in rates(v.right, v.labels).items():
            found[v.fold.classes[label]].append(recall)
    return {name: fmean(each) for name, each in found.items()}


def _weakest(scores: Mapping[str, float]) -> tuple[str, str]:
    name = min(scores, key=scores.__getitem__)
    return name, percent(scores[name])


def _steps(
    summary: Summary, validation: float, sites: Mapping[str, float], classes: Mapping[str, float]
) -> list[str]:
    steps = []
    if not sites:
        steps.append(
            "Before you ship to another site, evaluate on labelled images from it. Nothing here "
            "measures a change of site."
        )
    elif validation - min(sites.values()) > _GAP:
        steps.append(
            f"Do not ship on the validation score of {percent(validation)}%: an unseen site lost "
            f"{100 * (validation - min(sites.values())):.0f} points. Each new site needs a check."
        )
    if fmean(classes.values()) - min(classes.values()) > _GAP:
        steps.append(
            f"See the mistakes below, run check --labels, and add more of {_weakest(classes)[0]}."
        )
    if summary["protocol"] != "train":
        steps.append("A benchmark saves no model. Run train on all domains for one.")
    return [*steps, _ADAPT]
