"""Whether a model's rule has kept its promise on later, labelled images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailmean._core.arguments import Per
from tailmean._core.manifest import Rows
from tailmean._model.card import Promise
from tailmean._scoring.intervals import share_interval
from tailmean._site.audit import UNANSWERED, Sample
from tailmean._site.cases import Cases
from tailmean._task.positive import Positive

Mask = NDArray[np.bool_]
_MARGIN = 0.1
"""A promise is shown to be kept once twice its misses, or this many more, are ruled out."""


def flagged_images(positive: Positive | None, answers: Rows, review: Mask) -> Mask:
    return review if positive is None else review | positive.holds_for(answers)


def check(
    promise: Promise,
    positive: Positive | None,
    sample: Sample,
    answers: Rows,
    review: Mask,
    *,
    per: Per,
    is_audit: bool = False,
    doubt: str | None = None,
) -> dict[str, Any]:
    """`positive` is what the promise covers. `answers` and `review` [image] are the model's.

    `doubt` says why that is no random sample, if it is none. Only an audit is known to be one.
    A rule for accuracy is about the answers without review, and misses the wrong ones.
    """
    flagged = flagged_images(positive, answers, review)
    if positive is None:
        groups, unsure = sample.groups, ~flagged & (sample.labels == UNANSWERED)
        counted = ~flagged & ~unsure
        missed = counted & (answers != sample.labels)
    else:
        cases = Cases.of(sample, positive, per)
        flagged = cases.pooled(flagged)
        groups, unsure, counted = cases.groups, cases.unsure & ~flagged, cases.positive
        missed = counted & ~flagged
    if doubt is None and flagged.all() and not is_audit:
        doubt = f"every {per} here is flagged, so these may be just those that a person reviewed"

    kept, interval, to_person = None, None, None
    if doubt is None:
        to_person, interval = float(flagged.mean()), [0.0, 1.0]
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
        "per": per,
        "positives": int(counted.sum()),
        "missed": int(missed.sum()),
        "to_person": to_person,
        "kept": kept,
        "interval": interval,
        "unanswered": int(unsure.sum()),
        "doubt": doubt,
        "rule": promise.stated(),
        "covers": list(positive.names) if positive else None,
    }
