"""The cases that a run's page is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailmean._core.logits import Floats, Outcome
from tailmean._core.manifest import Rows
from tailmean._results.family import FamilyResults
from tailmean._results.fold import FoldResults

MAX_CHARTS = 12
"""Per kind of chart. Tables list every domain."""


@dataclass(frozen=True)
class Case:
    """One unseen domain of one fold. Without a target, validation images stand in for it."""

    fold: FamilyResults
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
        """The accuracy of each of the method's predictors."""
        fold = self.fold
        return [fold.accuracy(p, part or self.part, self.target) for p in fold.predictors(method)]

    def curve(self, members: Sequence[Outcome], track: str) -> Floats:
        """[checkpoint] unseen accuracy of these members' ensemble."""
        rows = members[0].rows["curve"]
        keep = self.fold.scored(rows, self.target)
        logits = sum(m.tracks[track].unseen_curve[:, keep].astype(np.float32) for m in members)
        return (np.argmax(logits, -1) == self.fold.labels[rows[keep]]).sum(-1) / max(keep.sum(), 1)


def make_cases(folds: Sequence[FoldResults], protocol: str) -> list[Case]:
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


def by_family(cases: Sequence[Case]) -> list[Case]:
    """For the analyses of trajectories, which are each family's own."""
    result = []
    for case in cases:
        families = case.fold.families if isinstance(case.fold, FoldResults) else {}
        own = [Case(f, case.target, f"{case.name}, {n}") for n, f in families.items() if f.varied]
        if own:
            result += own
        elif case.fold.varied:
            result.append(case)
    return result
