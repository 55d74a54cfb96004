"""The verbs about data. None of them imports torch unless it must."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tailmean._core.manifest import Manifest
from tailmean._core.progress import progress, say
from tailmean._core.recipe import Naming
from tailmean._dataset.classes import drop_classes
from tailmean._dataset.known import count_problems
from tailmean._dataset.reader import Dataset, read_dataset, require_usable, summary
from tailmean._store import shards

PathLike = str | os.PathLike[str]
_SHOWN_PER_KIND = 3


def check(
    data: PathLike, *, aliases: Mapping[str, str] | None = None, skip_unreadable: bool = False
) -> dict[str, Any]:
    """What is in the data and what is wrong with it. `usable` says whether it can be trained on."""
    return summary(_read(data, Naming(aliases=dict(aliases or {})), skip_unreadable))


def download(name: str, out: PathLike = "data") -> Path:
    """Fetch a public data set into `out`. Returns its folder or `.npz` file."""
    from tailmean._download import catalog

    with progress(name) as advance:
        return catalog.download(
            name, Path(out), lambda text, done, total: advance(done, total, text)
        )


def cache(*, clear: bool = False) -> dict[str, Any]:
    """The cache's `path`, its size in `bytes` and its `limit`, after emptying it if asked."""
    root, limit = shards.cache_root(), shards.cache_limit()
    if clear:
        shards.clear(root)
    return {"path": str(root), "bytes": shards.usage(root), "limit": limit}


def usable_manifest(
    data: PathLike, naming: Naming, skip_unreadable: bool, ignore: Collection[str] = ()
) -> Manifest:
    """The same checks as `check`: errors are raised, and the rest is mentioned."""
    dataset = _read(data, naming, skip_unreadable)
    require_usable(dataset, ignore)
    seen: Counter[str] = Counter()
    for problem in dataset.problems:
        seen[problem.kind] += 1
        if seen[problem.kind] <= _SHOWN_PER_KIND and problem.kind not in ignore:
            say(f"{problem.severity.capitalize()}: {problem.message}")
    if hidden := sum(max(0, count - _SHOWN_PER_KIND) for count in seen.values()):
        say(f"{hidden} more like these are listed by: tailmean check {data}")
    return dataset.manifest


def manifest_to_score(
    data: PathLike, aliases: Mapping[str, str] | None = None, skip_unreadable: bool = False
) -> Manifest:
    """A score, unlike a training, can do with one class."""
    naming = Naming(aliases=dict(aliases or {}))
    return usable_manifest(data, naming, skip_unreadable, ("too_few_classes",))


def _read(data: PathLike, naming: Naming, skip: bool) -> Dataset:
    with progress("Checking images") as advance:
        dataset = read_dataset(data, aliases=naming.aliases, skip_unreadable=skip, progress=advance)
    dataset = Dataset(dataset.manifest, (*dataset.problems, *count_problems(dataset.manifest)))
    return drop_classes(dataset, naming.drop_classes)
