"""Every method's logits in one fold, from what its jobs saved. No network runs here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import nn

from tailmean._core.job import Fold, Kind
from tailmean._core.logits import PARTS, Floats, Outcome
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Recipe
from tailmean._dataset.split import fold_labels
from tailmean._scoring.calibration import Calibration, calibrate
from tailmean._scoring.combiners import combine, fit_combiner
from tailmean._scoring.metrics import accuracy, domain_mean_accuracy
from tailmean._store.run import RunFolder
from tailmean._sweep.plan import member_jobs, method_job

ALWAYS = ("online", "sma", "ensemble", "eoa")
ORDER = (*ALWAYS, "ema", "swad", "soup", "distilled", "mean_member", "best_member", "ena", "enm",
         "enm2", "ent", "hcnn")  # fmt: skip
_OWN_JOB: dict[str, Kind] = {"soup": "soup", "distilled": "distilled", "hcnn": "hcnn", "ent": "ent"}
# The second paper's members are plain networks, so its methods read the online track.
_EACH_MEMBER = {
    "online": "online",
    "mean_member": "online",
    "sma": "sma",
    "ema": "ema",
    "swad": "swad",
}
_ALL_MEMBERS = {"eoa": "sma", "vote": "sma", "ensemble": "online", "ena": "online",
                "enm": "online", "enm2": "online"}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """One model that could be saved: some tracks of some jobs, and their combiner."""

    parts: Sequence[tuple[Outcome, str]]
    combiner_name: str
    combiner: nn.Module
    rows: dict[str, Rows]
    logits: dict[str, Floats]


class FoldMethods:
    def __init__(
        self, run: RunFolder, fold: Fold, objective: str, recipe: Recipe | None = None
    ) -> None:
        self.fold, self.objective, self.manifest = fold, objective, run.manifest
        self.recipe = recipe = recipe or run.recipe
        self.classes, self.labels = fold_labels(self.manifest, fold)
        own = {
            m: method_job(k, fold, recipe, objective)
            for m, k in _OWN_JOB.items()
            if m in recipe.wanted
        }
        jobs = member_jobs(fold, recipe, objective)
        states = {job: run.job(job).state() for job in [*jobs, *own.values()]}
        self.unfinished = [j for j, s in states.items() if s["status"] not in ("done", "diverged")]
        self.diverged = {j: s["reason"] for j, s in states.items() if s["status"] == "diverged"}
        done = {j: run.job(j).outcome() for j, s in states.items() if s["status"] == "done"}
        self.members = [done[job] for job in jobs if job in done]
        self.own = {method: done[job] for method, job in own.items() if job in done}
        self._predictors: dict[str, list[Predictor]] = {}
        self._calibrations: dict[int, Calibration] = {}

    @property
    def complete(self) -> bool:
        return bool(self.members) and not self.unfinished

    @cached_property
    def names(self) -> list[str]:
        wanted = [m for m in ORDER if m in ALWAYS or m in self.recipe.wanted]
        return [m for m in wanted if m not in _OWN_JOB or m in self.own]

    def predictors(self, method: str) -> list[Predictor]:
        """One for an ensemble, and one per member for a method that is their mean."""
        if method not in self._predictors:
            self._predictors[method] = self._make(method)
        return self._predictors[method]

    def _make(self, method: str) -> list[Predictor]:
        if method in _ALL_MEMBERS:
            return [self._combine([(m, _ALL_MEMBERS[method]) for m in self.members], method)]
        if method == "best_member":
            return [max(self.predictors("online"), key=lambda p: self.accuracy(p, "validation"))]
        if method == "ent":
            return [
                self._combine([(self.own["ent"], kind) for kind in self.own["ent"].tracks], "ent")
            ]
        if method in _OWN_JOB:
            return [
                self._combine([(self.own[method], "online" if method == "hcnn" else "sma")], "eoa")
            ]
        return [self._combine([(m, _EACH_MEMBER.get(method, method))], "eoa") for m in self.members]

    def _combine(self, parts: Sequence[tuple[Outcome, str]], name: str) -> Predictor:
        def stacked(these: Sequence[tuple[Outcome, str]], part: str) -> Floats:
            return np.stack([outcome.tracks[track].logits[part] for outcome, track in these])

        trials = sorted({outcome.facts["trial"] for outcome, _ in parts})
        by_split = [[p for p in parts if p[0].facts["trial"] == trial] for trial in trials]
        validation = by_split[0][0][0].rows["validation"]
        combiner = fit_combiner(name, stacked(by_split[0], "validation"), self.labels[validation])
        rows, logits = {}, {}
        for part in PARTS:
            # A source image is judged only by the members whose split gives it that part.
            groups = [parts] if part == "unseen" else by_split
            rows[part] = np.concatenate([group[0][0].rows[part] for group in groups])
            logits[part] = np.concatenate([combine(combiner, stacked(g, part)) for g in groups])
        return Predictor(
            parts=parts, combiner_name=name, combiner=combiner, rows=rows, logits=logits
        )

    def scored(self, rows: Rows, target: str | None) -> np.ndarray:
        """Which of `rows` count towards the target's score. None is every target."""
        known = self.labels[rows] >= 0
        if target is None or self.fold.repeat is not None:
            return known
        return known & (self.manifest.domains[rows] == self.manifest.domain_names.index(target))

    def unseen(self, predictor: Predictor, target: str | None) -> tuple[Floats, Rows]:
        """Logits and labels."""
        rows = predictor.rows["unseen"]
        keep = self.scored(rows, target)
        return predictor.logits["unseen"][keep], self.labels[rows[keep]]

    def accuracy(self, predictor: Predictor, part: str, target: str | None = None) -> float:
        if part == "unseen":
            return accuracy(*self.unseen(predictor, target))
        rows = predictor.rows[part]
        return domain_mean_accuracy(
            predictor.logits[part], self.labels[rows], self.manifest.domains[rows]
        )

    def mean_accuracy(self, method: str, part: str, target: str | None = None) -> float:
        return float(np.mean([self.accuracy(p, part, target) for p in self.predictors(method)]))

    def validation(self, method: str) -> float | None:
        return None if self._saw_validation(method) else self.mean_accuracy(method, "validation")

    def _saw_validation(self, method: str) -> bool:
        """Retrained members have logits from before, but a soup of them has none."""
        return self.recipe.training.retrain and method == "soup"

    def calibration(self, predictor: Predictor) -> Calibration:
        if self._saw_validation(predictor.parts[0][0].job.kind):
            (predictor,) = self.predictors("eoa")
        if id(predictor) not in self._calibrations:
            labels = self.labels[predictor.rows["validation"]]
            self._calibrations[id(predictor)] = calibrate(predictor.logits["validation"], labels)
        return self._calibrations[id(predictor)]


def all_methods(run: RunFolder) -> list[FoldMethods]:
    return [
        FoldMethods(run, fold, objective)
        for objective in run.recipe.losses.objectives
        for fold in run.folds
    ]
