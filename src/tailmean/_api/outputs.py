"""Guard the single files that verbs write. No verb destroys a user's work, or its own input."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.progress import warn
from tailmean._store import atomic, receipts
from tailmean._store.owned import owner

PAGE_MARK = b'<meta name="generator" content="tailmean">'

SUFFIXES = {
    "predictions": (".csv", ".txt"),
    "a table": (".csv", ".txt"),
    "a page": (".html", ".htm"),
    "an ONNX model": (".onnx",),
    "a Markdown report": (".md", ".markdown", ".txt"),
    "a LaTeX report": (".tex", ".latex", ".txt"),
    "a CSV report": (".csv", ".txt"),
    "a log": (".jsonl", ".ndjson", ".json", ".txt"),
}
"""Those that suit each kind of output, the usual one first."""
_OTHER_FORMATS = (
    "tsv tab xls xlsx xlsm xlsb ods numbers json jsonl ndjson xml yaml yml toml parquet feather "
    "arrow db sqlite pdf doc docx odt rtf rst ppt pptx ipynb png jpg jpeg gif svg tif tiff webp "
    "bmp dcm npy npz mat h5 hdf5 pkl pickle joblib pt pth ckpt safetensors pb tflite keras ort "
    "engine mlmodel mlpackage zip tar gz tgz bz2 xz zst 7z"
)
_PROMISING = {f".{name}" for name in _OTHER_FORMATS.split()}.union(*SUFFIXES.values())
"""The suffixes that name a format. Any other, as in `site.2024`, is only part of a name."""


def writable(out: Any, what: str, mark: bytes, *inputs: Any, flag: str = "--out") -> Path:
    """Where `what`, a key of `SUFFIXES`, is to be written.

    An earlier output, whose start matches the pattern `mark`, may be replaced while it is as it
    was written. No other file may.
    """
    path = as_path(out, "out")
    if path.is_dir():
        raise InputError(f"{flag} {path} is a folder. Give a file name.")
    require_suitable(path, what, flag)
    existing = next(folder for folder in path.resolve().parents if folder.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot write {flag} {path}: {existing} is a file.")
    if not path.exists():
        return path
    if not path.is_file():
        raise InputError(f"{flag} {path} is not an ordinary file. Give a file name.")
    if any(as_path(each, "data").resolve() == path.resolve() for each in inputs):
        raise InputError(f"{flag} {path} is also this command's input. Give another name.")
    with path.open("rb") as file:
        start = file.read(4096)
    if start and receipts.exists(path) and not receipts.is_untouched(path):
        raise InputError(
            f"{flag} {path} has been edited since tailmean wrote it, and is left as it is. "
            "Give another name, or remove it."
        )
    if start and not re.search(mark, start):
        raise InputError(
            f"{flag} {path} exists and does not hold {what} of ours. Remove it, or choose another."
        )
    return path


def require_suitable(path: Path, what: str, flag: str = "--out") -> None:
    """Refuse a name that is read-only, is a run's or a model's, or promises another format."""
    atomic.changeable(path)
    _require_unowned(path, flag)
    _require_suffix(path, what, SUFFIXES[what], flag)


def log(given: Any) -> Path:
    """Where a log is to be appended to. What the file may hold already is for its writer to say."""
    path = as_path(given, "log")
    _require_unowned(path, "--log")
    _require_suffix(path, "a log", SUFFIXES["a log"], "--log")
    return path


def promises_a_file(out: Any) -> bool:
    return as_path(out, "out").suffix.lower() in _PROMISING


def folder(out: Any) -> Path:
    """Where a folder is to be written. What it may hold already is for the caller to say."""
    path = as_path(out, "out")
    _require_unowned(path, "--out")
    if not path.is_dir():
        _require_suffix(path, "a folder", ("",), "--out")
    return path


def _require_unowned(path: Path, flag: str) -> None:
    if found := owner(path):
        kind, where = found
        raise InputError(f"{flag} {path} belongs to the {kind} in {where}. Give another name.")


def _require_suffix(path: Path, what: str, suitable: tuple[str, ...], flag: str) -> None:
    suffix = path.suffix.lower()
    if suffix not in _PROMISING or suffix in suitable:
        return
    bare = path
    while bare.suffix.lower() in _PROMISING:
        bare = bare.with_suffix("")
    raise InputError(
        f"{flag} {path} promises a {suffix} file, which is not how tailmean writes {what}. "
        f"Give {flag} {bare}{suitable[0]}"
    )


@contextmanager
def writing(out: Path, encoding: str | None = "utf-8") -> Iterator[IO[Any]]:
    """A file that `writable` has passed, with a hidden receipt that will show any edit."""
    with atomic.replacing(atomic.changeable(out), encoding) as file:
        yield file
        file.flush()
        new = receipts.digest(Path(file.name))
        if out.is_file() and out.stat().st_size:
            # It was copied here, written by a release without receipts, or edited a moment ago.
            if not receipts.is_untouched(out):
                warn(f"{out} may have been edited, so it is kept as {receipts.back_up(out)}.")
            # A kill may come before the rename or after it, so the receipt vouches for both.
            receipts.vouch_for(out, receipts.digest(out), new)
        else:
            receipts.vouch_for(out, new)
    receipts.vouch_for(out, new)
