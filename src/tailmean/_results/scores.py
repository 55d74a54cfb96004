"""What a family's results and a fold's have in common: predictors in, scores out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch

from tailmean._core.job import Fold
from tailmean._core.logits import Floats, Outcome
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Recipe
from tailmean._dataset.split import Split, fold_labels, make_split, target_rows
from tailmean._jobs.job import Job
from tailmean._methods.stacker import Stacker
from tailmean._methods.table import METHODS
from tailmean._results.predictor import Part, Predictor, combined, stacked
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of
from tailmean._task.task import Calibration


class Scores(ABC):
    """Each method's predictors and their scores, in one fold and under one objective."""

    names: list[str]
    """The methods that it has."""

    def __init__(self, run: RunFolder, fold: Fold, objective: str, recipe: Recipe) -> None:
        self.fold, self.objective, self.recipe = fold, objective, recipe
        self.manifest, self.task = run.manifest, task_of(run.manifest)
        self.classes, self.labels = fold_labels(self.manifest, fold)
        self.unfinished: list[Job] = []
        self.diverged: dict[Job, str] = {}
        self._run = run
        self._predictors: dict[str, list[Predictor]] = {}
        self._calibrations: dict[int, Calibration] = {}

    def _outcomes(self, jobs: Iterable[Job]) -> dict[Job, Outcome]:
        """Of those that are done. The others are noted as unfinished or as diverged."""
        done = {}
        for job in jobs:
            folder = self._run.job(job)
            state = folder.state()
            if state["status"] == "done":
                done[job] = folder.outcome()
            elif state["status"] == "diverged":
                self.diverged[job] = state["reason"]
            else:
                self.unfinished.append(job)
        return done

    def predictors(self, method: str) -> list[Predictor]:
        """One for an ensemble, and one per member for a method that is their mean."""
        if method not in self._predictors:
            self._predictors[method] = self._make(method)
        return self._predictors[method]

    @abstractmethod
    def _make(self, name: str) -> list[Predictor]: ...

    def _combine(self, parts: Sequence[Part], name: str) -> Predictor:
        combiner = METHODS[name].combiner(len(parts), len(self.classes), self.task)
        if isinstance(combiner, Stacker):
            labels = torch.from_numpy(self.labels[parts[0][0].rows["validation"]])
            guarded = self.recipe.combining.guard_combiners
            combiner.fit(stacked(parts, "validation"), labels, guarded=guarded)
        return combined(parts, name, combiner.eval().requires_grad_(False))

    @cached_property
    def split(self) -> Split:
        """That of the first trial. All have the same unseen rows."""
        return make_split(self.manifest, self.fold, self.recipe.splitting, 0)

    def leaked(self, target: str) -> int:
        """How many of the target's images are not scored, because a source has their group."""
        return int(self.scored(self.split.leaked_unseen, target).sum())

    def scored(self, rows: Rows, target: str | None) -> np.ndarray:
        """Which of `rows` count towards the target's score. None is every target."""
        known = self.task.known(self.labels[rows])
        if target is None or self.fold.repeat is not None:
            return known
        return known & np.isin(rows, target_rows(self.manifest, self.fold, target))

    def unseen(self, predictor: Predictor, target: str | None) -> tuple[Floats, Rows]:
        """Logits and labels."""
        rows = predictor.rows["unseen"]
        keep = self.scored(rows, target)
        return predictor.logits["unseen"][keep], self.labels[rows[keep]]

    def contributions(self, method: str, target: str | None) -> tuple[Floats, Rows]:
        """Each unseen image's, as the mean over the method's predictors; and its group."""
        each = []
        for predictor in self.predictors(method):
            logits, labels = self.unseen(predictor, target)
            rows = predictor.rows["unseen"]
            rows = rows[self.scored(rows, target)]
            each.append(self.task.contributions(logits, labels)[np.argsort(rows)])
        return np.mean(each, axis=0), self.manifest.groups[np.sort(rows)]

    def accuracy(self, predictor: Predictor, part: str, target: str | None = None) -> float:
        """The task's criterion, which is NaN where those images cannot be scored."""
        if part == "unseen":
            return self.task.criterion(*self.unseen(predictor, target))
        rows = predictor.rows[part]
        return self.task.selection_score(
            predictor.logits[part], self.labels[rows], self.manifest.domains[rows]
        )

    def mean_accuracy(self, method: str, part: str, target: str | None = None) -> float:
        return float(np.mean([self.accuracy(p, part, target) for p in self.predictors(method)]))

    def validation(self, method: str) -> float | None:
        score = self.mean_accuracy(method, "validation")
        return None if self._saw_validation(method) or math.isnan(score) else score

    def _saw_validation(self, method: str) -> bool:
        """Retrained members have logits from before, but a soup of them has none."""
        return self.recipe.splitting.retrain and method == "soup"

    def calibration(self, predictor: Predictor) -> Calibration:
        if self._saw_validation(predictor.parts[0][0].job.kind):
            (predictor,) = self.predictors("eoa")
        if id(predictor) not in self._calibrations:
            labels = self.labels[predictor.rows["validation"]]
            logits = predictor.logits["validation"]
            self._calibrations[id(predictor)] = self.task.calibrate(logits, labels)
        return self._calibrations[id(predictor)]
