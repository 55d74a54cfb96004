"""Files that are left out, wholly or in part."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tailmean._core.manifest import Problem
from tailmean._core.text import count, some
from tailmean._dataset.pictures.images import LEFT_OUT


def check_left_out(paths: Sequence[str], kinds: Sequence[str]) -> Iterator[Problem]:
    """Files of which a part is not used."""
    for kind, what in LEFT_OUT.items():
        if found := [path for path, own in zip(paths, kinds, strict=True) if own == kind]:
            message = f"Found {count(len(found), 'file')} with {what}: {some(found, 3)}."
            yield Problem("left_out", found[0], message)


def check_unsupported(unsupported: Iterable[tuple[str, str]]) -> Iterator[Problem]:
    """One warning for each type of image that we cannot read."""
    paths_of: defaultdict[str, list[str]] = defaultdict(list)
    for path, kind in sorted(unsupported):
        paths_of[kind].append(path)
    for kind, paths in paths_of.items():
        yield Problem(
            "unsupported_format",
            paths[0],
            f"Left out {count(len(paths), f'{kind} file')}, a type that is not supported: "
            f"{some(paths, 20)}. Convert to PNG or JPEG.",
        )
