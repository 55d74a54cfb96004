"""The job that trains one CNN as large as all members together."""

from dataclasses import dataclass
from typing import Self

from tailmean._core.errors import InputError
from tailmean._core.job import Fold
from tailmean._core.recipe import Recipe
from tailmean._jobs.trained import Trained
from tailmean._jobs.workspace import Workspace
from tailmean._nets.build import Backbone
from tailmean._nets.encoders.small_cnn import widened


@dataclass(frozen=True, kw_only=True)
class HugeCnn(Trained):
    kind: str = "hcnn"

    @classmethod
    def for_members(cls, fold: Fold, recipe: Recipe, objective: str) -> Self:
        if recipe.lead.encoder.pretrained:
            raise InputError(
                "hcnn is a widened small CNN. Use --preset small-cnn, or leave hcnn out."
            )
        members = recipe.lead.ensembling.members
        return cls(fold=fold, objective=objective, index=members, recipe=recipe, family=recipe.lead)

    def backbone(self, workspace: Workspace) -> Backbone:
        member, classes = super().backbone(workspace), self.data(workspace).classes
        return Backbone(widened(member.architecture, len(classes), self.index), {})
