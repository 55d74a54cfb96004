"""What may be said about the present images: whether they have drifted, and their accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.text import count, percent
from tailmean._dataset.groups.links import group_numbers
from tailmean._model.card import Audit
from tailmean._model.ensemble import Ensemble
from tailmean._model.promise_text import what_is_right
from tailmean._scoring import drift
from tailmean._scoring.drift import FEWEST_GROUPS, FEWEST_IMAGES, Baseline

STATES = ("not_judged", "not_shown", "close", "differs")
"""What a verdict comes to. The first is for too few images, or a model without a baseline."""


class Reference(NamedTuple):
    """All that a verdict needs of a model."""

    baseline: Baseline | None
    audit: Audit | None
    knows_unfamiliar: bool


def verdict(
    ensemble: Ensemble, measures: Sequence[Floats], names: Sequence[str], *, own_labels: bool = True
) -> dict[str, Any]:
    """The `drift` of a batch, and the audited accuracy unless there is a `doubt` that it holds.

    `names` are the images' groups, and empty where those are unknown. `own_labels` says that the
    model's labels were not changed by a threshold.
    """
    card = ensemble.card
    reference = Reference(ensemble.parts.baseline, card.audit, card.familiar is not None)
    found = verdict_against(reference, measures, names, own_labels=own_labels, labels=card.classes)
    return ensemble.task.stated | found


def verdict_against(
    reference: Reference,
    measures: Sequence[Floats],
    names: Sequence[str],
    *,
    own_labels: bool = True,
    batches: int = 1,
    labels: Sequence[str] = (),
) -> dict[str, Any]:
    """As `verdict`, on one of so many `batches`, which share the chance of a false alarm.

    `labels` are the names of several.
    """
    audit, baseline, groups = reference.audit, reference.baseline, group_numbers(names)
    found, batch = None, drift.stacked(measures, baseline.measures.shape[1] if baseline else None)
    if baseline and drift.is_enough(baseline.groups) and drift.is_enough(groups):
        groups = drift.presumed_groups(baseline, batch, groups, np.array(names) == "")
        found = drift.judge(baseline, batch, groups, batches, labels)

    doubt = None
    if audit is None:
        doubt = "the model has not been audited at its site"
    elif audit.unanswered is None:
        doubt = "an earlier release made the audit without its unanswered rows, so calibrate again"
    elif not own_labels:
        doubt = "the audit knew nothing of --threshold"
    elif baseline is None or found is None:
        doubt = (
            f"it takes {FEWEST_IMAGES} images of {FEWEST_GROUPS} groups or more, here and at the "
            "audited site, to see whether they differ"
        )
    elif found.drifted:
        doubt = "these images differ from those of the audited site"
    elif not reference.knows_unfamiliar:
        doubt = "the model keeps nothing of its training images, so it cannot tell unfamiliar ones"
    elif not drift.is_close(baseline, batch, groups, audit.accuracy):
        doubt = (
            "they are not shown to be close to the audited site. That takes a few hundred "
            "independent images on each side, and a model that is right often enough to see a "
            "change of classes"
        )
    holds = audit if doubt is None else None
    return {
        "drift": found._asdict() if found else None,
        "estimated_accuracy": holds.accuracy if holds else None,
        "estimate_interval": list(holds.interval) if holds else None,
        "estimate_reliable": holds is not None,
        "doubt": doubt,
        "last_audit": asdict(audit) if audit else None,
    }


def state_of(verdict: Mapping[str, Any]) -> str:
    """One of `STATES`."""
    if verdict["drift"] is None:
        return "not_judged"
    if verdict["drift"]["drifted"]:
        return "differs"
    return "close" if verdict["estimate_reliable"] else "not_shown"


def sentences(verdict: Mapping[str, Any]) -> list[str]:
    """A verdict in words. If the images have drifted, the first sentence says so."""
    said = []
    if verdict["drift"] and verdict["drift"]["drifted"]:
        said.append(
            "These images differ from those that the model was last fitted or calibrated on: "
            f"{'; '.join(verdict['drift']['reasons'])}. No figure or rule from there holds here."
        )
    if verdict["estimate_reliable"]:
        said.append(
            "These images are close to those of the audited site, in their predicted classes, "
            "their unfamiliar share and their look."
        )
    else:
        said.append(f"The accuracy on these images is unknown: {verdict['doubt']}.")
    audit = verdict["last_audit"]
    if audit and audit["date"]:
        low, high = map(percent, audit["interval"])
        which = "" if verdict["estimate_reliable"] else "other "
        said.append(
            f"On {audit['date']} the audited accuracy on {count(audit['images'], f'{which}image')} "
            f"was {percent(audit['accuracy'])}% (95% interval: {low} to {high}%)."
            f"{what_is_right(verdict.get('task'))}"
        )
        if audit["unanswered"]:
            said.append(f"{audit['unanswered']:,} of those had no answer, and count as wrong.")
    return said
