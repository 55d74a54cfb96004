"""A look at the labels in CVAT's, Pascal VOC's and LabelMe's files, none of which is read."""

import re
from pathlib import Path

from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.listing.entries import Listing
from tailmean._dataset.names import bare

_FILES = 10
"""How many are looked at near the top of the folder, and how many more from all over it."""
_CHARACTERS = 2**18
_CVAT = re.compile(
    r'<(?:tag|box|polygon|polyline|points|ellipse|mask|track)\b[^<>]*label="([^"]+)"'
)
_VOC = re.compile(r"<object>(?:(?!</?object>).)*?<name>([^<]+)</name>", re.DOTALL)
_LABELME_SHAPE = re.compile(r'"label":\s*"([^"]+)"')
_LABELME_FLAGS = re.compile(r'"flags":\s*\{([^{}]*)\}')


def other_labels(folders: Listing) -> str:
    """The evidence, if such files have labels and none of them names a class folder."""
    paths = [path for path in folders.beside if formats.suffix_of(path) in ("xml", "json")]
    paths.sort(key=lambda path: path.count("/"))
    sampled = dict.fromkeys([*paths[:_FILES], *paths[:: len(paths) // _FILES + 1]])
    found = {path: labels for path in sampled if (labels := _labels_in(folders.root / path))}
    labels = sorted({label for each in found.values() for label in each})
    classes = sorted({entry.label for entry in folders.entries})
    # A folder's name may start with a code, as `n02085620-Chihuahua` does.
    names = {bare(end) for name in classes for end in (name, re.sub(r"^\w*?\d+[-_. ]", "", name))}
    if labels and names.isdisjoint(map(bare, labels)):
        return (
            f"'{folders.root}' has the labels {some(labels, 4)} in annotation files such as "
            f"'{next(iter(found))}', which are not read."
        )
    return ""


def _labels_in(file: Path) -> list[str]:
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            text = stream.read(_CHARACTERS)
    except OSError:
        return []
    if formats.suffix_of(file.name) == "xml":
        return [*_CVAT.findall(text), *_VOC.findall(text)]
    if '"imagePath"' not in text and '"shapes"' not in text:
        return []
    flags = "".join(_LABELME_FLAGS.findall(text))
    return [*_LABELME_SHAPE.findall(text), *re.findall(r'"([^"]+)":\s*true', flags)]
