"""The size and the balanced accuracy of a default model in 8 bits, and of its student.

    python benchmarks/small_models.py OUT/*/default-single-source

The runs are finished benchmarks of `accuracy.py`, with their cache. Of each it takes the first
fold, and trains that fold's student into the run. The model in 8 bits is saved and then run as
`predict` runs it, on a sample of the unseen images. The other scores are from the run's logits. It
prints Markdown.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from tailmean._core.allocator import keep_freed_memory
from tailmean._executors.execute import execute
from tailmean._jobs.workspace import Workspace
from tailmean._methods import plan
from tailmean._model.ensemble import Ensemble
from tailmean._model.runner import Runner
from tailmean._model.saving import make_ensemble
from tailmean._results.fold import FoldResults
from tailmean._store.run import RunFolder
from tailmean._store.shards import cache_root
from tailmean._task.one_class import balanced_accuracy

CPU = torch.device("cpu")


def with_student(run: RunFolder, workspace: Workspace) -> FoldResults:
    recipe = replace(run.recipe, combining=replace(run.recipe.combining, methods=("distilled",)))
    fold = run.folds[0]
    with run.writing():
        execute(workspace, plan.make_jobs([fold], recipe), None)
    return FoldResults(run, fold, "erm", recipe)


def saved_in_8_bits(model: Ensemble) -> tuple[Ensemble, float]:
    """As it is opened again, and its folder's MB."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "model")
        replace(model, networks=model.networks.in_bits(8)).save(folder)
        return Ensemble.load(folder), sum(f.stat().st_size for f in folder.iterdir()) / 1e6


def measured(run: RunFolder, images: int) -> dict[str, float]:
    workspace = Workspace(run, run.manifest, cache_root(), CPU)
    fold = with_student(run, workspace)
    (default,), (student,) = fold.predictors("eoa"), fold.predictors("distilled")
    small, size = saved_in_8_bits(make_ensemble(workspace, fold, "eoa"))

    rows = default.rows["unseen"]
    scored = np.flatnonzero(fold.scored(rows, None))
    places = np.sort(np.random.default_rng(0).permutation(scored)[:images])
    answers = Runner(small, CPU).on_rows(run.manifest, rows[places], "Predicting")
    logits = np.stack([answer.outputs.logits for answer in answers])
    labels, as_trained = fold.labels[rows[places]], default.logits["unseen"][places]
    return {
        "The default, on the sample": 100 * balanced_accuracy(as_trained, labels),
        "In 8 bits, on the sample": 100 * balanced_accuracy(logits, labels),
        "Other labels (%)": 100 * np.mean(logits.argmax(1) != as_trained.argmax(1)),
        "In 8 bits (MB)": size,
        "The default": 100 * balanced_accuracy(*fold.unseen(default, None)),
        "Its student": 100 * balanced_accuracy(*fold.unseen(student, None)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=120, help="The size of each sample.")
    options = parser.parse_args()
    keep_freed_memory()
    sets = {}
    for run in options.runs:
        name = run.absolute().parent.name
        sets[name] = measured(RunFolder.open(run), options.images)
        print(name, sets[name], flush=True)
    print(f"\n| | {' | '.join(sets)} | Mean |\n|---|{'--:|' * (len(sets) + 1)}")
    for title in next(iter(sets.values())):
        row = [each[title] for each in sets.values()]
        print(f"| {title} | {' | '.join(f'{value:.1f}' for value in [*row, fmean(row)])} |")


if __name__ == "__main__":
    main()
