"""Our results as DomainBed's records: one run per model, and one record, at the chosen step."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._core.errors import InputError
from tailmean._dataset.known import recognise
from tailmean._dataset.split import domainbed_holdout
from tailmean._results.fold import FoldResults
from tailmean._results.predictor import Predictor
from tailmean._store import atomic
from tailmean._store.run import RunFolder

_PREFIX = "tailmean-"
_NAMES = {"eoa": "EoA", "vrex": "VREx", "groupdro": "GroupDRO", "mixup": "Mixup"}


def write_records(run: RunFolder, folds: Sequence[FoldResults], out: Path) -> None:
    domains = set(run.manifest.domain_names)
    if any(fold.fold.repeat is not None or not domains & {*fold.fold.targets} for fold in folds):
        raise InputError("DomainBed's records need an unseen domain, and this run has none.")
    if out.is_file() or any(not path.name.startswith(_PREFIX) for path in atomic.contents(out)):
        raise InputError(f"--out {out} already holds other files. Give a new or empty folder.")
    known = recognise(run.manifest)
    dataset = known.name if known else run.manifest.root.name
    for fold in folds:
        if not fold.complete:
            continue
        for method in fold.names:
            for number, predictor in enumerate(fold.predictors(method)):
                folder = out / f"{_PREFIX}{fold.fold.name}-{fold.objective}-{method}-{number}"
                record = json.dumps(_record(fold, method, predictor, dataset), sort_keys=True)
                atomic.write_text(folder / "results.jsonl", record + "\n")
                atomic.write_text(folder / "done", "done")


def _record(fold: FoldResults, method: str, predictor: Predictor, dataset: str) -> dict[str, Any]:
    manifest, recipe = fold.manifest, fold.recipe
    outcome = predictor.parts[0][0]
    trial = recipe.splitting.seed * recipe.splitting.trials + outcome.facts["trial"]
    names = [name for name in (fold.objective, method) if name not in ("erm", "online")] or ["erm"]
    drawn = ("lr", "weight_decay", "dropout") if len(predictor.parts) == 1 else ()
    record: dict[str, Any] = {
        "step": max(o.tracks[track].step for o, track in predictor.parts),
        "args": {
            "dataset": dataset,
            "algorithm": "+".join(_NAMES.get(name, name.upper()) for name in names),
            "test_envs": [
                manifest.domain_names.index(name)
                for name in fold.fold.targets
                if name in manifest.domain_names
            ],
            "trial_seed": trial,
            "hparams_seed": outcome.facts["draw"],
        },
        "hparams": {key: outcome.facts[key] for key in drawn},
    }
    for index, name in enumerate(manifest.domain_names):
        unseen = name in fold.fold.targets
        for side, part in (("in", "training"), ("out", "validation")):
            key = "unseen" if unseen else part
            rows, logits = predictor.rows[key], predictor.logits[key]
            keep = fold.scored(rows, name)
            if unseen:
                held = domainbed_holdout(manifest, name, trial, recipe.splitting.validation_share)
                keep &= np.isin(rows, held) == (side == "out")
            if keep.any():
                right = logits[keep].argmax(1) == fold.labels[rows[keep]]
                record[f"env{index}_{side}_acc"] = float(right.mean())
    return record
