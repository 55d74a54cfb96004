"""From the path that the user gave to the reader of its layout."""

from tailmean._core.errors import InputError
from tailmean._dataset import formats
from tailmean._dataset.listing.array_labels import list_arrays
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.folders import list_folder
from tailmean._dataset.listing.frames import Data, Frame
from tailmean._dataset.listing.table import list_table
from tailmean._dataset.listing.walk import existing


def list_data(data: Data, reading: Reading) -> Listing:
    if isinstance(data, Frame):
        if reading.layout:
            raise InputError(f"'layout' is for a folder, and this is a {data}.")
        return list_table(data, reading)
    path = existing(data)
    if path.is_dir():
        listing = list_folder(path, reading)
        # Under --layout, a table beside the folders may give the group and the split.
        for_a_table = reading.root or any(
            role not in ("group", "split") or (name and not reading.layout)
            for role, name in reading.columns.items()
        )
        if for_a_table and not any(entry.line for entry in listing.entries):
            raise InputError(f"--column and --root are for a table, and '{path}' is a folder.")
        return listing
    if reading.layout:
        raise InputError(f"--layout is for a folder, and '{path}' is a file.")
    suffix = formats.suffix_of(path.name)
    if suffix == "npz":
        return list_arrays(path.parent, [path.name])
    if suffix in formats.IMAGE_SUFFIXES or not path.is_file():
        raise InputError(
            f"'{path}' is not a labelled data set. Name a folder of class folders, a table with "
            "the columns path,label,domain, or an .npz file."
        )
    return list_table(path, reading)
