"""Labels that the other images speak against."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from tailmean._core.logits import Floats
from tailmean._core.manifest import PRESENT, UNKNOWN, Rows
from tailmean._task.one_class import ONE_CLASS

_PARTS = 5
_MOST_FITTED = 20_000
_C = 10.0


def out_of_fold(features: Sequence[Floats], labels: Rows, groups: Rows) -> Floats:
    """[row, class] log-probabilities from probes that saw no image of the row's group.

    `features` are several networks' [row, width]. The second round learns without the labels that
    the first found least likely, so that wrong labels do not vouch for each other.
    """
    centred = [x - x.mean(0) for x in features]
    x = np.hstack([each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-9) for each in centred])
    rng = np.random.default_rng(0)
    parts = rng.permutation(groups.max() + 1)[groups] % _PARTS
    order = rng.permutation(len(x))
    trusted = np.ones(len(x), bool)
    classes = labels.max() + 1
    for _ in range(2):
        logs = np.zeros((len(x), classes))
        for part in np.unique(parts):
            out = parts == part
            rows = order[(trusted & ~out)[order]][:_MOST_FITTED]
            if len(known := np.unique(labels[rows])) > 1:
                with warnings.catch_warnings(action="ignore"):
                    probe = LogisticRegression(C=_C, class_weight="balanced").fit(
                        x[rows], labels[rows]
                    )
                # A class that the probe never saw is as likely as any, for all that it knows.
                logs[out] = -np.log(classes)
                logs[np.ix_(out, known)] = probe.predict_log_proba(x[out]).clip(min=-50)
        trusted = margins(logs, labels) > -1
    return ONE_CLASS.log_probabilities(logs)


def label_margins(features: Sequence[Floats], labels: Rows, groups: Rows) -> Floats:
    """[row, label] the log odds of each of several labels being as it is given. 0 if unknown.

    Each is the kinder of two: as if the label were on half of the images, and on as many as it is.
    The first alone would suspect many an image of a rare label, and the second all that have it.
    """
    found = np.zeros(labels.shape)
    for label, truths in enumerate(labels.T):
        rows = np.flatnonzero(truths != UNKNOWN)
        has = truths[rows] == PRESENT
        if 0 < has.sum() < len(rows):
            logs = out_of_fold([x[rows] for x in features], truths[rows], groups[rows])
            odds, sign = logs[:, 1] - logs[:, 0], np.where(has, 1, -1)
            usual = np.log(has.sum() / (~has).sum())
            found[rows, label] = np.maximum(sign * odds, sign * (odds + usual))
    return found


def margins(logs: Floats, labels: Rows) -> Floats:
    """The log odds of each given label against the likeliest class. The lowest are the suspects."""
    return logs[np.arange(len(labels)), labels] - logs.max(1)
