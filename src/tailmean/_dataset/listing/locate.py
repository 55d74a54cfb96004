"""From a table's cells to the files that they mean. Nothing is ever fetched from an address."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.formats import split_reference
from tailmean._dataset.listing.search import (
    HASH,
    UPLOAD,
    by_their_ends,
    find_uploads,
    key_parts,
    name_keys,
    perhaps_others,
)
from tailmean._dataset.listing.walk import existing, walk
from tailmean._dataset.names import name_key

MAX_SEARCHED = 2_000_000
_SAMPLE = 200
_PACKED = frozenset(
    {"zip", "tar", "gz", "tgz", "7z", "rar", "h5", "hdf5", "npy", "mat", "pkl", "parquet", "arrow"}
    | {"tfrec", "tfrecord", "tfrecords", "mdb", "mp4", "avi", "mov"}
)


class Located(NamedTuple):
    """One path for each cell. A file that was not found keeps its cell's spelling."""

    root: Path
    paths: list[str]
    remark: str = ""
    by_name_alone: bool = False
    """Whether the files were searched for, under names that other pictures may have too."""


class FileNames:
    """The names of some images, to ask whether a cell could mean one, whatever its folder."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._keys = {key for path in paths for key in name_keys(path.rpartition("/")[2])}

    @classmethod
    def below(cls, folder: Path) -> "FileNames":
        items = islice(walk(folder), MAX_SEARCHED)
        return cls(item.path for item in items if item.kind == "image")

    def __contains__(self, cell: str) -> bool:
        return name_key(_as_path(cell).rpartition("/")[2]) in self._keys

    def __bool__(self) -> bool:
        return bool(self._keys)


def locate(table: Path, root: str | None, cells: Sequence[str]) -> Located:
    """Cells are tried as they stand, and failing that as the ends of the paths below the root.

    Raises InputError where the files that fit may be other pictures of the same names.
    """
    base = table.parent if root is None else existing(root)
    if not base.is_dir():
        raise InputError(f"--root {root} is not a folder. Name the one that holds the images.")
    paths = [_as_path(cell) for cell in cells]
    if _holds_most(base, paths):
        return _as_they_stand(base, paths)
    here = Path.cwd()
    # A project's lists often lie in a folder of their own, and start from the project's.
    from_here = root is None and _holds_most(here, paths)
    if from_here and table.resolve().is_relative_to(here):
        return _as_they_stand(here, paths, "Its paths are taken from the current folder.")
    if found := _searched(table, base, paths, base_is_given=root is not None):
        return found
    if from_here:
        raise perhaps_others(table, paths[0], here / paths[0], here)
    if cells[0].startswith(("http://", "https://", "s3://", "gs://")):
        raise InputError(
            f"'{table}' lists addresses, such as '{cells[0]}', and none is fetched. Download the "
            "images, and say where they are with --root."
        )
    if (packed := packed_images(base)) and not FileNames.below(base):
        raise InputError(f"The images of '{table}' are not files in '{base}'. {packed}")
    return Located(base, paths)


def locate_predicted(table: Path, folders: Sequence[str], cells: Sequence[str]) -> Located:
    """For a predictions file, whose paths start from the folder in which `predict` was run.

    `folders` holds that folder for each cell, or an empty name where the file does not say.
    """
    rows_of = defaultdict(list)
    for row, folder in enumerate(folders):
        rows_of[folder].append(row)
    paths = list(cells)
    for folder, rows in rows_of.items():
        found = _from_folder(table, folder, [cells[row] for row in rows])
        if len(rows_of) == 1:
            return found
        for row, path in zip(rows, found.paths, strict=True):
            paths[row] = (found.root / path).as_posix()
    return Located(table.parent, paths)


def packed_images(folder: Path) -> str:
    """What to say of the archives, videos and array stores in a folder, if it has any."""
    _, _, files = next(os.walk(folder), ("", [], []))
    packed = sorted(name for name in files if formats.suffix_of(name) in _PACKED)
    if not packed:
        return ""
    return f"Images inside {some(packed)} are not read. Unpack them, one file for each image."


def _from_folder(table: Path, folder: str, cells: Sequence[str]) -> Located:
    paths = [_as_path(cell) for cell in cells]
    if folder and os.path.isdir(folder):  # noqa: PTH112 (Path's can raise)
        base = Path(folder)
        if _holds_most(base, paths):
            return _as_they_stand(base, paths)
        return _searched(table, base, paths, base_is_given=False) or Located(base, paths)
    if folder:  # It has been moved, or is on another machine.
        return locate(table, None, [str(PurePosixPath(_as_path(folder), path)) for path in paths])

    # The file was written to where --out said: often the working folder, or the one above it.
    _, below, _ = next(os.walk(table.parent), ("", [], []))
    likely = [table.parent, Path.cwd()]
    possible = [*likely, *(table.parent / name for name in sorted(below))]
    sampled = _sampled(paths)
    holders = [
        each for each in possible if 2 * sum(_exists(each, p) for p in sampled) >= len(sampled)
    ]
    for other in holders[1:]:
        if differing := _first_difference(holders[0], other, sampled):
            raise InputError(
                f"'{table}' does not say in which folder predict was run, so '{differing}' could "
                f"be '{holders[0] / differing}' or '{other / differing}', which are different "
                "pictures. Name that folder with --root."
            )
    if not holders:
        return locate(table, None, cells)
    remark = "" if holders[0] == table.parent else f"Its paths are taken from '{holders[0]}'."
    return _as_they_stand(holders[0], paths, remark)


def _first_difference(one: Path, other: Path, paths: Sequence[str]) -> str | None:
    for file in dict.fromkeys(split_reference(path)[0] for path in paths):
        if not (_exists(one, file) and _exists(other, file)) or (one / file).samefile(other / file):
            continue
        try:
            if not filecmp.cmp(one / file, other / file, shallow=False):
                return file
        except OSError:
            return file
    return None


def _as_path(cell: str) -> str:
    if "://" in cell or cell.startswith("/data/local-files/"):
        try:
            address = urlsplit(cell)
        except ValueError:
            return cell
        cell = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    elif UPLOAD.fullmatch(cell):
        cell = unquote(cell)
    return str(PurePosixPath(cell.replace("\\", "/")))


def _exists(folder: Path, path: str) -> bool:
    return os.path.isfile(folder / split_reference(path)[0])  # noqa: PTH113 (Path's can raise)


def _sampled(paths: Sequence[str]) -> Sequence[str]:
    return paths[:: len(paths) // _SAMPLE + 1]


def _holds_most(folder: Path, paths: Sequence[str]) -> bool:
    spelling = _Spelling(folder)
    sampled = _sampled(paths)
    return 2 * sum(_exists(folder, spelling.on_disk(path)) for path in sampled) >= len(sampled)


def _as_they_stand(folder: Path, paths: Sequence[str], remark: str = "") -> Located:
    spelling = _Spelling(folder)
    return Located(folder, [spelling.on_disk(path) for path in paths], remark)


class _Spelling:
    """Paths below one folder as the file system spells them, part by part."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[str, dict[str, list[str]]] = {}

    def on_disk(self, path: str) -> str:
        if _exists(self._root, path):
            return path
        found = PurePosixPath()
        for part in PurePosixPath(path).parts:
            names = [part] if part in ("/", "..") else self._in(str(found)).get(name_key(part), [])
            if part not in names and len(names) != 1:
                return path
            found /= part if part in names else names[0]
        return str(found)

    def _in(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._names:
            names = self._names.setdefault(folder, {})
            _, folders, files = next(os.walk(self._root / folder.replace("\0", "")), ("", [], []))
            for name in (*folders, *files):
                for key in name_keys(name):
                    names.setdefault(key, []).append(name)
        return self._names[folder]


def _searched(table: Path, base: Path, paths: list[str], *, base_is_given: bool) -> Located | None:
    """The files below `base` whose paths end as the cells do, if most cells have one."""
    items = list(islice(walk(base), MAX_SEARCHED + 1))
    if len(items) > MAX_SEARCHED:
        raise InputError(
            f"The images of '{table}' are not where it says, and '{base}' is past the limit of "
            f"{MAX_SEARCHED:,} files to search. Say where they are with --root."
        )
    files = [tuple(item.path.split("/")) for item in items if item.kind == "image"]
    if all(map(UPLOAD.fullmatch, paths)):
        found = find_uploads(table, files, paths)
    else:
        found = by_their_ends(table, base, files, paths, base_is_given)
    if not found:
        return None
    cell, file = next(iter(found.items()))
    remark = f"Its images were found by name: '{cell}' is '{file}'."
    is_certain = all(UPLOAD.fullmatch(path) or HASH.search(key_parts(path)[-1]) for path in found)
    return Located(base, [found.get(path, path) for path in paths], remark, not is_certain)
