"""The verb that scores a model on labelled data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tailmean._api import outputs
from tailmean._api.data import how_to_read, labelled_for
from tailmean._api.models import load, only_one, positives_with_threshold
from tailmean._api.site_sample import Site
from tailmean._core.arguments import PathLike, Per, as_fraction, as_mapping, as_per
from tailmean._core.errors import InputError
from tailmean._dataset import formats
from tailmean._dataset.listing.entries import AUDIT, FOR_GROUP, Reading
from tailmean._dataset.listing.frames import Frame, Table, as_data, location
from tailmean._dataset.reader import Dataset
from tailmean._model.evaluation import evaluation_of, for_threshold, require_new, to_score
from tailmean._model.flagging import NO_GROUPS
from tailmean._model.labelled import Labelled, Mask, as_labelled
from tailmean._model.model import Model, runner_of
from tailmean._site import keeping
from tailmean._site.judging import judge_of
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
    labels: Sequence[str] | str | None = None,
    separator: str | None = None,
    blank: str | None = None,
    sensitivity: float | None = None,
    positive: str | Sequence[str] | None = None,
    per: str | None = None,
    images: bool = True,
    device: str | None = None,
) -> dict[str, Any]:
    """Score a model on labelled data: overall, and by class, domain, split and group.

    No figure counts an image that the model was trained, validated or adapted on with its label,
    nor the other images of such an image's group, nor its copies. Of a file of labels, only the
    audit is scored. Its images without an answer, or of a class that the model lacks, count as
    errors. A model's rule is applied, and its promise is checked.

    Parameters
    ----------
    model : path, Model or Classifier
        A run folder, or a model folder.
    data : path, DataFrame or Dataset
        A folder of classes, a table or an `.npz` file. Classes are matched to the model's by name.
    out : path, optional
        An HTML page to write, which needs no network.
    aliases : mapping of str to str, optional
        From a class's name in the data to its name in the model.
    skip_unreadable, columns, root, layout, group_pattern, separator, blank
        How the data is read, as for `check`.
    labels : list of str, optional
        Of several labels, those that the data tells of. The model's others are then unknown.
    sensitivity : float, optional
        For a model of two classes or of several labels: find the threshold at which this share of
        `positive` is found. It is chosen on the validation rows if there are any, and never on
        test rows.
    positive : str, optional
        The class or the one label that `sensitivity` is for.
    per : {"image", "group"}, optional
        What `promise` and `sensitivity` count. The default is what the model's rule does.
    images : bool, default True
        If false, the page holds no picture of the data, and no name of a file or of a group.
    device : str, optional
        Such as `cpu` or `cuda:0`. By default it is chosen.

    Returns
    -------
    dict
        `accuracy`, `balanced_accuracy` and `interval` are of the `images` that were scored.
        `seen_in_training` counts those that were left out because the model learned from them, and
        `leaked` the rest of their groups. `by_group` scores each group as a whole. For a model
        with a rule, `promise` has the number of `positives`, how many were `missed`, the share that
        is flagged `to_person`, and whether the promise was `kept`. That is None, and `doubt` says
        why, if the cases are too few or no random sample. With several labels, the main scores are
        `auroc`, which `interval` is of, and `average_precision`, and `promise` has `per_label`.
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
    asked_per = None if per is None else as_per(per)
    if wanted is None and positive is not None:
        raise InputError("--positive names the class that --sensitivity is for. Give both.")
    reading = how_to_read(
        columns, root, layout, skip_unreadable, group_pattern, labels, separator, blank
    )
    data = as_data(data, "data", reading)
    path = (
        None if out is None else outputs.writable(out, "a page", outputs.PAGE_MARK, location(data))
    )
    loaded = load(model, device=device)
    target = None
    if wanted is not None:
        target = only_one(positives_with_threshold(loaded, positive, "--sensitivity"), "evaluate")
    promise = runner_of(loaded).card.promise
    unit = asked_per or (promise.per if promise else "image")
    if unit == "group" and promise and promise.positive is None:
        raise InputError("This model's rule for accuracy is about images. Leave out --per group.")
    dataset, every = read_for(loaded, data, aliases, reading, of_groups=unit == "group")
    if not dataset.group_names and unit == "group":
        if asked_per:
            raise InputError(NO_GROUPS)
        unit = "image"
    rows = to_score(every)
    require_new(rows)
    chosen = None if target is None else for_threshold(rows, target)

    evaluation = evaluation_of(loaded, dataset.manifest, rows)
    if evaluation.right.all() and any(p.kind == "unconfirmed" for p in dataset.problems):
        raise InputError(
            f"Every label in '{data}' is this model's own guess, and nothing shows that a person "
            "checked them. Put the true classes into a column 'answer'."
        )
    point = None
    if wanted is not None and target is not None and chosen is not None:
        point = evaluation.at_sensitivity(target, wanted, chosen, unit)
    result = evaluation.summary(dataset) | {
        "unanswered": 0,
        "operating_point": point,
        "promise": None,
        "fingerprints": {
            "model": runner_of(loaded).ensemble.fingerprint,
            "data": fingerprint(dataset.manifest)[:16],
        },
        "out": None if path is None else str(path),
    }
    site = Site(runner_of(loaded), data, dataset, reading)
    new, is_drawn = rows.only(rows.new), site.listed and rows.drawn.all()
    if is_drawn or promise:
        margins, review, sample = site.completed(
            every, new, evaluation.margins, evaluation.review, "Evaluating"
        )
        if is_drawn and len(sample) > len(evaluation.labels):
            scores = judge_of(evaluation.task, loaded.classes, sample).scores(margins)
            result = _of_whole_sample(result, scores)
        if promise:
            answers, sought = evaluation.task.answers(margins), runner_of(loaded).card.promised
            flagged = keeping.flagged_images(sought, answers, review)
            result["promise"] = keeping.check(
                promise,
                sought,
                sample,
                answers,
                review,
                per=unit,
                is_audit=bool((new.reasons == AUDIT).all()),
                doubt=_why_no_sample(site, new, flagged[: len(new.rows)], unit),
            )
    if path:
        from tailmean._report.evaluation import evaluation_page

        with outputs.writing(path) as file:
            file.write(evaluation_page(evaluation, result, images=images))
    return result


def _why_no_sample(site: Site, rows: Labelled, flagged: Mask, per: Per) -> str | None:
    """Why these rows are no random sample of images or of groups, if that shows."""
    if site.listed is None:
        return None
    if (rows.reasons == FOR_GROUP).any():
        if not all(mark.answer for mark in site.listed.origin.marks):
            return "some groups have nothing under 'answer', and the others are no random sample"
        if (site.flagged_in_file(rows.rows) != flagged).any():
            return "this model's rule did not write the file, and other images would have decided"
    elif not rows.drawn.all():
        return "the rows with an answer were picked out, as for review, and are no random sample"
    elif per == "group" and site.listed.lacking():
        return "the audit was not drawn in whole groups, as label --per group draws it"
    return None


def _of_whole_sample(result: dict[str, Any], scores: dict[str, Any]) -> dict[str, Any]:
    """A group's class is unknown while any of its images has none of the model's."""
    certain = result["without_seen"] and {key: scores[key] for key in result["without_seen"]}
    return result | scores | {"without_seen": certain, "by_group": None}


def read_for(
    model: Model,
    data: Path | Frame,
    aliases: Mapping[str, str] | None,
    reading: Reading,
    *,
    of_groups: bool = False,
) -> tuple[Dataset, Labelled]:
    """Labelled data, and what its rows are to this model. `of_groups` admits a file of groups."""
    dataset = labelled_for(runner_of(model).card, data, aliases, reading)
    return dataset, rows_for(model, data, dataset, aliases, of_groups=of_groups)


def rows_for(
    model: Model,
    data: Path | Frame,
    dataset: Dataset,
    aliases: Mapping[str, str] | None,
    *,
    of_groups: bool = False,
) -> Labelled:
    if FOR_GROUP in dataset.reasons and not of_groups:
        raise InputError(
            f"The answers in '{data}' are about whole groups, and do not say which image has the "
            "class. Only evaluate --per group reads them. Label images with tailmean label."
        )
    is_table = isinstance(data, Frame) or (data.is_file() and formats.suffix_of(data.name) != "npz")
    names = as_mapping(aliases, "aliases")
    return as_labelled(
        model,
        dataset.manifest,
        marks=dataset.marks,
        reasons=dataset.reasons,
        aliases=names,
        is_table=is_table,
    )
