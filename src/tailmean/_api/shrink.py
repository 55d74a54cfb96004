"""The verb that turns an ensemble into one network."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from tailmean._api.data import PathLike, manifest_to_score, usable_manifest
from tailmean._core.errors import InputError, unknown
from tailmean._core.hardware import choose_devices, memory_advice
from tailmean._core.manifest import Manifest
from tailmean._core.progress import warn
from tailmean._core.settings import typed
from tailmean._executors.execute import execute
from tailmean._jobs.workspace import Workspace
from tailmean._methods import plan
from tailmean._methods.table import METHODS, mean_logits
from tailmean._model.ensemble import Ensemble, FamilyCard, family_weights
from tailmean._model.evaluation import evaluate_model
from tailmean._model.model import Model
from tailmean._model.saving import make_ensemble
from tailmean._results.fold import FoldResults
from tailmean._store import model as model_folder
from tailmean._store import shards
from tailmean._store.run import RunFolder
from tailmean._training.soup import uniform

_KINDS = {"soup": "soup", "distill": "distilled"}
Scores = list[dict[str, Any]]


@memory_advice()
def collapse(
    model: PathLike,
    out: PathLike,
    *,
    method: str = "soup",
    greedy: bool = False,
    backbone: str | None = None,
    steps: int | None = None,
    data: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Save one network in `out`, and return the accuracy and the speed `before` and `after`.

    `soup` averages the members' weights, all or `greedy`. `distill` trains a student, on another
    `backbone` if given. `data` says where the run's data now is; for a lone model folder it is
    labelled data to measure on.
    """
    if method not in _KINDS:
        raise unknown("method", method, _KINDS)
    if method == "soup" and (backbone or steps):
        raise InputError("--backbone and --steps describe a student. Add --method distill.")
    if method == "distill" and greedy:
        raise InputError("--greedy is a kind of soup. Use --method soup.")
    chosen, folder = choose_devices(device)[0], model_folder.find(model)
    model_folder.require_free(Path(out))
    before, run = Ensemble.load(folder), RunFolder(folder.parent)
    if method == "soup" and before.card.no_soup:
        raise InputError(before.card.no_soup)
    if method == "soup" and len(before.card.families) > 1:
        warn(
            "A soup stays within one family, the main one. With --method distill, one network "
            "learns from all of them."
        )

    # The calibration of any other combiner is on another scale than one network's logits.
    combiner = METHODS[before.card.combiner]
    can_be_alone = (
        method == "soup" and not greedy and combiner.formula is mean_logits and not combiner.learner
    )
    try:
        manifest = _data_of(run, folder, data)
    except InputError as error:
        if not can_be_alone or (data and _is_model_of(run, folder)):
            raise
        warn(
            f"{error} Without it, the soup keeps the ensemble's calibration and the mean of any "
            "BatchNorm statistics."
        )
        after, scores = _alone(before, data, chosen)
    else:
        changes = {
            "soup": "greedy" if greedy else "uniform",
            "student": backbone or "",
            "student_steps": steps or 0,
        }
        where = Path(data or run.data)
        after, scores = _in_run(run, _KINDS[method], changes, where, manifest, chosen)
    after.save(Path(out))
    for ensemble, score in zip((before, after), scores, strict=True):
        score["members"] = ensemble.card.networks
        score["images_per_second"] = Model(ensemble, chosen)._images_per_second()
    return {"out": str(Path(out)), "method": method, "before": scores[0], "after": scores[1]}


def _is_model_of(run: RunFolder, folder: Path) -> bool:
    return run.exists and run.model == folder and run.protocol == "train"


def _data_of(run: RunFolder, folder: Path, data: PathLike | None) -> Manifest:
    """The images that the model in `folder` was trained on."""
    if not _is_model_of(run, folder):
        raise InputError(
            f"{folder} is not in its run folder. Give that as MODEL to collapse it on its data."
        )
    if not data and not run.data.exists():
        raise InputError(f"The run's data is no longer at {run.data}. Say where it is with --data.")
    return run.moved_data(
        usable_manifest(data or run.data, run.recipe.naming, skip_unreadable=True)
    )


def _in_run(
    run: RunFolder,
    kind: str,
    changes: dict[str, Any],
    data: Path,
    manifest: Manifest,
    device: torch.device,
) -> tuple[Ensemble, Scores]:
    """As one more job of the run, so it resumes."""
    stored = run.recipe
    recipe = stored.but(**typed({**changes, "methods": kind}))
    plan.check_recipe(run.protocol, recipe)
    (fold,), (objective,) = run.folds, recipe.losses.objectives
    workspace = Workspace(run, manifest, shards.cache_root(), device)
    jobs = plan.make_jobs([fold], recipe)
    backbones = plan.new_backbones(workspace, jobs)
    with run.writing():
        run.record(run.protocol, stored, run.defaults, run.folds, data, manifest, backbones)
        execute(workspace, jobs, None)
    methods = FoldResults(run, fold, objective, recipe)
    ensemble = make_ensemble(workspace, methods, kind)
    return ensemble, [
        {
            "validation": methods.validation(name),
            "unseen": {t: methods.mean_accuracy(name, "unseen", t) for t in fold.targets},
        }
        for name in (stored.wanted.combiner, kind)
    ]


def _alone(
    before: Ensemble, data: PathLike | None, device: torch.device
) -> tuple[Ensemble, Scores]:
    main, net = before.card.families[0], before.families[0]
    family = FamilyCard(architecture=main.architecture, members=["network"])
    card = dataclasses.replace(before.card, families=[family], combiner="eoa")
    weights = uniform([member.state_dict() for member in net.member])
    after = Ensemble(card, [family_weights(net.trunk.state_dict(), [weights], {})])
    manifest = manifest_to_score(data) if data else None
    return after, [
        {
            "validation": None,
            "unseen": evaluate_model(Model(e, device), manifest)["per_domain"] if manifest else {},
        }
        for e in (before, after)
    ]
