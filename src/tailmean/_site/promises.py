"""From a random sample of a site to a threshold for review, or to what more it would need."""

import math

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import Rows
from tailmean._core.text import count
from tailmean._model.decision import Ruling
from tailmean._scoring import guarantees
from tailmean._site.audit import UNANSWERED, Sample


def for_sensitivity(
    sample: Sample,
    ruling: Ruling,
    positive: tuple[int, str],
    sensitivity: float,
    site: Rows | None = None,
) -> float:
    """`ruling` is the model's on the sample, and `positive` the class's index and its name.

    `site` has the group of each image that the sample could grow to, if those are known.
    """
    index, name = positive
    mine, unsure = sample.labels == index, sample.labels == UNANSWERED
    is_safe = (ruling.label == index) | ruling.unfamiliar
    scores = np.where(is_safe, np.inf, ruling.probabilities[:, index])
    threshold = guarantees.sensitivity_threshold(scores, sample.groups, mine, unsure, sensitivity)
    if threshold is not None:
        return threshold

    need = guarantees.needed_for_sensitivity(sensitivity)
    have = guarantees.worth_of_positives(sample.groups, mine)
    groups = len(np.unique(sample.groups[mine]))
    message = (
        f"A sensitivity of {_level(sensitivity)} needs {count(need, _unit(sample))} with '{name}' "
        f"in the random sample, and it has {groups:,}."
    )
    if have < groups - 0.05:
        message += (
            f" The groups differ in size, so these count as {math.floor(10 * have) / 10:g} for a "
            "promise about images."
        )
    if have:
        message += f" {_what_it_takes(sample, need / have, site)}"
    if now := math.floor(100 * have / (have + 1)) / 100:
        message += f" These can promise {_level(now)}: --sensitivity {now:g}"
    raise InputError(message)


def for_accuracy(
    sample: Sample,
    ruling: Ruling,
    accuracy: float,
    site: Rows | None = None,
) -> float:
    """The unfamiliar go to review in any case."""
    rows = ~ruling.unfamiliar
    right = (ruling.label == sample.labels)[rows]
    answers = ruling.confidence[rows], right, sample.groups[rows]
    threshold = guarantees.accuracy_threshold(*answers, accuracy)
    if threshold is not None:
        return threshold

    need, groups = guarantees.needed_for_accuracy(accuracy), len(np.unique(sample.groups[rows]))
    message = (
        f"An accuracy of {_level(accuracy)} needs {count(need, _unit(sample))} or more in the "
        f"random sample, even if every answer is right. It has {groups:,} that are familiar, and "
        f"the model is right on {right.sum():,} of {count(len(right))}."
    )
    if unanswered := int((sample.labels[rows] == UNANSWERED).sum()):
        message += f" The {unanswered:,} without an answer count as wrong."
    if ruling.unfamiliar.mean() > 0.5:
        message += " Most are unfamiliar, and always go to review: adapt the model first."
    elif times := guarantees.growth_for_accuracy(*answers, accuracy):
        message += f" {_what_it_takes(sample, times, site)}"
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


def _what_it_takes(sample: Sample, times: float, site: Rows | None) -> str:
    """For a sample that is worth so many `times` as much."""
    if site is None:
        images, groups = (math.ceil(times * n) for n in (len(sample), len(set(sample.groups))))
        of_groups = f", of {groups:,} groups" if _unit(sample) == "group" else ""
        return f"At this rate it takes about {images:,} labels in all{of_groups}."
    worth = times * guarantees.worth(sample.groups)
    if labels := labels_for(worth, site):
        labels = max(labels, math.ceil(times * len(sample)))
        if labels <= len(site):
            return f"At this rate it takes about {labels:,} labels in all."
    have = len(np.unique(site))
    need = math.ceil(have * max(worth / guarantees.worth(site), times * len(sample) / len(site)))
    unit = "group" if have < len(site) else "image"
    return (
        f"At this rate the site is too small, even if all of it is labelled: it takes about "
        f"{count(need, unit)}, and the site has {have:,} that do not teach the model."
    )


def _unit(sample: Sample) -> str:
    return "group" if len(np.unique(sample.groups)) < len(sample) else "image"


def _level(share: float) -> str:
    return f"{100 * share:g}%"
