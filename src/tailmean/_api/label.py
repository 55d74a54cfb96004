"""The verb that asks a person for labels, in a page on this machine."""

import sys
import threading
import webbrowser
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._api.models import load, positives_of
from tailmean._api.predict import PREDICTIONS_MARK
from tailmean._api.serve import require_server
from tailmean._core.arguments import PathLike, as_count, as_level, as_path, as_per
from tailmean._core.progress import progress, say
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Frame, Table, as_data, location
from tailmean._dataset.listing.predictions_file import Mark
from tailmean._model.flagging import named_groups
from tailmean._model.labelled import Mask
from tailmean._model.model import runner_of
from tailmean._model.runner import Runner
from tailmean._site import relisting
from tailmean._site.columns import columns_of
from tailmean._site.labelling import Labelling
from tailmean._site.labels_file import LabelsFile, only_writer
from tailmean._site.origin import Origin, site_images
from tailmean._site.pool import MAX_ASKED, Aim, Pool
from tailmean._site.predictions import Asked, write_predictions
from tailmean._store import atomic, receipts

T = TypeVar("T")
_AUDIT = 60
_LOOKED_AT = 2000
"""Of a larger site, a random sample of so many images goes through the model and into the file."""


def label(
    model: PathLike,
    images: PathLike | Table,
    out: PathLike,
    *,
    to_label: int = 40,
    audit: int | None = None,
    positive: str | Sequence[str] | None = None,
    sensitivity: float | None = None,
    per: str = "image",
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
    model : path, Model or Classifier
        A run folder, a model folder, or a loaded model.
    images : path, DataFrame or Dataset
        The site's images: a folder, a table of paths or an `.npz` file.
    out : path
        The file of labels, a CSV for `adapt`, `calibrate` and `evaluate`.
    to_label : int, default 40
        How many images to learn from. They are chosen in rounds, from the answers so far.
    audit : int, optional
        How many images to draw at random, which measure the accuracy at the site. The default is
        60. With `sensitivity` it is as many as that needs, and this is the least.
    positive : str or list of str, optional
        The class to find, or some of several labels. The rounds look for it.
    sensitivity : float, optional
        What `calibrate` is to promise for that class. The audit goes on until it has enough cases
        of each, or until the site cannot have enough.
    per : {"image", "group"}, default "image"
        What the promise is to be about. With "group" the audit draws whole groups, and the page
        shows each one's images together.
    port : int, default 8000
        The page's port on 127.0.0.1. 0 takes a free one.
    columns, root, group_pattern, device
        As for `predict`.

    Returns
    -------
    dict
        `out`; how many images are `answered`, and how many of those `unsure`; the `total` that
        was asked for; and how many labels there are `to_learn` from, and how many `audited`.
        With `sensitivity`, the `plan` has the cases that are `needed` and `found`, and whether
        they are `enough`. Of several labels it is that of the one with the fewest.

    Raises
    ------
    InputError
        If the site is too small for that sensitivity, whatever the answers are.

    Examples
    --------
    >>> tailmean.label("runs/a", "spain/", "spain.csv", to_label=40, audit=60)["answered"]
    100
    """
    to_label = as_count(to_label, "--to-label", MAX_ASKED)
    sensitivity, unit = as_level(sensitivity, "--sensitivity"), as_per(per)
    if audit is None:
        audit = _AUDIT if sensitivity is None else 0
    audit = as_count(audit, "--audit", MAX_ASKED)
    port = as_count(port, "--port", 65_535)
    reading = how_to_read(columns, root, group_pattern=group_pattern)
    images = as_data(images, "images", reading)
    require_server("label")
    from tailmean._server.label_app import make_label_app
    from tailmean._server.listening import Server, listen

    path = as_path(out, "out")
    if _is_begun(path):
        outputs.require_suitable(path, "predictions")
    else:
        outputs.writable(path, "predictions", PREDICTIONS_MARK, location(images))
    with only_writer(path), listen("127.0.0.1", port) as listener:
        loaded, aim = load(model, device=device), Aim(per=unit, sensitivity=sensitivity)
        if positive is not None or sensitivity is not None:
            aim = replace(aim, positives=positives_of(loaded, positive, "--sensitivity"))
        labelling = start_labelling(runner_of(loaded), images, path, reading, to_label, audit, aim)
        if plan := labelling.summary()["plan"]:
            say(plan["message"])

        def stop() -> None:
            server.should_exit = True

        server = Server(make_label_app(labelling, stop))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        say(f"Label at {url} until you press Finish, or Ctrl-C. Each answer is saved in {path}.")
        if sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.run([listener])
    return {"out": str(path), **labelling.summary()}


def _is_begun(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def start_labelling(
    runner: Runner,
    images: Path | Frame,
    path: Path,
    reading: Reading,
    to_label: int,
    audit: int,
    aim: Aim | None = None,
) -> Labelling:
    """Write the file of labels, or go on with it."""
    aim = aim or Aim()
    site = _Site(runner, images, reading, path, max(_LOOKED_AT, 2 * (to_label + audit)), aim)
    file, pool = site.resume() if _is_begun(path) else site.begin()
    has_too_few = (
        sum(mark.to_label for mark in file.marks) < to_label
        or sum(mark.audit for mark in file.marks) < audit
    )
    if pool is None and (has_too_few or aim != Aim()):
        pool = Pool(runner.ensemble, file.origin, aim)
        with progress("Predicting", len(file.inputs)) as advance:
            for done, (_, answer) in enumerate(runner.stream(pool.watch(file.inputs)), 1):
                pool.add(answer)
                advance(done)
    return Labelling(file, runner.card, pool, to_label, audit)


class _Site:
    """A site's images as they are now, of which the file at `path` lists `most` at random."""

    def __init__(
        self,
        runner: Runner,
        images: Path | Frame,
        reading: Reading,
        path: Path,
        most: int,
        aim: Aim,
    ) -> None:
        self._runner = runner
        self._aim = aim
        self._path = path
        self._most = most
        self._held = images.held if isinstance(images, Frame) else {}
        # The file has its own columns for paths and groups.
        switched_off = {role: title for role, title in reading.columns.items() if not title}
        self._reading = replace(reading, columns=switched_off)
        with progress("Counting images"):
            inputs, self._origin = site_images(
                images, reading, path, classes=runner.card.classes, for_labels=True
            )
            self._inputs = list(inputs)

    def begin(self) -> tuple[LabelsFile, Pool]:
        kept = self._sample()
        if self._origin.marks:
            kept |= [any(mark) for mark in self._origin.marks]
        with outputs.writing(self._path) as file:
            pool = self._write(file, self._origin, kept)
        return self._open(), pool

    def resume(self) -> tuple[LabelsFile, Pool | None]:
        """The file is written anew where pictures have been added, renamed or replaced."""
        earlier = self._open()
        unlisted = relisting.unlisted(earlier, self._inputs)
        is_sample = len(earlier.inputs) >= _LOOKED_AT
        if earlier.is_current and not unlisted:
            return earlier, None
        if earlier.is_current and is_sample and unlisted < len(self._inputs):
            say(
                f"Note: {self._path} lists a sample of the images that were there when it was "
                f"begun, and lacks {unlisted:,} of the present ones. For images that came later, "
                "give another --out."
            )
            return earlier, None

        places = relisting.follow(earlier, self._inputs)
        marks = list(self._origin.marks) or [Mark()] * len(self._inputs)
        groups = list(self._origin.groups) or [""] * len(self._inputs)
        for row, place in places.items():
            marks[place] = earlier.marks[row]
            groups[place] = groups[place] or earlier.origin.group_of(row, None)
        was_listed = np.isin(np.arange(len(marks)), list(places.values()))
        kept = was_listed if is_sample else was_listed | self._sample()
        # No receipt may vouch for answers, or another verb would replace them.
        with atomic.replacing(atomic.changeable(self._path), "utf-8") as opened:
            pool = self._write(opened, replace(self._origin, marks=marks, groups=groups), kept)
            earlier.require_saved()
            backup = receipts.back_up(self._path)
        say(f"Note: {self._path} lists the site's images anew. The old file is {backup}.")
        row_at = kept.cumsum() - 1
        rows = {row: int(row_at[place]) for row, place in places.items()}
        file = self._open()
        file.take_over(earlier, rows)
        relisting.widen_audit(file, pool, list(rows.values()))
        return file, pool

    def _open(self) -> LabelsFile:
        return LabelsFile(self._path, self._reading, self._held, columns_of(self._runner.card))

    def _sample(self) -> Mask:
        turns = np.random.default_rng(0).permutation(len(self._inputs))
        if self._aim.per == "image" or len(turns) <= self._most:
            return turns < self._most
        if not self._origin.groups:  # DICOM's patients are known only once their files are read.
            return np.ones(len(turns), bool)
        turns = turns[named_groups(self._origin.groups)]
        return turns <= np.sort(turns)[self._most - 1]

    def _write(self, file: IO[str], origin: Origin, kept: Mask) -> Pool:
        if not kept.all():
            say(
                f"Note: The file lists {kept.sum():,} of the {len(kept):,} images, drawn at random."
            )

        def sample(entries: Sequence[T]) -> list[T]:
            return list(compress(entries, kept))

        origin = replace(
            origin,
            table=origin.table and replace(origin.table, rows=sample(origin.table.rows)),
            groups=sample(origin.groups),
            marks=sample(origin.marks),
            tests=sample(origin.tests),
        )
        pool, inputs = Pool(self._runner.ensemble, origin, self._aim), sample(self._inputs)
        with progress("Predicting", len(inputs)) as advance:
            write_predictions(self._runner, inputs, origin, file, Asked(), pool, advance)
        return pool
