"""The verbs that train."""

import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tailmean._api.data import how_to_read, usable
from tailmean._core.arguments import PathLike, as_count, as_names, as_path
from tailmean._core.errors import InputError, TailmeanError, unknown
from tailmean._core.hardware import borrowing, choose_devices, memory_advice, roomiest
from tailmean._core.job import IN_DOMAIN, Fold
from tailmean._core.manifest import Manifest
from tailmean._core.progress import warn
from tailmean._core.recipe import Recipe
from tailmean._core.settings import TABLES, left_to_preset, read_settings_file, resolve, typed
from tailmean._dataset.arrays import split_reference
from tailmean._dataset.folds import PROTOCOLS, check_fold, make_folds
from tailmean._dataset.known import recognise
from tailmean._dataset.listing.entries import Reading
from tailmean._executors import cluster
from tailmean._executors.execute import execute
from tailmean._executors.processes import on_devices
from tailmean._executors.worker import SharedFolders
from tailmean._jobs.estimate import estimate
from tailmean._jobs.workspace import Workspace
from tailmean._methods import plan
from tailmean._model.saving import make_ensemble
from tailmean._model.shots import shot_rows
from tailmean._report.page import write_page
from tailmean._results.fold import fold_results
from tailmean._results.summary import summarise, trained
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
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    images: bool = True,
    **settings: Any,
) -> Run:
    """Train an ensemble on every domain but `holdout`, and save it. The same call resumes.

    `settings` are `preset`, `backbone`, `members`, `steps`, `image_size`, `batch_size`, `seed`
    and all else in docs/settings.md. They override those in the `config` file. Without
    `images`, the report holds no picture of the data.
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
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    images: bool = True,
    shots: Sequence[int] | str | None = (),
    dry_run: bool = False,
    **settings: Any,
) -> Run:
    """Measure every method on domains that it has not seen. Arguments are as for `train`.

    `shots` are numbers of labels a class, to adapt each fold's model on and score it again.
    """
    if str(protocol) not in PROTOCOLS:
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
    columns: Mapping[str, str] | None,
    root: PathLike | None,
    layout: str | None,
    group_pattern: str | None,
    images: bool,
    settings: dict[str, Any],
    protocol: str = "train",
    source: str | Sequence[str] | None = (),
    shots: Any = (),
    dry_run: bool = False,
) -> Run:
    # Everything that can be refused is, cheapest first, before anything is written.
    data, reading = (
        as_path(data, "data"),
        how_to_read(columns, root, layout, skip_unreadable, group_pattern),
    )
    counts = _shots(shots, protocol)
    from_file, given = typed({} if config is None else read_settings_file(config)), typed(settings)
    tables = {key: from_file.get(key, {}) | given.get(key, {}) for key in TABLES}
    given = from_file | given | tables
    own: dict[str, OwnObjective] = {}
    if "objectives" in given:
        given["objectives"], own = find_objectives(given["objectives"])
    name = data.absolute().stem + ("" if protocol == "train" else f"-{protocol}")
    run, defaults = RunFolder(Path("runs") / name if out is None else out), left_to_preset(given)
    recipe = run.with_its_defaults(resolve(given), defaults).but(own=own)
    for objective in set(recipe.losses.objectives) - {*OBJECTIVES, *own}:
        raise unknown("objective (your own is FILE.py:CLASS)", objective, OBJECTIVES)
    plan.check_recipe(protocol, recipe)
    devices = choose_devices("cpu" if ray else device)
    cache_limit = shards.cache_limit()
    if ray:
        cluster.check_device(device, recipe.cluster)
        cluster.require_reachable(ray)
    run.require_ours()
    if run.path.resolve().is_relative_to(data.resolve()):
        raise InputError(f"--out {run.path} lies inside the data. Give a folder beside it.")

    pooled = run.exists and not run.reading  # Format 1 knew nothing of the user's split.
    found = usable(data, recipe.naming, reading, ("own_split", "split_folders") * pooled).manifest
    manifest = run.as_begun(found) if run.exists else found
    if found.splits and not manifest.splits:
        warn(
            f"{run.path} was begun on every image, test images too. A new --out honours your split."
        )
    if recipe.preset == "paper" and (known := recognise(manifest)):
        schedule = {"steps": known.steps, "checkpoint_every": known.checkpoint_every}
        published = {key: value for key, value in schedule.items() if key in defaults}
        recipe = run.with_its_defaults(resolve(published | given), defaults).but(own=own)
    folds = make_folds(protocol, manifest, recipe.splitting.repeats, holdout, source)
    for fold in folds:
        check_fold(fold, manifest, recipe.splitting)
    if run.exists:
        run.require_same(protocol, recipe, folds, manifest)

    own_cache = ray and not os.environ.get("TAILMEAN_CACHE")
    cache = run.shared_cache if own_cache else shards.cache_root()
    workspace = Workspace(run, manifest, cache, roomiest(devices))
    jobs = plan.make_jobs(folds, recipe)
    backbones = plan.new_backbones(workspace, jobs)
    _check_idle_settings(recipe, given, workspace)
    if dry_run:
        with borrowing(workspace.device):
            return Run(run.path, {"complete": False, "results": [], **estimate(workspace, jobs)})

    with ExitStack() as stack:
        if ray:
            stack.enter_context(cluster.joined(ray))
        stack.enter_context(run.writing())
        if run.exists:  # Again under the lock: another process may have started it meanwhile.
            run.require_same(protocol, recipe, folds, manifest)
        run.record(protocol, recipe, defaults, folds, data, vars(reading), manifest, backbones)
        if not images:
            run.no_images.touch()
        run.results.unlink(missing_ok=True)
        folders, workers = SharedFolders(run.path, cache, cache_limit, uuid.uuid4().hex), None
        if ray:
            image = manifest.root / split_reference(manifest.paths[0])[0]
            workers = stack.enter_context(cluster.workers(folders, recipe.cluster, image, device))
        elif len(devices) > 1:
            workers = stack.enter_context(on_devices(folders, devices))
        return _finish(workspace, folds, execute(workspace, jobs, workers), counts)


def _finish(
    workspace: Workspace, folds: Sequence[Fold], failures: list[str], shots: list[int]
) -> Run:
    run = workspace.run
    methods = fold_results(run)
    if run.protocol == "train" and methods[0].complete:
        make_ensemble(workspace, methods[0], run.recipe.wanted.combiner).save(run.model)
    if shots:
        rows = shot_rows(workspace, [fold for fold in methods if fold.complete], shots)
        atomic.write_json(run.adaptation, {"rows": rows, "of": trained(run)})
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


def _shots(given: Any, protocol: str) -> list[int]:
    texts = [t.strip() for name in as_names(given, "A number of shots") for t in name.split(",")]
    counts = {
        as_count(int(t) if t.isdecimal() and len(t) < 9 else t, "--shots", 1000) for t in texts
    }
    if counts and protocol == IN_DOMAIN:
        raise InputError("--shots adapts to an unseen domain, and the in-domain protocol has none.")
    return sorted(counts)


def run_of(model_folder: Path) -> RunFolder:
    """The run that saved this model."""
    run = RunFolder(model_folder.parent)
    if not (run.exists and run.model == model_folder and run.protocol == "train"):
        raise InputError(f"{model_folder} is not in its run folder, which knows its data.")
    return run


def data_of(run: RunFolder, data: PathLike | None) -> Manifest:
    """The images that a run was trained on, at `data` or else where they last were."""
    if data is None and not run.data.exists():
        raise InputError(f"The run's data is no longer at {run.data}. Say where it is with --data.")
    reading = replace(Reading(**run.reading), skip_unreadable=True)
    return run.moved_data(
        usable(run.data if data is None else data, run.recipe.naming, reading).manifest
    )


def _check_idle_settings(recipe: Recipe, given: dict[str, Any], workspace: Workspace) -> None:
    if recipe.t0 >= recipe.training.steps:
        warn(
            f"Averaging starts at step {recipe.t0} of {recipe.training.steps}, so the averages "
            "are the online models. Lower average_start."
        )
    augments, family = {"augment", "member_augment"} & given.keys(), recipe.family
    backbone = workspace.features(family).backbone
    frozen = not backbone.trunk.empty
    if family.tuned_blocks > 0 and not backbone.tunes_features:
        warn(
            f"{backbone.architecture.name} cannot be cut into blocks here, so only its head is "
            "trained. --set tuned_blocks=-1 tunes all of it, and 0 silences this."
        )
    if augments and frozen and not family.augmenting.views:
        raise InputError(
            f"Behind a frozen trunk, {augments.pop()} needs cached views. "
            "Add --set views=1, or use --preset full."
        )
