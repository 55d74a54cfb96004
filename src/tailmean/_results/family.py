"""Every method's logits for one family in one fold, from what its jobs saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tailmean._core.job import Fold
from tailmean._core.logits import PARTS, Floats, Outcome
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Recipe
from tailmean._dataset.split import Split, fold_labels, make_split, target_rows
from tailmean._jobs.job import Job
from tailmean._jobs.member import member_jobs
from tailmean._methods.plan import method_jobs, method_names
from tailmean._methods.stacker import Stacker
from tailmean._methods.table import METHODS, Method
from tailmean._scoring.calibration import Calibration, calibrate
from tailmean._scoring.lagging import lagging_members
from tailmean._scoring.metrics import accuracy, domain_mean_accuracy
from tailmean._store.run import RunFolder


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """One model that could be saved: some tracks of some jobs, and their combiner."""

    parts: Sequence[tuple[Outcome, str]]
    combiner_name: str
    combiner: nn.Module
    rows: dict[str, Rows]
    logits: dict[str, Floats]
    """[row, class] for each of `PARTS`, as `rows` lists them."""
    mixed: Sequence["Share"] = ()
    """The families whose sum it is, if it has several."""


class Share(NamedTuple):
    """One family in a mixture. `factor` multiplies its logits."""

    name: str
    weight: float
    factor: float
    predictor: Predictor


class FamilyResults:
    """One family's finished jobs in one fold, and each method's predictors and scores."""

    def __init__(self, run: RunFolder, fold: Fold, objective: str, recipe: Recipe) -> None:
        self.fold, self.objective, self.manifest = fold, objective, run.manifest
        self.recipe = recipe
        self.classes, self.labels = fold_labels(self.manifest, fold)
        own = method_jobs(fold, recipe, objective)
        jobs: list[Job] = [*member_jobs(fold, recipe, objective)]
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

    @property
    def varied(self) -> bool:
        """Whether its members follow trajectories of their own."""
        return not self.recipe.probing.from_names

    @cached_property
    def split(self) -> Split:
        """That of the first trial. All have the same unseen rows."""
        return make_split(self.manifest, self.fold, self.recipe.splitting, 0)

    def leaked(self, target: str) -> int:
        """How many of the target's images are not scored, because a source has their group."""
        return int(self.scored(self.split.leaked_unseen, target).sum())

    @cached_property
    def names(self) -> list[str]:
        names = method_names(self.recipe.wanted)
        return [name for name in names if name in self.own or not METHODS[name].job]

    @cached_property
    def lagging(self) -> list[Outcome]:
        """The members that enter no ensemble with a fixed formula."""
        if not (self.recipe.wanted.guard_combiners and self.members):
            return []
        behind = lagging_members(self.members, self.labels, self.manifest.domains)
        return list(compress(self.members, behind))

    def predictors(self, method: str) -> list[Predictor]:
        """One for an ensemble, and one per member for a method that is their mean."""
        if method not in self._predictors:
            self._predictors[method] = self._make(method)
        return self._predictors[method]

    def _make(self, name: str) -> list[Predictor]:
        method = METHODS.get(name) or Method("a further average of each member", name, "each")
        outcomes = [self.own[name]] if method.job else self.members
        if method.takes == "all" and not method.learner:
            outcomes = [o for o in outcomes if not any(o is other for other in self.lagging)]
        parts = [(o, t) for o in outcomes for t in ([method.track] if method.track else o.tracks)]
        # A head that is fitted in one go has one track, which stands for all.
        parts = [(o, track if track in o.tracks else "sma") for o, track in parts]
        if method.takes == "all":
            alone = method.job and len(parts) == 1
            return [self._combine(parts, "eoa" if alone else name)]
        each = [self._combine([part], "eoa") for part in parts]
        best = method.takes == "best"
        return [max(each, key=lambda p: self.accuracy(p, "validation"))] if best else each

    def _combine(self, parts: Sequence[tuple[Outcome, str]], name: str) -> Predictor:
        def stacked(these: Sequence[tuple[Outcome, str]], part: str) -> torch.Tensor:
            return torch.from_numpy(np.stack([o.tracks[track].logits[part] for o, track in these]))

        trials = sorted({outcome.facts["trial"] for outcome, _ in parts})
        by_split = [[p for p in parts if p[0].facts["trial"] == trial] for trial in trials]
        combiner = METHODS[name].combiner(len(parts), len(self.classes))
        if isinstance(combiner, Stacker):
            labels = torch.from_numpy(self.labels[parts[0][0].rows["validation"]])
            guarded = self.recipe.wanted.guard_combiners
            combiner.fit(stacked(parts, "validation"), labels, guarded=guarded)
        combiner.eval().requires_grad_(False)
        rows, logits = {}, {}
        for part in PARTS:
            # A source image is judged only by the members whose split gives it that part.
            groups = [parts] if part == "unseen" else by_split
            rows[part] = np.concatenate([group[0][0].rows[part] for group in groups])
            logits[part] = np.concatenate([combiner(stacked(g, part)).numpy() for g in groups])
        return Predictor(
            parts=parts, combiner_name=name, combiner=combiner, rows=rows, logits=logits
        )

    def scored(self, rows: Rows, target: str | None) -> np.ndarray:
        """Which of `rows` count towards the target's score. None is every target."""
        known = self.labels[rows] >= 0
        if target is None or self.fold.repeat is not None:
            return known
        return known & np.isin(rows, target_rows(self.manifest, self.fold, target))

    def unseen(self, predictor: Predictor, target: str | None) -> tuple[Floats, Rows]:
        """Logits and labels."""
        rows = predictor.rows["unseen"]
        keep = self.scored(rows, target)
        return predictor.logits["unseen"][keep], self.labels[rows[keep]]

    def right(self, method: str, target: str | None) -> tuple[Floats, Rows]:
        """For each unseen image, the share of the method's predictors that are right; its group."""
        each = []
        for predictor in self.predictors(method):
            rows, (logits, labels) = predictor.rows["unseen"], self.unseen(predictor, target)
            rows = rows[self.scored(rows, target)]
            each.append((logits.argmax(1) == labels)[np.argsort(rows)])
        return np.mean(each, axis=0), self.manifest.groups[np.sort(rows)]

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
