"""Whether a model's rule has kept its promise on later, labelled images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailmean._core.arguments import Per
from tailmean._core.manifest import Rows
from tailmean._model.card import Promise
from tailmean._scoring.intervals import share_interval
from tailmean._scoring.metrics import is_wrong
from tailmean._site.audit import Sample
from tailmean._site.cases import Cases
from tailmean._task.positive import Positive, covered

Mask = NDArray[np.bool_]
_MARGIN = 0.1
"""A promise is shown to be kept once twice its misses, or this many more, are ruled out."""


class _Misses(NamedTuple):
    """Each array is [case]."""

    groups: Rows
    counted: Mask
    """The promise is about it."""
    missed: Mask
    unsure: Mask
    """It is not known to count, and would then have been missed."""


def flagged_images(positives: Sequence[Positive], answers: Rows, review: Mask) -> Mask:
    return np.any([review, *(each.holds_for(answers) for each in positives)], axis=0)


def check(
    promise: Promise,
    positives: Sequence[Positive],
    sample: Sample,
    answers: Rows,
    review: Mask,
    *,
    per: Per,
    is_audit: bool = False,
    doubt: str | None = None,
) -> dict[str, Any]:
    """`positives` are what the promise covers. `answers` and `review` [image] are the model's.

    `doubt` says why that is no random sample, if it is none. Only an audit is known to be one.
    A rule for accuracy is about the answers without review, and misses the wrong ones.
    """
    flagged, each = flagged_images(positives, answers, review), []
    if positives:
        all_cases = [Cases.of(sample, positive, per) for positive in positives]
        flagged = all_cases[0].pooled(flagged)
        for positive, cases in zip(positives, all_cases, strict=True):
            # A group gets one flag, whichever label raised it. An image shows each of its labels.
            found = flagged if per == "group" else flagged_images([positive], answers, review)
            missed, unsure = cases.positive & ~found, cases.unsure & ~found
            each.append(_Misses(cases.groups, cases.positive, missed, unsure))
    else:
        missed = ~flagged & is_wrong(answers, sample.labels)
        unsure = ~flagged & ~missed & sample.incomplete
        each.append(_Misses(sample.groups, ~flagged & ~unsure, missed, unsure))
    if doubt is None and flagged.all() and not is_audit:
        doubt = f"every {per} here is flagged, so these may be just those that a person reviewed"

    checks = [_judged(promise, misses, per, doubt) for misses in each]
    result = {
        "per": per,
        **_of_all(checks),
        "to_person": float(flagged.mean()) if doubt is None else None,
        "rule": promise.stated(),
        "covers": covered(positives),
    }
    if positives and answers.ndim > 1:
        result["per_label"] = {p.name: own for p, own in zip(positives, checks, strict=True)}
    return result


def _judged(promise: Promise, misses: _Misses, per: Per, doubt: str | None) -> dict[str, Any]:
    groups, counted, missed, unsure = misses
    kept, interval = None, None
    if doubt is None:
        interval = [0.0, 1.0]
        # An unflagged case without an answer may have been missed, and may not have been.
        worst = (missed | unsure)[counted | unsure]
        if counted.any():
            interval[0] = share_interval(missed[counted], groups[counted], exact=True)[0]
            interval[1] = share_interval(worst, groups[counted | unsure], exact=True)[1]
        allowed = 1 - (promise.sensitivity or promise.accuracy or 0) + 1e-9
        if per != promise.per:
            doubt = f"the rule promises nothing about {per}s"
        elif interval[0] > allowed:
            kept = False
        elif interval[1] <= allowed + min(allowed, _MARGIN) and worst.mean() <= allowed:
            kept = True
        else:
            doubt = "there are too few cases to tell"
    return {
        "positives": int(counted.sum()),
        "missed": int(missed.sum()),
        "kept": kept,
        "interval": interval,
        "unanswered": int(unsure.sum()),
        "doubt": doubt,
    }


def _of_all(checks: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The counts' sums, and the worst verdict. No one interval is of several labels."""
    if len(checks) == 1:
        return checks[0]
    worst = min(checks, key=lambda own: (False, None, True).index(own["kept"]))
    sums = {key: sum(own[key] for own in checks) for key in ("positives", "missed", "unanswered")}
    return worst | sums | {"interval": None}
