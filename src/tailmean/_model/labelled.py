"""Labelled data as one model sees it: which of its classes each row has, and which rows are new."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN, VALIDATION, Manifest, Rows, short_digests
from tailmean._core.progress import say, warn
from tailmean._core.text import count, some
from tailmean._dataset.formats import split_reference
from tailmean._dataset.listing.entries import AUDIT, SAMPLED
from tailmean._dataset.names import match_classes, name_key
from tailmean._dataset.rewritten import possible_classes
from tailmean._model.card import NO_SUMMARY
from tailmean._model.known_groups import known_rows
from tailmean._model.model import Model, runner_of

Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """The rows of a data set that have one of a model's classes. Every array is [row]."""

    rows: Rows
    """Indices into the manifest."""
    labels: Rows
    """Of the model's classes, in the form of its task."""
    marks: Rows
    """`TRAIN`, `VALIDATION` or `TEST`, as the user declared it."""
    reasons: Rows
    """Why it has a label, as in `Entry`."""
    learned: Mask
    """The model was trained, validated or adapted on that very file, under whatever name."""
    leaked: Mask
    """It was not, but on a copy of it or on another image of its group."""
    only_validated: Mask
    """Of the learned rows, those that chose among checkpoints and moved no weight."""
    left_out: dict[str, int]
    """The number of rows of each other class."""

    @property
    def new(self) -> Mask:
        """The rows that may be scored."""
        return ~(self.learned | self.leaked)

    @property
    def drawn(self) -> Mask:
        """The rows that may be taken for a random sample of their site."""
        return np.isin(self.reasons, (SAMPLED, AUDIT))

    def only(self, kept: Mask) -> "Labelled":
        arrays = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **{name: array[kept] for name, array in arrays.items()})  # type: ignore[arg-type]


def as_labelled(
    model: Model,
    manifest: Manifest,
    *,
    marks: Sequence[int] = (),
    reasons: Sequence[int] = (),
    aliases: Mapping[str, str] | None = None,
    is_table: bool = False,
) -> Labelled:
    """`aliases` are those that the data set was read with, and the others are its own."""
    task = runner_of(model).ensemble.task
    labels, left_out = manifest.labels, {}
    if not task.several:  # Those were read as the model's own.
        possible = _possible_classes(model, manifest, aliases or {}, is_table)
        labels = np.array([found[0] if len(found) == 1 else -1 for found in possible])[labels]
        left_out = _left_out(model, manifest, possible)
    rows = np.flatnonzero(task.known(labels))
    if not len(rows):
        raise InputError(
            f"None of the data's classes ({', '.join(manifest.classes)}) is one of the model's "
            f"({', '.join(model.classes)}). Rename them, or pass --alias theirs=ours."
        )
    learned = _learned(model, manifest)
    # Rows of any class count here: a patient is known whatever the label of the image was.
    known = learned | known_rows(runner_of(model).ensemble.parts.groups, manifest, labels)
    leaked = np.isin(manifest.groups, manifest.groups[known]) & ~learned
    declared = np.array(marks) if marks else np.full(len(manifest), TRAIN)
    return Labelled(
        rows=rows,
        labels=labels[rows],
        marks=declared[rows],
        reasons=np.array(reasons)[rows] if reasons else np.full(len(rows), SAMPLED),
        learned=learned[rows],
        leaked=leaked[rows],
        only_validated=(learned & ~_fitted(model, manifest, declared))[rows],
        left_out=left_out,
    )


def knows_its_training(model: Model) -> bool:
    return runner_of(model).card.familiar is not None


def _learned(model: Model, manifest: Manifest) -> Mask:
    """[manifest row]"""
    if not knows_its_training(model):
        warn(NO_SUMMARY.format("whether it was trained on these"))
    return np.isin(short_digests(manifest.digests), runner_of(model).ensemble.parts.files.learned)


def _fitted(model: Model, manifest: Manifest, marks: Rows) -> Mask:
    """[manifest row] whether the model's weights were fitted on it, or on its group."""
    runner = runner_of(model)
    digests, files = short_digests(manifest.digests), runner.ensemble.parts.files
    fitted = np.isin(digests, files.learned)
    if files.validated is not None:
        fitted &= ~np.isin(digests, files.validated)
    elif not runner.card.adapted_on:  # It does not say, so the user's own split is believed.
        fitted &= marks != VALIDATION
    return np.isin(manifest.groups, manifest.groups[fitted])


def _possible_classes(
    model: Model, manifest: Manifest, aliases: Mapping[str, str], is_table: bool
) -> list[list[int]]:
    """For each class of the data, those of the model that it may be."""
    matches = match_classes(manifest.classes, model.classes, runner_of(model).card.aliases)
    as_they_stand = [[match] if match >= 0 else [] for match in matches]
    possible = possible_classes(manifest.classes, matches, model.classes)
    if possible == as_they_stand:
        return possible
    if not is_table and _no_cell_holds_a_label(manifest):
        return as_they_stand
    confirmed = {name_key(old) for old, new in aliases.items() if name_key(old) == name_key(new)}
    restored = []
    for i, name in enumerate(manifest.classes):
        if name_key(name) in confirmed:
            possible[i] = as_they_stand[i]
        if matches[i] < 0 and len(possible[i]) == 1:
            restored.append(f"'{name}' as '{model.classes[possible[i][0]]}'")
    if restored:
        say(f"Note: A spreadsheet has rewritten some labels. Read {', '.join(restored)}.")
    return possible


def _no_cell_holds_a_label(manifest: Manifest) -> bool:
    """Whether the labels are those of folders or array files, and not of a table beside them."""
    for path, label in zip(manifest.paths, manifest.labels, strict=True):
        in_array = split_reference(path)[1] is not None
        folders = map(name_key, (manifest.root / path).parent.parts)
        if not in_array and name_key(manifest.classes[label]) not in folders:
            return False
    return True


def _left_out(model: Model, manifest: Manifest, possible: list[list[int]]) -> dict[str, int]:
    """Say which classes are left out, and why."""
    sizes = np.bincount(manifest.labels, minlength=len(manifest.classes)).tolist()
    left_out, unknown = {}, []
    for name, size, found in zip(manifest.classes, sizes, possible, strict=True):
        if len(found) != 1:
            left_out[name] = size
        if not found:
            unknown.append(f"{name} ({size})")
        elif len(found) > 1:
            names = [model.classes[i] for i in found]
            likeliest = name if name in names else names[0]
            alias = shlex.quote(f"{name}={likeliest}")
            warn(
                f"The label '{name}' ({count(size)}) may be any of {some(names)}, which a "
                "spreadsheet saves alike, so it is left out. Format the column as text and type "
                f"those labels again. If all of them are '{likeliest}', add --alias {alias}"
            )
    if unknown:
        warn(f"Left out, because the model has no such class: {', '.join(unknown)}.")
    return left_out
