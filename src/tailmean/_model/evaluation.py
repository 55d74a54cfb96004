"""Score a model on labelled data, whose classes are matched to the model's by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax

from tailmean._core.errors import InputError
from tailmean._core.manifest import SPLIT_NAMES, VALIDATION, Manifest, Rows, short_digests
from tailmean._core.progress import warn
from tailmean._dataset.names import match_classes, name_key
from tailmean._model.model import NO_SUMMARY, Model
from tailmean._scoring import analyses
from tailmean._scoring.diagnostics import class_rates, operating_point
from tailmean._scoring.intervals import share_interval
from tailmean._scoring.metrics import METRICS, rates


def known_rows(model: Model, manifest: Manifest) -> tuple[Rows, Rows, dict[str, int]]:
    """The rows whose class the model has, their labels as its indices, and the classes left out."""
    columns = match_classes(manifest.classes, model.classes, model._card.aliases)
    labels = np.array(columns)[manifest.labels]
    rows = np.flatnonzero(labels >= 0)
    if not len(rows):
        raise InputError(
            f"None of the data's classes ({', '.join(manifest.classes)}) is one of the model's "
            f"({', '.join(model.classes)}). Rename them, or pass --alias theirs=ours."
        )
    left_out = Counter(manifest.classes[i] for i in manifest.labels[labels < 0])
    if left_out:
        listed = ", ".join(f"{name} ({count})" for name, count in left_out.items())
        warn(f"Left out, because the model has no such class: {listed}.")
    return rows, labels[rows], dict(left_out)


def seen_in_training(model: Model, manifest: Manifest) -> np.ndarray | None:
    """[manifest row] whether the model learned from that very file, under whatever name."""
    known = getattr(model._ensemble.memory, "digests", None)
    return None if known is None else np.isin(short_digests(manifest.digests), known.numpy())


class Evaluation:
    """A model's log-probabilities `logs` [row, class] for the manifest's `rows` that it knows."""

    def __init__(self, model: Model, manifest: Manifest) -> None:
        self.model, self.manifest = model, manifest
        self.rows, self.labels, self._left_out = known_rows(model, manifest)
        logits = np.zeros((len(self.rows), len(model.classes)))
        for i, outputs in enumerate(model._on_rows(manifest, self.rows, "Evaluating")):
            logits[i] = outputs.logits.numpy()
        self.logs = log_softmax(logits, axis=1)
        self.right = self.logs.argmax(1) == self.labels
        self._groups = manifest.groups[self.rows]

    def scores(self, keep: Any = slice(None)) -> dict[str, Any]:
        logs, labels = self.logs[keep], self.labels[keep]
        return {
            "images": len(labels),
            **{key: metric.score(logs, labels) for key, metric in METRICS.items()},
            "interval": share_interval(self.right[keep], self._groups[keep]),
        }

    def by(self, names: Sequence[str], numbers: Rows) -> dict[str, float]:
        """The accuracy under each name, given each manifest row's number among them."""
        found = rates(self.right, numbers[self.rows])
        return {names[i]: rate for i, rate in found.items() if names[i]}

    def summary(self, group_names: Mapping[str, str]) -> dict[str, Any]:
        manifest, classes = self.manifest, self.model.classes
        each = class_rates(self.logs, self.labels, self._groups)
        aurocs = [one["auroc"] for one in each if one["auroc"] is not None]
        said, true, error = analyses.reliability(np.exp(self.logs.max(1)), self.right)
        spelt: dict[str, str] = {}
        named = [spelt.setdefault(name_key(g := group_names.get(p, "")), g) for p in manifest.paths]
        groups, numbers = np.unique(np.array(named, dtype=object), return_inverse=True)
        splits = np.array(manifest.splits or np.zeros(len(manifest)), dtype=int)
        return {
            **self.scores(),
            "auroc": float(np.mean(aurocs)) if aurocs else None,
            "per_class": {classes[i]: rate for i, rate in rates(self.right, self.labels).items()},
            "per_domain": self.by(manifest.domain_names, manifest.domains),
            "per_group": self.by(groups.tolist(), numbers),
            "per_split": self.by(SPLIT_NAMES, splits) if manifest.splits else {},
            "groups": len(np.unique(self._groups)),
            "classes": dict(zip(classes, each, strict=True)),
            "confusion": analyses.confusion(
                self.logs.argmax(1), self.labels, len(classes)
            ).tolist(),
            "calibration": {"error": error, "confidence": said.tolist(), "accuracy": true.tolist()},
            "left_out": self._left_out,
            **self._seen(),
        }

    def _seen(self) -> dict[str, Any]:
        seen = seen_in_training(self.model, self.manifest)
        if seen is None:
            warn(NO_SUMMARY.format("whether it was trained on these"))
            return {"seen_in_training": None, "without_seen": None}
        new = ~seen[self.rows]
        if not new.all():
            warn(
                f"{(~new).sum():,} of these images were seen in training, which flatters the score."
            )
        scores = self.scores(new) if new.any() else None
        return {"seen_in_training": int((~new).sum()), "without_seen": scores}

    def at_sensitivity(self, positive: int, wanted: float) -> dict[str, Any]:
        """On the user's validation rows, or else on those that were not seen in training."""
        keep, seen = (
            self.manifest.declared(self.rows, VALIDATION),
            seen_in_training(self.model, self.manifest),
        )
        if not keep.any():
            keep = ~keep if seen is None else ~seen[self.rows]
        mine = self.labels[keep] == positive
        if mine.all() or not mine.any():
            raise InputError(
                "--sensitivity needs images of both classes that the model was not trained on."
            )
        found = operating_point(np.exp(self.logs[keep, positive]), mine, self._groups[keep], wanted)
        return {"positive": self.model.classes[positive], "images": len(mine), **found}
