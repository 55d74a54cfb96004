"""From a random sample of a site to a rule for review, or to how many more labels it needs."""

import math

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import Rows
from tailmean._core.text import count
from tailmean._model.decision import Ruling
from tailmean._model.ensemble import Promise
from tailmean._scoring import guarantees


def for_sensitivity(
    ruling: Ruling, labels: Rows, groups: Rows, positive: tuple[int, str], sensitivity: float
) -> Promise:
    """`positive` is the class's index and its name."""
    index, name = positive
    mine = labels == index
    have, need = len(np.unique(groups[mine])), guarantees.groups_for_sensitivity(sensitivity)
    if have < need:
        unit = _unit(groups)
        message = (
            f"A sensitivity of {_level(sensitivity)} needs {count(need, unit)} with '{name}' in "
            f"the random sample, and it has {have:,}."
        )
        if have:
            in_all = math.ceil(need * len(labels) / have)
            now = math.floor(100 * have / (have + 1)) / 100
            message += (
                f" At this rate that takes about {in_all:,} labels in all. These can promise "
                f"{_level(now)}: --sensitivity {now:g}"
            )
        raise InputError(message)
    is_safe = (ruling.label == index) | ruling.unfamiliar
    scores = np.where(is_safe, np.inf, ruling.probabilities[:, index])
    threshold = guarantees.sensitivity_threshold(scores[mine], groups[mine], sensitivity)
    return Promise(positive=name, sensitivity=sensitivity, threshold=threshold)


def for_accuracy(ruling: Ruling, labels: Rows, groups: Rows, accuracy: float) -> Promise:
    """One image of each group counts, drawn at random. The unfamiliar go to review in any case."""
    order = np.random.default_rng(0).permutation(len(groups))
    rows = order[np.unique(groups[order], return_index=True)[1]]
    rows = rows[~ruling.unfamiliar.numpy()[rows]]
    confidence, right = ruling.confidence.numpy()[rows], (ruling.label.numpy() == labels)[rows]
    threshold = guarantees.accuracy_threshold(confidence, right, accuracy)
    if threshold is not None:
        return Promise(accuracy=accuracy, threshold=threshold)

    unit, need = _unit(groups), guarantees.groups_for_accuracy(accuracy)
    message = (
        f"An accuracy of {_level(accuracy)} needs {count(need, unit)} or more in the random sample "
        f"whose answers are sure and right. It has {len(rows):,} that are familiar"
    )
    if len(rows) < need:
        message += "."
        if ruling.unfamiliar.float().mean() > 0.5:
            message += " Most are unfamiliar, and always go to review: adapt the model first."
    else:
        surer = right[np.argsort(-confidence, kind="stable")[: math.ceil(len(rows) / 2)]]
        message += f", and {surer.sum():,} of the surest {len(surer):,} are right."
        likely = (surer.sum() + 1) / (len(surer) + 2)
        if likely > accuracy + (1 - accuracy) / 10:
            answers = max(guarantees.groups_for_accuracy(accuracy, likely), len(rows))
            in_all = math.ceil(answers * len(labels) / len(surer))
            message += f" At this rate it takes about {in_all:,} labels in all."
        else:
            message += " More of the same are unlikely to show it: adapt the model on more labels."
    for level in np.arange(math.ceil(100 * accuracy) - 1, 0, -1) / 100:
        if guarantees.accuracy_threshold(confidence, right, level) is not None:
            raise InputError(f"{message} These can promise {_level(level)}: --accuracy {level:g}")
    raise InputError(f"{message} These can promise nothing.")


def _unit(groups: Rows) -> str:
    return "group" if len(np.unique(groups)) < len(groups) else "image"


def _level(share: float) -> str:
    return f"{100 * share:g}%"
