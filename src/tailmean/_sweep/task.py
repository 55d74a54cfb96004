"""One job in progress: its rows, its network and batches, and how it ends."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from tailmean._core.errors import TailmeanError
from tailmean._core.job import Job, hyperparameters
from tailmean._core.logits import PARTS
from tailmean._core.manifest import Rows
from tailmean._dataset.split import fold_labels, sample
from tailmean._features.batches import Batches, Sampler
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch, parameter_count
from tailmean._nets.small_cnn import widened
from tailmean._store.atomic import prefixed, under
from tailmean._sweep.plan import member_jobs, recipe_of
from tailmean._sweep.workspace import Workspace
from tailmean._training.inference import run_over
from tailmean._training.probe import fit_probe
from tailmean._training.tracks import Diverged

_PROBE_ROWS = 20_000


class Task:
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
            "training": sample(
                self.manifest, self.split.training, self.recipe.splitting.curve_images
            ),
            "validation": self.split.validation,
            "unseen": self.split.unseen,
            "curve": sample(self.manifest, self.split.unseen, self.recipe.splitting.curve_images),
        }
        for cache, rows in workspace.needed(job.kind, [job.fold]):
            cache.fill(rows)
            if cache is self.plain or workspace.device.type == "cuda":
                cache.hold(rows)

    def network(self, *, probed: bool) -> Branch:
        architecture = self.backbone.architecture
        if self.job.kind == "hcnn":
            architecture = widened(architecture, self.classes, self.job.index)
        net = self.backbone.branch(self.classes, self.hyper.seed, architecture)
        if probed and self.recipe.probing.probe:
            if self.job.kind == "distilled" and self.workspace.recipe.wanted.student:
                head, _ = self.fit_probe()
            else:
                job = Job(fold=self.job.fold, kind="probe", index=self.hyper.trial)
                if not self.workspace.run.job(job).finished:
                    raise TailmeanError("Its probe is not fitted.")
                head = self.workspace.run.job(job).tensors("head")
            net.head.load_state_dict(head)
        return net

    def batches(self, rows: Rows) -> Batches:
        return Batches(
            sampler=Sampler(rows, self.labels, self.manifest.domains, self.recipe.sampling),
            labels=self.labels,
            views=self.backbone.views_for(self.hyper.augment),
            augment=self.backbone.augmentation(self.hyper.augment),
            seed=self.hyper.seed,
            device=self.workspace.device,
        )

    def fit_probe(self) -> tuple[dict[str, Tensor], float]:
        rows = sample(self.manifest, self.split.training, _PROBE_ROWS // len(self.job.fold.sources))
        (features,) = run_over(
            [for_inference(self.network(probed=False)).features], self.plain, rows
        )
        weight, bias, penalty = fit_probe(
            features, self.labels[rows], self.manifest.domains[rows], self.classes,
            self.recipe.probing.probe_penalty, class_balanced=self.recipe.sampling.class_balanced,
        )  # fmt: skip
        return {"weight": weight, "bias": bias}, penalty

    def members(self) -> list[dict[str, Tensor]]:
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

    def finish(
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
            "seconds": self.seconds(),
            "device": self.workspace.device.type,
            "threads": torch.get_num_threads(),
            "node": os.environ.get("TAILMEAN_NODE", ""),
        }
        self.folder.commit(
            {
                "status": "done",
                "selected": dict(selected),
                "steps": self.recipe.training.checkpoint_steps,
                "facts": facts,
            },
            logits={**logits, **prefixed("rows", self.rows)},
            weights=weights,
        )

    def seconds(self) -> float:
        return time.monotonic() - self.started
