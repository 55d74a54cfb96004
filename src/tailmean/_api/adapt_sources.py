"""What `adapt` can find of a model's training: some of its images, and its run's backbones."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tailmean._api.evaluate import read_for
from tailmean._api.run_data import run_of
from tailmean._core.architecture import Architecture
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest, Rows, short_digests
from tailmean._core.progress import progress, say
from tailmean._core.text import count
from tailmean._dataset.doubts.question import Question
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Table, as_data, location
from tailmean._dataset.names import match_classes
from tailmean._dataset.split import source_rows
from tailmean._dataset.stored import find_again, plain_listing
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import Model, runner_of
from tailmean._nets.build import Backbone
from tailmean._site.training.table import Picked, some_sources
from tailmean._store.run import RunFolder


def find_run(model: Model) -> RunFolder | None:
    with suppress(InputError):
        return run_of(Path(os.fspath(model)))
    return None


def backbones_of(run: RunFolder | None, ensemble: Ensemble) -> dict[str, Backbone]:
    """By family, for those that are tuned behind a trunk. With them the run's cache is found."""
    found = {}
    keys = {family.name: family.backbone_key for family in run.recipe.families} if run else {}
    for family, net in zip(ensemble.card.families, ensemble.networks.families, strict=True):
        if run and not net.trunk.empty and family.name in keys:
            fields, weights = run.backbone(keys[family.name])
            found[family.name] = Backbone(Architecture(**fields), weights)
    return found


def find_sources(
    model: Model, run: RunFolder | None, given: PathLike | Table | None, taught: Rows
) -> Picked | None:
    """Only images that moved the model's weights, so a domain that was held out stays unseen, and
    validation images stay what they are. `taught` are the digests that the site labels itself."""
    if given is not None:
        return _of_run(model, run, given, taught) if run else _of_data(model, given, taught)
    why = "The model is not in its run folder"
    if run:
        with suppress(InputError):
            if run.data.exists():
                return _of_run(model, run, run.data, taught)
        why = f"The run's data is not at {run.data} as it was"
    say(f"Note: {why}, so it is tuned on the site alone. --sources says where its data is.")
    return None


def _of_run(model: Model, run: RunFolder, given: PathLike | Table, taught: Rows) -> Picked:
    ensemble, stored = runner_of(model).ensemble, run.manifest
    rows = source_rows(stored, run.folds[0].sources)
    learned, validated = ensemble.parts.files.learned, ensemble.parts.files.validated
    if len(learned):  # A limit on the images, or a provisional model, may have left some out.
        rows = np.setdiff1d(rows, _without(stored, rows, learned))
    rows = _without(stored, rows, taught if validated is None else np.r_[taught, validated])
    rows = some_sources(stored, rows)
    wanted = replace(
        stored,
        paths=tuple(stored.paths[row] for row in rows),
        digests=tuple(stored.digests[row] for row in rows),
    )
    reading = Reading(**run.reading)
    listing = plain_listing(as_data(given, "sources", reading), reading)
    with progress("Checking images") as advance:
        found, gone = find_again(wanted, listing, advance)
    if gone:
        raise InputError(
            f"--sources is not the data of {run.path}: {count(len(gone))} are changed or gone, "
            f"such as {gone[0]}. Give the images that it trained on."
        )
    columns = np.array(match_classes(stored.classes, ensemble.card.classes))
    labels = ensemble.task.relabelled(stored.labels[rows], columns, len(ensemble.card.classes))
    return Picked(found, np.arange(len(rows)), labels)


def _of_data(model: Model, given: PathLike | Table, taught: Rows) -> Picked:
    data = as_data(given, "sources", Reading())
    try:
        dataset, every = read_for(model, data, None, Reading())
    except Question as error:
        raise InputError(
            f"{error}\nNo flag applies to --sources. Give it the table that check --write saves."
        ) from error
    rows = every.rows[every.learned & ~every.only_validated]
    if not len(rows):
        raise InputError(
            f"--sources {location(data)} holds no image that the model is known to have trained "
            "on. Give the very files, or leave it out to tune on the site alone."
        )
    rows = some_sources(dataset.manifest, _without(dataset.manifest, rows, taught))
    return Picked(dataset.manifest, rows, every.labels[np.searchsorted(every.rows, rows)])


def _without(manifest: Manifest, rows: Rows, digests: Rows) -> Rows:
    return rows[~np.isin(short_digests(manifest.digests)[rows], digests)]
