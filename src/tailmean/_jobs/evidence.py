"""Rehearsals, which hold out the sources in turn: the jobs that they take, and what they show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailmean._core.job import Fold
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Family, Recipe
from tailmean._dataset.folds import rehearsals
from tailmean._dataset.split import fold_labels
from tailmean._jobs.auditions import Audition
from tailmean._jobs.job import Job
from tailmean._jobs.member import member_jobs
from tailmean._scoring.mixing import HeldOutSource, expectation, fit_weights
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of


class Rehearsed(NamedTuple):
    """The mixture's logits [row, class] at a source while it was held out, and the labels."""

    classes: Sequence[str]
    logits: Floats
    labels: Rows


@dataclass(frozen=True)
class Evidence:
    """Each family's weight, by name, and the score to expect with its interval, if known.
    A family that was dropped has the weight 0.
    """

    weights: dict[str, float]
    expected: tuple[float, float, float] | None
    held_out: dict[str, Rehearsed]


def rehearsal_jobs(fold: Fold, recipe: Recipe) -> dict[tuple[str, ...], list[Job]]:
    """By the sources held out: the first plain member of each family.

    A benchmark of one family has nothing to weigh, and measures what `train` can only expect.
    """
    if fold.name != "train" and len(recipe.families) == 1:
        return {}
    plain = recipe.without_extras()
    return {
        held: [member_jobs(rehearsal, plain, family, "erm")[0] for family in recipe.families]
        for held, rehearsal in rehearsals(fold, recipe.splitting.held_out).items()
    }


def rehearsals_of(
    families: Sequence[Family], fold: Fold, recipe: Recipe
) -> dict[tuple[str, ...], list[Job]]:
    """As `rehearsal_jobs`, for some of the families."""
    return {
        held: [job for job in jobs if job.family in families]
        for held, jobs in rehearsal_jobs(fold, recipe).items()
    }


def held_out_sources(
    run: RunFolder, audition: Audition, families: Sequence[Family]
) -> dict[str, HeldOutSource]:
    """By name. It reads the labels of the fold's sources alone."""
    manifest, task = run.manifest, task_of(run.manifest)
    sources = {}
    for held, jobs in rehearsals_of(families, audition.fold, audition.recipe).items():
        if any(run.job(job).state()["status"] != "done" for job in jobs):
            continue
        outcomes = [run.job(job).outcome() for job in jobs]
        rows = outcomes[0].rows["unseen"]
        classes, labels = fold_labels(manifest, jobs[0].fold)
        averages = [outcome.tracks["sma"].logits for outcome in outcomes]
        logits = np.stack(
            [
                each["unseen"] * audition.scale(run, job.family, each["validation"])
                for job, each in zip(jobs, averages, strict=True)
            ]
        )
        for name in held:
            keep = np.isin(rows, manifest.rows_of(name)) & task.known(labels[rows])
            if task.can_score(labels[rows[keep]]):
                sources[name] = HeldOutSource(task, logits[:, keep], labels[rows[keep]], classes)
    return sources


def weigh(run: RunFolder, audition: Audition) -> Evidence:
    """The rehearsals move the weights that were earned on validation. Without a source to hold
    out, those stand and nothing is expected."""
    recipe, families = audition.recipe, audition.passed(run)
    sources = held_out_sources(run, audition, families)
    priors = [audition.weight(run, family) for family in families]
    weights = fit_weights(list(sources.values()), priors)
    by_name = {family.name: 0.0 for family in recipe.families}
    by_name |= {family.name: weight for family, weight in zip(families, weights, strict=True)}
    return Evidence(
        weights=by_name,
        expected=expectation(list(sources.values()), weights) if sources else None,
        held_out={
            name: Rehearsed(source.classes, source.mixed(weights), source.labels)
            for name, source in sources.items()
        },
    )
