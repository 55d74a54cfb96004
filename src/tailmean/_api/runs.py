"""A run from its request to its results: what `train` and `benchmark` have in common."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial

from tailmean._api.run import Run
from tailmean._api.run_plan import Request, RunPlan, plan_run
from tailmean._core.cores import usable_cores
from tailmean._core.errors import TailmeanError
from tailmean._core.hardware import memory_advice, without_tf32
from tailmean._core.job import Fold
from tailmean._core.progress import say
from tailmean._core.settings import settings_of, undecided
from tailmean._core.text import duration
from tailmean._dataset.formats import split_reference
from tailmean._dataset.listing.frames import location
from tailmean._executors import cluster
from tailmean._executors.execute import execute
from tailmean._executors.processes import on_devices
from tailmean._executors.worker import SharedFolders
from tailmean._jobs.auditions import is_wanted
from tailmean._jobs.workspace import Workspace
from tailmean._model.saving import make_ensemble
from tailmean._model.shots import shot_rows
from tailmean._report.page import write_page
from tailmean._report.plan import images_in_words, plan_in_words
from tailmean._results.fold import fold_results
from tailmean._results.summary import summarise, trained
from tailmean._store import atomic
from tailmean._store.run import RunFolder
from tailmean._training.averagers import AVERAGERS


class AllDiverged(TailmeanError):
    """A fold has no member left. The run's other results are written."""


@memory_advice()
def estimate_only(request: Request) -> Run:
    planned = plan_run(request, dry_run=True)
    costs, run = planned.forecast(), planned.workspace.run
    jobs = [job for job in planned.jobs if is_wanted(run, job)]
    summary = {
        "complete": False,
        "results": [],
        "plan": planned.described(),
        "jobs": [{"name": job.label, "finished": run.job(job).finished} for job in jobs],
        **asdict(costs),
    }
    return Run(run.path, summary)


@memory_advice()
@without_tf32()
def carry_out(request: Request) -> Run:
    planned = plan_run(request)
    workspace, recipe = planned.workspace, planned.recipe
    run, manifest = workspace.run, workspace.manifest
    if not run.exists:
        _announce(planned)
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
        failures = execute(workspace, planned.jobs, workers, planned.early)

        run_networks = partial(_save_and_adapt, shots=request.shots)
        if workers and workers.device_type != workspace.device.type:
            workers.submit(run_networks).result()  # There the features are, and the GPUs.
        else:
            run_networks(workspace)
        return _conclude(run, planned.folds, failures, request.for_a_person)


def _announce(planned: RunPlan) -> None:
    """What the user has not chosen, and could not know."""
    described, limit = planned.described(), planned.recipe.budget.time
    if planned.seconds is None:
        say(images_in_words(described))
        return
    say(f"The plan for {duration(limit)} needs about {duration(planned.seconds)} from now.")
    say("\n".join(plan_in_words(described)))


def _save_and_adapt(workspace: Workspace, shots: Sequence[int]) -> None:
    """What is left to do that runs a network."""
    run = workspace.run
    if run.protocol != "train" and not shots:
        return
    complete = [fold for fold in fold_results(run) if fold.complete]
    if run.protocol == "train" and complete:
        make_ensemble(workspace, complete[0], run.recipe.combining.combiner).save(run.model)
        run.discard_first_look()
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
