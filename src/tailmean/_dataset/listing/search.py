"""Among the files below a folder, those whose paths end as a table's cells do."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.names import bare, name_key
from tailmean._dataset.usual import split_of

UPLOAD = re.compile(r"/data/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?([^/]+)")
"""Label Studio's address for an upload. It puts eight hex digits before the file's name."""
HASH = re.compile(r"(?=\d{0,11}[a-f])[0-9a-f]{12}")
"""Part of a hash or a UUID, which no other folder gives to another picture."""
Parts = tuple[str, ...]


def name_keys(name: str) -> list[str]:
    """A file answers to its name in any case or Unicode form, and to that without its suffix."""
    key = name_key(name)
    if formats.suffix_of(key) in formats.IMAGE_SUFFIXES:
        return [key, key.rpartition(".")[0]]
    return [key]


def by_their_ends(
    table: Path, base: Path, files: Sequence[Parts], paths: Sequence[str], base_is_given: bool
) -> dict[str, str]:
    """The file of each path that has one."""
    # Label Studio serves its files from /data/.
    cells = {path: key_parts(path.removeprefix("/data/")) for path in paths}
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
        if not cut or all(HASH.search(tail[-1]) for tail in chosen):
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


def key_parts(path: str) -> Parts:
    return tuple(name_key(part) for part in path.lstrip("/").split("/"))


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"/|[A-Za-z]:/", path))


def _names_folder(leading: Parts, folder: Path, is_absolute: bool) -> bool:
    """Whether the leading folders of a cell are a name for `folder`, as after it was moved."""
    own = key_parts(folder.as_posix())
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


def find_uploads(table: Path, files: Sequence[Parts], paths: Sequence[str]) -> dict[str, str]:
    """The file of each upload: Label Studio's own copy, or else the one that was uploaded."""
    copies = {path: key_parts(path)[-1:] for path in paths}
    originals = {path: (_as_uploaded(UPLOAD.sub(r"\1", path)),) for path in paths}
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
