"""Source domains held out in turn: the jobs that this takes, and what they show."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tailmean._core.job import Fold
from tailmean._core.recipe import Recipe
from tailmean._dataset.folds import inner_folds
from tailmean._dataset.split import fold_labels
from tailmean._jobs.job import Job
from tailmean._jobs.member import member_jobs
from tailmean._scoring.metrics import rates
from tailmean._scoring.mixing import Trial, expectation, fit_weights, spread
from tailmean._store.run import RunFolder


@dataclass(frozen=True)
class Evidence:
    """Each family's weight, by name, and the accuracy to expect with its interval, if known.

    `sites` and `classes` give the accuracy on each source, and on each class, while held out.
    """

    weights: dict[str, float]
    expected: tuple[float, float, float] | None
    sites: dict[str, float]
    classes: dict[str, float]


def evidence_jobs(fold: Fold, recipe: Recipe) -> dict[tuple[str, ...], list[Job]]:
    """By the sources held out: the first plain member of each family.

    A benchmark of one family has nothing to weigh, and measures what `train` can only expect.
    """
    if fold.name != "train" and not recipe.mixing.families:
        return {}
    plain = recipe.but(
        methods=(), combiner="eoa", retrain=False, snapshots=0, ablate_start=(), ablate_every=()
    )
    return {
        held: [member_jobs(inner, each, "erm")[0] for each in plain.per_family()]
        for held, inner in inner_folds(fold, recipe.mixing.held_out).items()
    }


def held_out_trials(run: RunFolder, fold: Fold, recipe: Recipe) -> dict[str, Trial]:
    """By source. It reads the labels of the fold's sources alone."""
    manifest, trials = run.manifest, {}
    for held, jobs in evidence_jobs(fold, recipe).items():
        if any(run.job(job).state()["status"] != "done" for job in jobs):
            continue
        outcomes = [run.job(job).outcome() for job in jobs]
        rows, (classes, labels) = outcomes[0].rows["unseen"], fold_labels(manifest, jobs[0].fold)
        averages = [outcome.tracks["sma"].logits for outcome in outcomes]
        logits = np.stack([each["unseen"] / spread(each["validation"]) for each in averages])
        for name in held:
            keep = np.isin(rows, manifest.rows_of(name)) & (labels[rows] >= 0)
            if keep.any():
                trials[name] = Trial(logits[:, keep], labels[rows[keep]], classes)
    return trials


def weigh(run: RunFolder, fold: Fold, recipe: Recipe) -> Evidence:
    """Without a source to hold out, the weights follow the standings and nothing is expected."""
    names = [each.family.name for each in recipe.per_family()]
    trials = held_out_trials(run, fold, recipe)
    firsts = [run.job(member_jobs(fold, each, "erm")[0]).state() for each in recipe.per_family()]
    standings = [state.get("facts", {}).get("standing", 1.0) for state in firsts]
    weights = fit_weights([*trials.values()], standings)
    expected = expectation([*trials.values()], weights) if trials else None
    recalls = defaultdict(list)
    for trial in trials.values():
        for label, recall in rates(trial.right(weights), trial.labels).items():
            recalls[trial.classes[label]].append(recall)
    return Evidence(
        dict(zip(names, weights, strict=True)),
        expected,
        {name: float(trial.right(weights).mean()) for name, trial in trials.items()},
        {name: float(np.mean(each)) for name, each in recalls.items()},
    )
