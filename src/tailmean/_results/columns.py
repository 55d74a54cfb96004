"""A run's saved logits as columns, with one row for each image."""

from collections import defaultdict
from typing import Any

import numpy as np

from tailmean._core.errors import InputError, unknown
from tailmean._core.logits import PARTS
from tailmean._dataset.split import fold_labels
from tailmean._results.fold import FoldResults
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of


def trained_classes(run: RunFolder) -> list[str]:
    """Those that the sources of any fold have."""
    known = {name for fold in run.folds for name in fold_labels(run.manifest, fold)[0]}
    return [name for name in run.manifest.classes if name in known]


def logit_columns(
    run: RunFolder, method: str, part: str | None, objective: str | None
) -> dict[str, Any]:
    manifest, recipe, classes = run.manifest, run.recipe, trained_classes(run)
    if part is None:
        part = "unseen" if any(fold.targets for fold in run.folds) else "validation"
    if part not in PARTS:
        raise unknown("part", part, PARTS)
    objective = objective or recipe.losses.objectives[0]
    if objective not in recipe.losses.objectives:
        raise unknown("objective", objective, recipe.losses.objectives)
    folds = [FoldResults(run, fold, objective, recipe) for fold in run.folds]
    if not all(fold.complete for fold in folds):
        raise InputError(f"{run.path} is unfinished. Repeat its command.")

    pieces = defaultdict(list)
    for fold in folds:
        if method not in fold.names:
            raise unknown("method", method, fold.names)
        for member, predictor in enumerate(fold.predictors(method)):
            kept = fold.scored(predictor.rows[part], None)
            logits = np.full((kept.sum(), len(classes)), -np.inf, np.float32)
            logits[:, [classes.index(name) for name in fold.classes]] = predictor.logits[part][kept]
            pieces["rows"].append(predictor.rows[part][kept])
            pieces["fold"].append(np.full(len(logits), fold.fold.label))
            pieces["member"].append(np.full(len(logits), member))
            pieces["logits"].append(logits)
    columns = {name: np.concatenate(each) for name, each in pieces.items()}
    rows = columns.pop("rows")
    return {
        "path": np.array([manifest.paths[row] for row in rows], str),
        "domain": np.array(manifest.domain_names)[manifest.domains[rows]],
        "label": task_of(manifest).as_column(manifest.labels[rows], manifest.classes, classes),
        **columns,
    }
