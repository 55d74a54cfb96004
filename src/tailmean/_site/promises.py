"""From a random sample of a site to a threshold for review, or to what more it would need."""

import math
from collections.abc import Sequence

import numpy as np

from tailmean._core.arguments import Per
from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._core.text import count
from tailmean._model.decision import Ruling
from tailmean._scoring import guarantees
from tailmean._scoring.metrics import is_wrong
from tailmean._site.audit import Sample
from tailmean._site.cases import Cases
from tailmean._task.positive import Positive

_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)


def for_each(
    sample: Sample,
    ruling: Ruling,
    positives: Sequence[Positive],
    sensitivity: float,
    site: Rows | None = None,
    per: Per = "image",
) -> list[float]:
    """A threshold for each, which holds whatever the others send to review.

    If the sample is too small, the refusal is about the one that has the fewest cases.
    """

    def worth(positive: Positive) -> float:
        cases = Cases.of(sample, positive, per)
        return guarantees.worth_of_positives(cases.groups, cases.positive)

    found = {
        positive: for_sensitivity(sample, ruling, positive, sensitivity, site, per)
        for positive in sorted(positives, key=worth)
    }
    return [found[positive] for positive in positives]


def for_sensitivity(
    sample: Sample,
    ruling: Ruling,
    positive: Positive,
    sensitivity: float,
    site: Rows | None = None,
    per: Per = "image",
) -> float:
    """`ruling` is the model's on the sample.

    `site` has the group of each image that the sample could grow to, if those are known.
    """
    cases = Cases.of(sample, positive, per)
    threshold = _threshold(cases, _scores(cases, ruling, positive), sensitivity)
    if threshold is None:
        unit = "group" if per == "group" else _unit(sample.groups)
        raise InputError(shortfall(cases, positive, sensitivity, site, unit))
    return threshold


def trade_off(
    sample: Sample, ruling: Ruling, positives: Sequence[Positive], asked: float, per: Per
) -> list[dict[str, float]]:
    """For `asked` and each usual sensitivity that the sample can promise, its flagged share."""
    cases = [Cases.of(sample, positive, per) for positive in positives]
    scores = [_scores(own, ruling, p) for own, p in zip(cases, positives, strict=True)]
    prices = []
    for level in sorted({*_LEVELS, asked}):
        thresholds = [_threshold(c, s, level) for c, s in zip(cases, scores, strict=True)]
        if None not in thresholds:
            flagged = (np.stack(scores, 1) >= np.array(thresholds)).any(1)
            prices.append({"sensitivity": level, "to_person": float(flagged.mean())})
    return prices


def _scores(cases: Cases, ruling: Ruling, positive: Positive) -> Floats:
    """[case] the highest threshold under which it is flagged."""
    is_safe = positive.holds_for(ruling.label) | ruling.unfamiliar
    return cases.pooled(np.where(is_safe, np.inf, positive.probability(ruling.probabilities)))


def _threshold(cases: Cases, scores: Floats, sensitivity: float) -> float | None:
    return guarantees.sensitivity_threshold(
        scores, cases.groups, cases.positive, cases.unsure, sensitivity
    )


def needs(positive: Positive, sensitivity: float, unit: str) -> str:
    need = count(guarantees.needed_for_sensitivity(sensitivity), unit)
    return (
        f"A sensitivity of {_level(sensitivity)} needs {need} with {positive.words} in the random "
        "sample"
    )


def shortfall(
    cases: Cases,
    positive: Positive,
    sensitivity: float,
    site: Rows | None,
    unit: str,
    *,
    advise: bool = True,
) -> str:
    """Why these cases cannot promise it, and what they can. `advise` adds how many it takes."""
    have = guarantees.worth_of_positives(cases.groups, cases.positive)
    groups = len(np.unique(cases.groups[cases.positive]))
    message = f"{needs(positive, sensitivity, unit)}, and it has {groups:,}."
    if have < groups - 0.05:
        why = "The groups differ in size" if cases.per == "image" else "Some share a picture"
        message += (
            f" {why}, so these count as {math.floor(10 * have) / 10:g} for a promise about "
            f"{cases.per}s."
        )
    if have and advise:
        times = guarantees.needed_for_sensitivity(sensitivity) / have
        if cases.per == "group":
            message += f" {_groups_it_takes(math.ceil(times * len(cases) - 1e-9), site)}"
        else:
            message += f" {_what_it_takes(cases.groups, times, site)}"
    if now := math.floor(100 * have / (have + 1)) / 100:
        message += f" These can promise {_level(now)}: --sensitivity {now:g}"
    return message


def for_accuracy(
    sample: Sample,
    ruling: Ruling,
    accuracy: float,
    site: Rows | None = None,
) -> float:
    """The unfamiliar go to review in any case. With several labels, all must be known and right."""
    rows = ~ruling.unfamiliar
    right = ~(is_wrong(ruling.label, sample.labels) | sample.incomplete)[rows]
    answers = ruling.confidence[rows], right, sample.groups[rows]
    threshold = guarantees.accuracy_threshold(*answers, accuracy)
    if threshold is not None:
        return threshold

    need, groups = guarantees.needed_for_accuracy(accuracy), len(np.unique(sample.groups[rows]))
    message = (
        f"An accuracy of {_level(accuracy)} needs {count(need, _unit(sample.groups))} or more in "
        f"the random sample, even if every answer is right. It has {groups:,} that are familiar, "
        f"and the model is right on {right.sum():,} of {count(len(right))}."
    )
    if unanswered := int(sample.unanswered[rows].sum()):
        message += f" The {unanswered:,} without an answer count as wrong."
    if partly := int((sample.incomplete & ~sample.unanswered)[rows].sum()):
        message += f" The {partly:,} with an unknown label count as wrong."
    if ruling.unfamiliar.mean() > 0.5:
        message += " Most are unfamiliar, and always go to review: adapt the model first."
    elif times := guarantees.growth_for_accuracy(*answers, accuracy):
        message += f" {_what_it_takes(sample.groups, times, site)}"
    else:
        message += " More of the same are unlikely to show it: adapt the model on more labels."
    for level in np.arange(math.ceil(100 * accuracy) - 1, 0, -1) / 100:
        if guarantees.accuracy_threshold(*answers, level) is not None:
            raise InputError(f"{message} These can promise {_level(level)}: --accuracy {level:g}")
    raise InputError(f"{message} These can promise nothing.")


def labels_for(worth: float, site: Rows) -> int | None:
    """How many of a site's images, drawn at random, count as that many independent ones.

    None if all of them do not. `site` has each image's group. As in `draw_audit`, the images come
    from half of the groups, until those have no more.
    """
    sizes = np.unique(site, return_counts=True)[1].astype(float)
    labels = np.arange(1, len(site) + 1)
    of_groups = np.maximum(labels / len(site), 0.5)
    rate = labels / len(site) / of_groups
    # `large_group` of the numbers drawn from each group, by the binomial's moments. That errs on
    # the high side: each draw spreads its images evenly, but not over those of earlier draws.
    pairs = of_groups * rate**2 * (sizes * (sizes - 1)).sum()
    triples = of_groups * rate**3 * (sizes * (sizes - 1) * (sizes - 2)).sum()
    enough = labels * (labels + pairs) / (labels + 3 * pairs + triples) >= worth - 1e-9
    return int(labels[enough][0]) if enough.any() else None


def _what_it_takes(groups: Rows, times: float, site: Rows | None) -> str:
    """For a sample of images that is worth so many `times` as much as one with these `groups`."""
    if site is None:
        images, distinct = (math.ceil(times * n) for n in (len(groups), len(set(groups))))
        of_groups = f", of {distinct:,} groups" if _unit(groups) == "group" else ""
        return f"At this rate it takes about {images:,} labels in all{of_groups}."
    worth = times * guarantees.worth(groups)
    if labels := labels_for(worth, site):
        labels = max(labels, math.ceil(times * len(groups)))
        if labels <= len(site):
            return f"At this rate it takes about {labels:,} labels in all."
    have = len(np.unique(site))
    need = math.ceil(have * max(worth / guarantees.worth(site), times * len(groups) / len(site)))
    return _too_small(need, have, _unit(site))


def _groups_it_takes(need: int, site: Rows | None) -> str:
    if site is None:
        return f"At this rate it takes about {need:,} whole groups in all."
    have = len(np.unique(site))
    if need > have:
        return _too_small(need, have, "group")
    labels = round(need * len(site) / have)
    return f"At this rate it takes about {need:,} of the {have:,} groups, or {labels:,} labels."


def _too_small(need: int, have: int, unit: str) -> str:
    return (
        f"At this rate the site is too small, even if all of it is labelled: it takes about "
        f"{count(need, unit)}, and the site has {have:,} that do not teach the model."
    )


def _unit(groups: Rows) -> str:
    return "group" if len(np.unique(groups)) < len(groups) else "image"


def _level(share: float) -> str:
    return f"{100 * share:g}%"
