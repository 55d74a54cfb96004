"""The verbs that train."""

import dataclasses
import os
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailmean._api.data import PathLike, usable_manifest
from tailmean._core.errors import InputError, TailmeanError, unknown
from tailmean._core.hardware import choose_devices, memory_advice
from tailmean._core.job import Fold
from tailmean._core.progress import warn
from tailmean._core.recipe import Recipe
from tailmean._core.settings import TABLES, left_to_preset, read_settings_file, resolve, typed
from tailmean._dataset.arrays import split_reference
from tailmean._dataset.folds import PROTOCOLS, check_fold, make_folds
from tailmean._dataset.known import recognise
from tailmean._executors import cluster
from tailmean._executors.execute import execute
from tailmean._executors.processes import on_devices
from tailmean._executors.worker import SharedFolders
from tailmean._jobs.estimate import estimate
from tailmean._jobs.workspace import Workspace
from tailmean._methods import plan
from tailmean._model.saving import make_ensemble
from tailmean._report.page import write_page
from tailmean._results.fold import fold_results
from tailmean._results.summary import summarise
from tailmean._store import atomic, shards
from tailmean._store.run import RunFolder
from tailmean._training.objectives import OBJECTIVES
from tailmean._training.own import OwnObjective, find_objectives


@dataclass(frozen=True)
class Run:
    """What `train`, `benchmark` and `demo` return. It serves wherever a path does."""

    path: Path
    summary: dict[str, Any]
    """What `--json` prints."""

    @property
    def complete(self) -> bool:
        return self.summary["complete"]

    @property
    def results(self) -> list[dict[str, Any]]:
        """One row per method and unseen domain. Single families' rows are in `summary`."""
        return [row for row in self.summary["results"] if not row["family"]]

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    data: PathLike,
    out: PathLike | None = None,
    *,
    holdout: str | Sequence[str] = (),
    device: str | None = None,
    ray: str | None = None,
    config: PathLike | None = None,
    skip_unreadable: bool = False,
    **settings: Any,
) -> Run:
    """Train an ensemble on every domain but `holdout`, and save it. The same call resumes.

    `settings` are `preset`, `backbone`, `members`, `steps`, `image_size`, `batch_size`, `seed`
    and all else in docs/settings.md. They override those in the `config` file.
    """
    return _run(**locals())


def benchmark(
    data: PathLike,
    out: PathLike | None = None,
    *,
    protocol: str = "leave-one-out",
    holdout: str | Sequence[str] = (),
    source: str | Sequence[str] = (),
    device: str | None = None,
    ray: str | None = None,
    config: PathLike | None = None,
    skip_unreadable: bool = False,
    dry_run: bool = False,
    **settings: Any,
) -> Run:
    """Measure every method on domains that it has not seen. Arguments are as for `train`."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    return _run(**locals())


@memory_advice()
def _run(
    data: PathLike,
    out: PathLike | None,
    holdout: str | Sequence[str] | None,
    device: str | None,
    ray: str | None,
    config: PathLike | None,
    skip_unreadable: bool,
    settings: dict[str, Any],
    protocol: str = "train",
    source: str | Sequence[str] | None = (),
    dry_run: bool = False,
) -> Run:
    # Everything that can be refused is, cheapest first, before anything is written.
    from_file, given = typed(read_settings_file(config) if config else {}), typed(settings)
    tables = {key: from_file.get(key, {}) | given.get(key, {}) for key in TABLES}
    given = from_file | given | tables
    own: dict[str, OwnObjective] = {}
    if "objectives" in given:
        given["objectives"], own = find_objectives(given["objectives"])
    name = Path(data).absolute().stem + ("" if protocol == "train" else f"-{protocol}")
    run, defaults = RunFolder(Path("runs") / name if out is None else out), left_to_preset(given)
    recipe = run.with_its_defaults(resolve(given), defaults).but(own=own)
    plan.check_recipe(protocol, recipe)
    for objective in set(recipe.losses.objectives) - {*OBJECTIVES, *own}:
        raise unknown("objective (your own is FILE.py:CLASS)", objective, OBJECTIVES)
    devices = choose_devices("cpu" if ray else device)
    cache_limit = shards.cache_limit()
    if ray:
        cluster.check_device(device, recipe.cluster)
        cluster.require_reachable(ray)
    run.require_ours()
    if run.path.resolve().is_relative_to(Path(data).resolve()):
        raise InputError(f"--out {run.path} lies inside the data. Give a folder beside it.")

    manifest = usable_manifest(data, recipe.naming, skip_unreadable)
    if recipe.preset == "paper" and (known := recognise(manifest)):
        schedule = {"steps": known.steps, "checkpoint_every": known.checkpoint_every}
        published = {key: value for key, value in schedule.items() if key in defaults}
        recipe = run.with_its_defaults(resolve(published | given), defaults).but(own=own)
    folds = make_folds(protocol, manifest.domain_names, recipe.splitting.repeats, holdout, source)
    for fold in folds:
        check_fold(fold, manifest, recipe.splitting)
    if run.exists:
        run.require_same(protocol, recipe, folds, manifest)
        if len(manifest.domain_names) == 1:  # It was named after its folder, which may have moved.
            manifest = dataclasses.replace(manifest, domain_names=run.manifest.domain_names)
            folds = run.folds

    own_cache = ray and not os.environ.get("TAILMEAN_CACHE")
    cache = run.shared_cache if own_cache else shards.cache_root()
    workspace, jobs = Workspace(run, manifest, cache, devices[0]), plan.make_jobs(folds, recipe)
    backbones = plan.new_backbones(workspace, jobs)
    _check_idle_settings(recipe, given, workspace)
    if dry_run:
        return Run(run.path, {"complete": False, "results": [], **estimate(workspace, jobs)})

    with ExitStack() as stack:
        if ray:
            stack.enter_context(cluster.joined(ray))
        stack.enter_context(run.writing())
        if run.exists:  # Again under the lock: another process may have started it meanwhile.
            run.require_same(protocol, recipe, folds, manifest)
        run.record(protocol, recipe, defaults, folds, Path(data), manifest, backbones)
        run.results.unlink(missing_ok=True)
        folders, workers = SharedFolders(run.path, cache, cache_limit, uuid.uuid4().hex), None
        if ray:
            image = manifest.root / split_reference(manifest.paths[0])[0]
            workers = stack.enter_context(cluster.workers(folders, recipe.cluster, image, device))
        elif len(devices) > 1:
            workers = stack.enter_context(on_devices(folders, devices))
        return _finish(workspace, folds, execute(workspace, jobs, workers))


def _finish(workspace: Workspace, folds: Sequence[Fold], failures: list[str]) -> Run:
    run = workspace.run
    methods = fold_results(run)
    if run.protocol == "train" and methods[0].complete:
        make_ensemble(workspace, methods[0], run.recipe.wanted.combiner).save(run.model)
    summary = summarise(run, methods)
    atomic.write_json(run.results, summary)
    write_page(run, methods, summary, run.report)
    if failures:
        raise TailmeanError(
            "These jobs kept failing. The others finished, and the same command tries again:"
            + "".join(f"\n  {failure}" for failure in failures)
        )
    for fold in methods:
        if fold.fold in folds and not fold.members:
            raise TailmeanError(
                f"Every member diverged ({summary['diverged'][0]}). Start a new run with a "
                f"learning rate below {run.recipe.ensembling.lr:g}: --set lr=..."
            )
    return Run(run.path, summary)


def _check_idle_settings(recipe: Recipe, given: dict[str, Any], workspace: Workspace) -> None:
    if recipe.t0 >= recipe.training.steps:
        warn(
            f"Averaging starts at step {recipe.t0} of {recipe.training.steps}, so the averages "
            "are the online models. Lower average_start."
        )
    augments, family = {"augment", "member_augment"} & given.keys(), recipe.family
    frozen = not workspace.features(family).backbone.trunk.empty
    if augments and frozen and not family.augmenting.views:
        raise InputError(
            f"Behind a frozen trunk, {augments.pop()} needs cached views. "
            "Add --set views=1, or use --preset full."
        )
