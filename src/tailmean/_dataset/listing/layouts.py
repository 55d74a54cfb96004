"""From what the user gave to the one table: a folder, a file or a frame is a way to fill it."""

import re

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import count, some
from tailmean._dataset import formats
from tailmean._dataset.groups.links import join_names
from tailmean._dataset.listing.array_labels import list_arrays
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.folders import list_folder
from tailmean._dataset.listing.frames import Data, Frame
from tailmean._dataset.listing.splits import split_by_domains, split_by_folders
from tailmean._dataset.listing.table import list_table
from tailmean._dataset.listing.unlabelled import list_files
from tailmean._dataset.listing.walk import existing


def list_data(data: Data, reading: Reading, *, labelled: bool = True) -> Listing:
    """What the data says plainly, and what the user has declared. No image is opened.

    Unless it must be `labelled`, every image has an entry, in the data's own order.
    """
    listing = _fill(data, reading, labelled)
    if labelled and listing.label_names is None:
        _require_one_class(data, reading)
    listing.stated |= {role for role in ("group", "split") if reading.switches_off(role)}
    if reading.switches_off("split"):
        listing.entries = [entry._replace(split=TRAIN) for entry in listing.entries]
    elif "split" not in listing.stated:
        listing.entries = split_by_folders(listing.entries)
        split_by_domains(listing)
    if reading.group_pattern is not None:
        _apply_pattern(listing, reading.group_pattern)
    return listing


def file_names(listing: Listing) -> list[str]:
    """Each entry's, without its folders."""
    return [listing.file_names.get(e.path) or e.path.rpartition("/")[2] for e in listing.entries]


def _fill(data: Data, reading: Reading, labelled: bool) -> Listing:
    if isinstance(data, Frame):
        if reading.layout:
            raise InputError(f"'layout' is for a folder, and this is a {data}.")
        return list_table(data, reading, labelled=labelled)
    path = existing(data)
    suffix = formats.suffix_of(path.name)
    if reading.layout and not path.is_dir():
        raise InputError(f"--layout is for a folder, and '{path}' is a file.")
    if not labelled and (path.is_dir() or suffix not in formats.TABLE_SUFFIXES):
        return list_files(path, reading)
    if path.is_dir():
        return list_folder(path, reading)
    if suffix == "npz":
        return list_arrays(path.parent, [path.name])
    if suffix in formats.IMAGE_SUFFIXES or not path.is_file():
        raise InputError(
            f"'{path}' is not a labelled data set. Name a folder of class folders, a table with "
            "the columns path,label,domain, or an .npz file."
        )
    return list_table(path, reading, labelled=labelled)


def _require_one_class(data: Data, reading: Reading) -> None:
    if reading.asks_for_several:
        raise InputError(
            f"'{data}' gives each image one class. Several labels are read from a table, or from "
            "an .npz file whose labels are a matrix. check --write makes a table to fill in."
        )
    if reading.blank:
        raise InputError("--blank is for several labels. Name them with --labels, or drop it.")


def _apply_pattern(listing: Listing, pattern: str) -> None:
    """The first bracket of `--group-pattern` in each file's name is its group."""
    files = file_names(listing)
    names = [(match and match[1]) or "" for match in map(re.compile(pattern).search, files)]
    if files and not any(names):
        raise InputError(
            f"--group-pattern '{pattern}' finds a group in none of the files' names, such as "
            f"{some(files[:3])}. It is searched for in the name alone, without its folders."
        )
    if missed := [e.path for e, name in zip(listing.entries, names, strict=True) if not name]:
        message = (
            f"--group-pattern finds no group in the names of {count(len(missed), 'file')}: "
            f"{some(missed, 3)}. If they have one, widen the pattern."
        )
        listing.report("unexplained", missed[0], message)
    found = [name for name in dict.fromkeys(names) if name]
    message = f"--group-pattern finds {count(len(found), 'group')}: {some(found, 3)}."
    listing.report("groups", ".", message, "note")
    listing.set_groups(join_names([entry.group for entry in listing.entries], names))
