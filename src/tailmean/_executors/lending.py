"""Images in this process's memory, lent to a helper for one piece of work."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from tailmean._core.manifest import Manifest, Rows
from tailmean._dataset.formats import held_number
from tailmean._executors.worker import Work
from tailmean._jobs.workspace import Workspace


def with_images(work: Work, manifest: Manifest, rows: Rows) -> Work:
    """The same work, which takes along the images of `rows` if it goes to another process."""
    if not manifest.held:
        return work
    numbers = (held_number(manifest.paths[row]) for row in rows)
    return _Lending(work, manifest.held, [number for number in numbers if number is not None])


@dataclass(frozen=True)
class _Lending:
    work: Work
    held: Mapping[int, Any]
    numbers: list[int]

    def __call__(self, workspace: Workspace) -> Any:
        return self.work(workspace)

    def __reduce__(self) -> tuple[Any, ...]:
        """No image is fetched or copied before it is sent."""
        return partial, (_borrowing, self.work, {i: self.held[i] for i in self.numbers})


def _borrowing(work: Work, images: Mapping[int, Any], workspace: Workspace) -> Any:
    held = cast(dict[int, Any], workspace.manifest.held)  # A helper has none of its own.
    held.update(images)
    try:
        return work(workspace)
    finally:
        held.clear()
