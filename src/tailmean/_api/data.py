"""The verbs about data. None of them imports torch unless it must."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailmean._api import outputs
from tailmean._core.arguments import PathLike, as_listed_names, as_mapping, as_path, as_text
from tailmean._core.errors import InputError, needing_pytorch
from tailmean._core.manifest import Problem
from tailmean._core.progress import progress, say
from tailmean._core.recipe import Naming, Splitting
from tailmean._core.scale import EACH_IMAGE, Scale
from tailmean._core.settings import typed
from tailmean._dataset.checks.findings import tell
from tailmean._dataset.doubts.search import draft_table
from tailmean._dataset.folds import check_fold, make_folds
from tailmean._dataset.grades import mention_numbers
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.frames import Data, Table, as_data, location
from tailmean._dataset.listing.writing import TABLE_MARK, write_table
from tailmean._dataset.reader import (
    Dataset,
    read_dataset,
    require_usable,
    summary,
    table_of,
    with_fitted_scale,
)
from tailmean._dataset.split import source_rows
from tailmean._store import shards
from tailmean._task.one_class import ONE_CLASS
from tailmean._task.table import TASKS

if TYPE_CHECKING:
    from tailmean._model.card import Card

# Advice that is for training data, and would mislead someone who scores or adapts.
_ONLY_FOR_TRAINING = frozenset(
    {"too_few_classes", "small_class", "small_domain", "imbalance", "missing_class", "class_name"}
    | {"own_split", "only_test", "near_duplicate", "duplicate", "leak"}
    | {"small_details", "count_differs"}
)


def check(
    data: PathLike | Table,
    *,
    aliases: Mapping[str, str] | None = None,
    grades: Sequence[str | int] | str | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    write: PathLike | None = None,
    labels: Sequence[str] | str | bool | None = None,
    separator: str | None = None,
    blank: str | None = None,
    wrong_labels: bool = False,
    backbone: PathLike | None = None,
    image_size: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Say what is in the data and what is wrong with it.

    Parameters
    ----------
    data : path, DataFrame or Dataset
        A folder, a table or an `.npz` file.
    aliases : dict of str to str, optional
        From a class name to the name that it stands for.
    grades : list of str or int, optional
        The classes in their order, if they are grades.
    skip_unreadable : bool, default False
        Leave out unreadable files, and rows without a label, with a warning.
    columns : dict of str to str, optional
        A table's column for `path`, `label`, `domain`, `group` or `split`. An empty `group` or
        `split` says that the data has none, and holds for folders too.
    root : path, optional
        Where a table's images are.
    layout : str, optional
        What each level of a folder is, such as `"class/group"`.
    group_pattern : str, optional
        A regular expression that is searched for in each file's name. Its first bracket is the
        file's patient or object.
    write : path, optional
        A CSV file for the table that was read, with the columns `path`, `label`, `domain`, `group`
        and `split`. Edited or not, that file is then read exactly as it is written. Where the data
        has several readings, it holds one of them, to correct.
    labels : list of str, or True, optional
        The labels of which an image may have several: a table's columns of zeros and ones, or
        names in its cells. `True` stands for `wrong_labels=True`.
    separator : str, optional
        What stands between several labels in one cell, such as `"|"`.
    blank : {"absent", "unknown"}, optional
        What an empty cell among several labels means.
    wrong_labels : bool, default False
        Also rank the images whose label is probably wrong, which runs the default preset's
        backbones over all of them.
    backbone : str or path, optional
        With `wrong_labels`, the backbone to run.
    image_size : int, optional
        With `wrong_labels`, the side of the picture that the backbone sees.
    device : str, optional
        With `wrong_labels`, where the backbones run.

    Returns
    -------
    dict
        `reading` says what was taken as domains and classes. `images` and `groups` are counts,
        `classes` lists the names, and `domains` has each one's `images` and `per_class`.
        With several labels, each domain also has `absent`, `unknown` and `without_label`.
        `problems` lists every finding, the gravest first, with its `kind`, `path`, `message` and
        `severity`. `usable` says whether the data can be trained on.

    Examples
    --------
    >>> found = tailmean.check("sites/", group_pattern=r"^([A-Z]+)_")
    >>> found["usable"]
    True
    """
    settings = {
        k: v for k, v in (("backbone", backbone), ("image_size", image_size)) if v is not None
    }
    if isinstance(labels, bool):
        wrong_labels = wrong_labels or labels
        labels = None
    if settings and not wrong_labels:
        raise InputError(
            "--backbone and --image-size are for --labels without names, which is --wrong-labels. "
            "Add that, or drop them."
        )
    naming = Naming(aliases=as_mapping(aliases, "aliases"), **typed({"grades": grades}))
    reading = how_to_read(
        columns, root, layout, skip_unreadable, group_pattern, labels, separator, blank
    )
    data = as_data(data, "data", reading)
    out = None
    if write is not None:
        out = outputs.writable(write, "a table", TABLE_MARK, location(data), flag="--write")
    try:
        dataset = _read(data, naming, reading)
    except InputError as error:
        if out is None:
            raise
        _write(out, _draft(data, reading, error))
        raise InputError(
            f"{error}\n{out} now lists the images. Correct it, and check it."
        ) from error
    if out is not None:
        _write(out, table_of(dataset))
    if all(problem.severity != "error" for problem in dataset.problems):
        dataset = _as_train_would_go_on(dataset)
    if dataset.manifest.task == ONE_CLASS.name:
        notes = mention_numbers(dataset.manifest.classes)
        dataset = replace(dataset, problems=(*dataset.problems, *notes))
    result = summary(dataset)
    if wrong_labels and result["usable"]:
        with needing_pytorch("Ranking wrong labels"):
            from tailmean._api.labels import pretrained_features, suspect_labels

        features = pretrained_features(dataset.manifest, settings, device)
        result["problems"] += suspect_labels(dataset.manifest, features)
    return result


def _draft(data: Data, reading: Reading, error: InputError) -> Listing:
    """Where not even the images can be listed, the error stands."""
    with suppress(InputError):
        listing = draft_table(data, reading, error)
        if listing.entries:
            return listing
    raise error


def _write(out: Path, listing: Listing) -> None:
    with outputs.writing(out) as file:
        write_table(file, out.absolute().parent, listing)


def _as_train_would_go_on(dataset: Dataset) -> Dataset:
    """With the scale that `train` would fit, or with the error that it would stop at."""
    kind = "cannot_split"
    try:
        (fold,) = make_folds("train", dataset.manifest, 1)
        check_fold(fold, dataset.manifest, Splitting())
        kind = "unlike_depths"
        manifest = with_fitted_scale(dataset, source_rows(dataset.manifest, fold.sources))
    except InputError as error:
        problem = Problem(kind, ".", str(error), "error")
        return replace(dataset, problems=(problem, *dataset.problems))
    return replace(dataset, manifest=manifest)


def download(name: str, out: PathLike = "data") -> Path:
    """Fetch a public data set. The same call resumes an interrupted download.

    Parameters
    ----------
    name : str
        Such as `"mnist"` or `"domainnet"`.
    out : path, default "data"
        The folder to put it in.

    Returns
    -------
    Path
        The data set's folder or `.npz` file.

    Examples
    --------
    >>> tailmean.download("usps", "digits").name
    'usps.npz'
    """
    from tailmean._download import catalog

    with progress(str(name)) as advance:
        return catalog.download(
            name, as_path(out, "out"), lambda text, done, total: advance(done, total, text)
        )


def cache(*, clear: bool = False) -> dict[str, Any]:
    """Say where the cache of features is and how large it is.

    Parameters
    ----------
    clear : bool, default False
        Empty it first.

    Returns
    -------
    dict
        Its `path`, its size in `bytes`, and its `limit` in bytes.

    Examples
    --------
    >>> tailmean.cache(clear=True)["bytes"]
    0
    """
    root = shards.cache_root()
    limit = shards.cache_limit()
    if clear:
        shards.clear(root)
    return {"path": str(root), "bytes": shards.usage(root), "limit": limit}


def how_to_read(
    columns: Any,
    root: Any,
    layout: Any = None,
    skip_unreadable: bool = False,
    group_pattern: Any = None,
    labels: Any = None,
    separator: Any = None,
    blank: Any = None,
) -> Reading:
    return Reading(
        columns={role.lower(): name for role, name in as_mapping(columns, "columns").items()},
        root=None if root is None else str(as_path(root, "root").absolute()),
        layout=None if layout is None else as_text(layout, "A layout"),
        group_pattern=None if group_pattern is None else as_text(group_pattern, "A pattern"),
        skip_unreadable=bool(skip_unreadable),
        labels=as_listed_names(labels, "--labels"),
        separator=None if separator is None else as_text(separator, "A separator"),
        blank=None if blank is None else as_text(blank, "What a blank means").lower(),
    )


def usable(
    data: Data,
    naming: Naming,
    reading: Reading,
    ignore: Collection[str] = (),
    scale: Scale = EACH_IMAGE,
) -> Dataset:
    """The same checks as `check`: errors are raised, and the rest is mentioned."""
    dataset = _read(data, naming, reading, scale)
    require_usable(dataset, ignore)
    for paragraph in tell(problem for problem in dataset.problems if problem.kind not in ignore):
        say(paragraph)
    return dataset


def labelled(
    data: Data, aliases: Mapping[str, str] | None, reading: Reading, scale: Scale
) -> Dataset:
    """To score or adapt on, which one class or a few images are enough for."""
    naming = Naming(aliases=as_mapping(aliases, "aliases"))
    dataset = usable(data, naming, reading, _ONLY_FOR_TRAINING, scale)
    if dataset.label_names is not None and not reading.expected:
        raise InputError(
            f"'{data}' gives an image several labels, and the model gives it one class. Keep one "
            "label for each image."
        )
    return dataset


def labelled_for(
    card: "Card", data: Data, aliases: Mapping[str, str] | None, reading: Reading
) -> Dataset:
    """Where that model has several labels, they are the manifest's."""
    if TASKS[card.task].several:
        aliases = {**card.aliases, **as_mapping(aliases, "aliases")}
        reading = replace(reading, expected=list(card.classes))
    elif reading.asks_for_several or reading.blank:
        raise InputError(
            "--labels, --separator and --blank are for several labels, and this model gives an "
            "image one class. Leave them out."
        )
    return labelled(data, aliases, reading, card.scale)


def _read(data: Data, naming: Naming, reading: Reading, scale: Scale = EACH_IMAGE) -> Dataset:
    with progress("Checking images") as advance:
        return read_dataset(
            data,
            reading,
            aliases=naming.aliases,
            dropped=naming.drop_classes,
            grades=naming.grades,
            scale=scale,
            progress=advance,
        )
