"""The verb that fits a model to a new site."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._api import outputs
from tailmean._api.adapt_labels import leave_out_tests, read_labels
from tailmean._api.adapt_learning import METHODS, UNSCORED, require_training, with_labels
from tailmean._api.data import how_to_read
from tailmean._api.models import load
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError, unknown
from tailmean._core.progress import progress, warn
from tailmean._dataset.groups.links import group_numbers
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Frame, Table, as_data
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._model.baseline import with_baseline
from tailmean._model.ensemble import Ensemble
from tailmean._model.history import Action
from tailmean._model.model import Model, runner_of
from tailmean._model.runner import Answer
from tailmean._site import adapting
from tailmean._site.origin import site_images
from tailmean._site.seen import Seen, baseline_from
from tailmean._store import model as model_folder

MIN_UNLABELLED = 30
_NAMED = 3
"""How many unreadable images get a warning of their own."""


def adapt(
    model: PathLike,
    data: PathLike | Table | Sequence[PathLike | Table] | None = None,
    out: PathLike | None = None,
    *,
    method: str = "auto",
    sources: PathLike | Table | None = None,
    positive: str | Sequence[str] | None = None,
    unlabelled: PathLike | Table | None = None,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    labels: Sequence[str] | str | None = None,
    separator: str | None = None,
    blank: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Fit a model to a new site, from some labels or from none, and make a new model of it.

    It needs the model alone, and never learns from an audit's groups, nor from rows that are marked
    as test. A name that the model lacks becomes a class. Any rule is removed. The same call resumes
    training that was stopped.

    Parameters
    ----------
    model : path, Model or Classifier
        A run folder, or a model folder. It is not changed.
    data : path, DataFrame or Dataset, or a list of them, optional
        Labelled images of the site, such as files of labels from `label` or `predict`, the oldest
        first.
    out : path, optional
        A new or empty folder for the model. Without it, the result holds the `model`.
    method : {"auto", "train", "ridge"}
        Train the members further, or correct their logits by a ridge regression. `auto` goes by
        the number of labels, and is ridge without PyTorch.
    sources : path, DataFrame or Dataset, optional
        Where the model's training data now is, if its run does not know. Without that data, the
        members train on the site alone.
    positive : str or list of str, optional
        A class, or some of several labels, that the new model must not find less often.
    unlabelled : path, DataFrame or Dataset, optional
        In place of `data`: 30 images of the site or more, without labels. Not for several labels.
    aliases : mapping of str to str, optional
        From a class's name in the data to its name in the model.
    skip_unreadable, columns, root, layout, group_pattern, separator, blank
        How the site's data is read, as for `check`.
    labels : list of str, optional
        Of several labels, those that the data tells of. The model's others are then unknown.
    device : str, optional
        Such as `cpu` or `cuda:0`. By default it is chosen.

    Returns
    -------
    dict
        `out`, the `method` that was used, and the number of `images` that were learned from.
        `before` and `after` are scores with intervals, and `helped` compares them. `scored_on` is
        "audit", or "cross-validation" for ordinary labelled data. All four are None where nothing
        may be scored. Where the scores show `harm`, that says what it is, and there is no new
        model: `out`, or `model`, is None.

    Examples
    --------
    >>> tailmean.label("runs/a", "spain/", "spain.csv")
    >>> tailmean.adapt("runs/a", "spain.csv", "models/spain")["helped"]
    >>> model = tailmean.adapt(classifier, [january, february], positive="malignant")["model"]
    """
    if (data is None) == (unlabelled is None):
        raise InputError("Give adapt either labelled images, or --unlabelled and a site's images.")
    if str(method) not in METHODS:
        raise unknown("method", method, METHODS)
    if data is None and (method == "train" or sources is not None or positive is not None):
        raise InputError("--method train, --sources and --positive need labelled images.")
    if method == "ridge" and sources is not None:
        raise InputError("--method ridge makes no use of --sources. Leave one of them out.")
    if method == "train":
        require_training()
    reading = how_to_read(
        columns, root, layout, skip_unreadable, group_pattern, labels, separator, blank
    )
    path = None if out is None else outputs.folder(out)
    if path:
        model_folder.require_free(path)
    loaded = load(model, device=device)
    with model_folder.workshop(path) as workshop:
        if data is None:
            images = as_data(unlabelled, "unlabelled", reading)
            new, result = _without_labels(loaded, images, reading)
            action: Action = "unlabelled"
        else:
            several = data if isinstance(data, list | tuple) and data else [data]
            given = [as_data(each, "data", reading) for each in several]
            widened, files = read_labels(loaded, given, aliases, reading)
            new, result = with_labels(widened, files, method, sources, positive, workshop)
            result["new_classes"] = widened.classes[len(loaded.classes) :]
            action = result["method"]
        new = new.made_from(runner_of(loaded).ensemble, action, result["images"])
        if path is None:
            made = None if result["harm"] else Model(new, runner_of(loaded).device)
            return {"out": None, "model": made, **result}
        if result["harm"]:
            return {"out": None, **result}
        new.save(path)
    return {"out": str(path), **result}


def _without_labels(
    model: Model, images: Path | Frame, reading: Reading
) -> tuple[Ensemble, dict[str, Any]]:
    runner_of(model).ensemble.task.require_possible("--unlabelled")
    inputs, origin = site_images(images, reading, classes=model.classes, for_labels=True)
    tests = np.array(origin.tests)
    leave_out_tests(int(tests.sum()), len(tests))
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
    return with_baseline(ensemble, baseline), {
        "method": "ridge",
        "images": len(readable),
        **UNSCORED,
    }
