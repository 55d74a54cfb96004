"""The verb that asks a person for labels, in a page on this machine."""

import sys
import threading
import webbrowser
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._api.models import load
from tailmean._api.predict import PREDICTIONS_MARK, count_images
from tailmean._api.serve import require_server
from tailmean._core.arguments import PathLike, as_count, as_path
from tailmean._core.errors import InputError
from tailmean._core.progress import progress, say
from tailmean._dataset.formats import held_number
from tailmean._dataset.inputs import Input, find_inputs
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Frame, Table, as_data, location
from tailmean._dataset.pictures.sources import Unopened
from tailmean._model.model import runner_of
from tailmean._model.runner import Runner
from tailmean._site.labelling import Labelling
from tailmean._site.labels_file import LabelsFile
from tailmean._site.origin import site_images
from tailmean._site.pool import MAX_ASKED, Pool
from tailmean._site.predictions import Asked, write_predictions

T = TypeVar("T")
_LOOKED_AT = 2000
"""Of a larger site, a random sample of so many images goes through the model and into the file."""


def label(
    model: PathLike,
    images: PathLike | Table,
    out: PathLike,
    *,
    to_label: int = 40,
    audit: int = 60,
    port: int = 8000,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    group_pattern: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Label a new site's images in a local page. It needs the `serve` extra.

    Each answer is saved at once, and the same call resumes. It returns when Finish is pressed.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model.
    images : path, DataFrame or Dataset
        The site's images: a folder, a table of paths or an `.npz` file.
    out : path
        The file of labels, a CSV for `adapt`, `calibrate` and `evaluate`.
    to_label : int, default 40
        How many images to learn from. They are chosen in rounds, from the answers so far.
    audit : int, default 60
        How many images to draw at random, which measure the accuracy at the site.
    port : int, default 8000
        The page's port on 127.0.0.1. 0 takes a free one.
    columns, root, group_pattern, device
        As for `predict`.

    Returns
    -------
    dict
        `out`; how many images are `answered`, and how many of those `unsure`; and the `total` that
        was asked for.

    Examples
    --------
    >>> tailmean.label("runs/a", "spain/", "spain.csv", to_label=40, audit=60)["answered"]
    100
    """
    to_label = as_count(to_label, "--to-label", MAX_ASKED)
    audit = as_count(audit, "--audit", MAX_ASKED)
    port = as_count(port, "--port", 65_535)
    reading = how_to_read(columns, root, group_pattern=group_pattern)
    images = as_data(images, "images", reading)
    require_server("label")
    from tailmean._server.label_app import make_label_app
    from tailmean._server.listening import Server, listen

    with listen("127.0.0.1", port) as listener:
        runner = runner_of(load(model, device=device))
        path, labelling = start_labelling(runner, images, out, reading, to_label, audit)

        def finish() -> None:
            server.should_exit = True

        server = Server(make_label_app(labelling, finish))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        say(f"Label at {url} until you press Finish, or Ctrl-C. Each answer is saved in {path}.")
        if sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.run([listener])
    state = labelling.state()
    return {"out": str(path), **{key: state[key] for key in ("answered", "unsure", "total")}}


def start_labelling(
    runner: Runner, images: Path | Frame, out: PathLike, reading: Reading, to_label: int, audit: int
) -> tuple[Path, Labelling]:
    """Write the file of labels, or go on with it."""
    path, pool = as_path(out, "out"), None
    resumes = path.is_file() and path.stat().st_size > 0
    if resumes:
        outputs.require_suitable(path, "predictions")
    else:
        outputs.writable(path, "predictions", PREDICTIONS_MARK, location(images))
        pool = _write_file(runner, images, path, reading, max(_LOOKED_AT, 2 * (to_label + audit)))
    # The file has its own columns for paths and groups.
    switched_off = {role: title for role, title in reading.columns.items() if not title}
    file = LabelsFile(path, replace(reading, columns=switched_off))
    if isinstance(images, Frame):
        file.take_from_memory(images.held)
    if resumes:
        _require_same_site(file, images, reading)
        marked_to_label = sum(mark.to_label for mark in file.marks)
        if marked_to_label < to_label or sum(mark.audit for mark in file.marks) < audit:
            pool = Pool(runner.ensemble, file.origin)
            with progress("Predicting", len(file.inputs)) as advance:
                for done, (_, answer) in enumerate(runner.stream(pool.watch(file.inputs)), 1):
                    pool.add(answer)
                    advance(done)
    return path, Labelling(file, runner.card, pool, to_label, audit)


def _write_file(
    runner: Runner, images: Path | Frame, path: Path, reading: Reading, most: int
) -> Pool:
    inputs, origin = site_images(images, reading, path, for_labels=True)
    total = count_images(images, origin)
    kept = np.random.default_rng(0).permutation(total) < most
    if origin.marks:
        kept |= [any(mark) for mark in origin.marks]
    if not kept.all():
        say(f"Note: The file lists {kept.sum():,} of the {total:,} images, drawn at random.")

    def sample(entries: Sequence[T]) -> list[T]:
        return list(compress(entries, kept))

    table = origin.table and replace(origin.table, rows=sample(origin.table.rows))
    origin = replace(
        origin,
        table=table,
        groups=sample(origin.groups),
        marks=sample(origin.marks),
        tests=sample(origin.tests),
    )
    pool = Pool(runner.ensemble, origin)
    with outputs.writing(path) as file, progress("Predicting", int(kept.sum())) as advance:
        write_predictions(runner, compress(inputs, kept), origin, file, Asked(), pool, advance)
    return pool


def _require_same_site(file: LabelsFile, images: Path | Frame, reading: Reading) -> None:
    listed = set(map(_location, file.inputs)) - {None}
    if listed.isdisjoint(map(_location, find_inputs(images, reading)[0])):
        raise InputError(
            f"--out {file.path} holds the labels of other images than those of '{images}'. "
            "Give another name."
        )


def _location(image: Input) -> Path | None:
    _, opener = image
    if not isinstance(opener, Unopened):
        return None
    if held_number(opener.path) is not None:
        return Path(opener.path)
    return (opener.source.root / opener.path).resolve()
