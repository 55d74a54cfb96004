"""The object that `--json` prints and `results.json` holds. It has no timings, so it repeats."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailmean._dataset.split import target_rows, unused_images
from tailmean._methods.table import METHODS
from tailmean._results.fold import FoldResults
from tailmean._results.scores import Scores
from tailmean._scoring.intervals import paired_gain, score_interval
from tailmean._scoring.metrics import mean_score, standard_error
from tailmean._store import atomic
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of
from tailmean._task.task import Task

Row = dict[str, Any]


def summarise(run: RunFolder, folds: Sequence[FoldResults]) -> dict[str, Any]:
    finished = [fold for fold in folds if fold.complete]
    complete, task = len(finished) == len(folds), task_of(run.manifest)
    results: list[Row] = [row | {"family": None} for row in _rows(finished)]
    mixed = [fold for fold in finished if fold.mixed]
    for family in run.recipe.families:
        own = [each for fold in mixed for each in fold.families if each.family.name == family.name]
        results += [row | {"family": family.name} for row in _rows(own)]
    targets = _averaged(run, {row["target"] for row in results})
    averaged = [row for row in results if row["target"] in targets]
    summary = {
        "complete": complete,
        "protocol": run.protocol,
        "task": task.name,
        "missing": list(dict.fromkeys(fold.fold.label for fold in folds if not fold.complete)),
        "diverged": [f"{job.label}: {why}" for fold in folds for job, why in fold.diverged.items()],
        "lagging": [
            member.job.label
            for fold in finished
            for family in fold.families
            for member in family.lagging
        ],
        "leaked_validation": len({row for fold in folds for row in fold.split.leaked_validation}),
        "unused": unused_images(run.manifest, run.folds, run.recipe.splitting),
        "results": results,
        "averages": _averages(task, averaged) if complete else [],
        "differences": _differences(finished, targets) if complete else [],
        "evidence": [_evidence(fold) for fold in mixed],
    }
    for row in results:
        del row["each"]
    # Adaptation uses the unseen domain's labels, so its rows stay apart from the others.
    adapted = atomic.read_json(run.adaptation) if run.adaptation.exists() else {}
    if complete and adapted.get("of") == trained(run):
        summary["adaptation"] = adapted["rows"]
    if run.protocol == "train" and complete:
        (fold,) = folds
        summary |= _about_the_model(fold, results)
    return summary


def trained(run: RunFolder) -> list[Any]:
    """What may change in a run, and so outdates the rows of its adaptation."""
    recipe = run.recipe
    members = [family.ensembling.members for family in recipe.families]
    folds = [fold.name for fold in run.folds]
    return [*members, *recipe.losses.objectives, *folds, *recipe.combining.variant]


def _rows(results: Sequence[Scores]) -> list[Row]:
    # The repeats of the in-domain protocol share a key, and so a row.
    cells: dict[tuple[str, str, tuple[str, ...], str], list[Scores]] = defaultdict(list)
    for each in results:
        for target in each.fold.targets:
            for method in each.names:
                cells[each.objective, method, each.fold.sources, target].append(each)
    return [_row(*key, repeats) for key, repeats in cells.items()]


def _about_the_model(fold: FoldResults, results: Sequence[Row]) -> dict[str, Any]:
    """The keys that only `train` has."""
    saved = fold.recipe.combining.combiner
    about: dict[str, Any] = {"test": None, "expected": expected_of(fold, saved)}
    for row in results:
        is_test_split = row["target"] not in fold.manifest.domain_names
        if is_test_split and row["method"] == saved and not row["family"]:
            keys = ("target", "images", *fold.task.metrics, "interval")
            about["test"] = {key: row[key] for key in keys}
    about["validation"] = {method: fold.validation(method) for method in fold.names}
    if saved in fold.names:
        (predictor,) = fold.predictors(saved)
        about["model"] = {
            "combiner": saved,
            "validation": fold.validation(saved),
            "unseen": {t: fold.mean_accuracy(saved, "unseen", t) for t in fold.fold.targets},
            "families": [
                {"name": s.name, "weight": s.weight, "networks": len(s.predictor.parts)}
                for s in predictor.shares
            ],
        }
    return about


def _averaged(run: RunFolder, targets: set[str]) -> set[str]:
    """The user's test images are from the sources, so they count only where nothing is unseen."""
    return targets.intersection(run.manifest.domain_names) or targets


def _differences(folds: Sequence[FoldResults], targets: set[str]) -> list[dict[str, Any]]:
    """The saved method's score less that of each other, paired by image and over all targets."""
    cases = defaultdict(list)
    for fold in folds:
        for target in filter(targets.__contains__, fold.fold.targets):
            for method in fold.names:
                cases[fold.objective, method].append(fold.contributions(method, target))
    recipe, found = folds[0].recipe, []
    first = recipe.losses.objectives[0], recipe.combining.combiner
    for (objective, method), theirs in cases.items():
        if (objective, method) != first and len(theirs) == len(ours := cases.get(first, ())):
            gaps = [mine - other for (mine, _), (other, _) in zip(ours, theirs, strict=True)]
            gain, low, high = paired_gain(gaps, [groups for _, groups in ours])
            about = {"method": first[1], "against": method, "objective": objective, "gain": gain}
            found.append(about | {"interval": [low, high], "within_noise": low <= 0 <= high})
    return found


def expected_of(fold: FoldResults, method: str) -> dict[str, Any] | None:
    """Rehearsals are of averaged members, which say nothing of a forest or of one best network."""
    return None if METHODS[method].job or METHODS[method].takes == "best" else _expected(fold)


def _expected(fold: FoldResults) -> dict[str, Any] | None:
    found = fold.evidence.expected
    return {fold.task.headline: found[0], "interval": list(found[1:])} if found else None


def _evidence(fold: FoldResults) -> dict[str, Any]:
    """How a fold's families were weighed, and how they compare."""
    return {
        "fold": fold.fold.label,
        "objective": fold.objective,
        "sources": list(fold.fold.sources),
        "weights": fold.evidence.weights,
        "expected": _expected(fold),
        "refuted": fold.refuted,
        "validation": {each.family.name: each.validation("eoa") for each in fold.families},
        "disagreement": {
            "validation": fold.disagreement("validation"),
            "unseen": {t: fold.disagreement("unseen", t) for t in fold.fold.targets},
        },
    }


def _row(
    objective: str,
    method: str,
    sources: tuple[str, ...],
    target: str,
    folds: Sequence[Scores],
) -> dict[str, Any]:
    pairs = [(fold, predictor) for fold in folds for predictor in fold.predictors(method)]
    task = folds[0].task
    scores: dict[str, list[Any]] = {}
    for key, metric in task.metrics.items():
        each = [[metric.score(*f.unseen(p, target)) for p in f.predictors(method)] for f in folds]
        # Members of one repeat share its test images, so the repeat is the unit.
        scores[key] = each[0] if len(folds) == 1 else [mean_score(e) for e in each]
    validation = [v for fold in folds if (v := fold.validation(method)) is not None]
    first, predictor = pairs[0]
    manifest = first.manifest
    pooled = first.fold.repeat is not None
    rows = predictor.rows["unseen"] if pooled else target_rows(manifest, first.fold, target)
    present = (manifest.classes[i] for own in task.classes_of(manifest.labels[rows]) for i in own)
    training = float(np.mean([fold.accuracy(p, "training") for fold, p in pairs]))
    error = standard_error(scores[task.headline])
    if error and len(folds) > 1:
        # Repeats share training images, so more of them help less (Nadeau and Bengio 2003).
        error *= float(np.sqrt(1 + len(folds) * len(rows) / (len(manifest) - len(rows))))
    return {
        "method": method,
        "objective": objective,
        "sources": list(sources),
        "target": target,
        **{key: mean_score(values) for key, values in scores.items()},
        "stderr": error,
        "interval": _interval(folds, method, target),
        "each": scores[task.headline],
        "n": len(scores[task.headline]),
        "images": int(first.scored(predictor.rows["unseen"], target).sum()),
        "leaked": first.leaked(target),
        "left_out": dict(Counter(name for name in present if name not in first.classes)),
        "validation": float(np.mean(validation)) if validation else None,
        "training": None if np.isnan(training) else training,
        **task.details([fold.unseen(p, target) for fold, p in pairs], first.classes),
    }


def _interval(folds: Sequence[Scores], method: str, target: str) -> list[float]:
    each = [fold.contributions(method, target) for fold in folds]
    contributions, groups = map(np.concatenate, zip(*each, strict=True))
    labels = [fold.unseen(fold.predictors(method)[0], target)[1] for fold in folds]
    hidden = sum(map(folds[0].task.hidden_variance, labels)) / len(folds) ** 2
    return score_interval(contributions, groups, hidden)


def _averages(task: Task, results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Over unseen domains, for the methods that have all of them."""
    groups = defaultdict(list)
    for row in results:
        groups[row["objective"], row["method"], row["family"]].append(row)
    size = max(map(len, groups.values()), default=0)
    averages = []
    for (objective, method, family), rows in groups.items():
        if len(rows) == size:
            # A member has the same seed and hyperparameters in every fold, so it is the unit.
            members = [
                float(np.mean(each)) for each in zip(*(r["each"] for r in rows), strict=False)
            ]
            averages.append(
                {
                    "method": method,
                    "objective": objective,
                    "family": family,
                    **{key: mean_score([row[key] for row in rows]) for key in task.metrics},
                    "stderr": standard_error(members) if size > 1 else rows[0]["stderr"],
                }
            )
    return averages
