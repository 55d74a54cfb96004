"""The verb that turns an ensemble into one network."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from tailmean._api import outputs
from tailmean._api.data import labelled_for
from tailmean._api.run_data import data_of, run_of
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError, unknown
from tailmean._core.hardware import choose_devices, memory_advice, without_tf32
from tailmean._core.manifest import Manifest
from tailmean._core.progress import say, warn
from tailmean._core.settings import typed
from tailmean._core.text import not_new
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Table, as_data, is_table
from tailmean._executors.execute import execute
from tailmean._jobs.workspace import Workspace
from tailmean._methods import plan
from tailmean._methods.table import METHODS, mean_logits
from tailmean._model.ensemble import Ensemble
from tailmean._model.evaluation import evaluation_of, to_score
from tailmean._model.labelled import as_labelled
from tailmean._model.model import Model
from tailmean._model.networks import Networks, family_weights
from tailmean._model.runner import Runner
from tailmean._model.saving import make_ensemble
from tailmean._results.fold import FoldResults
from tailmean._store import model as model_folder
from tailmean._store import shards
from tailmean._store.run import RunFolder
from tailmean._training.soup import uniform

_KINDS = {"soup": "soup", "distill": "distilled"}
Scores = list[dict[str, Any]]


@memory_advice()
@without_tf32()
def collapse(
    model: PathLike,
    out: PathLike,
    *,
    method: str = "soup",
    greedy: bool = False,
    backbone: str | None = None,
    steps: int | None = None,
    data: PathLike | Table | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Turn an ensemble into one network, and save that.

    Parameters
    ----------
    model : path, Run or Model
        A run folder, or a model folder.
    out : path
        A new or empty folder for the network.
    method : {"soup", "distill"}
        Average the members' weights, or train one student on the whole ensemble's answers.
    greedy : bool, default False
        For a soup, keep only the members that do not lower its validation accuracy.
    backbone : str, optional
        The student's, if it is not to be the members' own.
    steps : int, optional
        The student's training steps.
    data : path, DataFrame or Dataset, optional
        Where the run's data now is. For a lone model folder, labelled data to measure on.
    device : str, optional
        As for `train`.

    Returns
    -------
    dict
        `out`, `method`, `task`, and the main score and the speed `before` and `after`.

    Examples
    --------
    >>> result = tailmean.collapse("runs/a", "models/small", method="distill")
    >>> result["after"]["images_per_second"]
    """
    if str(method) not in _KINDS:
        raise unknown("method", method, _KINDS)
    if method == "soup" and (backbone is not None or steps is not None):
        raise InputError("--backbone and --steps describe a student. Add --method distill.")
    if method == "distill" and greedy:
        raise InputError("--greedy is a kind of soup. Use --method soup.")
    chosen, folder = choose_devices(device)[0], model_folder.find(as_path(model, "model"))
    path, before, run = outputs.folder(out), Ensemble.load(folder), None
    model_folder.require_free(path)
    if before.card.history.provisional:
        raise InputError(
            "A provisional model is one network already. Repeat its train command, and collapse "
            "the trained model."
        )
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
        run = run_of(folder)
        manifest = data_of(run, data)
    except InputError as error:
        if not can_be_alone or (run and data is not None):
            raise
        warn(
            f"{error} Without it, the soup keeps the ensemble's calibration and the mean of any "
            "BatchNorm statistics."
        )
        after, scores = _alone(before, data, chosen)
        after = after.made_from(before, "soup")
    else:
        changes = {
            "soup": "greedy" if greedy else "uniform",
            "student": "" if backbone is None else backbone,
            "student_steps": 0 if steps is None else steps,
        }
        where = run.data if data is None or is_table(data) else as_path(data, "data")
        after, scores = _in_run(run, _KINDS[method], changes, where, manifest, chosen)
        after = after.made_from(
            before, "soup" if method == "soup" else "distill", keeps_scores=True
        )
    after.save(path)
    for ensemble, score in zip((before, after), scores, strict=True):
        score["members"] = ensemble.card.networks
        score["images_per_second"] = Runner(ensemble, chosen).images_per_second()
    about = {"out": str(path), "method": method, "task": after.card.task}
    return about | {"before": scores[0], "after": scores[1]}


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
    combining = dataclasses.replace(stored.combining, **typed({**changes, "methods": kind}))
    recipe = dataclasses.replace(stored, combining=combining)
    plan.check_methods(recipe)
    (fold,), (objective,) = run.folds, recipe.losses.objectives
    workspace = Workspace(run, manifest, shards.cache_root(), device)
    jobs = plan.make_jobs([fold], recipe)
    backbones = plan.new_backbones(workspace, jobs)
    with run.writing():
        run.record(
            run.protocol, stored, run.defaults, run.folds, data, run.reading, manifest, backbones
        )
        execute(workspace, jobs, None)
    methods = FoldResults(run, fold, objective, recipe)
    ensemble = make_ensemble(workspace, methods, kind)
    return ensemble, [
        {
            "validation": methods.validation(name),
            "unseen": {t: methods.mean_accuracy(name, "unseen", t) for t in fold.targets},
        }
        for name in (stored.combining.combiner, kind)
    ]


def _alone(
    before: Ensemble, data: PathLike | Table | None, device: torch.device
) -> tuple[Ensemble, Scores]:
    lead, net = before.card.lead, before.networks.lead
    # The ensemble's calibration is for logits on the scale that its families share.
    family = dataclasses.replace(
        lead, weight=1.0, factor=lead.factor / lead.weight, members=["network"]
    )
    card = dataclasses.replace(before.card, families=[family], combiner="eoa")
    weights = uniform([member.state_dict() for member in net.member])
    networks = Networks(card, [family_weights(net.trunk.state_dict(), [weights], {})])
    after = Ensemble(card, networks, before.parts)
    scores: Scores = [{"validation": None, "unseen": {}} for _ in range(2)]
    if data is None:
        return after, scores
    dataset = labelled_for(before.card, as_data(data, "data", Reading()), None, Reading())
    manifest = dataset.manifest
    models = [Model(ensemble, device) for ensemble in (before, after)]
    images = to_score(as_labelled(models[0], manifest, reasons=dataset.reasons))
    if not images.new.all():
        say(f"Note: The scores leave out {not_new(images.learned.sum(), images.leaked.sum())}.")
    for model, score in zip(models, scores, strict=True):
        evaluation = evaluation_of(model, manifest, images)
        score["unseen"] = evaluation.by(manifest.domain_names, manifest.domains)
    return after, scores
