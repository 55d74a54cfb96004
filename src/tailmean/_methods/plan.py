"""From folds and a recipe to jobs, and the recipes that are refused before any training."""

from collections.abc import Iterable, Sequence
from typing import Any

from tailmean._core.errors import InputError, unknown
from tailmean._core.job import Fold
from tailmean._core.recipe import Recipe, Wanted
from tailmean._features.augment import names_of
from tailmean._jobs.evidence import evidence_jobs
from tailmean._jobs.job import Job
from tailmean._jobs.member import member_jobs
from tailmean._jobs.workspace import Workspace
from tailmean._methods.table import METHODS


def method_names(wanted: Wanted) -> list[str]:
    return [name for name, method in METHODS.items() if method.always or name in wanted]


def method_jobs(fold: Fold, recipe: Recipe, objective: str) -> dict[str, Job]:
    """Of the wanted methods that need more than the members."""
    kinds = {name: METHODS[name].job for name in method_names(recipe.wanted)}
    return {name: kind.for_members(fold, recipe, objective) for name, kind in kinds.items() if kind}


def make_jobs(folds: Sequence[Fold], recipe: Recipe) -> list[Job]:
    """Each job once, after those that it waits for."""
    jobs: dict[Job, None] = {}

    def add(these: Iterable[Job]) -> None:
        for job in these:
            if job not in jobs:
                add(job.waits_for())
                jobs[job] = None

    for fold in folds:
        for objective in recipe.losses.objectives:
            for each in recipe.per_family():
                add(member_jobs(fold, each, objective))
            add(method_jobs(fold, recipe, objective).values())
        for trial in evidence_jobs(fold, recipe).values():
            add(trial)
    return list(jobs)


def check_recipe(protocol: str, recipe: Recipe) -> None:
    """Refuse settings that cannot go together."""
    wanted, retrain = recipe.wanted, recipe.training.retrain
    for each in recipe.per_family():
        augmenting = each.family.augmenting
        names_of([*augmenting.augment, *augmenting.member_augment], augmenting)
        if each.probing.probe and not each.family.pretrained:
            raise InputError("A probe needs pretrained features. Use probe=false with small-cnn.")
    if recipe.naming.descriptions and not any(r.probing.from_names for r in recipe.per_family()):
        raise InputError("Only the text family reads descriptions. Add --preset best.")
    savable = [name for name, method in METHODS.items() if method.savable]
    for name in (name for name in wanted.methods if name not in METHODS):
        raise unknown("value of 'methods':", name, METHODS)
    if wanted.combiner not in savable:
        raise unknown("value of 'combiner':", wanted.combiner, savable)
    if protocol == "train" and len(recipe.losses.objectives) > 1:
        raise InputError(
            "train saves one model, so it takes one objective. Compare several with benchmark."
        )
    method_jobs(Fold(name="", sources=(), targets=()), recipe, "erm")  # Each has its own refusals.
    fitted = [name for name in method_names(wanted) if METHODS[name].learner]
    fitted += ["a greedy soup"] if "soup" in wanted and wanted.soup == "greedy" else []
    if fitted and (retrain or min(recipe.ensembling.trials, recipe.ensembling.members) > 1):
        cause = (
            "retrain=true trains on every image"
            if retrain
            else "members with different splits train on each other's validation images"
        )
        raise InputError(
            f"{' and '.join(fitted)} must be fitted on images that no member trained on, but "
            f"{cause}. Use --set trials=1 and retrain=false, or leave it out of the methods."
        )
    if retrain and "swad" in wanted:
        raise InputError(
            "SWAD needs validation images, which retrain=true trains on. Use --set "
            "retrain=false, or leave swad out of the methods."
        )


def new_backbones(workspace: Workspace, jobs: Sequence[Job]) -> dict[str, tuple[Any, Any]]:
    """Let each job refuse. Returns the architectures and weights that the run has yet to record."""
    for job in jobs:
        job.check(workspace)
        if job.code and workspace.run.job(job).code not in (None, job.code):
            raise InputError(
                f"The code of {job.objective} has changed since {workspace.run.path} was started. "
                "Restore it to continue that run, or give a new --out."
            )
    needed = {role: value for job in jobs for role, value in job.pretrained(workspace).items()}
    return {role: value for role, value in needed.items() if not workspace.run.has_backbone(role)}
