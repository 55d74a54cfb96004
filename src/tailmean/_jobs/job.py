"""What every job is: a value that names its folder, and can run itself in any process."""

import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from tailmean._core.errors import TailmeanError
from tailmean._core.hardware import borrowing, memory_advice
from tailmean._core.job import (
    FirstLook,
    Fold,
    Hyperparameters,
    JobId,
    Rehearsal,
    draw_hyperparameters,
)
from tailmean._core.logits import PARTS
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Family, Recipe
from tailmean._core.tensors import prefixed
from tailmean._dataset.split import FoldData
from tailmean._features.store import FeatureStore
from tailmean._jobs.workspace import Workspace
from tailmean._nets.build import Backbone
from tailmean._nets.network import parameter_count
from tailmean._store.job import JobFolder
from tailmean._store.run import RunFolder
from tailmean._training.inference import run_over
from tailmean._training.tracks import Diverged


@dataclass(frozen=True, kw_only=True)
class Job(JobId):
    """A subclass gives `_run`, and whatever else differs from a job that stands alone."""

    recipe: Recipe = field(compare=False)
    family: Family = field(compare=False)
    """One of the recipe's, or one of its own, as a student has."""
    follows_trajectory: ClassVar[bool] = False
    is_a_member: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "prefix", self.family.job_prefix)

    @classmethod
    def for_members(cls, fold: Fold, recipe: Recipe, objective: str) -> Self:
        """The job of a method that stands beside these members."""
        raise NotImplementedError

    def needs(self) -> list[Family]:
        """The families whose features it reads, its own first."""
        return [self.family]

    def reads(self, workspace: Workspace, family: Family) -> list[Rows]:
        """The rows that it reads of that family's first views."""
        return workspace.features(family).needed(self.data(workspace))

    def waits_for(self) -> Sequence["Job"]:
        return ()

    def cannot_start_without(self, run: RunFolder) -> Sequence["Job"]:
        """Of those that it waits for. It can do without those of a family that was dropped."""
        return self.waits_for()

    @property
    def auditions(self) -> bool:
        """Whether its family is judged by it, so that it also scores the shifted images."""
        judged = self.recipe.splitting.earn_weights and len(self.recipe.families) > 1
        is_first = self.is_a_member and self.index == 0
        return judged and is_first and not isinstance(self.fold, Rehearsal)

    @property
    def code(self) -> str | None:
        """The digest of the user's objective, if it has one."""
        own = self.recipe.own_objectives.get(self.objective)
        return own.digest if own else None

    def check(self, workspace: Workspace) -> None:
        """Refuse what cannot work, before anything is written."""

    def pretrained(self, workspace: Workspace) -> dict[str, tuple[dict[str, Any], Any]]:
        """What the run must keep so that this job needs no hub: by key, a shape and weights."""
        backbone = self.features(workspace).backbone
        return {self.family.backbone_key: (backbone.architecture.stored(), backbone.weights)}

    def obstacle(self, workspace: Workspace) -> str | None:
        """Why it is skipped: some of a fold's sources may be too few images or classes."""
        if not isinstance(self.fold, Rehearsal | FirstLook):
            return None
        return workspace.obstacle(self.fold, self.recipe.splitting)

    @property
    def steps(self) -> int:
        """How many training steps it takes, at most."""
        return 0

    @property
    def images_a_step(self) -> int:
        return self.family.sampling.images_a_step(len(self.fold.sources))

    def images_scored(self, workspace: Workspace) -> int:
        """About how many images go through a network outside its steps. It is for estimates."""
        return len(self.data(workspace).split.training)

    def images_fitted(self, workspace: Workspace) -> int:
        """Likewise, on how many it fits a probe."""
        return 0

    @property
    def hyper(self) -> Hyperparameters:
        return self._draw(None)

    def _draw(self, member: int | None) -> Hyperparameters:
        return draw_hyperparameters(self, member, self.family, self.recipe.splitting)

    def data(self, workspace: Workspace) -> FoldData:
        return workspace.data(self.fold, self.recipe.splitting, self.hyper.trial)

    def features(self, workspace: Workspace) -> FeatureStore:
        return workspace.features(self.family)

    def backbone(self, workspace: Workspace) -> Backbone:
        return self.features(workspace).backbone

    @memory_advice()
    def run(self, workspace: Workspace) -> None:
        """To its end, from wherever it stopped."""
        folder, device = workspace.run.job(self), workspace.device
        with folder.working(self.code), borrowing(device):
            if folder.finished:
                return
            if reason := self.obstacle(workspace):
                folder.commit({"status": "skipped", "reason": reason})
                return
            for other in self.cannot_start_without(workspace.run):
                if not workspace.run.job(other).finished:
                    raise TailmeanError(f"It needs {other.title}, which did not finish.")
            for family in self.needs():
                workspace.features(family).prepare(self.reads(workspace, family))
            try:
                self._run(workspace, folder)
            except Diverged as error:
                folder.commit({"status": "diverged", "reason": str(error)})

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        raise NotImplementedError

    def _shifted_logits(self, workspace: Workspace, average: nn.Module) -> dict[str, Tensor]:
        shifted, rows = self.features(workspace).shifted, self.data(workspace).scored["shifted"]
        shifted.fill(rows)
        return {"sma/shifted": run_over([average], shifted, rows)[0]}

    def _finish(
        self,
        workspace: Workspace,
        folder: JobFolder,
        nets: Mapping[str, nn.Module],
        weights: Mapping[str, Tensor],
        selected: Mapping[str, int] | None = None,
        logits: Mapping[str, Tensor] | None = None,
        **own_facts: float,
    ) -> None:
        """`nets` are timed. Without a trajectory's `logits` they are also scored, a track each."""
        features, rows = self.features(workspace), self.data(workspace).scored
        if logits is None:
            outputs = {p: run_over([*nets.values()], features.plain, rows[p]) for p in PARTS}
            logits = {f"{n}/{part}": outputs[part][i] for part in PARTS for i, n in enumerate(nets)}
            if self.auditions:
                logits = {**logits, **self._shifted_logits(workspace, nets["sma"])}
        if not all(t.isfinite().all() for k, t in logits.items() if k.endswith(PARTS)):
            raise Diverged("its outputs are not finite")
        timed = self.data(workspace).split.training[: features.plain.batch]
        start = time.perf_counter()
        run_over([*nets.values()], features.plain, timed)
        facts = {
            **dataclasses.asdict(self.hyper),
            **own_facts,
            "parameters": sum(map(parameter_count, nets.values())),
            "branch_seconds": (time.perf_counter() - start) / len(timed),
            "trunk_seconds": features.trunk_seconds,
            "seconds": folder.seconds(),
            "device": workspace.device.type,
            "threads": torch.get_num_threads(),
            "node": os.environ.get("TAILMEAN_NODE", ""),
        }
        state = {
            "status": "done",
            "selected": dict(selected or dict.fromkeys(nets, 0)),
            "steps": self.family.training.checkpoint_steps,
            "facts": facts,
        }
        folder.commit(state, logits={**logits, **prefixed("rows", rows)}, weights=weights)
