"""The one table that a model is tuned on: a site's labelled images, and some of its sources'."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._core.manifest import Manifest, Rows
from tailmean._dataset.formats import held_number, held_path
from tailmean._dataset.split import sample
from tailmean._model.card import Card
from tailmean._task.table import task_of

SITE, SOURCES = "site", "sources"
_MOST_SOURCES = 1200
"""About as many as a member draws. Without the cache, each costs a pass through the trunk."""


@dataclass(frozen=True)
class Picked:
    """Some rows of a manifest. `labels` are theirs, of the model's classes."""

    manifest: Manifest
    rows: Rows
    labels: Rows


def some_sources(manifest: Manifest, rows: Rows) -> Rows:
    """Of these rows. Each class of each domain may give as many."""
    strata = task_of(manifest).strata(manifest.labels) + 1
    cells = manifest.domains * (strata.max() + 1) + strata
    return sample(cells, rows, _MOST_SOURCES // max(1, len(np.unique(cells[rows]))) + 1)


def table_of(card: Card, site: Sequence[Picked], groups: Rows, sources: Picked | None) -> Manifest:
    """The site's rows come first and in order, with these `groups`. The sources are one domain."""
    parts = [*site, sources] if sources else site
    paths: list[str] = []
    digests: list[str] = []
    held: dict[int, Any] = {}
    for part in parts:
        manifest = part.manifest
        for row in part.rows.tolist():
            path = manifest.paths[row]
            if (number := held_number(path)) is None:
                paths.append((manifest.root / path).as_posix())
            else:
                held[len(paths)] = manifest.held[number]
                paths.append(held_path(len(paths)))
            digests.append(manifest.digests[row])
    others = len(paths) - len(groups)
    return Manifest(
        root=Path.cwd(),  # The paths are absolute.
        paths=tuple(paths),
        digests=tuple(digests),
        labels=np.concatenate([part.labels for part in parts]),
        domains=np.repeat([0, 1], [len(groups), others]),
        groups=np.r_[groups, groups.max() + 1 + np.arange(others)],
        classes=tuple(card.classes),
        domain_names=(SITE, SOURCES) if others else (SITE,),
        task=card.task,
        scale=card.scale,
        held=held,
    )
