"""Accuracy at an unseen domain against the number of its labels that the model is adapted on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailmean._core.job import derive_seed
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._core.progress import progress
from tailmean._dataset.split import target_rows
from tailmean._jobs.workspace import Workspace
from tailmean._model.saving import cached_outputs, make_ensemble
from tailmean._results.fold import FoldResults
from tailmean._scoring.adaptation import from_labels
from tailmean._scoring.metrics import mean_score, standard_error
from tailmean._task.task import Task

DRAWS = 5


def shot_rows(
    workspace: Workspace, folds: Sequence[FoldResults], shots: Sequence[int]
) -> list[dict[str, Any]]:
    """One for each fold, target and number of labels a class, of the ensemble of averages."""
    found = []
    with progress("Adapting", len(folds)) as advance:
        for done, fold in enumerate(folds, 1):
            ensemble = make_ensemble(workspace, fold, "eoa", remembering=False)
            for target in fold.fold.targets:
                rows = target_rows(workspace.manifest, fold.fold, target)
                rows = np.intersect1d(rows[fold.labels[rows] >= 0], fold.split.unseen)
                outputs = cached_outputs(ensemble, workspace, fold, "eoa", rows)
                arrays = (outputs.logits, outputs.features, fold.labels[rows])
                about = {
                    "objective": fold.objective,
                    "sources": [*fold.fold.sources],
                    "target": target,
                }
                groups = workspace.manifest.groups[rows]
                found += [about | _scores(fold.task, *arrays, groups, count) for count in shots]
            advance(done)
    return found


def draw(labels: Rows, groups: Rows, shots: int, number: int) -> tuple[Rows, Rows]:
    """The rows to label, at most half of any class, and the rows of other groups to score on."""
    order = np.random.default_rng(derive_seed("shots", number)).permutation(len(labels))
    classes = [order[labels[order] == label] for label in np.unique(labels)]
    taken = np.concatenate([rows[: min(shots, len(rows) // 2)] for rows in classes])
    return taken, np.flatnonzero(~np.isin(groups, groups[taken]))


def _scores(
    task: Task, logits: Floats, features: Floats, labels: Rows, groups: Rows, shots: int
) -> dict[str, Any]:
    scores: dict[str, list[Any]] = {key: [] for key in task.metrics}
    for number in range(DRAWS if shots else 1):
        taken, rest = draw(labels, groups, shots, number)
        new = logits[rest]
        if len(taken):
            new = from_labels(logits[taken], features[taken], labels[taken]).applied(
                new, features[rest]
            )
        for key, metric in task.metrics.items():
            scores[key] += [metric.score(new, labels[rest])] if len(rest) else []
    return {
        "shots": shots,
        "labels": len(taken),
        **{key: mean_score(values) for key, values in scores.items()},
        "stderr": standard_error(scores["accuracy"]),
        "n": len(scores["accuracy"]),
    }
