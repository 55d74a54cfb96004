"""The cases that a run's page is made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from tailmean._core.logits import Floats, Outcome
from tailmean._core.manifest import Rows
from tailmean._results.family import FamilyResults
from tailmean._results.fold import FoldResults

MAX_CHARTS = 12
"""Per kind of chart. Tables list every domain."""


Results = TypeVar("Results", FoldResults, FamilyResults)


@dataclass(frozen=True)
class Case(Generic[Results]):
    """One unseen domain of one fold. Without a target, validation images stand in for it."""

    fold: Results
    target: str | None
    name: str

    @property
    def part(self) -> str:
        return "unseen" if self.target else "validation"

    def answers(self, method: str) -> tuple[Rows, Floats, Rows]:
        """The rows, the logits [predictor, row, class] and the labels."""
        predictors = self.fold.predictors(method)
        rows = predictors[0].rows[self.part]
        keep = self.fold.scored(rows, self.target)
        logits = np.stack([predictor.logits[self.part][keep] for predictor in predictors])
        return rows[keep], logits, self.fold.labels[rows[keep]]

    def scores(self, method: str, part: str | None = None) -> list[float]:
        """The score of each of the method's predictors."""
        fold = self.fold
        return [fold.accuracy(p, part or self.part, self.target) for p in fold.predictors(method)]

    def curve(self, members: Sequence[Outcome], track: str) -> Floats:
        """[checkpoint] unseen score of these members' ensemble."""
        rows = members[0].rows["curve"]
        keep = self.fold.scored(rows, self.target)
        curves = [m.tracks[track].unseen_curve[:, keep].astype(np.float32) for m in members]
        task, labels = self.fold.task, self.fold.labels[rows[keep]]
        if not task.can_score(labels):
            return np.full(len(curves[0]), np.nan)
        return np.array([task.criterion(logits, labels) for logits in np.sum(curves, axis=0)])


def make_cases(folds: Sequence[FoldResults], protocol: str) -> list[Case[FoldResults]]:
    cases = []
    for fold in folds:
        for target in fold.fold.targets:
            name = target
            if protocol == "single-source":
                name = f"{fold.fold.sources[0]} → {target}"
            elif protocol == "in-domain":
                name = fold.fold.label
            cases.append(Case(fold, target, name))
    return cases or [Case(fold, None, "validation") for fold in folds]


def by_family(cases: Sequence[Case[FoldResults]]) -> list[Case[FamilyResults]]:
    """For the analyses of trajectories, which are each family's own."""
    return [
        Case(
            each,
            case.target,
            f"{case.name}, {each.family.name} alone" if case.fold.mixed else case.name,
        )
        for case in cases
        for each in case.fold.families
        if each.has_trajectories
    ]
