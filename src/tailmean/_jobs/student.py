"""The job that distils an ensemble into one network."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from tailmean._core.job import Fold, derive_seed
from tailmean._core.manifest import Rows
from tailmean._core.presets import PRESETS, WHOLE_NETWORK
from tailmean._core.recipe import SMALL_CNN, Family, Recipe
from tailmean._jobs.evidence import evidence_jobs, weigh
from tailmean._jobs.invariances import Invariances
from tailmean._jobs.job import Job
from tailmean._jobs.member import averages_of, member_jobs
from tailmean._jobs.probe import fit_head
from tailmean._jobs.trained import Trained
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._scoring.mixing import factors
from tailmean._training.inference import run_over
from tailmean._training.objective import Objective
from tailmean._training.objectives import Distil
from tailmean._training.tracks import Diverged


@dataclass(frozen=True, kw_only=True)
class Student(Trained):
    kind: str = "distilled"
    taught_by: Recipe = field(compare=False)

    @classmethod
    def for_members(cls, fold: Fold, recipe: Recipe, objective: str) -> Self:
        wanted = recipe.wanted
        asked = derive_seed(wanted.student, wanted.student_steps)
        return cls(
            fold=fold,
            objective=objective,
            index=recipe.ensembling.members,
            variant=f"{asked:x}" + "-guarded" * wanted.guard_combiners,
            recipe=_recipe_of_student(recipe),
            taught_by=recipe,
        )

    def needs(self) -> list[Family]:
        return list(dict.fromkeys(r.family for r in (self.recipe, *self.taught_by.per_family())))

    def waits_for(self) -> Sequence[Job]:
        teachers = [member_jobs(self.fold, r, self.objective) for r in self.taught_by.per_family()]
        trials = evidence_jobs(self.fold, self.taught_by).values()
        tests = [self._invariances] * self.recipe.family.augmenting.test_invariances
        return [job for jobs in (*teachers, *trials, tests) for job in jobs]

    @property
    def _invariances(self) -> Job:
        """Its teachers', unless it starts from scratch and they did not."""
        if self.taught_by.family.pretrained and not self.recipe.family.pretrained:
            return Invariances(fold=self.fold, variant="student", recipe=self.recipe)
        return Invariances(fold=self.fold, recipe=self.taught_by)

    def check(self, workspace: Workspace) -> None:
        """The objective that names it is its teachers'."""

    def _head(self, workspace: Workspace) -> Mapping[str, Tensor]:
        if self.recipe.family == self.taught_by.family:
            return super()._head(workspace)
        features, data = self.features(workspace), self.data(workspace)
        return fit_head(features, data, self.recipe.probing, self.recipe.sampling)[0]

    def _loss(self, workspace: Workspace, rows: Rows) -> Objective:
        if len(self.needs()) == 1:  # Teachers and student can look at the same augmented input.
            return Distil(self._teachers(workspace, self.taught_by))
        data, taught, validation = self.data(workspace), {}, []
        for recipe in self.taught_by.per_family():
            with suppress(*[Diverged] * bool(recipe.family.beside)):
                nets, plain = (
                    self._teachers(workspace, recipe),
                    workspace.features(recipe.family).plain,
                )
                taught[recipe.family.name] = torch.stack(run_over(nets, plain, rows)).mean(0)
                validation += [torch.stack(run_over(nets, plain, data.split.validation)).mean(0)]
        weights = weigh(workspace.run, self.fold, self.taught_by).weights
        each = factors([weights[name] for name in taught], [v.numpy() for v in validation])
        logits = torch.zeros(len(workspace.manifest), len(data.classes))
        for factor, family in zip(each, taught.values(), strict=True):
            logits[rows] += factor * family
        return Distil(logits)

    def _teachers(self, workspace: Workspace, recipe: Recipe) -> list[nn.Module]:
        classes, nets = len(self.data(workspace).classes), []
        for weights in averages_of(member_jobs(self.fold, recipe, self.objective), workspace):
            net = workspace.features(recipe.family).backbone.branch(classes, 0, workspace.device)
            net.load_state_dict(weights)
            nets.append(for_inference(net))
        return [*nets]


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
        families=(), retrain=False, ablate_start=(), ablate_every=(), snapshots=0, **split,
    )  # fmt: skip
