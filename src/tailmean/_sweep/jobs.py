"""Run one job to its end, from wherever it stopped. The same function serves every executor."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailmean._core.errors import TailmeanError
from tailmean._core.job import Job, hyperparameters
from tailmean._core.logits import PARTS
from tailmean._core.manifest import Rows
from tailmean._data.batches import Batch, Batches, Sampler
from tailmean._data.cache import to_device
from tailmean._data.split import fold_labels, sample
from tailmean._deploy import soup
from tailmean._nets.classical import KINDS
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch, parameter_count
from tailmean._nets.small_cnn import widened
from tailmean._scoring.calibration import fit_temperature
from tailmean._scoring.metrics import domain_mean_accuracy
from tailmean._store.atomic import prefixed, under
from tailmean._sweep.plan import member_jobs, recipe_of
from tailmean._sweep.workspace import Workspace
from tailmean._training.inference import run_over, with_fresh_statistics
from tailmean._training.loop import Trajectory
from tailmean._training.objectives import Distil, make_objective
from tailmean._training.probe import fit_probe
from tailmean._training.tracks import REFRESH_BATCHES, Diverged, Tracks

_PROBE_ROWS = 20_000


def run_job(
    workspace: Workspace, job: Job, on_step: Callable[[int], None] = lambda _: None
) -> None:
    folder, device = workspace.run.job(job), workspace.device
    with folder.lock(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        if folder.finished:
            return
        try:
            task = _Task(workspace, job, on_step)
            {"probe": task.probe, "ent": task.classical, "soup": task.soup}.get(
                job.kind, task.train
            )()
        except Diverged as error:
            folder.commit({"status": "diverged", "reason": str(error)})
        except torch.OutOfMemoryError as error:
            raise TailmeanError(
                f"{device} ran out of memory in {job.label}. Close what else uses it and repeat "
                "the command, which resumes. Or start a new run with a smaller --batch-size or "
                "--image-size, or with --preset default."
            ) from error


class _Task:
    def __init__(self, workspace: Workspace, job: Job, on_step: Callable[[int], None]) -> None:
        self.workspace, self.job, self.on_step = workspace, job, on_step
        self.folder, self.manifest = workspace.run.job(job), workspace.manifest
        self.recipe = recipe_of(job.kind, workspace.recipe)
        self.backbone = workspace.backbone(job.kind)
        self.plain = self.backbone.views[0]
        self.hyper = hyperparameters(self.recipe, job)
        self.split = workspace.split(
            job.fold, job.index if job.kind == "probe" else self.hyper.trial
        )
        self.started = time.monotonic() - self.folder.state().get("seconds", 0)

        classes, labels = fold_labels(self.manifest, job.fold)
        self.classes = len(classes)
        labels[self.split.unseen] = -1  # No job sees an unseen image's label.
        self.labels = labels
        self.rows: dict[str, Rows] = {
            "training": sample(self.manifest, self.split.training, self.recipe.curve_images),
            "validation": self.split.validation,
            "unseen": self.split.unseen,
            "curve": sample(self.manifest, self.split.unseen, self.recipe.curve_images),
        }
        for cache, rows in workspace.needed(job.kind, [job.fold]):
            cache.fill(rows)
        self.plain.hold(np.arange(len(self.manifest)))

    def train(self) -> None:
        """A member, the huge CNN or a student. With `retrain`, a second trajectory follows."""
        state = self.folder.state()
        resume = self.folder.tensors("resume") if state["status"] == "running" else {}
        first, chosen = under("first", resume), state.get("chosen")
        if chosen is None:
            tracks = self._trajectory(self.split.training, None, {}, under("now", resume)).tracks
            first, resume = tracks.logits(), {}
            chosen = tracks.selected
        if self.recipe.retrain:
            everything = np.union1d(self.split.training, self.split.validation)
            tracks = self._trajectory(everything, chosen, first, under("now", resume)).tracks
            first |= tracks.logits()  # The validation logits stay those from before.
        # A benchmark keeps the averages alone, for soups and students.
        kept = ("sma", "online") if self.workspace.run.protocol == "train" else ("sma",)
        weights = {k: v for name in kept for k, v in prefixed(name, tracks.weights(name)).items()}
        self._finish(chosen, first, weights, [for_inference(self._network(probed=False))])

    def _trajectory(
        self,
        rows: Rows,
        chosen: Mapping[str, int] | None,
        first: Mapping[str, Tensor],
        resume: Mapping[str, Tensor],
    ) -> Trajectory:
        net, batches, recipe = self._network(probed=True), self._batches(rows), self.recipe
        if self.job.kind == "distilled":
            objective: Any = Distil(recipe, self._teacher(rows))
        else:
            domains = batches.sampler.domain_count
            objective = make_objective(self.job.objective, recipe, net, self.plain.example, domains)
        tracks = Tracks(net, recipe, batches, self.rows, self.manifest.domains, chosen)
        trajectory = Trajectory(net, objective, batches, tracks, recipe, self.hyper)
        if resume:
            trajectory.load_state_dict(resume)
        before = recipe.steps if chosen else 0
        last = max(chosen.values()) if chosen else recipe.steps
        for step in trajectory.run(last, lambda step: self.on_step(before + step)):
            self.folder.commit(
                {
                    "status": "running",
                    "step": before + step,
                    "chosen": chosen,
                    "seconds": self._seconds(),
                },
                resume=prefixed("now", trajectory.state_dict()) | prefixed("first", first),
            )
        return trajectory

    def _network(self, *, probed: bool) -> Branch:
        architecture = self.backbone.architecture
        if self.job.kind == "hcnn":
            architecture = widened(architecture, self.classes, self.job.index)
        net = self.backbone.branch(self.classes, self.hyper.seed, architecture)
        if probed and self.recipe.probe:
            if self.job.kind == "distilled" and self.workspace.recipe.student:
                head, _ = self._fit_probe()
            else:
                job = Job(fold=self.job.fold, kind="probe", index=self.hyper.trial)
                head = self.workspace.run.job(job).tensors("head")
            net.head.load_state_dict(head)
        return net

    def _batches(self, rows: Rows) -> Batches:
        return Batches(
            sampler=Sampler(rows, self.labels, self.manifest.domains, self.recipe),
            labels=self.labels,
            views=self.backbone.views_for(self.hyper.augment),
            augment=self.backbone.augmentation(self.hyper.augment),
            seed=self.hyper.seed,
            device=self.workspace.device,
        )

    def probe(self) -> None:
        head, penalty = self._fit_probe()
        self.folder.commit(
            {"status": "done", "penalty": penalty, "seconds": self._seconds()}, head=head
        )

    def _fit_probe(self) -> tuple[dict[str, Tensor], float]:
        rows = sample(self.manifest, self.split.training, _PROBE_ROWS // len(self.job.fold.sources))
        (features,) = run_over(
            [for_inference(self._network(probed=False)).features], self.plain, rows
        )
        weight, bias, penalty = fit_probe(
            features, self.labels[rows], self.manifest.domains[rows], self.classes,
            self.recipe.probe_penalty,
        )  # fmt: skip
        return {"weight": weight, "bias": bias}, penalty

    def _members(self) -> list[dict[str, Tensor]]:
        """The chosen averages of those members that did not diverge."""
        jobs = member_jobs(self.job.fold, self.workspace.recipe, self.job.objective)
        folders = [self.workspace.run.job(job) for job in jobs]
        if not all(folder.finished for folder in folders):
            raise TailmeanError("Its members are not all trained.")
        members = [
            under("sma", f.tensors("weights")) for f in folders if f.state()["status"] == "done"
        ]
        if not members:
            raise Diverged("all of its members diverged")
        return members

    def _teacher(self, rows: Rows) -> Callable[[Batch], Tensor]:
        source, teachers = self.workspace.backbone("member"), []
        for weights in self._members():
            teacher = source.branch(self.classes, 0)
            teacher.load_state_dict(weights)
            teachers.append(for_inference(teacher))

        def ensemble(inputs: Tensor) -> Tensor:
            return torch.stack([teacher(inputs) for teacher in teachers]).mean(0)

        if source is self.backbone:  # Teacher and student can look at the same augmented input.
            return lambda batch: ensemble(batch.inputs)
        source.views[0].fill(rows)
        (logits,) = run_over([ensemble], source.views[0], rows)
        return lambda batch: to_device(
            logits[np.searchsorted(rows, batch.rows)], self.workspace.device
        )

    def soup(self) -> None:
        members, validation = self._members(), self.split.validation

        def network(weights: Mapping[str, Tensor]) -> Branch:
            net = self._network(probed=False)
            net.load_state_dict(weights)
            if self.recipe.batchnorm != "refresh":
                return net
            batches = self._batches(self.split.training)
            return with_fresh_statistics(
                net, (batches.at(i + 1).inputs for i in range(REFRESH_BATCHES))
            )

        def validate(weights: Mapping[str, Tensor]) -> float:
            (logits,) = run_over([for_inference(network(weights))], self.plain, validation)
            domains = self.manifest.domains[validation]
            return domain_mean_accuracy(logits.numpy(), self.labels[validation], domains)

        if self.recipe.soup == "greedy":
            members = [members[i] for i in soup.greedy(members, validate)]
        net = network(soup.uniform(members))
        self._finish_fixed({"sma": for_inference(net)}, prefixed("sma", net.state_dict()))

    def classical(self) -> None:
        from tailmean._training.classical import MAX_ROWS, fit_classical

        rows = sample(self.manifest, self.split.training, MAX_ROWS // len(self.job.fold.sources))
        if len(np.unique(self.labels[rows])) < 2:
            raise Diverged("its training images are all of one class")
        (features,) = run_over([torch.nn.Identity()], self.plain, rows)
        members = fit_classical(features.numpy(), self.labels[rows], self.classes, self.hyper.seed)
        for member in members.values():
            member.to(self.workspace.device)
        # An SVM has margins and no probabilities. Validation sets their scale.
        (margins,) = run_over([members["svm"]], self.plain, self.split.validation)
        scale = fit_temperature(margins.numpy(), self.labels[self.split.validation])
        members["svm"].get_buffer("sharpness").div_(scale)
        weights = {
            k: v for name in KINDS for k, v in prefixed(name, members[name].state_dict()).items()
        }
        self._finish_fixed(members, weights)

    def _finish_fixed(
        self, nets: Mapping[str, torch.nn.Module], weights: Mapping[str, Tensor]
    ) -> None:
        """For what has no trajectory."""
        logits = {}
        for part in PARTS:
            outputs = run_over(list(nets.values()), self.plain, self.rows[part])
            logits |= {f"{name}/{part}": output for name, output in zip(nets, outputs, strict=True)}
        self._finish(dict.fromkeys(nets, 0), logits, weights, list(nets.values()))

    def _finish(
        self,
        selected: Mapping[str, int],
        logits: Mapping[str, Tensor],
        weights: Mapping[str, Tensor],
        nets: list[torch.nn.Module],
    ) -> None:
        if not all(t.isfinite().all() for k, t in logits.items() if k.endswith(PARTS)):
            raise Diverged("its outputs are not finite")
        timed, start = self.rows["training"][: self.plain.batch], time.perf_counter()
        run_over(nets, self.plain, timed)
        facts = {
            **dataclasses.asdict(self.hyper),
            "parameters": sum(map(parameter_count, nets)),
            "branch_seconds": (time.perf_counter() - start) / len(timed),
            "trunk_seconds": self.workspace.trunk_seconds(self.job.kind),
            "seconds": self._seconds(),
            "device": self.workspace.device.type,
            "threads": torch.get_num_threads(),
            "node": os.environ.get("TAILMEAN_NODE", ""),
        }
        self.folder.commit(
            {
                "status": "done",
                "selected": dict(selected),
                "steps": self.recipe.checkpoint_steps,
                "facts": facts,
            },
            logits={**logits, **prefixed("rows", self.rows)},
            weights=weights,
        )

    def _seconds(self) -> float:
        return time.monotonic() - self.started
