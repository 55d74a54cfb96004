"""The object that `--json` prints and `results.json` holds. It has no timings, so it repeats."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailmean._results.fold import FoldResults
from tailmean._scoring.metrics import METRICS, standard_error
from tailmean._store.run import RunFolder


def summarise(run: RunFolder, folds: Sequence[FoldResults]) -> dict[str, Any]:
    finished = [fold for fold in folds if fold.complete]
    # The repeats of the in-domain protocol share a key, and so a row.
    cells: dict[tuple[str, str, tuple[str, ...], str], list[FoldResults]] = defaultdict(list)
    for fold in finished:
        for target in fold.fold.targets:
            for method in fold.names:
                cells[fold.objective, method, fold.fold.sources, target].append(fold)
    results = [_row(*key, group) for key, group in cells.items()]
    complete = len(finished) == len(folds)
    summary = {
        "complete": complete,
        "protocol": run.protocol,
        "missing": list(dict.fromkeys(fold.fold.label for fold in folds if not fold.complete)),
        "diverged": [f"{job.label}: {why}" for fold in folds for job, why in fold.diverged.items()],
        "results": results,
        "averages": _averages(results) if complete else [],
    }
    if run.protocol == "train" and complete:
        (fold,) = folds
        saved = fold.recipe.wanted.combiner
        summary["validation"] = {m: fold.validation(m) for m in fold.names}
        if saved in fold.names:
            summary["model"] = {
                "combiner": saved,
                "validation": fold.validation(saved),
                "unseen": {t: fold.mean_accuracy(saved, "unseen", t) for t in fold.fold.targets},
            }
    return summary


def _row(
    objective: str, method: str, sources: tuple[str, ...], target: str, folds: list[FoldResults]
) -> dict[str, Any]:
    pairs = [(fold, predictor) for fold in folds for predictor in fold.predictors(method)]
    scores = {}
    for key, metric in METRICS.items():
        each = [[metric.score(*f.unseen(p, target)) for p in f.predictors(method)] for f in folds]
        # Members of one repeat share its test images, so the repeat is the unit.
        scores[key] = each[0] if len(folds) == 1 else [float(np.mean(e)) for e in each]
    validation = [v for fold in folds if (v := fold.validation(method)) is not None]
    first, predictor = pairs[0]
    manifest = first.manifest
    rows = predictor.rows["unseen"] if first.fold.repeat is not None else manifest.rows_of(target)
    return {
        "method": method,
        "objective": objective,
        "sources": list(sources),
        "target": target,
        **{key: float(np.mean(values)) for key, values in scores.items()},
        "stderr": standard_error(scores["accuracy"]),
        "n": len(scores["accuracy"]),
        "images": int((first.labels[rows] >= 0).sum()),
        "left_out": dict(
            Counter(manifest.classes[i] for i in manifest.labels[rows[first.labels[rows] < 0]])
        ),
        "validation": float(np.mean(validation)) if validation else None,
        "training": float(np.mean([fold.accuracy(p, "training") for fold, p in pairs])),
        "estimated_accuracy": float(
            np.mean([f.calibration(p).estimate(f.unseen(p, target)[0]) for f, p in pairs])
        ),
    }


def _averages(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Over unseen domains, for the methods that have all of them."""
    groups = defaultdict(list)
    for row in results:
        groups[row["objective"], row["method"]].append(row)
    size = max(map(len, groups.values()), default=0)
    averages = []
    for (objective, method), rows in groups.items():
        errors = [row["stderr"] for row in rows]
        if len(rows) == size:
            averages.append(
                {
                    "method": method,
                    "objective": objective,
                    **{key: float(np.mean([row[key] for row in rows])) for key in METRICS},
                    "stderr": None if None in errors else float(np.linalg.norm(errors) / size),
                }
            )
    return averages
