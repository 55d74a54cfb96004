"""The walk over a folder: what is ignored, and how links are followed."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._dataset import formats

_LITTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
)

_Identity = tuple[int, int]


class Found(NamedTuple):
    """A file or a folder that matters."""

    kind: Literal[
        "folder", "image", "arrays", "table", "other", "unsupported", "loop", "unreadable"
    ]
    path: str
    """Relative to the walk's root, with forward slashes."""
    detail: str = ""
    """The type of an `unsupported` image; the cause and the fix for `unreadable`."""


def existing(target: str | os.PathLike[str]) -> Path:
    """The absolute form of a path that the user gave. A link keeps its own name and place."""
    path = as_path(target, "data").absolute()
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise InputError(f"'{os.fspath(target)}' does not exist. Check the path.") from error
    except OSError as error:
        raise InputError(f"Cannot read '{os.fspath(target)}': {error.strerror}.") from error
    return path.resolve() if path.name == ".." else path


def walk(root: Path) -> Iterator[Found]:
    """Everything below `root`, depth first and sorted by name, holding one branch in memory."""
    try:
        above = _lineage(root)
        entries = _entries(root)
    except OSError as error:
        raise InputError(f"Cannot list '{root}': {error.strerror}.") from error
    return _walk(entries, "", above, None)


def _walk(
    entries: list[os.DirEntry[str]],
    prefix: str,
    above: set[_Identity],
    links: set[_Identity] | None,
) -> Iterator[Found]:
    for entry in entries:
        path = prefix + entry.name
        try:
            if not entry.is_dir():
                if found := _file(entry, path):
                    yield found
                continue
            here = _identity(Path(entry))
            followed = links
            lineage = {here}
            if entry.is_symlink():
                # Below the first link each further one is followed once. Otherwise n folders
                # that all link to each other would be walked in n! orders.
                followed = set() if links is None else links
                link = Path(entry).lstat()  # On Windows an entry's own has no inode.
                if here in above or (link.st_dev, link.st_ino) in followed:
                    yield Found("loop", path)
                    continue
                followed.add((link.st_dev, link.st_ino))
                lineage = _lineage(Path(entry))
            elif here in above and here[1]:  # Some network drives give every inode the number 0.
                yield Found("loop", path)
                continue
            inside = _entries(Path(entry))
        except OSError as error:
            if error.errno == errno.ELOOP:
                yield Found("loop", path)
            else:
                yield Found("unreadable", path, f"{error.strerror}. Check its permissions.")
            continue
        yield Found("folder", path)
        yield from _walk(inside, path + "/", above | lineage, followed)


def _file(entry: os.DirEntry[str], path: str) -> Found | None:
    suffix = formats.suffix_of(entry.name)
    if suffix in formats.IMAGE_SUFFIXES:
        return Found("image", path)
    if suffix == "npz":
        return Found("arrays", path)
    if suffix in formats.TABLE_SUFFIXES:
        return Found("table", path)
    if kind := formats.unsupported_type(entry.name):
        return Found("unsupported", path, kind)
    # Downloads often have no suffix, and scanners name their files by dotted numbers.
    if suffix not in formats.OTHER_SUFFIXES and entry.name != "DICOMDIR" and suffix[-1:] != "~":
        if entry.is_file():
            with Path(entry).open("rb") as file:
                head = file.read(formats.HEAD_BYTES)
            if formats.starts_like_an_image(head):
                return Found("image", path)
        elif entry.is_symlink() and not suffix.isalpha() and not Path(entry).exists():
            return Found("unreadable", path, "the link leads nowhere. Correct it, or remove it.")
    return Found("other", path) if suffix in formats.DATA_SUFFIXES else None


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if e.name[0] != "." and e.name.lower() not in _LITTER]
    return sorted(kept, key=lambda entry: entry.name)


def _lineage(folder: Path) -> set[_Identity]:
    """The folder and all above it. A link to any is a loop, and would bring in its neighbours."""
    return {_identity(each) for each in (folder, *folder.resolve().parents)}


def _identity(folder: Path) -> _Identity:
    status = folder.stat()
    return status.st_dev, status.st_ino
