"""Folders that are neither domains nor classes: wrappers, masks, splits and copies beside them."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST
from tailmean._core.text import count, some
from tailmean._dataset import formats
from tailmean._dataset.listing.entries import Listing
from tailmean._dataset.names import bare
from tailmean._dataset.usual import split_of

FolderPath = tuple[str, ...]
"""The names of the folders that lead to an image."""

_MASK_FILE = re.compile(r"(.+?)[_.-](mask|seg|segmentation|gt)(_?\d+)?", re.IGNORECASE)


class Levels:
    """The folders of a data set, as they would be without those levels.

    `images` holds the files of each real folder, `places` its simplified path, and `splits` its
    split. `folders` holds the simplified path of every folder, the empty ones too.
    """

    def __init__(self, listing: Listing, paths: Iterable[str], folders: list[FolderPath]) -> None:
        self._listing = listing
        self.folders = folders
        self.images: dict[FolderPath, list[str]] = defaultdict(list)
        for path in self._without_mask_files(list(paths)):
            self.images[tuple(path.split("/")[:-1])].append(path)
        self.places = {real: real for real in self.images}
        self.splits: dict[FolderPath, int] = {}
        self.split_folders: list[str] = []

    def simplify(self) -> None:
        for depth in (3, 2, 1, 0):
            self._drop_wrappers(depth)
        for depth in (0, 1, 2):
            self._drop_splits(depth)

    def drop_mask_folders(self, named: Collection[int]) -> None:
        """Those at any level but the ones that the user has named."""
        masks = [
            real
            for real in self.images
            if any(formats.is_mask_folder(bare(n)) for i, n in enumerate(real) if i not in named)
        ]
        self._leave_out(masks, "masks")

    def _without_mask_files(self, paths: list[str]) -> list[str]:
        """`x_mask.png` is a mask only beside an `x`."""
        stems = {path: path.rpartition(".")[0] for path in paths}
        known = set(stems.values())
        masks = {p for p, s in stems.items() if (m := _MASK_FILE.fullmatch(s)) and m[1] in known}
        self._report(sorted(masks), "masks of the images beside them")
        return [path for path in paths if path not in masks]

    def _report(self, paths: list[str], what: str) -> None:
        if paths:
            message = f"Left out {count(len(paths), 'file')} as {what}: {some(paths, 3)}."
            self._listing.report("left_out", paths[0], message)

    def _children(self, depth: int) -> dict[FolderPath, dict[str, list[FolderPath]]]:
        """For each folder at `depth`, its sub-folders, and the folders of images in each."""
        children: dict[FolderPath, dict[str, list[FolderPath]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for real, place in self.places.items():
            if len(place) > depth:
                children[place[:depth]][place[depth]].append(real)
        return children

    def _leave_out(self, reals: list[FolderPath], what: str) -> None:
        self._report([path for real in reals for path in self.images[real]], what)
        for real in reals:
            del self.images[real], self.places[real]

    def _drop_level(self, depth: int, kept: dict[FolderPath, set[str]]) -> None:
        """Of the folders in each parent, those `kept` give way to their contents; the rest go."""
        self.folders = [
            f[:depth] + f[depth + 1 :] if f[:depth] in kept else f
            for f in self.folders
            if len(f) <= depth or f[:depth] not in kept or f[depth] in kept[f[:depth]]
        ]
        for real, place in self.places.items():
            if place[:depth] in kept:
                self.places[real] = place[:depth] + place[depth + 1 :]

    def _drop_wrappers(self, depth: int) -> None:
        kept = {}
        masks = []
        for parent, names in self._children(depth).items():
            others = [name for name in names if not formats.is_mask_folder(bare(name))]
            if len(others) == 1 and formats.is_image_folder(bare(others[0])):
                below = {len(self.places[real]) for real in names[others[0]]}
                # A lone `images/<class>/` is already one domain, and keeps that name.
                if depth or len(names) > 1 or below != {2}:
                    kept[parent] = set(others)
                    masks += [real for name in names.keys() - others for real in names[name]]
        self._leave_out(sorted(masks), "masks, beside a folder of images")
        self._drop_level(depth, kept)

    def _drop_splits(self, depth: int) -> None:
        kept = {}
        copies = []
        for parent, names in self._children(depth).items():
            splits = {name: split for name in names if (split := split_of(name)) is not None}
            inside = [real for name in splits for real in names[name]]
            deeper = any(len(self.places[real]) > depth + 1 for real in inside)
            # A lone 'train' that holds images is the vehicle, as in DomainNet and VisDA.
            if len(splits) < 2 and not (splits.keys() == names.keys() and (deeper or not depth)):
                continue
            beside = [real for name in names.keys() - splits for real in names[name]]
            if depth == 2 and (deeper or beside):  # Only <domain>/<class>/<split>/ is meant.
                continue
            if depth == 0 and deeper and beside and set(splits.values()) == {TEST}:
                continue  # Test sets beside the sites are domains like them.
            if beside and not self._copies(beside, inside, depth):
                raise InputError(
                    f"'{self._listing.root.joinpath(*parent)}' has a train/val/test layout "
                    f"({some(sorted(splits))}) with other folders beside it "
                    f"({some(sorted(names.keys() - splits))}), whose images are not copies of "
                    "theirs. Move those away, or name the one folder to read."
                )
            copies += beside
            kept[parent] = set(splits)
            self.split_folders += ["/".join((*parent, name)) for name in sorted(splits)]
            for name, split in splits.items():
                for real in names[name]:
                    self.splits[real] = split
                    # A test folder of loose images beside train/<class>/ has no labels.
                    if deeper and len(self.places[real]) == depth + 1:
                        self.places[real] = ()
        self._leave_out(sorted(copies), "copies of those in the split folders")
        self._drop_level(depth, kept)

    def _copies(self, these: list[FolderPath], those: list[FolderPath], depth: int) -> bool:
        """Whether each file of `these` is among `those`, in the same class, byte for byte."""
        known = defaultdict(list)
        for real in those:
            for path in self.images[real]:
                known[self.places[real][depth + 1 :], Path(path).name].append(path)
        root = self._listing.root
        try:
            return all(
                any(
                    filecmp.cmp(root / path, root / other, shallow=False)
                    for other in known[self.places[real][depth + 1 :], Path(path).name]
                )
                for real in these
                for path in self.images[real]
            )
        except OSError:
            return False
