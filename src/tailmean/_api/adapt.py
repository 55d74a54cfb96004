"""The verb that fits a model to a new site."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._api.evaluate import read_for
from tailmean._api.models import load
from tailmean._api.site_sample import Site
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.manifest import TEST, Rows, short_digests
from tailmean._core.progress import progress, say, warn
from tailmean._core.text import count, not_new
from tailmean._dataset.groups.links import group_numbers
from tailmean._dataset.listing.entries import AUDIT, Reading
from tailmean._dataset.listing.frames import Frame, Table, as_data
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._model.baseline import with_baseline
from tailmean._model.ensemble import Ensemble
from tailmean._model.labelled import Labelled, Mask
from tailmean._model.model import Model, runner_of
from tailmean._model.runner import Answer
from tailmean._model.taught import Taught
from tailmean._site import adapting, audit
from tailmean._site.origin import site_images
from tailmean._site.seen import Seen, baseline_from
from tailmean._store import model as model_folder

MIN_UNLABELLED = 30
_NAMED = 3
"""How many unreadable images get a warning of their own."""
_UNSCORED = dict.fromkeys(("scored_on", "before", "after", "helped", "harm"))


def adapt(
    model: PathLike,
    data: PathLike | Table | None = None,
    out: PathLike | None = None,
    *,
    unlabelled: PathLike | Table | None = None,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Fit a model to a new site, from a few labels or from none, and save it as a new model.

    It needs the model folder alone, and never learns from an audit, nor from rows that are marked
    as test. The labels of the model's earlier rounds still count. Any rule is removed.

    Parameters
    ----------
    model : path or Model
        A run folder, or a model folder. It is not changed.
    data : path, DataFrame or Dataset, optional
        Labelled images of the site, such as a file of labels from `label` or `predict`.
    out : path
        A new or empty folder for the model.
    unlabelled : path, DataFrame or Dataset, optional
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
        `out`, and the number of `images` that were learned from. `before` and `after` are
        scores with intervals, and `helped` compares them. `scored_on` is "audit", or
        "cross-validation" for ordinary labelled data. All four are None where nothing may be
        scored. Where the audit shows `harm`, that says what it is, no model is written, and `out`
        is None.

    Examples
    --------
    >>> tailmean.label("runs/a", "spain/", "spain.csv")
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
        new, result = _without_labels(loaded, as_data(unlabelled, "unlabelled", reading), reading)
    else:
        new, result = _with_labels(loaded, as_data(data, "data", reading), aliases, reading)
    if result["harm"]:
        return {"out": None, **result}
    new.save(path)
    return {"out": str(path), **result}


def _with_labels(
    model: Model, data: Path | Frame, aliases: Mapping[str, str] | None, reading: Reading
) -> tuple[Ensemble, dict[str, Any]]:
    dataset, every = read_for(model, data, aliases, reading)
    manifest, runner = dataset.manifest, runner_of(model)
    labelled, teaches = _usable(every, manifest.groups)
    groups = manifest.groups[labelled.rows]
    digests = short_digests(manifest.digests[row] for row in labelled.rows)
    _require_within_limit(digests[teaches], runner.ensemble.parts.taught)

    site = Site(runner, data, dataset, reading)
    seen = site.seen(labelled.rows, "Adapting")
    teaching = seen.only(teaches).outputs
    taught = Taught.of(teaching, digests[teaches], labelled.labels[teaches])
    names = [dataset.group_names.get(manifest.paths[row], "") for row in labelled.rows[teaches]]
    ensemble = adapting.with_labels(runner.ensemble, taught, names)

    result = _UNSCORED
    if (in_audit := ~teaches & labelled.new).any():
        drawn = site.drawn(every, labelled.only(in_audit), "Auditing")
        before, after = drawn.seen.outputs.logits, drawn.seen.by(ensemble).logits
        result = _compared(model, "audit", before, after, drawn.sample)
        answers = ensemble.task.answers(before), ensemble.task.answers(after)
        result["harm"] = audit.harm(
            model.classes, *answers, drawn.sample.labels, drawn.sample.groups
        )
        ensemble = drawn.audited(ensemble)
    elif (scored := teaches & labelled.drawn & labelled.new).any():
        unseen = adapting.held_out(ensemble, digests[teaches], groups[teaches])
        if unseen is not None:
            drawn = site.drawn(every, labelled.only(scored), "Scoring")
            before = drawn.seen.outputs.logits
            without_class = drawn.seen.by(ensemble).logits[scored.sum() :]
            after = np.r_[unseen[scored[teaches]], without_class]
            result = _compared(model, "cross-validation", before, after, drawn.sample)

    ensemble = site.with_baseline(ensemble, labelled.rows)
    assert ensemble.parts.lesson is not None
    has_labels = ensemble.parts.lesson.classes.tolist()
    return ensemble, {
        "images": int(teaches.sum()),
        **result,
        "without_labels": [
            name for name, has in zip(model.classes, has_labels, strict=True) if not has
        ],
        "left_out": labelled.left_out,
        "seen_in_training": int(labelled.learned.sum()),
        "leaked": int(labelled.leaked.sum()),
    }


def _usable(labelled: Labelled, all_groups: Rows) -> tuple[Labelled, Mask]:
    """The rows that teach or are the audit, and which of them teach."""
    in_audit = labelled.reasons == AUDIT
    if in_audit.all():
        raise InputError(
            "Only the audit has answers, and adapt never learns from it. Label the images to learn "
            "from too (--to-label), or give this file to calibrate or evaluate."
        )
    tests = (labelled.marks == TEST) & ~in_audit
    _leave_out_tests(int(tests.sum()), int((~in_audit).sum()))
    # The audit stays whole, and so random. It is the images that teach which give way.
    groups = all_groups[labelled.rows]
    shared = np.isin(groups, groups[in_audit]) & ~in_audit & ~tests
    if (in_audit | tests | shared).all():
        raise InputError(
            "Every image to learn from shares a group or a picture with the audit. Label images of "
            "other groups, and give predict the groups, as with --group-pattern."
        )
    if shared.any():
        say(f"Note: Left out {count(int(shared.sum()))} that share a group with the audit.")
    labelled = labelled.only(~tests & ~shared)
    if (labelled.drawn & ~labelled.new).any():
        left_out = not_new(
            *((labelled.drawn & each).sum() for each in (labelled.learned, labelled.leaked))
        )
        say(f"Note: The scores before and after leave out {left_out}.")
    return labelled, labelled.reasons != AUDIT


def _require_within_limit(digests: Rows, earlier: Taught | None) -> None:
    images = len(np.union1d(digests, earlier.digests) if earlier else np.unique(digests))
    if images > adapting.MAX_IMAGES:
        raise InputError(
            f"{images:,} labelled images, with those of earlier rounds, are past adapt's limit of "
            f"{adapting.MAX_IMAGES:,}. With that many, add the site to the training data and train "
            "again."
        )


def _compared(
    model: Model, scored_on: str, before: Floats, after: Floats, sample: audit.Sample
) -> dict[str, Any]:
    task = runner_of(model).ensemble.task
    then, now = (audit.scores(task, model.classes, logits, sample) for logits in (before, after))
    helped = now["balanced_accuracy"] > then["balanced_accuracy"]
    return {"scored_on": scored_on, "before": then, "after": now, "helped": helped, "harm": None}


def _leave_out_tests(tests: int, images: int) -> None:
    if tests == images:
        raise InputError(
            "All of these images are marked as test, and adapt never learns from those. Keep them "
            "for evaluate and give other images, or mark some of them as train."
        )
    if tests:
        say(f"Note: Left out {count(tests)} that your split marks as test.")


def _without_labels(
    model: Model, images: Path | Frame, reading: Reading
) -> tuple[Ensemble, dict[str, Any]]:
    inputs, origin = site_images(images, reading, classes=model.classes, for_labels=True)
    tests = np.array(origin.tests)
    _leave_out_tests(int(tests.sum()), len(tests))
    order = np.random.default_rng(0).permutation(np.flatnonzero(~tests))
    taken = set(order[: adapting.MAX_IMAGES].tolist())
    chosen = (each for row, each in enumerate(inputs) if row in taken)
    runner = runner_of(model)
    readable: list[str] = []  # Their groups.

    def answers() -> Iterator[Answer]:
        with progress("Adapting", len(taken)) as advance:
            rows = zip(sorted(taken), runner.stream(chosen), strict=True)
            for done, (row, (_, answer)) in enumerate(rows, 1):
                if not isinstance(answer, UnreadableImage):
                    readable.append(origin.group_of(row, answer))
                    yield answer
                elif done - len(readable) <= _NAMED:
                    warn(f"{answer} It is left out.")
                advance(done)
        if len(readable) < MIN_UNLABELLED:
            raise InputError(
                f"Adapting without labels needs {MIN_UNLABELLED} readable images or more, and "
                f"there are {len(readable)}. Add images, or label these."
            )

    seen = Seen.of(answers())
    ensemble = adapting.unlabelled(runner.ensemble, seen.outputs)
    groups = group_numbers(readable)
    baseline = baseline_from(seen, groups, ensemble, np.zeros(len(readable), bool), len(order))
    return with_baseline(ensemble, baseline), {"images": len(readable), **_UNSCORED}
