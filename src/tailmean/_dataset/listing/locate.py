"""From a table's cells to the files that they mean. Nothing is ever fetched from an address."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.arrays import split_reference
from tailmean._dataset.listing.walk import existing, walk
from tailmean._dataset.names import bare, name_key, split_of

MAX_SEARCHED = 2_000_000
_SAMPLE = 200
Parts = tuple[str, ...]


class Located(NamedTuple):
    """One path for each cell. A file that was not found keeps its cell's spelling."""

    root: Path
    paths: list[str]
    remark: str = ""


def locate(table: Path, root: str | None, cells: Sequence[str]) -> Located:
    """Cells are tried as they stand, and failing that as the ends of the paths below the root."""
    base = table.parent if root is None else existing(root)
    if not base.is_dir():
        raise InputError(f"--root {root} is not a folder. Name the one that holds the images.")
    paths = [_as_path(cell) for cell in cells]
    sampled = paths[:: len(paths) // _SAMPLE + 1]
    # Predictions name their images as they were typed, from the folder where that was.
    for folder in [base] if root else [base, Path.cwd()]:
        spelling = _Spelling(folder)
        if 2 * sum(_exists(folder, spelling.on_disk(path)) for path in sampled) >= len(sampled):
            remark = "" if folder == base else "Its paths are taken from the current folder."
            return Located(folder, [spelling.on_disk(path) for path in paths], remark)
    return _searched(table, base, paths)


def _as_path(cell: str) -> str:
    if "://" in cell or cell.startswith("/data/local-files/"):
        try:
            address = urlsplit(cell)
        except ValueError:
            return cell
        cell = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    return str(PurePosixPath(cell.replace("\\", "/")))


def _exists(folder: Path, path: str) -> bool:
    return os.path.isfile(folder / split_reference(path)[0])  # noqa: PTH113 (Path's can raise)


def _keys(name: str) -> list[str]:
    """A file answers to its name in any case or Unicode form, and to that without its suffix."""
    key = name_key(name)
    return (
        [key, key.rpartition(".")[0]] if formats.suffix_of(key) in formats.IMAGE_SUFFIXES else [key]
    )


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
                for key in _keys(name):
                    names.setdefault(key, []).append(name)
        return self._names[folder]


def _searched(table: Path, base: Path, paths: list[str]) -> Located:
    items = list(islice(walk(base), MAX_SEARCHED + 1))
    if len(items) > MAX_SEARCHED:
        raise InputError(
            f"The images of '{table}' are not where it says, and '{base}' is past the limit of "
            f"{MAX_SEARCHED:,} files to search. Say where they are with --root."
        )
    files = [tuple(item.path.split("/")) for item in items if item.kind == "image"]
    cells = [tuple(map(name_key, path.lstrip("/").split("/"))) for path in paths]
    # The same leading folders go from every cell, so that no two can become one file.
    shared = min(len(os.path.commonprefix(cells)), min(map(len, cells)) - 1)  # noqa: RUF071
    for cut in range(shared + 1):
        if cut and split_of(cells[0][cut - 1]) is not None:
            break  # train/1.png is not test/1.png.
        tails = [cell[cut:] for cell in cells]
        holders = _holders(files, set(tails))
        if 2 * sum(tail in holders for tail in tails) >= len(tails):
            chosen = _one_each(table, holders)
            found = [
                "/".join(chosen[t]) if t in chosen else p for t, p in zip(tails, paths, strict=True)
            ]
            cell, path = next(
                (p, f) for p, f, t in zip(paths, found, tails, strict=True) if t in chosen
            )
            return Located(base, found, f"Its images were found by name: '{cell}' is '{path}'.")
    # Label Studio puts eight hex digits before the name of each upload.
    plain = [re.sub(r"^/data/upload/(\d+/)?[0-9a-f]{8}-", "", path) for path in paths]
    return Located(base, paths) if plain == paths else _searched(table, base, plain)


def _holders(files: Sequence[Parts], tails: set[Parts]) -> dict[Parts, list[Parts]]:
    """For each tail, the files whose paths end in it."""
    lengths, holders = set(map(len, tails)), defaultdict(list)
    for file in files:
        folders = tuple(map(name_key, file[:-1]))
        for length in (length for length in lengths if length <= len(file)):
            for key in _keys(file[-1]):
                if (tail := (*folders[len(file) - length :], key)) in tails:
                    holders[tail].append(file)
    return holders


def _one_each(table: Path, holders: dict[Parts, list[Parts]]) -> dict[Parts, Parts]:
    """Where a name recurs, from the one folder that holds most. Masks are not the images."""
    folders = {}
    for tail, files in holders.items():
        folders[tail] = [f[: -len(tail)] for f in files]
    held = Counter(folder for each in folders.values() for folder in set(each))
    most = [folder for folder, count in held.items() if 2 * count >= len(holders)]
    usable = {f for f in most if not any(map(formats.is_mask_folder, map(bare, f)))}
    chosen = {}
    for tail, files in holders.items():
        if len(files) > 1 and len(usable) == 1:
            files = [file for file in files if file[: -len(tail)] in usable] or files
        if len(files) > 1:
            raise InputError(
                f"In '{table}', '{'/'.join(tail)}' could be {some('/'.join(f) for f in files)}. "
                "Say which folder holds the images with --root, or give their whole names."
            )
        chosen[tail] = files[0]
    return chosen
