"""`check --labels`: the images whose label is probably wrong."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._api.data_defaults import usual_pictures
from tailmean._core.hardware import borrowing, choose_devices, memory_advice
from tailmean._core.job import Fold
from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest
from tailmean._core.progress import progress
from tailmean._core.settings import resolve
from tailmean._core.sizing import kept_aspect
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._scoring.suspects import margins, out_of_fold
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
