"""A run from its request to its results: what `train` and `benchmark` have in common."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tailmean._api import outputs
from tailmean._api.data import usable
from tailmean._api.data_defaults import data_defaults, note_reduction, usual_pictures
from tailmean._api.run import Run
from tailmean._api.run_data import data_to_go_on
from tailmean._core.arguments import PathLike
from tailmean._core.cores import usable_cores, with_threads
from tailmean._core.errors import InputError, TailmeanError
from tailmean._core.hardware import choose_devices, memory_advice, without_tf32
from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.progress import warn
from tailmean._core.recipe import Family, Recipe
from tailmean._core.settings import Settings, key_of, resolve, settings_of, undecided
from tailmean._dataset.folds import check_fold, make_folds
from tailmean._dataset.formats import split_reference
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Frame, location
from tailmean._dataset.reader import with_fitted_scale
from tailmean._dataset.split import source_rows
from tailmean._dataset.stored import plain_listing, source_digest
from tailmean._executors import cluster
from tailmean._executors.execute import execute
from tailmean._executors.processes import on_devices
from tailmean._executors.worker import SharedFolders
from tailmean._features.augment import names_of
from tailmean._jobs.estimate import estimate
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._methods import plan
from tailmean._model.saving import make_ensemble
from tailmean._model.shots import shot_rows
from tailmean._report.page import write_page
from tailmean._results.fold import fold_results
from tailmean._results.summary import summarise, trained
from tailmean._store import atomic, shards
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of
from tailmean._training.averagers import AVERAGERS
from tailmean._training.own import OwnObjective, find_objectives


class AllDiverged(TailmeanError):
    """A fold has no member left. The run's other results are written."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `train` or of `benchmark`."""

    protocol: str
    data: Path | Frame
    out: PathLike
    reading: Reading
    settings: Settings
    """Those that the user gave."""
    holdout: str | Sequence[str]
    source: str | Sequence[str] = ()
    shots: Sequence[int] = ()
    device: str | None
    ray: str | None
    images: bool
    with_report: bool = True


@dataclass(frozen=True, kw_only=True)
class _Plan:
    """A request that has passed every check. Nothing has been written yet."""

    recipe: Recipe
    folds: Sequence[Fold]
    jobs: Sequence[Job]
    workspace: Workspace
    devices: Sequence[torch.device]
    backbones: Mapping[str, tuple[Any, Any]]
    """Those that the run has yet to record."""


@memory_advice()
def estimate_only(request: Request) -> Run:
    planned = _plan(request, dry_run=True)
    with with_threads(1):
        costs = estimate(planned.workspace, planned.jobs)
    if planned.workspace.device.type == "cpu":
        costs["seconds"] /= usable_cores()
    return Run(planned.workspace.run.path, {"complete": False, "results": [], **costs})


@memory_advice()
@without_tf32()
def carry_out(request: Request) -> Run:
    planned = _plan(request)
    workspace, recipe = planned.workspace, planned.recipe
    run, manifest = workspace.run, workspace.manifest
    with ExitStack() as stack:
        if request.ray:
            stack.enter_context(cluster.joined(request.ray))
        stack.enter_context(run.writing())
        if run.exists:  # Again under the lock: another process may have started it meanwhile.
            run.require_same(request.protocol, recipe, planned.folds, manifest, AVERAGERS)
        run.record(
            protocol=request.protocol,
            recipe=recipe,
            defaults=undecided(settings_of(recipe), request.settings),
            folds=planned.folds,
            data=location(request.data),
            reading=request.reading.stored(),
            manifest=manifest,
            backbones=planned.backbones,
        )
        if not request.images:
            run.no_images.touch()
        run.withdraw_results()

        folders = SharedFolders.of(workspace)
        workers = None
        if request.ray:
            image = manifest.root / split_reference(manifest.paths[0])[0]
            on_cluster = cluster.workers(folders, recipe.cluster, image, request.device)
            workers = stack.enter_context(on_cluster)
        elif len(planned.devices) > 1:
            threads = max(1, usable_cores() // len(planned.devices))
            workers = stack.enter_context(on_devices(folders, planned.devices, threads))
        failures = execute(workspace, planned.jobs, workers)

        run_networks = partial(_save_and_adapt, shots=request.shots)
        if workers and workers.device_type != workspace.device.type:
            workers.submit(run_networks).result()  # There the features are, and the GPUs.
        else:
            run_networks(workspace)
        return _conclude(run, planned.folds, failures, request.with_report)


def _plan(request: Request, *, dry_run: bool = False) -> _Plan:
    """Everything that can be refused is, cheapest first."""
    run = RunFolder(outputs.folder(request.out))
    given = run.in_own_words(request.settings)
    own: dict[str, OwnObjective] = {}
    if "objectives" in given:
        given["objectives"], own = find_objectives(given["objectives"])
    kept = run.kept_defaults(given.get("preset"))
    recipe = replace(resolve(given, kept), own_objectives=own)
    plan.check_recipe(request.protocol, recipe)
    devices = choose_devices("cpu" if request.ray else request.device)
    shards.cache_limit()  # It refuses a limit that is no number.
    if isinstance(request.data, Frame) and request.data.held and (request.ray or len(devices) > 1):
        raise InputError(
            "Images in memory train on one device of this machine. For several, or for a cluster, "
            "save them as files and give their paths."
        )
    if request.ray:
        cluster.check_device(request.device, recipe.cluster)
        cluster.require_reachable(request.ray)
    run.require_ours()
    if run.path.resolve().is_relative_to(location(request.data).resolve()):
        raise InputError(f"--out {run.path} lies inside the data. Give a folder beside it.")

    manifest, folds = _read_data(request, run, recipe)
    if request.shots:
        task_of(manifest).require_possible("--shots")
    for fold in folds:
        check_fold(fold, manifest, recipe.splitting)
    if run.exists:
        run.require_same(request.protocol, recipe, folds, manifest, AVERAGERS)
    else:
        pictures = usual_pictures(manifest, folds)
        by_data = data_defaults(recipe, given, manifest, folds, pictures)
        recipe = replace(resolve(given, by_data), own_objectives=own)

    own_cache = request.ray and not os.environ.get("TAILMEAN_CACHE")
    cache = run.shared_cache if own_cache else shards.cache_root()
    # Beside a worker on each GPU this process keeps to the CPU, and so opens no CUDA context.
    here = devices[0] if len(devices) == 1 or dry_run else torch.device("cpu")
    workspace = Workspace(run, manifest, cache, here, trains_on=devices[0])
    workspace.load(recipe.families)
    if not run.exists:
        note_reduction(pictures, workspace.features(recipe.lead).backbone.architecture)
    jobs = plan.make_jobs(folds, recipe)
    backbones = plan.new_backbones(workspace, jobs)
    for family in recipe.families:
        _check_idle_settings(family, given, workspace)
    return _Plan(
        recipe=recipe,
        folds=folds,
        jobs=jobs,
        workspace=workspace,
        devices=devices,
        backbones=backbones,
    )


def _read_data(request: Request, run: RunFolder, recipe: Recipe) -> tuple[Manifest, list[Fold]]:
    def folds_of(manifest: Manifest) -> list[Fold]:
        repeats = recipe.splitting.repeats
        return make_folds(request.protocol, manifest, repeats, request.holdout, request.source)

    if run.exists:
        manifest = data_to_go_on(run, request.data, recipe.naming, request.reading)
        return manifest, folds_of(manifest)
    dataset = usable(request.data, recipe.naming, request.reading)
    folds = folds_of(dataset.manifest)
    # A benchmark's folds share their features, and each domain is a source in some of them.
    sources = folds[0].sources if request.protocol == "train" else dataset.manifest.domain_names
    manifest = with_fitted_scale(dataset, source_rows(dataset.manifest, sources))
    source = source_digest(plain_listing(request.data, request.reading))
    return replace(manifest, source=source), folds


def _check_idle_settings(family: Family, given: Settings, workspace: Workspace) -> None:
    """Of settings that would do nothing, refuse those that were asked for, and name the others."""

    def key(setting: str) -> str:
        return key_of(family.name, setting)

    if family.probing.from_names:
        return
    if family.t0 >= family.training.steps:
        warn(
            f"Averaging starts at step {family.t0} of {family.training.steps}, so the averages "
            f"are the online models. Lower {key('average_start')}."
        )
    features = workspace.features(family)
    backbone = features.backbone
    if family.encoder.tuned_blocks > 0 and not backbone.tunes_features:
        warn(
            f"{backbone.architecture.name} cannot be cut into blocks here, so only its head is "
            f"trained. --set {key('tuned_blocks')}=-1 tunes all of it, and 0 silences this."
        )
    architecture = backbone.architecture
    if given.get(key("aspect"), 1) != 1 and not architecture.image_width:
        raise InputError(
            f"{key('aspect')} needs a plain ViT with a frozen trunk. Leave it out here."
        )
    if given.get(key("pool_patches")) and not architecture.pool_patches:
        raise InputError(
            f"{key('pool_patches')} needs a plain ViT with {key('tuned_blocks')}=1, "
            f"{key('probe')}=true and {key('summarise')}=true. Leave it out here."
        )
    if given.get(key("summarise")) and not architecture.summarise:
        raise InputError(
            f"{key('summarise')} needs a plain ViT with {key('tuned_blocks')}=1 and "
            f"{key('probe')}=true. Leave it out here."
        )
    asked = [key(setting) for setting in ("augment", "member_augment") if key(setting) in given]
    augmenting = family.augmenting
    wanted = names_of([*augmenting.augment, *augmenting.member_augment], augmenting)
    idle = wanted and not backbone.trunk.empty and len(features.views) == 1
    if asked and idle and not workspace.run.exists:  # A run that has begun cannot gain views.
        raise InputError(
            f"Behind a frozen trunk, {asked[0]} needs cached views. "
            f"Add --set {key('views')}=1, or use --preset full."
        )


def _save_and_adapt(workspace: Workspace, shots: Sequence[int]) -> None:
    """What is left to do that runs a network."""
    run = workspace.run
    if run.protocol != "train" and not shots:
        return
    complete = [fold for fold in fold_results(run) if fold.complete]
    if run.protocol == "train" and complete:
        make_ensemble(workspace, complete[0], run.recipe.combining.combiner).save(run.model)
    if shots:
        rows = shot_rows(workspace, complete, shots)
        atomic.write_json(run.adaptation, {"rows": rows, "of": trained(run)})


def _conclude(run: RunFolder, folds: Sequence[Fold], failures: list[str], with_report: bool) -> Run:
    results = fold_results(run)
    summary = summarise(run, results)
    run.write_results(summary)
    if with_report:
        write_page(run, results, summary, run.report)
    if failures:
        raise TailmeanError(
            "These jobs kept failing. The others finished, and the same command tries again:"
            + "".join(f"\n  {failure}" for failure in failures)
        )
    for fold in results:
        if fold.fold in folds and not fold.lead.members:
            raise AllDiverged(
                f"Every member diverged ({summary['diverged'][0]}). Start a new run with a "
                f"learning rate below {run.recipe.lead.ensembling.lr:g}: --set lr=..."
            )
    return Run(run.path, summary)
