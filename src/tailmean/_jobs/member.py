"""The job that trains one member of an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from tailmean._core.job import FirstLook, Fold, Hyperparameters
from tailmean._core.recipe import Family, Recipe
from tailmean._core.tensors import under
from tailmean._jobs.head_from_names import HeadFromNames
from tailmean._jobs.job import Job
from tailmean._jobs.probe_alone import ProbeAlone
from tailmean._jobs.trained import Trained
from tailmean._jobs.workspace import Workspace
from tailmean._scoring.lagging import lagging_members
from tailmean._training.tracks import Diverged


@dataclass(frozen=True, kw_only=True)
class Member(Trained):
    kind: str = "member"
    is_a_member: ClassVar[bool] = True

    @property
    def title(self) -> str:
        return f"member {self.index + 1}"

    @property
    def hyper(self) -> Hyperparameters:
        return self._draw(self.index)


def member_jobs(fold: Fold, recipe: Recipe, family: Family, objective: str) -> list[Job]:
    if isinstance(fold, FirstLook):
        return [ProbeAlone(fold=fold, recipe=recipe, family=family)]
    if family.probing.from_names:
        trials = range(recipe.splitting.trials)
        return [HeadFromNames(fold=fold, index=i, recipe=recipe, family=family) for i in trials]
    return [
        Member(fold=fold, objective=objective, index=i, recipe=recipe, family=family)
        for i in range(family.ensembling.members)
    ]


def averages_of(members: Sequence[Job], workspace: Workspace) -> list[dict[str, Tensor]]:
    """The chosen weights of those that `eoa` combines: none that diverged or lags."""
    folders = [f for f in map(workspace.run.job, members) if f.state()["status"] == "done"]
    if not folders:
        raise Diverged("all of its members diverged")
    if members[0].recipe.combining.guard_combiners:
        data = members[0].data(workspace)
        outcomes = [folder.outcome() for folder in folders]
        behind = lagging_members(workspace.task, outcomes, data.labels, data.domains)
        folders = [folder for folder, lags in zip(folders, behind, strict=True) if not lags]
    return [under("sma", folder.tensors("weights")) for folder in folders]
