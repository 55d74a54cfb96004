"""What `adapt` gains at unseen sites with several labels, by each method.

    python benchmarks/label_learning.py STORE RUN

RUN is a finished `benchmark` of several labels, with its cache. The draws, and STORE, are as in
`site_learning.py`. It prints Markdown.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from site_learning import CPU, Site

from tailmean._core.allocator import keep_freed_memory
from tailmean._core.text import percent
from tailmean._jobs.workspace import Workspace
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder
from tailmean._store.shards import cache_root
from tailmean._task.several_labels import auroc, average_precision

FEW, MANY, DRAWS = 40, 120, 20


def methods(site: Site) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each one's title, its logits, and the rows to score them on."""
    for seed in range(DRAWS):
        taken, rest = site.draw(FEW, seed)
        yield f"{FEW} images, {DRAWS} draws: before", site.seen.logits, rest
        yield f"{FEW} images, {DRAWS} draws: `ridge`", site.ridge(taken), rest
    taken, rest = site.draw(MANY, 0)
    yield f"{MANY} images, one draw: before", site.seen.logits, rest
    yield f"{MANY} images, one draw: `ridge`", site.ridge(taken), rest
    yield f"{MANY} images, one draw: `train`", site.trained(MANY, 0, True), rest


def main(store: Path, path: Path) -> None:
    run, found = RunFolder(path), defaultdict(list)
    workspace = Workspace(run, run.manifest, cache_root(), CPU)
    for fold in fold_results(run):
        for name in fold.fold.targets:
            site = Site(workspace, fold, name, store / fold.fold.name / name)
            for title, logits, rest in methods(site):
                margins, labels = (
                    site.model.card.calibration.margins(logits[rest]),
                    site.labels[rest],
                )
                right = fold.task.accuracy(margins, labels)
                scores = auroc(margins, labels), average_precision(margins, labels), right
                found[title].append(scores)
    print("| Labelled | Mean AUROC | Mean average precision | Labels that are right |")
    print("|---|--:|--:|--:|")
    for title, scores in found.items():
        print("|", " | ".join([title, *map(percent, np.mean(scores, 0))]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("run", type=Path)
    keep_freed_memory()
    given = parser.parse_args()
    main(given.store, given.run)
