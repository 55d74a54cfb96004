"""From folds and a recipe to jobs, and the recipes that are refused before any training."""

from collections.abc import Iterable, Sequence
from typing import Any

from tailmean._core.errors import InputError, unknown
from tailmean._core.job import Fold
from tailmean._core.recipe import Combining, Recipe
from tailmean._core.settings import key_of
from tailmean._features.augment import names_of
from tailmean._jobs.evidence import rehearsal_jobs
from tailmean._jobs.job import Job
from tailmean._jobs.member import member_jobs
from tailmean._jobs.workspace import Workspace
from tailmean._methods.table import METHODS
from tailmean._store.migration import is_same_code
from tailmean._training.objectives import OBJECTIVES
from tailmean._training.own import check_arguments


def method_names(combining: Combining) -> list[str]:
    return [name for name, method in METHODS.items() if method.always or combining.asks_for(name)]


def method_jobs(fold: Fold, recipe: Recipe, objective: str) -> dict[str, Job]:
    """Of the methods that need more than the members."""
    kinds = {name: METHODS[name].job for name in method_names(recipe.combining)}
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
            for family in recipe.families:
                add(member_jobs(fold, recipe, family, objective))
            add(method_jobs(fold, recipe, objective).values())
        for rehearsal in rehearsal_jobs(fold, recipe).values():
            add(rehearsal)
    return list(jobs)


def check_recipe(protocol: str, recipe: Recipe) -> None:
    """Refuse settings that cannot go together."""
    for family in recipe.families:
        augmenting = family.augmenting
        names_of([*augmenting.augment, *augmenting.member_augment], augmenting)
        if family.probing.probe and not family.encoder.pretrained:
            setting = key_of(family.name, "probe")
            raise InputError(
                f"A probe needs pretrained features. Use {setting}=false with small-cnn."
            )
    if recipe.naming.descriptions and not any(f.probing.from_names for f in recipe.families):
        raise InputError("Only the text family reads descriptions. Add --preset best.")
    for objective in recipe.losses.objectives:
        if objective not in OBJECTIVES and objective not in recipe.own_objectives:
            raise unknown("objective (your own is FILE.py:CLASS)", objective, OBJECTIVES)
    check_arguments(recipe.own_objectives, recipe.losses.arguments)
    if protocol == "train" and len(recipe.losses.objectives) > 1:
        raise InputError(
            "train saves one model, so it takes one objective. Compare several with benchmark."
        )
    check_methods(recipe)


def check_methods(recipe: Recipe) -> None:
    combining, retrain = recipe.combining, recipe.splitting.retrain
    for name in combining.methods:
        if name not in METHODS:
            raise unknown("value of 'methods':", name, METHODS)
    savable = [name for name, method in METHODS.items() if method.savable]
    if combining.combiner not in savable:
        raise unknown("value of 'combiner':", combining.combiner, savable)
    method_jobs(Fold(name="", sources=(), targets=()), recipe, "erm")  # Each has its own refusals.

    fitted = [name for name in method_names(combining) if METHODS[name].learner]
    if combining.asks_for("soup") and combining.soup == "greedy":
        fitted.append("a greedy soup")
    members = max(family.ensembling.members for family in recipe.families)
    if fitted and (retrain or min(recipe.splitting.trials, members) > 1):
        cause = "members with different splits train on each other's validation images"
        if retrain:
            cause = "retrain=true trains on every image"
        raise InputError(
            f"{' and '.join(fitted)} must be fitted on images that no member trained on, but "
            f"{cause}. Use --set trials=1 and retrain=false, or leave it out of the methods."
        )
    if retrain and combining.asks_for("swad"):
        raise InputError(
            "SWAD needs validation images, which retrain=true trains on. Use --set "
            "retrain=false, or leave swad out of the methods."
        )


def new_backbones(workspace: Workspace, jobs: Sequence[Job]) -> dict[str, tuple[Any, Any]]:
    """Let each job refuse. Returns the architectures and weights that the run has yet to record."""
    for job in jobs:
        job.check(workspace)
        stored = workspace.run.job(job).code
        if job.code and stored and not is_same_code(stored, job.code):
            raise InputError(
                f"The code of {job.objective} has changed since {workspace.run.path} was started, "
                "or its arguments or other values that it reads. Restore them to continue that "
                "run, or give a new --out."
            )
    needed = {key: value for job in jobs for key, value in job.pretrained(workspace).items()}
    return {key: value for key, value in needed.items() if not workspace.run.has_backbone(key)}
