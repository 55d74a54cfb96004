"""The job that averages the members' weights into one network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from tailmean._core.errors import InputError
from tailmean._core.job import Fold
from tailmean._core.recipe import Recipe
from tailmean._core.tensors import prefixed
from tailmean._jobs.job import Job
from tailmean._jobs.member import averages_of, member_jobs
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch
from tailmean._store.job import JobFolder
from tailmean._training import soup
from tailmean._training.inference import refreshed, run_over


@dataclass(frozen=True, kw_only=True)
class Soup(Job):
    kind: str = "soup"

    @classmethod
    def for_members(cls, fold: Fold, recipe: Recipe, objective: str) -> Self:
        if reason := why_no_soup(recipe):
            raise InputError(reason)
        return cls(
            fold=fold,
            objective=objective,
            index=recipe.lead.ensembling.members,
            variant="-".join([recipe.combining.soup, *recipe.combining.variant]),
            recipe=recipe,
            family=recipe.lead,
        )

    def waits_for(self) -> list[Job]:
        return member_jobs(self.fold, self.recipe, self.family, self.objective)

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        features, data = self.features(workspace), self.data(workspace)
        members, rows = averages_of(self.waits_for(), workspace), data.split.validation
        batches = features.batches(data, data.split.training, self.family.sampling, self.hyper)

        def network(weights: Mapping[str, Tensor]) -> Branch:
            net = features.backbone.branch(len(data.classes), 0, workspace.device)
            net.load_state_dict(weights)
            return refreshed(net, batches) if self.family.training.batchnorm == "refresh" else net

        def validate(weights: Mapping[str, Tensor]) -> float:
            (logits,) = run_over([for_inference(network(weights))], features.plain, rows)
            known = data.labels[rows], data.domains[rows]
            return workspace.task.selection_score(logits.numpy(), *known)

        if self.recipe.combining.soup == "greedy":
            members = [members[i] for i in soup.greedy(members, validate)]
        net = network(soup.uniform(members))
        weights = prefixed("sma", net.state_dict())
        self._finish(workspace, folder, {"sma": for_inference(net)}, weights)


def why_no_soup(recipe: Recipe) -> str | None:
    need = "A soup needs members that start from the same weights, but "
    trials = recipe.splitting.trials
    if not recipe.lead.encoder.pretrained:
        return need + "these start from different random ones. Distil them instead."
    if not recipe.lead.probing.probe:
        fix = "--set probe=true --set trials=1" if trials > 1 else "--set probe=true"
        return need + f"each of these has its own random head. Train with {fix}."
    if trials > 1:
        return need + "each split has its own probe. Train with --set trials=1."
    return None
