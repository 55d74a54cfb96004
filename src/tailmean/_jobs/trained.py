"""What the jobs that follow a trajectory share: its checkpoints, and retraining."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from tailmean._core.errors import InputError
from tailmean._core.job import InnerFold
from tailmean._core.manifest import Rows
from tailmean._core.tensors import prefixed, under
from tailmean._jobs.invariances import Invariances
from tailmean._jobs.job import Job, OnStep
from tailmean._jobs.probe import Probe
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch, keep_colour
from tailmean._store.job import JobFolder
from tailmean._store.run import RunFolder
from tailmean._training.loop import Trajectory
from tailmean._training.objective import Objective
from tailmean._training.objectives import OBJECTIVES
from tailmean._training.tracks import Tracks, averagers


@dataclass(frozen=True, kw_only=True)
class Trained(Job):
    follows_trajectory: ClassVar[bool] = True

    def waits_for(self) -> Sequence[Job]:
        tested = self.recipe.family.augmenting.test_invariances
        return [self._probe] * self.recipe.probing.probe + [self._invariances] * tested

    @property
    def _invariances(self) -> Job:
        return Invariances(fold=self.fold, recipe=self.recipe)

    def refuted(self, run: RunFolder) -> list[str]:
        """The invariances that its sources do not have."""
        return run.job(self._invariances).state().get("refuted", [])

    @property
    def _probe(self) -> Job:
        return Probe(fold=self.fold, index=self.hyper.trial, recipe=self.recipe)

    def _head(self, workspace: Workspace) -> Mapping[str, Tensor]:
        return workspace.run.job(self._probe).tensors("head")

    @property
    def _loss_class(self) -> type[Objective]:
        own = self.recipe.losses.own.get(self.objective)
        if not own and self.objective not in OBJECTIVES:
            raise InputError(
                f"{self.label} needs the code of {self.objective}. Repeat the run's train command."
            )
        return own.kind if own else OBJECTIVES[self.objective]

    def _loss(self, workspace: Workspace, rows: Rows) -> Objective:
        return self._loss_class()

    def check(self, workspace: Workspace) -> None:
        if workspace.run.job(self).finished:
            return
        loss, name = self._loss_class, self.objective
        if loss.compares_domains and len(self.fold.sources) < 2:
            raise InputError(
                f"The objective {name} compares source domains, and there is only one "
                f"({self.fold.sources[0]}). Use erm or miro, or add a domain."
            )
        if loss._needs_two_images and self.recipe.sampling.batch_size < 2:
            raise InputError(f"The objective {name} needs a --batch-size of 2 or more.")
        if loss._needs_pretrained and not self.recipe.family.pretrained:
            raise InputError(
                f"{name} holds tuned blocks near pretrained ones. Use --preset default or full."
            )
        if loss._needs_features and not self.backbone(workspace).tunes_features:
            raise InputError(
                f"{name} acts on features, and only heads are trained here. Use --preset full, or "
                "tuned blocks of a ViT or a ResNet."
            )

    def network(self, workspace: Workspace) -> Branch:
        classes = len(self.data(workspace).classes)
        return self.backbone(workspace).branch(classes, self.hyper.seed, workspace.device)

    def _run(self, workspace: Workspace, folder: JobFolder, on_step: OnStep) -> None:
        state, split, steps = folder.state(), self.data(workspace).split, self.recipe.training.steps
        resume = folder.tensors("resume") if state["status"] == "running" else {}
        logits, chosen = under("first", resume), state.get("chosen")

        def follow(rows: Rows) -> Tracks:
            trajectory, before = self._trajectory(workspace, rows, chosen), steps if chosen else 0
            if resume:
                trajectory.load_state_dict(under("now", resume))
            last = max(chosen.values()) if chosen else steps
            for step in trajectory.run(last, lambda step: on_step(before + step)):
                now = {"step": before + step, "chosen": chosen, "seconds": folder.seconds()}
                tensors = prefixed("now", trajectory.state_dict()) | prefixed("first", logits)
                folder.commit({"status": "running", **now}, resume=tensors)
            return trajectory.tracks

        if chosen is None:
            tracks = follow(split.training)
            logits, resume, chosen = tracks.logits(), {}, tracks.selected
        if self.recipe.training.retrain:
            tracks = follow(np.union1d(split.training, split.validation))
            logits |= tracks.logits()  # The validation logits stay those from before.
        # A benchmark keeps the averages alone, for soups and students.
        kept: tuple[str, ...] = ("sma", "online") if workspace.run.protocol == "train" else ("sma",)
        kept = () if isinstance(self.fold, InnerFold) else kept
        weights = {k: v for name in kept for k, v in prefixed(name, tracks.weights(name)).items()}
        nets = {"sma": for_inference(self.network(workspace))}
        self._finish(workspace, folder, nets, weights, chosen, logits)

    def _trajectory(
        self, workspace: Workspace, rows: Rows, chosen: Mapping[str, int] | None
    ) -> Trajectory:
        features, data, recipe = self.features(workspace), self.data(workspace), self.recipe
        net, steps = self.network(workspace), recipe.training.steps
        if recipe.probing.probe:
            net.head.load_state_dict(self._head(workspace))
        refuted = self.refuted(workspace.run)
        if "colour" in refuted or not recipe.family.augmenting.colour:
            keep_colour(net)
        batches = features.batches(data, rows, recipe.sampling, self.hyper, refuted)
        objective = self._loss(workspace, rows)._begin(
            recipe.losses, steps, net, features.plain.example, batches.sampler.domain_count
        )
        snapshots = np.linspace(min(recipe.t0 + 1, steps), steps, recipe.averaging.snapshots)
        tracks = Tracks(
            net, averagers(net, recipe.averaging, recipe.t0, recipe.wanted), batches, data,
            refresh=recipe.training.batchnorm == "refresh", snapshot_steps=snapshots.astype(int),
            chosen=chosen,
        )  # fmt: skip
        return Trajectory(
            net, objective, batches, tracks, recipe.training, recipe.probing, self.hyper
        )
