"""Near-duplicates: the same picture resized, recompressed, mirrored or turned by right angles."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.
from PIL import Image

from tailmean._core.manifest import Manifest, Rows
from tailmean._dataset.groups.links import connected, merge_groups

_SIDE = 16
"""Of the thumbnail, in pixels."""
_LOW = 4
"""The cosine frequencies, along each side, by which thumbnails are looked up."""
_CORRELATION = 0.995
"""Thumbnails that correlate above this are of one picture."""
_COLOUR = 8
"""Levels by which their mean colours may differ."""
_CONTRAST = 2.0
"""A thumbnail whose standard deviation is under this many levels is blank."""
_NEIGHBOURS = 6
_REACH = 0.05
"""Each thumbnail is compared with that many neighbours, within this distance in the tree."""
_CHUNK = 8192
_FEW_COPIES = 32
_WIDEST = 0.2
"""Of a site without labels. More look-alikes than both are one fixed scene, and not one clip."""
_SCENE_IMAGES = 16
_SCENE_SHARE = 0.25
"""A few pictures under two labels are mistakes. So many, and this share of a domain, are not."""


def sketch(image: Image.Image) -> bytes:
    """A grey thumbnail, and the mean colour."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    return small.convert("L").tobytes() + small.reduce(_SIDE).tobytes()


class Likeness(NamedTuple):
    """Images that are alike as thumbnails, although their pixels differ."""

    versions: list[Rows]
    """The rows of each picture that has several versions."""
    whole_classes: list[Rows]
    """Look-alikes that make up most of a class, and so cannot be kept on one side."""
    same_scene: Rows
    """Rows that are alike across classes, as a fixed camera's shots are. They are no versions."""


def version_numbers(sketches: Sequence[bytes]) -> Rows:
    """Of images without labels: [row] equal for the versions of one picture, and else 0."""
    table = np.frombuffer(b"".join(sketches), np.uint8).reshape(len(sketches), _SIDE**2 + 3)
    sets = connected(len(table), _pairs(table))
    sizes = np.bincount(sets)[sets]
    return np.where((sizes > 1) & (sizes <= max(_FEW_COPIES, _WIDEST * len(sets))), sets + 1, 0)


def find_likeness(
    manifest: Manifest, sketches: Sequence[bytes], pictures: Sequence[bytes]
) -> Likeness:
    exact = merge_groups(len(manifest), pictures)
    rows = np.unique(exact, return_index=True)[1]
    table = np.frombuffer(b"".join(sketches[row] for row in rows), np.uint8)
    table = table.reshape(len(rows), _SIDE**2 + 3)
    sets = connected(len(rows), _pairs(table))
    versions = np.bincount(sets)
    rows_of: defaultdict[int, list[int]] = defaultdict(list)
    for row in np.flatnonzero(versions[sets[exact]] > 1).tolist():
        rows_of[int(sets[exact[row]])].append(row)

    alike = {number: np.array(members) for number, members in rows_of.items()}
    scenes = _scenes(manifest, alike)

    cells = manifest.domains * len(manifest.classes) + manifest.labels
    sizes = np.bincount(cells)
    found: list[Rows] = []
    too_many: list[Rows] = []
    for number, members in alike.items():
        # Where much of a class is alike, as drawn shapes are, that is the class and not a copy.
        own, counts = np.unique(cells[members], return_counts=True)
        few = (counts <= np.maximum(4, sizes[own] / 2)).all()
        if number not in scenes:
            (found if few else too_many).append(members)
    return Likeness(found, too_many, np.flatnonzero(np.isin(sets[exact], list(scenes))))


def _scenes(manifest: Manifest, alike: Mapping[int, Rows]) -> set[int]:
    """The sets with several classes in one domain, where those are too many to be mistakes."""
    sets_of: defaultdict[int, set[int]] = defaultdict(set)
    images: Counter[int] = Counter()
    for number, members in alike.items():
        for domain in set(manifest.domains[members].tolist()):
            labels = manifest.labels[members[manifest.domains[members] == domain]]
            if np.ptp(labels):
                sets_of[domain].add(number)
                images[domain] += len(labels)
    sizes = np.bincount(manifest.domains)
    scenes: set[int] = set()
    for domain, mixed in images.items():
        if mixed >= max(_SCENE_IMAGES, _SCENE_SHARE * sizes[domain]):
            scenes |= sets_of[domain]
    return scenes


def _unit(table: np.ndarray) -> np.ndarray:
    """[image, side, side] of zero mean and unit length, or zero where it is blank."""
    x = table[:, : _SIDE**2].astype(np.float32)
    x -= x.mean(1, keepdims=True)
    length = np.linalg.norm(x, axis=1, keepdims=True)
    return (x / np.where(length > _CONTRAST * _SIDE, length, np.inf)).reshape(-1, _SIDE, _SIDE)


def _pairs(table: np.ndarray) -> Rows:
    """[pair, 2]. A tree over a few numbers proposes them, so that no image meets every other."""
    starts = range(0, len(table), _CHUNK)
    if not (keys := [_invariants(_unit(table[i : i + _CHUNK])) for i in starts]):
        return np.zeros((0, 2), int)
    rows = np.flatnonzero(np.concatenate(keys).any(1))
    points = np.concatenate(keys)[rows]
    pairs = [np.zeros((0, 2), int)]
    tree = scipy.spatial.KDTree(points)
    for start in range(0, len(rows), _CHUNK):
        near = tree.query(
            points[start : start + _CHUNK], _NEIGHBOURS, 1, distance_upper_bound=_REACH
        )[1]
        mine, which = np.nonzero(
            (near < len(rows)) & (near != start + np.arange(len(near))[:, None])
        )
        a, b = rows[start + mine], rows[near[mine, which]]
        first, second = _unit(table[a]), _unit(table[b])
        turns = [np.rot90(x, k, (1, 2)) for x in (second, second[:, ::-1]) for k in range(4)]
        alike = np.max([(first * turned).sum((1, 2)) for turned in turns], axis=0) > _CORRELATION
        alike &= (np.abs(table[a, -3:].astype(int) - table[b, -3:]) <= _COLOUR).all(1)
        pairs.append(np.c_[a, b][alike])
    return np.concatenate(pairs)


def _invariants(x: np.ndarray) -> np.ndarray:
    """A mirror changes only the signs of a cosine transform, and a turn also transposes it."""
    low = np.abs(scipy.fft.dctn(x, axes=(1, 2), norm="ortho")[:, :_LOW, :_LOW])
    upper, lower = np.maximum(low, low.swapaxes(1, 2)), np.minimum(low, low.swapaxes(1, 2))
    return np.where(np.tri(_LOW, dtype=bool), lower, upper).reshape(len(x), -1)[:, 1:]
