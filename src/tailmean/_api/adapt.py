"""The verb that fits a model to a new site."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._api.evaluate import read_for
from tailmean._api.models import load
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST, short_digests
from tailmean._core.progress import progress, say, warn
from tailmean._core.text import count, not_new
from tailmean._dataset.inputs import iter_inputs
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.unlabelled import marked_as_test
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import Model, runner_of
from tailmean._site import adapting
from tailmean._store import model as model_folder

MIN_UNLABELLED = 30
_NAMED = 3
"""How many unreadable images get a warning of their own."""


def adapt(
    model: PathLike,
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    unlabelled: PathLike | None = None,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Fit a model to a new site, from a few labels or from none, and save it as a new model.

    It needs the model folder alone, and never learns from rows that are marked as test.

    Parameters
    ----------
    model : path or Model
        A run folder, or a model folder. It is not changed.
    data : path, optional
        Labelled images of the site, such as a predictions file whose `to_label` rows have been
        corrected.
    out : path
        A new or empty folder for the model.
    unlabelled : path, optional
        In place of `data`: 30 images of the site or more, without labels.
    aliases : mapping of str to str, optional
        From a class's name in the data to its name in the model.
    skip_unreadable, columns, root, layout, group_pattern
        How the data is read, as for `check`.
    device : str, optional
        Such as `cpu` or `cuda:0`. By default it is chosen.

    Returns
    -------
    dict
        `out`, and the number of `images` that were learned from. `before` and `after` are the
        scores on those that are new to `model`, each as a fit without its group sees it, and
        `helped` compares them. All three are None where nothing may be scored.

    Examples
    --------
    >>> tailmean.predict("runs/a", "spain/", "spain.csv", to_label=20)
    >>> # Correct the marked rows, and then:
    >>> tailmean.adapt("runs/a", "spain.csv", "models/spain")["helped"]
    """
    if (data is None) == (unlabelled is None):
        raise InputError("Give adapt either labelled images, or --unlabelled and a site's images.")
    if out is None:
        raise InputError("adapt needs --out, a folder for the new model.")
    path = outputs.folder(out)
    reading = how_to_read(columns, root, layout, skip_unreadable, group_pattern)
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
    dataset, labelled = read_for(model, data, aliases, reading)
    manifest = dataset.manifest
    kept = labelled.marks != TEST
    _leave_out_tests(int((~kept).sum()), len(kept))
    rows, labels, new = labelled.rows[kept], labelled.labels[kept], labelled.new[kept]
    if len(rows) > adapting.MAX_IMAGES:
        raise InputError(
            f"{len(rows):,} labelled images are past adapt's limit of {adapting.MAX_IMAGES:,}. "
            "With that many, add the site to the training data and train again."
        )
    learned, leaked = int(labelled.learned[kept].sum()), int(labelled.leaked[kept].sum())
    if not new.all():
        say(f"Note: The scores before and after leave out {not_new(learned, leaked)}.")
    found = adapting.stacked(runner_of(model).on_rows(manifest, rows, "Adapting"))
    digests = short_digests(manifest.digests[row] for row in rows)
    ensemble, scores = adapting.with_labels(
        runner_of(model).ensemble, found, labels, manifest.groups[rows], digests, new
    )
    helped = None
    if scores["after"]:
        helped = scores["after"]["balanced_accuracy"] > scores["before"]["balanced_accuracy"]
    return ensemble, {
        "images": len(rows),
        **scores,
        "helped": helped,
        "without_labels": [name for i, name in enumerate(model.classes) if i not in labels],
        "left_out": labelled.left_out,
        "seen_in_training": learned,
        "leaked": leaked,
    }


def _leave_out_tests(tests: int, images: int) -> None:
    if tests == images:
        raise InputError(
            "All of these images are marked as test, and adapt never learns from those. Keep them "
            "for evaluate and give other images, or mark some of them as train."
        )
    if tests:
        say(f"Note: Left out {count(tests)} that your split marks as test.")


def _without_labels(
    model: Model, images: Path, reading: Reading
) -> tuple[Ensemble, dict[str, Any]]:
    tests = marked_as_test(images, reading)
    _leave_out_tests(int(tests.sum()), len(tests))
    order = np.random.default_rng(0).permutation(np.flatnonzero(~tests))
    taken = set(order[: adapting.MAX_IMAGES].tolist())
    inputs = (each for i, each in enumerate(iter_inputs(images, reading)) if i in taken)
    found = []
    with progress("Adapting", len(taken)) as advance:
        for done, (_, answer) in enumerate(runner_of(model).stream(inputs), 1):
            if not isinstance(answer, UnreadableImage):
                found.append(answer.outputs)
            elif done - len(found) <= _NAMED:
                warn(f"{answer} It is left out.")
            advance(done)
    if len(found) < MIN_UNLABELLED:
        raise InputError(
            f"Adapting without labels needs {MIN_UNLABELLED} readable images or more, and there "
            f"are {len(found)}. Add images, or label these."
        )
    new = adapting.unlabelled(runner_of(model).ensemble, adapting.stacked(found))
    return new, {"images": len(found), "before": None, "after": None, "helped": None}
