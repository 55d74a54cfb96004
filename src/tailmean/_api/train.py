"""The verbs that train."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tailmean._api.data import how_to_read
from tailmean._api.run import Run
from tailmean._api.run_plan import Request
from tailmean._api.runs import carry_out, estimate_only
from tailmean._core.arguments import PathLike, as_count, as_names
from tailmean._core.errors import InputError, unknown
from tailmean._core.job import IN_DOMAIN
from tailmean._core.settings import TABLES, Settings, read_settings_file, typed
from tailmean._dataset.folds import PROTOCOLS
from tailmean._dataset.listing.frames import Table, as_data, location

_MOST_SHOTS = 1000


def train(
    data: PathLike | Table,
    out: PathLike | None = None,
    *,
    holdout: str | Sequence[str] = (),
    device: str | None = None,
    ray: str | None = None,
    config: PathLike | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    labels: Sequence[str] | str | None = None,
    separator: str | None = None,
    blank: str | None = None,
    images: bool = True,
    dry_run: bool = False,
    **settings: Any,
) -> Run:
    """Train an ensemble and save it. The same call resumes a run that was stopped.

    Parameters
    ----------
    data : path, DataFrame or Dataset
        A folder of `[<domain>/]<class>/` folders or of `.npz` files, or a table of images.
    out : path, optional
        The run folder. By default it is under `runs/`, and is named after the data.
    holdout : str or list of str, optional
        Domains to leave out of training, and to score at the end.
    device : str, optional
        `auto`, `cpu`, `mps`, `cuda`, or a list such as `cuda:0,cuda:2`.
    ray : str, optional
        The address of a Ray cluster to run the jobs on.
    config : path, optional
        A TOML file of settings.
    skip_unreadable : bool, default False
        Go on without the files that cannot be read.
    columns : dict, optional
        A table's column for any of `path`, `label`, `domain`, `group` and `split`.
    root : path, optional
        Where a table's images are.
    layout : str, optional
        What the levels of a folder are, such as `class/group`.
    group_pattern : str, optional
        A regular expression whose first bracket finds the patient or object in a file's name.
    labels : list of str, optional
        The labels of which an image may have several: a table's columns of zeros and ones, or
        names in its cells.
    separator : str, optional
        What stands between several labels in one cell, such as `"|"`.
    blank : {"absent", "unknown"}, optional
        What an empty cell among several labels means.
    images : bool, default True
        Whether the report may show pictures of the data.
    dry_run : bool, default False
        Give the plan and the jobs, with their time, memory and disk space, and write nothing.
    **settings
        Any setting, such as `preset`, `backbone`, `members` or `steps`. `time="30m"` plans the
        best run that fits. A family's own are a dictionary under its name. They override those
        in `config`.

    Returns
    -------
    Run
        The run's folder and its results. `load` opens its model.

    Examples
    --------
    >>> run = tailmean.train("sites/", "runs/a", holdout="north", members=3)
    >>> run.summary["model"]["unseen"]["north"]  # the accuracy at that site
    """
    reading = how_to_read(
        columns, root, layout, skip_unreadable, group_pattern, labels, separator, blank
    )
    data = as_data(data, "data", reading)
    name = location(data).absolute().stem
    request = Request(
        protocol="train",
        data=data,
        out=Path("runs", name) if out is None else out,
        reading=reading,
        settings=given_settings(config, settings),
        holdout=holdout,
        device=device,
        ray=ray,
        images=images,
    )
    return estimate_only(request) if dry_run else carry_out(request)


def benchmark(
    data: PathLike | Table,
    out: PathLike | None = None,
    *,
    protocol: str = "leave-one-out",
    holdout: str | Sequence[str] = (),
    source: str | Sequence[str] = (),
    device: str | None = None,
    ray: str | None = None,
    config: PathLike | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    labels: Sequence[str] | str | None = None,
    separator: str | None = None,
    blank: str | None = None,
    images: bool = True,
    shots: Sequence[int] | str | None = (),
    dry_run: bool = False,
    **settings: Any,
) -> Run:
    """Measure every method on domains that it has not seen. It saves no model.

    Parameters
    ----------
    data, out, device, ray, config, skip_unreadable, columns, root, layout, group_pattern, images
        As for `train`.
    labels, separator, blank, dry_run
        As for `train`.
    protocol : {"leave-one-out", "single-source", "in-domain"}
        Train on all domains but one, train on one alone, or pool them all and split at random.
    holdout : str or list of str, optional
        For leave-one-out, the domains to hold out in turn. By default all.
    source : str or list of str, optional
        For single-source, the domains to train on in turn. By default all.
    shots : list of int, optional
        Numbers of labels a class, to adapt each fold's model on and score it again.
    **settings
        As for `train`.

    Returns
    -------
    Run
        Its `results` have a row for each method and unseen domain.

    Examples
    --------
    >>> run = tailmean.benchmark("pacs/", preset="fast")
    >>> {row["target"]: row["accuracy"] for row in run.results if row["method"] == "eoa"}
    """
    if str(protocol) not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    reading = how_to_read(
        columns, root, layout, skip_unreadable, group_pattern, labels, separator, blank
    )
    data = as_data(data, "data", reading)
    name = location(data).absolute().stem
    request = Request(
        protocol=protocol,
        data=data,
        out=Path("runs", f"{name}-{protocol}") if out is None else out,
        reading=reading,
        shots=_shots(shots, protocol),
        settings=given_settings(config, settings),
        holdout=holdout,
        source=source,
        device=device,
        ray=ray,
        images=images,
    )
    return estimate_only(request) if dry_run else carry_out(request)


def given_settings(config: PathLike | None, keywords: Mapping[str, Any]) -> Settings:
    """The file's settings, and the keywords over them. Their tables are joined."""
    from_file = {} if config is None else typed(read_settings_file(config))
    direct = typed(keywords)
    tables = {key: from_file.get(key, {}) | direct.get(key, {}) for key in TABLES}
    return from_file | direct | tables


def _shots(given: Any, protocol: str) -> list[int]:
    counts = set()
    for name in as_names(given, "A number of shots"):
        for text in map(str.strip, name.split(",")):
            is_number = text.isdecimal() and len(text) < 9  # `int` refuses thousands of digits.
            counts.add(as_count(int(text) if is_number else text, "--shots", _MOST_SHOTS))
    if counts and protocol == IN_DOMAIN:
        raise InputError("--shots adapts to an unseen domain, and the in-domain protocol has none.")
    return sorted(counts)
