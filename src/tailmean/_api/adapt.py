"""The verb that fits a model to a new site."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tailmean._api import outputs
from tailmean._api.data import how_to_read, labelled
from tailmean._api.models import load
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST, short_digests
from tailmean._core.progress import progress, say, warn
from tailmean._dataset.inputs import iter_inputs
from tailmean._dataset.listing.entries import Reading
from tailmean._model import adapting
from tailmean._model.ensemble import Ensemble
from tailmean._model.evaluation import known_rows, seen_in_training
from tailmean._model.model import Model
from tailmean._store import model as model_folder

MIN_UNLABELLED = 30


def adapt(
    model: PathLike,
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    unlabelled: PathLike | bool | None = None,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Save in `out` a model for the site that `data` is from. It needs the model folder alone.

    `data` is labelled, such as a predictions file whose `to_label` rows have been corrected.
    Without labels, give the site's images as `unlabelled`. `before` and `after` are scored on
    images that the fit did not see.
    """
    if unlabelled is True:
        data, unlabelled = None, False if data is None else data
    if (data is None) == (unlabelled is False or unlabelled is None):
        raise InputError("Give adapt either labelled images, or --unlabelled and a site's images.")
    if out is None:
        raise InputError("adapt needs --out, a folder for the new model.")
    path, reading = (
        outputs.folder(out),
        how_to_read(columns, root, layout, skip_unreadable, group_pattern),
    )
    model_folder.require_free(path)
    loaded = load(model, device=device)
    if data is None:
        new, result = _without_labels(loaded, as_path(unlabelled, "unlabelled"), reading)
    else:
        new, result = _with_labels(loaded, data, aliases, reading)
    new.save(path)
    return {"out": str(path), **result}


def _with_labels(
    model: Model, data: PathLike, aliases: Mapping[str, str] | None, reading: Reading
) -> tuple[Ensemble, dict[str, Any]]:
    manifest = labelled(data, aliases, reading).manifest
    rows, labels, left_out = known_rows(model, manifest)
    if (tests := manifest.declared(rows, TEST)).any() and not tests.all():
        say(f"Note: Left out {tests.sum():,} images that your split marks as test.")
        rows, labels = rows[~tests], labels[~tests]
    if len(rows) > adapting.MAX_IMAGES:
        raise InputError(
            f"{len(rows):,} labelled images are past adapt's limit of {adapting.MAX_IMAGES:,}. "
            "With that many, add the site to the training data and train again."
        )
    if (seen := seen_in_training(model, manifest)) is not None and seen[rows].any():
        warn(
            f"The model has learned from {seen[rows].sum():,} of these, which flatters the scores."
        )
    found = adapting.stacked(model._on_rows(manifest, rows, "Adapting"))
    digests = short_digests(manifest.digests[row] for row in rows)
    new, scores = adapting.with_labels(
        model._ensemble, found, labels, manifest.groups[rows], digests
    )
    before, after = scores["before"], scores["after"]
    return new, {
        "images": len(rows),
        **scores,
        "helped": after and after["balanced_accuracy"] > before["balanced_accuracy"],
        "without_labels": [name for i, name in enumerate(model.classes) if i not in labels],
        "left_out": left_out,
    }


def _without_labels(
    model: Model, images: PathLike, reading: Reading
) -> tuple[Ensemble, dict[str, Any]]:
    total = sum(1 for _ in iter_inputs(images, reading))
    taken = set(np.random.default_rng(0).permutation(total)[: adapting.MAX_IMAGES].tolist())
    inputs, found = (x for i, x in enumerate(iter_inputs(images, reading)) if i in taken), []
    with progress("Adapting", len(taken)) as advance:
        for done, (_, each, error) in enumerate(model._answers(inputs), 1):
            found += [each] if each else []
            if error and done - len(found) <= 3:
                warn(f"{error} It is left out.")
            advance(done)
    if len(found) < MIN_UNLABELLED:
        raise InputError(
            f"Adapting without labels needs {MIN_UNLABELLED} readable images or more, and there "
            f"are {len(found)}. Add images, or label these."
        )
    new = adapting.unlabelled(model._ensemble, adapting.stacked(found))
    return new, {"images": len(found), "before": None, "after": None, "helped": None}
