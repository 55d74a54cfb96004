"""What a random sample of a site says about a model, and about a change to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # Its parts load on first use.
import torch
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._model.ensemble import Audit, Ensemble
from tailmean._scoring.diagnostics import class_rates
from tailmean._scoring.intervals import paired_gain, share_interval
from tailmean._scoring.metrics import METRICS

_CHANCE_OF_ALL, _CHANCE_OF_A_CLASS = 0.1, 0.05
"""A loss that chance gives less often than this is harm. There are many classes to test."""


def scores(classes: Sequence[str], logits: Floats, labels: Rows, groups: Rows) -> dict[str, Any]:
    each = class_rates(scipy.special.log_softmax(logits, axis=1), labels, groups, exact=True)
    return {
        "images": len(labels),
        **{key: metric.score(logits, labels) for key, metric in METRICS.items()},
        "interval": share_interval(logits.argmax(1) == labels, groups, exact=True),
        "classes": dict(zip(classes, each, strict=True)),
    }


def audited(ensemble: Ensemble, right: NDArray[np.bool_], groups: Rows, digests: Rows) -> Ensemble:
    """The model with that result. It remembers the files, so that it never asks to learn them."""
    interval = share_interval(right, groups, exact=True)
    audit = Audit(images=len(right), accuracy=float(right.mean()), interval=interval)
    files = torch.tensor(np.union1d(ensemble.digests("audited"), digests))
    return ensemble.knowing({"audited": files}, audit=audit)


def harm(
    classes: Sequence[str], before: Rows, after: Rows, labels: Rows, groups: Rows
) -> str | None:
    """What a change of the answers from `before` to `after` has made worse, if anything.

    A class may lose where balanced accuracy clearly gains: a model that gave nearly all images
    one label found all of that class.
    """
    change = (after == labels).astype(float) - (before == labels)
    present = {classes[label]: labels == label for label in np.unique(labels)}
    masks = present.values()
    _, least_gain, _ = paired_gain([change[m] for m in masks], [groups[m] for m in masks])
    if least_gain > 0:
        return None
    for name, mine in present.items():
        if _chance_of_loss(change[mine], groups[mine]) <= _CHANCE_OF_A_CLASS:
            then, now = (int((each[mine] == labels[mine]).sum()) for each in (before, after))
            return f"it finds {now} of the {mine.sum()} images of '{name}', where it found {then}"
    if _chance_of_loss(change, groups) <= _CHANCE_OF_ALL:
        then, now = (int((each == labels).sum()) for each in (before, after))
        return f"it is right on {now} of the {len(labels)} images, where it was on {then}"
    return None


def _chance_of_loss(change: Floats, groups: Rows) -> float:
    """The sign test, over groups: how often a harmless change would lose in so many of them."""
    of_groups = np.bincount(np.unique(groups, return_inverse=True)[1], change)
    return float(scipy.special.bdtr((of_groups > 0).sum(), np.count_nonzero(of_groups), 0.5))
