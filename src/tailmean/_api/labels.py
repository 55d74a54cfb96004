"""`check --labels`: the images whose label is probably wrong."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from tailmean._api.data_defaults import usual_pictures
from tailmean._core.hardware import borrowing, choose_devices, memory_advice
from tailmean._core.job import Fold
from tailmean._core.logits import Floats
from tailmean._core.manifest import PRESENT, Manifest
from tailmean._core.progress import progress
from tailmean._core.settings import resolve
from tailmean._core.sizing import kept_aspect
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._scoring.suspects import label_margins, margins, out_of_fold
from tailmean._store import shards
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of
from tailmean._training.inference import quarters, run_over


@memory_advice()
def pretrained_features(
    manifest: Manifest, settings: Mapping[str, Any], device: str | None
) -> list[Floats]:
    """Each family's [row, width]. They go through the cache, which `train` then finds."""
    pictures = usual_pictures(manifest, [Fold(name="", sources=manifest.domain_names, targets=())])
    families = resolve(settings, {"aspect": kept_aspect(pictures.aspect)}).families
    nowhere = RunFolder(Path(shards.cache_root(), "no run"))
    workspace = Workspace(nowhere, manifest, shards.cache_root(), choose_devices(device)[0])
    workspace.load(families)
    rows = np.arange(len(manifest))
    found = []
    with borrowing(workspace.device), progress("Running the trunk", len(rows)) as advance:
        workspace.fill({(family, 0): rows for family in families}, advance)
        for store in map(workspace.features, families):
            net = for_inference(store.backbone.branch(2, 0, workspace.device))
            found.append(run_over([quarters(net)], store.plain, rows)[0].numpy())
    return found


def suspect_labels(manifest: Manifest, features: list[Floats]) -> list[dict[str, Any]]:
    """Problems, the most suspect first: every image that out-of-fold probes give another label."""
    if manifest.labels.ndim > 1:
        return _suspects_among_several(manifest, features)
    logs = out_of_fold(features, manifest.labels, manifest.groups)
    margin, problems = margins(logs, manifest.labels), []
    task = task_of(manifest)
    answers, confidence = task.answers(logs), task.confidence(logs)
    for row in np.argsort(margin, kind="stable")[: (margin < 0).sum()]:
        path, given = manifest.paths[row], manifest.classes[manifest.labels[row]]
        suggested, sure = manifest.classes[answers[row]], float(confidence[row])
        message = f"'{path}' is labelled '{given}', and looks like '{suggested}' ({sure:.0%})."
        problem = {"kind": "suspect_label", "path": path, "message": message, "severity": "note"}
        problems.append(problem | {"label": given, "suggested": suggested, "confidence": sure})
    return problems


def _suspects_among_several(manifest: Manifest, features: list[Floats]) -> list[dict[str, Any]]:
    """One for each label of each image."""
    margin, problems = label_margins(features, manifest.labels, manifest.groups), []
    for row, label in np.argwhere(margin < 0)[np.argsort(margin[margin < 0], kind="stable")]:
        path, name = manifest.paths[row], manifest.classes[label]
        sure = float(scipy.special.expit(-margin[row, label]))
        if manifest.labels[row, label] == PRESENT:
            suggested, evidence = "absent", f"is labelled '{name}', and seems not to have it"
        else:
            suggested, evidence = "present", f"is not labelled '{name}', and seems to have it"
        message = f"'{path}' {evidence} ({sure:.0%})."
        problem = {"kind": "suspect_label", "path": path, "message": message, "severity": "note"}
        problems.append(problem | {"label": name, "suggested": suggested, "confidence": sure})
    return problems
