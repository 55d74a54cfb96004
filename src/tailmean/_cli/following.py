"""The commands that follow each verb. Each works as it is printed."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path


def typed(path: Path) -> str:
    """A path as it is typed in a shell, from the current folder."""
    here = Path.cwd()
    text = (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()
    if text.startswith("-"):  # It would be taken for a flag.
        text = f"./{text}"
    return shlex.quote(text)


def predict(run: Path, images: Path) -> str:
    return f"tailmean predict {typed(run)} {typed(images)} --out {_unused('predictions', '.csv')}"


def report(run: Path) -> str:
    return f"tailmean report {typed(run)} --format latex"


def export(model: Path) -> str:
    return f"tailmean export {typed(model)} --out {_unused('model', '.onnx')}"


def with_labels(
    verb: str,
    model: Path,
    images: Path,
    predictions: Path,
    *,
    columns: Mapping[str, str],
    root: Path | None,
    group_pattern: str | None,
    device: str | None,
    positive: Sequence[str] | None = None,
    rule: tuple[float, str] | None = None,
) -> str:
    """`adapt`, `calibrate` or `evaluate`, with what `predict` or `label` was given.

    `rule` is a sensitivity, and what that counts.
    """
    words = [f"tailmean {verb}", typed(model), typed(predictions)]
    start = root or _start_of_paths(images, columns)
    if start and start.resolve() != predictions.resolve().parent:
        words += ["--root", typed(start)]
    for role, title in columns.items():
        # A predictions file has these two under their own names, and carries the other columns.
        if role not in ("path", "label"):
            words += ["--column", shlex.quote(f"{role}={title}")]
    if group_pattern is not None:
        words += ["--group-pattern", shlex.quote(group_pattern)]
    if device is not None:
        words += ["--device", shlex.quote(device)]
    for name in positive or ():
        words += ["--positive", shlex.quote(name)]
    if rule is not None:
        words += ["--sensitivity", f"{rule[0]:g}", "--per", rule[1]]
    if verb != "evaluate":
        words += ["--out", _unused("adapted" if verb == "adapt" else "calibrated")]
    return " ".join(words)


def _start_of_paths(images: Path, columns: Mapping[str, str]) -> Path | None:
    """The folder from which the predictions' paths start. None where they are absolute."""
    from tailmean._dataset.inputs import start_folder
    from tailmean._dataset.listing.entries import Reading
    from tailmean._dataset.listing.layouts import list_data

    table = list_data(images, Reading(columns=columns).without("split"), labelled=False).table
    return start_folder(images, table, None)


def _unused(stem: str, suffix: str = "") -> str:
    """A name that nothing in the current folder has."""
    names = chain([stem + suffix], (f"{stem}-{number}{suffix}" for number in count(2)))
    return next(name for name in names if not Path(name).exists())
