"""From a table's cells to the files that they mean. Nothing is ever fetched from an address."""

import filecmp
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.formats import split_reference
from tailmean._dataset.listing.walk import existing, walk
from tailmean._dataset.names import bare, name_key, split_of

MAX_SEARCHED = 2_000_000
_SAMPLE = 200
_UPLOAD = re.compile(r"/data/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?([^/]+)")
"""Label Studio's address for an upload. It puts eight hex digits before the file's name."""
_HASH = re.compile(r"(?=\d{0,11}[a-f])[0-9a-f]{12}")
"""Part of a hash or a UUID, which no other folder gives to another picture."""
_PACKED = frozenset(
    {"zip", "tar", "gz", "tgz", "7z", "rar", "h5", "hdf5", "npy", "mat", "pkl", "parquet", "arrow"}
    | {"tfrec", "tfrecord", "tfrecords", "mdb", "mp4", "avi", "mov"}
)
Parts = tuple[str, ...]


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
    elif _UPLOAD.fullmatch(cell):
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


def name_keys(name: str) -> list[str]:
    """A file answers to its name in any case or Unicode form, and to that without its suffix."""
    key = name_key(name)
    if formats.suffix_of(key) in formats.IMAGE_SUFFIXES:
        return [key, key.rpartition(".")[0]]
    return [key]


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
    if all(map(_UPLOAD.fullmatch, paths)):
        found = _uploads(table, files, paths)
    else:
        found = _by_their_ends(table, base, files, paths, base_is_given)
    if not found:
        return None
    cell, file = next(iter(found.items()))
    remark = f"Its images were found by name: '{cell}' is '{file}'."
    is_certain = all(_UPLOAD.fullmatch(path) or _HASH.search(_parts(path)[-1]) for path in found)
    return Located(base, [found.get(path, path) for path in paths], remark, not is_certain)


def _by_their_ends(
    table: Path, base: Path, files: Sequence[Parts], paths: Sequence[str], base_is_given: bool
) -> dict[str, str]:
    """The file of each path that has one."""
    # Label Studio serves its files from /data/.
    cells = {path: _parts(path.removeprefix("/data/")) for path in paths}
    first = cells[paths[0]]
    # The same leading folders go from every cell, so that no two can become one file.
    common = len(os.path.commonprefix(list(cells.values())))  # noqa: RUF071
    shared = min(common, min(map(len, cells.values())) - 1)
    for cut in range(shared + 1):
        dropped = first[:cut]
        names_the_base = cut > 0 and _names_folder(dropped, base, _is_absolute(paths[0]))
        if cut and split_of(dropped[-1]) is not None and dropped[-1] != name_key(base.name):
            break  # train/1.png is not test/1.png.
        tails = {path: cell[cut:] for path, cell in cells.items()}
        holders = _holders(files, set(tails.values()))
        if 2 * sum(tail in holders for tail in tails.values()) < len(tails):
            continue
        chosen = _one_each(table, holders)
        found = {path: "/".join(chosen[tail]) for path, tail in tails.items() if tail in chosen}
        if not cut or all(_HASH.search(tail[-1]) for tail in chosen):
            return found
        # The cells' leading folders are not these files'. Something must say that they moved.
        above = {file[: -len(tail)] for tail, file in chosen.items()}
        if above == {()} and names_the_base:
            return found
        # Below --root, a folder such as siteA/ still stands where the cells say siteB/.
        if len(above) == 1:
            names_another = not all(map(is_usual_folder, min(above)))
        else:
            names_another = not _is_absolute(paths[0])
        if base_is_given and not names_another:
            return found
        cell, file = next(iter(found.items()))
        folder = base.joinpath(*above.pop()) if len(above) == 1 else base
        raise perhaps_others(table, cell, base / file, folder)
    return {}


def _parts(path: str) -> Parts:
    return tuple(name_key(part) for part in path.lstrip("/").split("/"))


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"/|[A-Za-z]:/", path))


def _names_folder(leading: Parts, folder: Path, is_absolute: bool) -> bool:
    """Whether the leading folders of a cell are a name for `folder`, as after it was moved."""
    own = _parts(folder.as_posix())
    leading = tuple(part for part in leading if part != "..")
    if leading and own[-len(leading) :] == leading:
        return True
    if not is_absolute:
        return False
    for theirs, ours in zip(reversed(leading), reversed(own), strict=False):
        if theirs != ours:
            return False
        if not is_usual_folder(ours) and split_of(ours) is None:
            return True
    return False


def is_usual_folder(name: str) -> bool:
    """Whether any site might have a folder of this name."""
    return formats.is_image_folder(bare(name)) or bare(name) in ("data", "dataset", "scans")


def perhaps_others(table: Path, cell: str, file: Path, folder: Path) -> InputError:
    return InputError(
        f"'{table}' lists '{cell}', which is not there. '{file}' has the same name in another "
        "folder, so it may be another picture. Say where the table's images are with --root. If "
        f"these are the ones, that is --root {shlex.quote(str(folder))}"
    )


def _uploads(table: Path, files: Sequence[Parts], paths: Sequence[str]) -> dict[str, str]:
    """The file of each upload: Label Studio's own copy, or else the one that was uploaded."""
    copies = {path: _parts(path)[-1:] for path in paths}
    originals = {path: (_as_uploaded(_UPLOAD.sub(r"\1", path)),) for path in paths}
    by_uploaded_name: dict[Parts, list[Parts]] = defaultdict(list)
    for file in files:
        by_uploaded_name[(_as_uploaded(file[-1]),)].append(file)
    for tails in (copies, originals):
        holders = {
            tail: by_uploaded_name[tail] for tail in tails.values() if tail in by_uploaded_name
        }
        if 2 * sum(tail in holders for tail in tails.values()) < len(tails):
            continue
        chosen = _one_each(table, holders)
        found = {path: "/".join(chosen[tail]) for path, tail in tails.items() if tail in chosen}
        for taken, uses in Counter(found.values()).items():
            if uses > 1:
                uploads = some(path for path in found if found[path] == taken)
                raise InputError(
                    f"In '{table}', the uploads {uploads} could each be '{taken}'. Name Label "
                    "Studio's own media/upload folder with --root."
                )
        return found
    return {}


def _as_uploaded(name: str) -> str:
    """A name as Django stores it for Label Studio: spaces become `_`, and other signs go."""
    return re.sub(r"[^-\w.]", "", name_key(name.strip().replace(" ", "_")))


def _holders(files: Sequence[Parts], tails: set[Parts]) -> dict[Parts, list[Parts]]:
    """For each tail, the files whose paths end in it."""
    lengths = set(map(len, tails))
    holders = defaultdict(list)
    for file in files:
        folders = tuple(map(name_key, file[:-1]))
        for length in lengths:
            if length > len(file):
                continue
            for key in name_keys(file[-1]):
                tail = (*folders[len(file) - length :], key)
                if tail in tails:
                    holders[tail].append(file)
    return holders


def _one_each(table: Path, holders: dict[Parts, list[Parts]]) -> dict[Parts, Parts]:
    """Where names recur, only the one folder that holds most counts. Masks are not the images."""
    folders_of = {tail: {file[: -len(tail)] for file in files} for tail, files in holders.items()}
    held = Counter(folder for folders in folders_of.values() for folder in folders)
    masks = {folder for folder in held if any(map(formats.is_mask_folder, map(bare, folder)))}
    left_out = masks if len(masks) < len(held) else set()
    most = [f for f, number in held.items() if 2 * number >= len(holders) and f not in left_out]
    if len(most) == 1:
        # A folder that has some of the same names is another set of pictures.
        for folders in folders_of.values():
            if most[0] in folders:
                left_out |= folders - {most[0]}
    chosen = {}
    for tail, files in holders.items():
        kept = [file for file in files if file[: -len(tail)] not in left_out]
        if len(kept) > 1:
            raise InputError(
                f"In '{table}', '{'/'.join(tail)}' could be {some('/'.join(f) for f in kept)}. "
                "Say which folder holds the images with --root, or give their whole names."
            )
        if kept:
            chosen[tail] = kept[0]
    return chosen
