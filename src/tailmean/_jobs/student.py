"""The job that distils an ensemble into one network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from tailmean._core.job import Fold, derive_seed
from tailmean._core.manifest import Rows
from tailmean._core.presets import PRESETS, WHOLE_NETWORK
from tailmean._core.recipe import SMALL_CNN, Family, Recipe
from tailmean._jobs.job import Job
from tailmean._jobs.member import Member, averages_of, member_jobs
from tailmean._jobs.probe import fit_head
from tailmean._jobs.trained import Trained
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._training.inference import run_over
from tailmean._training.objective import Objective
from tailmean._training.objectives import Distil


@dataclass(frozen=True, kw_only=True)
class Student(Trained):
    kind: str = "distilled"
    teachers: Sequence[Member] = field(compare=False)

    @classmethod
    def for_members(cls, fold: Fold, recipe: Recipe, objective: str) -> Self:
        wanted = recipe.wanted
        return cls(
            fold=fold,
            objective=objective,
            index=recipe.ensembling.members,
            variant=f"{derive_seed(wanted.student, wanted.student_steps):x}",
            recipe=_recipe_of_student(recipe),
            teachers=member_jobs(fold, recipe, objective),
        )

    def needs(self) -> list[Family]:
        return list(dict.fromkeys(job.recipe.family for job in (self, *self.teachers)))

    def waits_for(self) -> Sequence[Job]:
        return self.teachers

    def check(self, workspace: Workspace) -> None:
        """The objective that names it is its teachers'."""

    def _head(self, workspace: Workspace) -> Mapping[str, Tensor]:
        if self.recipe.family == self.teachers[0].recipe.family:
            return super()._head(workspace)
        features, data = self.features(workspace), self.data(workspace)
        return fit_head(features, data, self.recipe.probing, self.recipe.sampling)[0]

    def _loss(self, workspace: Workspace, rows: Rows) -> Objective:
        first, nets = self.teachers[0], []
        for weights in averages_of(self.teachers, workspace.run):
            net = first.network(workspace)
            net.load_state_dict(weights)
            nets.append(for_inference(net))
        if len(self.needs()) == 1:  # Teachers and student can look at the same augmented input.
            return Distil(nets)
        logits = torch.zeros(len(workspace.manifest), len(self.data(workspace).classes))
        logits[rows] = torch.stack(run_over(nets, first.features(workspace).plain, rows)).mean(0)
        return Distil(logits)


def _recipe_of_student(members: Recipe) -> Recipe:
    recipe, backbone = members, members.wanted.student
    if backbone:
        if (backbone != SMALL_CNN) != members.family.pretrained:
            preset = PRESETS[SMALL_CNN] if backbone == SMALL_CNN else {}
            kept = {key: members.flat()[key] for key in ("seed", "flip", "colour")}
            recipe = Recipe.of(**preset, **kept)
        # Only DINOv2's features hold up in other domains while they are frozen.
        whole = {} if "dinov2" in backbone.lower() else WHOLE_NETWORK
        role = f"student-{derive_seed(backbone):x}"
        recipe = recipe.but(backbone=backbone, architecture="", role=role, **whole)
    # It must validate on the images that its teachers did not train on.
    split = {
        key: getattr(members.splitting, key) for key in ("split", "validation_share", "trials")
    }
    return recipe.but(
        steps=members.wanted.student_steps or recipe.training.steps, methods=(), combiner="eoa",
        retrain=False, ablate_start=(), ablate_every=(), snapshots=0, **split,
    )  # fmt: skip
