"""The verb that scores a model on labelled data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailmean._api import outputs
from tailmean._api.data import how_to_read, labelled
from tailmean._api.models import load, positive_of_two
from tailmean._api.site_sample import Site
from tailmean._core.arguments import PathLike, as_fraction, as_mapping
from tailmean._core.errors import InputError
from tailmean._dataset import formats
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Frame, Table, as_data, location
from tailmean._dataset.reader import Dataset
from tailmean._model.evaluation import Evaluation, for_threshold, require_new, to_score
from tailmean._model.labelled import Labelled, as_labelled
from tailmean._model.model import Model, runner_of
from tailmean._site import audit
from tailmean._store.run import fingerprint


def evaluate(
    model: PathLike,
    data: PathLike | Table,
    out: PathLike | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    sensitivity: float | None = None,
    positive: str | None = None,
    images: bool = True,
    device: str | None = None,
) -> dict[str, Any]:
    """Score a model on labelled data: overall, and by class, domain, split and group.

    No figure counts an image that the model was trained, validated or adapted on with its label,
    nor the other images of such an image's group, nor its copies. Of a file of labels, only the
    audit is scored. Its images without an answer, or of a class that the model lacks, count as
    errors.

    Parameters
    ----------
    model : path or Model
        A run folder, or a model folder.
    data : path, DataFrame or Dataset
        A folder of classes, a table or an `.npz` file. Classes are matched to the model's by name.
    out : path, optional
        An HTML page to write, which needs no network.
    aliases : mapping of str to str, optional
        From a class's name in the data to its name in the model.
    skip_unreadable, columns, root, layout, group_pattern
        How the data is read, as for `check`.
    sensitivity : float, optional
        For a model of two classes: find the threshold at which this share of the `positive` class
        is found. It is chosen on the validation rows if there are any, and never on test rows.
    positive : str, optional
        The class that `sensitivity` is for.
    images : bool, default True
        If false, the page holds no picture of the data, and no name of a file or of a group.
    device : str, optional
        Such as `cpu` or `cuda:0`. By default it is chosen.

    Returns
    -------
    dict
        `accuracy`, `balanced_accuracy` and `interval` are of the `images` that were scored.
        `seen_in_training` counts those that were left out because the model learned from them, and
        `leaked` the rest of their groups. `by_group` scores each group as a whole.
        docs/commands.md lists every key.

    Raises
    ------
    InputError
        If no image is left to score, or to choose the threshold on.

    Examples
    --------
    >>> scores = tailmean.evaluate("runs/a", "spain/", "spain.html")
    >>> scores["accuracy"], scores["classes"]["malignant"]["sensitivity"]
    """
    wanted = as_fraction(sensitivity, "--sensitivity")
    if wanted is None and positive is not None:
        raise InputError("--positive names the class that --sensitivity is for. Give both.")
    reading = how_to_read(columns, root, layout, skip_unreadable, group_pattern)
    data = as_data(data, "data", reading)
    path = (
        None if out is None else outputs.writable(out, "a page", outputs.PAGE_MARK, location(data))
    )
    loaded = load(model, device=device)
    target = None if wanted is None else positive_of_two(loaded, positive, "--sensitivity")
    dataset, every = read_for(loaded, data, aliases, reading)
    rows = to_score(every)
    require_new(rows)
    chosen = None if target is None else for_threshold(rows, target)

    evaluation = Evaluation(loaded, dataset.manifest, rows)
    if evaluation.right.all() and any(p.kind == "unconfirmed" for p in dataset.problems):
        raise InputError(
            f"Every label in '{data}' is this model's own guess, and nothing shows that a person "
            "checked them. Put the true classes into a column 'answer'."
        )
    point = None
    if wanted is not None and target is not None and chosen is not None:
        point = evaluation.at_sensitivity(target, wanted, chosen)
    result = evaluation.summary(dataset) | {
        "unanswered": 0,
        "operating_point": point,
        "fingerprints": {
            "model": runner_of(loaded).ensemble.fingerprint,
            "data": fingerprint(dataset.manifest)[:16],
        },
        "out": None if path is None else str(path),
    }
    site = Site(runner_of(loaded), data, dataset, reading)
    if site.listed and rows.drawn.all():
        logits, sample = site.completed(every, rows.only(rows.new), evaluation.logs, "Evaluating")
        if len(sample) > len(evaluation.labels):
            scores = audit.scores(evaluation.task, loaded.classes, logits, sample)
            result = _of_whole_sample(result, scores)
    if path:
        from tailmean._report.evaluation import evaluation_page

        with outputs.writing(path) as file:
            file.write(evaluation_page(evaluation, result, images=images))
    return result


def _of_whole_sample(result: dict[str, Any], scores: dict[str, Any]) -> dict[str, Any]:
    """A group's class is unknown while any of its images has none of the model's."""
    certain = result["without_seen"] and {key: scores[key] for key in result["without_seen"]}
    return result | scores | {"without_seen": certain, "by_group": None}


def read_for(
    model: Model, data: Path | Frame, aliases: Mapping[str, str] | None, reading: Reading
) -> tuple[Dataset, Labelled]:
    """Labelled data, and what its rows are to this model."""
    dataset = labelled(data, aliases, reading, model.scale)
    is_table = isinstance(data, Frame) or (data.is_file() and formats.suffix_of(data.name) != "npz")
    names = as_mapping(aliases, "aliases")
    rows = as_labelled(
        model,
        dataset.manifest,
        marks=dataset.marks,
        reasons=dataset.reasons,
        aliases=names,
        is_table=is_table,
    )
    return dataset, rows
