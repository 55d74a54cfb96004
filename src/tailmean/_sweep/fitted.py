"""The jobs without a trajectory: probes, soups and the classical members."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from tailmean._core.logits import PARTS
from tailmean._dataset.split import sample
from tailmean._model import soup
from tailmean._nets.classical import KINDS
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch
from tailmean._scoring.calibration import fit_temperature
from tailmean._scoring.metrics import domain_mean_accuracy
from tailmean._store.atomic import prefixed
from tailmean._sweep.task import Task
from tailmean._training.inference import run_over, with_fresh_statistics
from tailmean._training.tracks import REFRESH_BATCHES, Diverged


def probe(task: Task) -> None:
    head, penalty = task.fit_probe()
    task.folder.commit({"status": "done", "penalty": penalty, "seconds": task.seconds()}, head=head)


def make_soup(task: Task) -> None:
    members, validation = task.members(), task.split.validation

    def network(weights: Mapping[str, Tensor]) -> Branch:
        net = task.network(probed=False)
        net.load_state_dict(weights)
        if task.recipe.training.batchnorm != "refresh":
            return net
        batches = task.batches(task.split.training)
        return with_fresh_statistics(
            net, (batches.at(i + 1).inputs for i in range(REFRESH_BATCHES))
        )

    def validate(weights: Mapping[str, Tensor]) -> float:
        (logits,) = run_over([for_inference(network(weights))], task.plain, validation)
        domains = task.manifest.domains[validation]
        return domain_mean_accuracy(logits.numpy(), task.labels[validation], domains)

    if task.recipe.wanted.soup == "greedy":
        members = [members[i] for i in soup.greedy(members, validate)]
    net = network(soup.uniform(members))
    _finish_fixed(task, {"sma": for_inference(net)}, prefixed("sma", net.state_dict()))


def classical(task: Task) -> None:
    from tailmean._training.classical import MAX_ROWS, fit_classical

    rows = sample(task.manifest, task.split.training, MAX_ROWS // len(task.job.fold.sources))
    if len(np.unique(task.labels[rows])) < 2:
        raise Diverged("its training images are all of one class")
    (features,) = run_over([torch.nn.Identity()], task.plain, rows)
    members = fit_classical(features.numpy(), task.labels[rows], task.classes, task.hyper.seed)
    for member in members.values():
        member.to(task.workspace.device)
    # An SVM has margins and no probabilities. Validation sets their scale.
    (margins,) = run_over([members["svm"]], task.plain, task.split.validation)
    scale = fit_temperature(margins.numpy(), task.labels[task.split.validation])
    members["svm"].get_buffer("sharpness").div_(scale)
    weights = {
        k: v for name in KINDS for k, v in prefixed(name, members[name].state_dict()).items()
    }
    _finish_fixed(task, members, weights)


def _finish_fixed(
    task: Task, nets: Mapping[str, torch.nn.Module], weights: Mapping[str, Tensor]
) -> None:
    """For what has no trajectory."""
    logits: dict[str, Tensor] = {}
    for part in PARTS:
        outputs = run_over(list(nets.values()), task.plain, task.rows[part])
        logits |= {f"{name}/{part}": output for name, output in zip(nets, outputs, strict=True)}
    task.finish(dict.fromkeys(nets, 0), logits, weights, list(nets.values()))
