"""What the jobs that follow a trajectory share: its checkpoints, and retraining."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from tailmean._core.errors import InputError
from tailmean._core.hardware import seed_torch
from tailmean._core.job import Rehearsal
from tailmean._core.manifest import Rows
from tailmean._core.tensors import prefixed, under
from tailmean._jobs.board import Board
from tailmean._jobs.invariances import Invariances
from tailmean._jobs.job import Job
from tailmean._jobs.probe import Probe
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch, keep_colour
from tailmean._nets.patches import PatchBranch
from tailmean._store.job import JobFolder
from tailmean._store.run import RunFolder
from tailmean._training.averagers import averagers
from tailmean._training.loop import Trajectory
from tailmean._training.objective import Objective
from tailmean._training.objectives import OBJECTIVES
from tailmean._training.own import arguments_of
from tailmean._training.patches import PatchTrainer
from tailmean._training.tracks import Tracks


@dataclass(frozen=True, kw_only=True)
class Trained(Job):
    follows_trajectory: ClassVar[bool] = True

    def waits_for(self) -> Sequence[Job]:
        jobs = []
        if self.family.probing.probe:
            jobs.append(self._probe)
        if self.family.augmenting.test_invariances:
            jobs.append(self._invariances)
        return jobs

    @property
    def steps(self) -> int:
        steps = self.family.training.steps
        return 2 * steps if self.recipe.splitting.retrain else steps

    def images_scored(self, workspace: Workspace) -> int:
        sizes = {part: len(rows) for part, rows in self.data(workspace).scored.items()}
        checkpoints = len(self.family.training.checkpoint_steps)
        checked = checkpoints * (sizes["validation"] + sizes["curve"])
        tracks = len(averagers(nn.Identity(), self.family, self.recipe))
        if not isinstance(self.fold, Rehearsal):
            tracks += 1
        return tracks * (checked + sizes["training"] + sizes["unseen"] - sizes["curve"])

    @property
    def _invariances(self) -> Job:
        return Invariances(fold=self.fold, recipe=self.recipe, family=self.family)

    def refuted(self, run: RunFolder) -> list[str]:
        """The invariances that its sources do not have."""
        return run.job(self._invariances).state().get("refuted", [])

    @property
    def _probe(self) -> Job:
        return Probe(fold=self.fold, index=self.hyper.trial, recipe=self.recipe, family=self.family)

    def _head(self, workspace: Workspace) -> Mapping[str, Tensor]:
        return workspace.run.job(self._probe).tensors("head")

    @property
    def _loss_class(self) -> type[Objective]:
        own = self.recipe.own_objectives.get(self.objective)
        if not own and self.objective not in OBJECTIVES:
            raise InputError(
                f"{self.label} needs the code of {self.objective}. Repeat the run's train command."
            )
        return own.kind if own else OBJECTIVES[self.objective]

    def _loss(self, workspace: Workspace, rows: Rows) -> Objective:
        arguments = self.recipe.losses.arguments
        if own := self.recipe.own_objectives.get(self.objective):
            return own.make(arguments)
        return self._loss_class(**arguments_of(self._loss_class, arguments))

    def check(self, workspace: Workspace) -> None:
        if workspace.run.job(self).finished:
            return
        loss, name = self._loss_class, self.objective
        if loss.compares_domains and len(self.fold.sources) < 2:
            raise InputError(
                f"The objective {name} compares source domains, and there is only one "
                f"({self.fold.sources[0]}). Use erm or miro, or add a domain."
            )
        if loss._needs_two_images and self.family.sampling.batch_size < 2:
            raise InputError(f"The objective {name} needs a --batch-size of 2 or more.")
        if loss._needs_pretrained and not self.family.encoder.pretrained:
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

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        state, split = folder.state(), self.data(workspace).split
        steps = self.family.training.steps
        resume = folder.tensors("resume") if state["status"] == "running" else {}
        logits = under("first", resume)
        chosen = state.get("chosen")  # Each track's step, once the first training has ended.

        def follow(rows: Rows) -> Trajectory:
            trajectory = self._trajectory(workspace, rows, chosen)
            if resume:
                trajectory.load_state_dict(under("now", resume))
            before = steps if chosen else 0
            last = max(chosen.values()) if chosen else steps
            with Board(workspace.run.board(self, again=bool(chosen)), trajectory) as board:

                def on_step(step: int) -> None:
                    folder.note_step(before + step)
                    board.now_and_then()

                for step in trajectory.run(last, on_step):
                    now = {"step": before + step, "chosen": chosen, "seconds": folder.seconds()}
                    tensors = prefixed("now", trajectory.state_dict()) | prefixed("first", logits)
                    board.checkpoint()
                    folder.commit({"status": "running", **now}, resume=tensors)
            return trajectory

        if chosen is None:
            trajectory = follow(split.training)
            tracks = trajectory.tracks
            logits, chosen = tracks.logits() | {"loss": trajectory.loss_curve()}, tracks.selected
            del trajectory  # Its optimizer is twice as large as the network.
            if self.auditions:  # Before any retraining, which sees the validation images.
                average = self.network(workspace)
                average.load_state_dict(tracks.weights("sma"))
                logits |= self._shifted_logits(workspace, for_inference(average))
            resume = {}
        if self.recipe.splitting.retrain:
            tracks = follow(np.union1d(split.training, split.validation)).tracks
            logits |= tracks.logits()  # The validation logits stay those from before.
        weights: dict[str, Tensor] = {}
        for name in self._tracks_to_keep(workspace.run):
            weights |= prefixed(name, tracks.weights(name))
        nets = {"sma": for_inference(self.network(workspace))}
        self._finish(workspace, folder, nets, weights, chosen, logits)

    def _tracks_to_keep(self, run: RunFolder) -> tuple[str, ...]:
        """Those whose weights are needed later. A benchmark's are, for soups and students."""
        if isinstance(self.fold, Rehearsal):
            return ()
        return ("sma", "online") if run.protocol == "train" else ("sma",)

    def _trajectory(
        self, workspace: Workspace, rows: Rows, chosen: Mapping[str, int] | None
    ) -> Trajectory:
        features, data = self.features(workspace), self.data(workspace)
        family, training = self.family, self.family.training
        net = self.network(workspace)
        if family.probing.probe:
            net.load_head(self._head(workspace))
        refuted = self.refuted(workspace.run)
        if "colour" in refuted or not family.augmenting.colour:
            keep_colour(net)
        batches = features.batches(data, rows, family.sampling, self.hyper, refuted)
        seed_torch(self.hyper.seed, workspace.device)  # An objective may draw its own weights.
        objective = self._loss(workspace, rows)._begin(
            workspace.task, training, net, features.plain.example, batches.sampler.domain_count
        )
        first_snapshot = min(family.t0 + 1, training.steps)
        snapshots = np.linspace(first_snapshot, training.steps, self.recipe.watching.snapshots)
        tracks = Tracks(
            workspace.task,
            net,
            averagers(net, family, self.recipe),
            batches,
            data,
            refresh=training.batchnorm == "refresh",
            snapshot_steps=snapshots.astype(int),
            chosen=chosen,
            online=not isinstance(self.fold, Rehearsal),
        )
        patches = None
        if isinstance(net, PatchBranch):
            patches = PatchTrainer(workspace.task, net, batches, training)
        return Trajectory(
            net, objective, batches, tracks, training, family.probing, self.hyper, patches
        )
