"""Our results as DomainBed's records: one folder for each model."""

import json
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.job import derive_seed
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._core.settings import settings_of
from tailmean._dataset.known import recognise
from tailmean._dataset.split import domainbed_holdout
from tailmean._domainbed.records import DOMAINS, EVERY_CHECKPOINT, OURS, RECORDS
from tailmean._methods.table import METHODS
from tailmean._results.fold import FoldResults
from tailmean._results.predictor import Predictor
from tailmean._store import atomic
from tailmean._store.run import RunFolder

Record = dict[str, Any]

_NAMES = {"eoa": "EoA", "vrex": "VREx", "groupdro": "GroupDRO", "mixup": "Mixup", "fish": "Fish"}
_NO_HYPERPARAMETERS = ("seed", "objectives", "methods", "curve_images", "ray_cpus", "ray_gpus")


def write_records(run: RunFolder, folds: Sequence[FoldResults], out: Path) -> None:
    """One record for each model, at the step that validation chose. Runs may share `out`."""
    domains = set(run.manifest.domain_names)
    if any(fold.fold.repeat is not None or not domains & {*fold.fold.targets} for fold in folds):
        raise InputError("DomainBed's records need an unseen domain, and this run has none.")
    if out == run.domainbed:  # It is this run's alone, and may hold an earlier state of it.
        clear(out)
    _require_ours(out)
    for fold in folds:
        for method in fold.names if fold.complete else ():
            for predictor in fold.predictors(method):
                record = _about(run, fold, method, predictor) | _at_chosen_step(fold, predictor)
                _write(run, out, [record])


def write_trajectories(run: RunFolder, folds: Sequence[FoldResults], out: Path, draw: int) -> None:
    """For a run of a search: a record for each checkpoint of each single model."""
    for fold in folds:
        singles = [name for name in fold.names if METHODS[name].takes == "each"]
        for method in singles if fold.complete else ():
            (predictor,) = fold.predictors(method)
            about = _about(run, fold, method, predictor)
            about[EVERY_CHECKPOINT] = True
            about["args"]["hparams_seed"] = draw
            records = [about | each for each in _at_each_checkpoint(fold, predictor)]
            # SWAD chooses its own steps, and has done so only at the end.
            _write(run, out, records[-1:] if method == "swad" else records)


def clear(out: Path) -> None:
    _require_ours(out)
    for folder in out.glob(f"{OURS}*"):
        shutil.rmtree(folder)


def _require_ours(out: Path) -> None:
    if out.is_file() or any(not path.name.startswith(OURS) for path in atomic.contents(out)):
        raise InputError(f"--out {out} already holds other files. Give a new or empty folder.")


def _write(run: RunFolder, out: Path, records: list[Record]) -> None:
    """Into a folder that no other data, fold, method, trial or setting has."""
    args = records[0]["args"]
    identity = json.dumps([args, run.head["data"]["fingerprint"]], sort_keys=True)
    folder = out / f"{OURS}{args['algorithm']}-{atomic.checksum(identity.encode())}"
    lines = (json.dumps(record, sort_keys=True) + "\n" for record in records)
    atomic.write_text(folder / RECORDS, "".join(lines))
    atomic.write_text(folder / "done", "done")


def _trial(fold: FoldResults, predictor: Predictor) -> int:
    splitting = fold.recipe.splitting
    return splitting.seed * splitting.trials + predictor.parts[0][0].facts["trial"]


def _about(run: RunFolder, fold: FoldResults, method: str, predictor: Predictor) -> Record:
    """`hparams_seed` stands for all the settings, so that two runs are two draws."""
    manifest, outcome = fold.manifest, predictor.parts[0][0]
    known = recognise(manifest)
    hparams = {k: v for k, v in settings_of(fold.recipe).items() if k not in _NO_HYPERPARAMETERS}
    if METHODS[method].takes == "each":
        hparams = {k: v for k, v in hparams.items() if k.rpartition(".")[2] != "members"}
        hparams |= {key: outcome.facts[key] for key in ("lr", "weight_decay", "dropout", "draw")}
    if code := run.job(outcome.job).code:
        hparams["objective_digest"] = code
    names = [name for name in (fold.objective, method) if name not in ("erm", "online")] or ["erm"]
    targets = [name for name in fold.fold.targets if name in manifest.domain_names]
    dataset = known.name if known else manifest.root.name
    if fold.task.headline != "accuracy":  # A record has no other place to say what it holds.
        dataset += f" ({fold.task.headline_metric.noun})"
    return {
        "args": {
            "dataset": dataset,
            "algorithm": "+".join(_NAMES.get(name, name.upper()) for name in names),
            "test_envs": [manifest.domain_names.index(name) for name in targets],
            "trial_seed": _trial(fold, predictor),
            "hparams_seed": derive_seed(json.dumps(hparams, sort_keys=True)),
        },
        "hparams": hparams,
        DOMAINS: list(manifest.domain_names),
    }


def _at_chosen_step(fold: FoldResults, predictor: Predictor) -> Record:
    record: Record = {"step": max(o.tracks[track].step for o, track in predictor.parts)}
    for index, name in enumerate(fold.manifest.domain_names):
        if name in fold.fold.targets:
            continue
        for side, part in (("in", "training"), ("out", "validation")):
            rows, logits = predictor.rows[part], predictor.logits[part]
            record |= _accuracy(
                f"env{index}_{side}_acc", fold, rows, logits, fold.scored(rows, name)
            )
    return record | _unseen(fold, predictor, predictor.rows["unseen"], predictor.logits["unseen"])


def _at_each_checkpoint(fold: FoldResults, predictor: Predictor) -> Iterator[Record]:
    ((outcome, name),) = predictor.parts
    track = outcome.tracks[name]
    assert track.domain_curves is not None
    sources = np.unique(fold.manifest.domains[outcome.rows["validation"]])
    for step, scores, logits in zip(
        outcome.steps, track.domain_curves, track.unseen_curve, strict=True
    ):
        pairs = zip(sources, scores.tolist(), strict=True)
        record = {f"env{i}_out_acc": score for i, score in pairs if not math.isnan(score)}
        yield {"step": step, **record, **_unseen(fold, predictor, outcome.rows["curve"], logits)}


def _unseen(fold: FoldResults, predictor: Predictor, rows: Rows, logits: Floats) -> Record:
    """The accuracies on DomainBed's two parts of each unseen domain."""
    record: Record = {}
    share = fold.recipe.splitting.validation_share
    for index, name in enumerate(fold.manifest.domain_names):
        if name in fold.fold.targets:
            held = domainbed_holdout(fold.manifest, name, _trial(fold, predictor), share)
            scored, is_held = fold.scored(rows, name), np.isin(rows, held)
            record |= _accuracy(f"env{index}_in_acc", fold, rows, logits, scored & ~is_held)
            record |= _accuracy(f"env{index}_out_acc", fold, rows, logits, scored & is_held)
    return record


def _accuracy(key: str, fold: FoldResults, rows: Rows, logits: Floats, keep: np.ndarray) -> Record:
    labels = fold.labels[rows[keep]]
    return {key: fold.task.criterion(logits[keep], labels)} if fold.task.can_score(labels) else {}
