"""A model that a run has early, and keeps until it has trained the real one."""

from dataclasses import replace
from functools import partial

from tailmean._core.job import Fold
from tailmean._core.recipe import Recipe
from tailmean._executors.tasks import Early
from tailmean._jobs.job import Job
from tailmean._jobs.probe_alone import probe_alone
from tailmean._jobs.workspace import Workspace
from tailmean._model.saving import make_ensemble
from tailmean._results.fold import FoldResults
from tailmean._store import model as model_folder


def provisional_model(workspace: Workspace, fold: Fold, recipe: Recipe) -> Early | None:
    """The work that saves it. It never replaces a model, and needs features to probe."""
    run, probing = workspace.run, recipe.lead.probing
    if model_folder.exists(run.model) or not probing.probe or probing.from_names:
        return None
    job = probe_alone(workspace.manifest, fold, recipe)
    if job.obstacle(workspace):
        return None
    news = f"A provisional model is ready in {run.model}. It stays if you stop the run now."
    return Early(job, partial(_fit_and_save, job), news)


def _fit_and_save(job: Job, workspace: Workspace) -> bool:
    run = workspace.run
    run.job(job).repair()
    job.run(workspace)
    results = FoldResults(run, job.fold, job.objective, job.recipe)
    if results.complete:
        ensemble = make_ensemble(workspace, results, "eoa")
        history = replace(ensemble.card.history, provisional=True)
        # Tracing takes longer than all the rest, and is left to whoever opens it.
        ensemble.with_card(history=history).save(run.model, with_graphs=False)
    return results.complete
