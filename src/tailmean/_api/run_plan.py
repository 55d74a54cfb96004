"""From a request to the jobs of its run, with every check that can refuse it."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from tailmean._api import outputs
from tailmean._api.budget import Planner, defaults_within
from tailmean._api.data import usable
from tailmean._api.data_defaults import data_defaults, note_reduction, usual_pictures
from tailmean._api.run_data import data_to_go_on
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError
from tailmean._core.hardware import choose_devices
from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.progress import warn
from tailmean._core.recipe import Family, Recipe
from tailmean._core.settings import Settings, key_of, resolve
from tailmean._dataset.folds import check_fold, make_folds
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Frame, location
from tailmean._dataset.reader import with_fitted_scale
from tailmean._dataset.split import source_rows, unused_images, used_rows
from tailmean._dataset.stored import plain_listing, source_digest
from tailmean._executors import cluster
from tailmean._executors.forecast import Forecast, forecast
from tailmean._executors.tasks import Early
from tailmean._features.augment import names_of
from tailmean._jobs.job import Job
from tailmean._jobs.member import member_jobs
from tailmean._jobs.workspace import Workspace, Workspaces
from tailmean._methods import plan
from tailmean._model.provisional import provisional_model
from tailmean._store import shards
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of
from tailmean._training.averagers import AVERAGERS
from tailmean._training.own import OwnObjective, find_objectives

_SECONDS_TO_START = 8
"""For what no clock here sees: importing PyTorch, writing the run's folder, and ending."""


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
    for_a_person: bool = True
    """Whether anyone will look into the folder, for a report or for a provisional model."""


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """A request that has passed every check. Nothing has been written yet."""

    recipe: Recipe
    folds: Sequence[Fold]
    jobs: Sequence[Job]
    early: Early | None
    workspace: Workspace
    devices: Sequence[torch.device]
    backbones: Mapping[str, tuple[Any, Any]]
    """Those that the run has yet to record."""
    seconds: float | None = None
    """What it needs, where `--time` has just planned it."""

    def forecast(self) -> Forecast:
        return forecast(self.workspace, self.jobs, len(self.devices), self.early)

    def described(self) -> dict[str, Any]:
        """As `plan` of a dry run."""
        manifest, splitting = self.workspace.manifest, self.recipe.splitting
        sources = list(dict.fromkeys(name for fold in self.folds for name in fold.sources))
        return {
            "images": len(used_rows(manifest, sources, splitting)),
            "unused": unused_images(manifest, self.folds, splitting),
            "source_images": splitting.source_images,
            "families": [self._family(family) for family in self.recipe.families],
        }

    def _family(self, family: Family) -> dict[str, Any]:
        fold, objective = self.folds[0], self.recipe.losses.objectives[0]
        members = member_jobs(fold, self.recipe, family, objective)
        first = members[0]
        height, width = first.backbone(self.workspace).architecture.shape
        steps = family.training.steps if first.follows_trajectory else 0
        return {
            "name": family.name,
            "backbone": family.encoder.backbone,
            "height": height,
            "width": width,
            "tuned_blocks": family.encoder.tuned_blocks,
            "members": len(members),
            "steps": steps,
            "passes": steps * first.images_a_step / len(first.data(self.workspace).split.training),
        }


def plan_run(request: Request, *, dry_run: bool = False) -> RunPlan:
    """Everything that can be refused is, cheapest first."""
    started = time.monotonic() - _SECONDS_TO_START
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
        if recipe.budget.time and not run.exists:
            raise InputError(
                "--time plans by the speed of this machine, which says nothing of a cluster's. "
                "Leave it out, or --ray."
            )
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
    own_cache = request.ray and not os.environ.get("TAILMEAN_CACHE")
    cache = run.shared_cache if own_cache else shards.cache_root()
    workspaces = Workspaces(run, manifest, cache, devices[0])

    def planned(defaults: Settings, device: torch.device) -> RunPlan:
        recipe = replace(resolve(given, defaults), own_objectives=own)
        workspace, jobs = workspaces.of(recipe, device), plan.make_jobs(folds, recipe)
        backbones = plan.new_backbones(workspace, jobs)
        is_kept = request.protocol == "train" and request.for_a_person
        return RunPlan(
            recipe=recipe,
            folds=folds,
            jobs=jobs,
            early=provisional_model(workspace, folds[0], recipe) if is_kept else None,
            workspace=workspace,
            devices=devices,
            backbones=backbones,
        )

    needs: dict[str, float] = {}

    def ends_at(defaults: Settings) -> float:
        if (key := repr(defaults)) not in needs:
            needs[key] = planned(defaults, devices[0]).forecast().seconds
        return time.monotonic() - started + needs[key]

    if run.exists:
        run.require_same(request.protocol, recipe, folds, manifest, AVERAGERS)
    else:
        pictures = usual_pictures(manifest, folds)
        if seconds := recipe.budget.time:
            planner = Planner(given, manifest, folds, pictures)
            kept = defaults_within(planner, seconds, ends_at, has_gpu=devices[0].type == "cuda")
        else:
            kept = data_defaults(recipe, given, manifest, folds, pictures)

    # Beside a worker on each GPU this process keeps to the CPU. Unless it has timed steps for
    # `--time`, it opens no CUDA context.
    result = planned(kept, devices[0] if len(devices) == 1 or dry_run else torch.device("cpu"))
    workspace, recipe = result.workspace, result.recipe
    if not run.exists:
        note_reduction(pictures, workspace.features(recipe.lead).backbone.architecture)
    for family in recipe.families:
        _check_idle_settings(family, given, workspace)
    return replace(result, seconds=needs.get(repr(kept)))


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
