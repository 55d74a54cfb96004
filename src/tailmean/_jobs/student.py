"""The job that distils an ensemble into one network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn

from tailmean._core.job import Fold, derive_seed
from tailmean._core.manifest import Rows
from tailmean._core.recipe import SMALL_CNN, Family, Recipe
from tailmean._core.settings import resolve
from tailmean._jobs.auditions import Audition
from tailmean._jobs.evidence import rehearsals_of, weigh
from tailmean._jobs.invariances import Invariances
from tailmean._jobs.job import Job
from tailmean._jobs.member import averages_of, member_jobs
from tailmean._jobs.probe import fit_head
from tailmean._jobs.trained import Trained
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch
from tailmean._nets.summaries import ProbedBranch
from tailmean._store.run import RunFolder
from tailmean._training.inference import run_over
from tailmean._training.objective import Objective
from tailmean._training.objectives import Distil
from tailmean._training.tracks import Diverged


@dataclass(frozen=True, kw_only=True)
class Student(Trained):
    """Its teachers are the members of all the families that earned a weight."""

    kind: str = "distilled"
    taught_by: Recipe = field(compare=False)
    """The run's whole recipe, which names its teachers' jobs."""

    @classmethod
    def for_members(cls, fold: Fold, recipe: Recipe, objective: str) -> Self:
        combining = recipe.combining
        asked = derive_seed(combining.student, combining.student_steps)
        return cls(
            fold=fold,
            objective=objective,
            index=recipe.lead.ensembling.members,
            variant="-".join([f"{asked:x}", *combining.variant]),
            recipe=recipe.without_extras(),
            family=_family_of_student(recipe),
            taught_by=recipe,
        )

    def needs(self) -> list[Family]:
        families = [self.family, *self.recipe.families]
        return list({family.backbone_key: family for family in families}.values())

    def waits_for(self) -> Sequence[Job]:
        return self._jobs_of(self.recipe.families)

    def cannot_start_without(self, run: RunFolder) -> Sequence[Job]:
        return self._jobs_of(self._audition.passed(run))

    @property
    def _audition(self) -> Audition:
        return Audition(self.fold, self.objective, self.taught_by)

    def _jobs_of(self, families: Sequence[Family]) -> list[Job]:
        jobs = [job for family in families for job in self._members(family)]
        for rehearsal in rehearsals_of(families, self.fold, self.taught_by).values():
            jobs += rehearsal
        if self.family.augmenting.test_invariances:
            jobs.append(self._invariances)
        return jobs

    def _members(self, family: Family) -> list[Job]:
        return member_jobs(self.fold, self.taught_by, family, self.objective)

    @property
    def _invariances(self) -> Job:
        """Its teachers', unless it starts from scratch and they did not."""
        lead = self.recipe.lead
        if lead.encoder.pretrained and not self.family.encoder.pretrained:
            return Invariances(
                fold=self.fold, variant="student", recipe=self.recipe, family=self.family
            )
        return Invariances(fold=self.fold, recipe=self.recipe, family=lead)

    def check(self, workspace: Workspace) -> None:
        """The objective that names it is its teachers'."""

    def network(self, workspace: Workspace) -> Branch:
        net = super().network(workspace)
        if isinstance(net, ProbedBranch):
            net.trains_with_probe = True
        return net

    def _head(self, workspace: Workspace) -> Mapping[str, Tensor]:
        if self.family.backbone_key == self.recipe.lead.backbone_key:
            return super()._head(workspace)
        features, data = self.features(workspace), self.data(workspace)
        return fit_head(features, data, self.family)[0]

    def _loss(self, workspace: Workspace, rows: Rows) -> Objective:
        if len(self.needs()) == 1:  # Teachers and student can look at the same augmented input.
            return Distil(self._teachers(workspace, self.recipe.lead))
        data = self.data(workspace)
        taught, validation = {}, {}
        for family in self._audition.passed(workspace.run):
            try:
                teachers = self._teachers(workspace, family)
            except Diverged:
                if family == self.recipe.lead:
                    raise
                continue  # The mixture goes on without this family, and so does its student.
            plain = workspace.features(family).plain
            taught[family.name] = torch.stack(run_over(teachers, plain, rows)).mean(0)
            on_validation = torch.stack(run_over(teachers, plain, data.split.validation))
            validation[family.name] = on_validation.mean(0).numpy()
        weights = weigh(workspace.run, self._audition).weights
        scales = self._audition.factors(workspace.run, weights, validation)
        logits = torch.zeros(len(workspace.manifest), len(data.classes))
        for scale, of_family in zip(scales, taught.values(), strict=True):
            logits[rows] += scale * of_family
        return Distil(logits)

    def _teachers(self, workspace: Workspace, family: Family) -> list[nn.Module]:
        classes = len(self.data(workspace).classes)
        teachers: list[nn.Module] = []
        for weights in averages_of(self._members(family), workspace):
            net = workspace.features(family).backbone.branch(classes, 0, workspace.device)
            net.load_state_dict(weights)
            teachers.append(for_inference(net))
        return teachers


def _family_of_student(recipe: Recipe) -> Family:
    family, backbone = recipe.lead, recipe.combining.student
    if backbone:
        family = _on_another_backbone(family, backbone)
    steps = recipe.combining.student_steps or family.training.steps
    return replace(family, training=replace(family.training, steps=steps))


def _on_another_backbone(family: Family, backbone: str) -> Family:
    pretrained = backbone != SMALL_CNN
    if pretrained != family.encoder.pretrained:  # Then its teachers' way of training is no guide.
        settings = {"preset": "fast" if pretrained else SMALL_CNN, "trunk_precision": "float32"}
        usual = resolve(settings).lead
        own = family.augmenting
        augmenting = replace(usual.augmenting, flip=own.flip, colour=own.colour)
        family = replace(usual, augmenting=augmenting)
    encoder = replace(family.encoder, backbone=backbone, architecture="")
    probing = family.probing
    if "dinov2" not in backbone.lower():  # Only its features hold up elsewhere while frozen.
        encoder = replace(encoder, tuned_blocks=-1, trunk_precision="float32")
        probing = replace(probing, head_lr=1.0)
    key = f"student-{derive_seed(backbone):x}"
    return replace(family, backbone_key=key, encoder=encoder, probing=probing)
