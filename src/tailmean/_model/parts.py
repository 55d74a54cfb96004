"""What a model knows beside its networks, as arrays. Each part is a dataclass of them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from tailmean._core.manifest import Rows
from tailmean._model.familiar import Centres
from tailmean._model.known_groups import KnownGroups
from tailmean._model.taught import Taught
from tailmean._scoring.adaptation import Correction, Lesson
from tailmean._scoring.drift import Baseline


def _no_files() -> Rows:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, kw_only=True)
class Files:
    """The image files that a model has met, by the first 8 bytes of their digests, sorted."""

    learned: Rows = field(default_factory=_no_files)
    """It was trained, validated or adapted on them."""
    validated: Rows | None = None
    """Those of them that only chose among checkpoints. None where the model does not say."""
    audited: Rows = field(default_factory=_no_files)


@dataclass(frozen=True, kw_only=True)
class Parts:
    files: Files = field(default_factory=Files)
    groups: KnownGroups | None = None
    centres: Centres | None = None
    """It has them if its card has `familiar`."""
    baseline: Baseline | None = None
    """For drift."""
    adaptation: Correction | None = None
    """What it learned at new sites from images that it does not keep, such as unlabelled ones."""
    lesson: Lesson | None = None
    """What it learned from `taught`. It follows the adaptation."""
    taught: Taught | None = None

    def stored(self) -> dict[str, np.ndarray]:
        """Named `part/field`. What is None is left out."""
        return {
            f"{part}/{name}": np.asarray(value)
            for part, values in asdict(self).items()
            for name, value in (values or {}).items()
            if value is not None
        }

    @classmethod
    def restored(cls, arrays: Mapping[str, Any]) -> Self:
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, stored in arrays.items():
            part, name = key.split("/")
            array = np.asarray(stored)
            found[part][name] = array if array.ndim else array.item()
        return cls(**{part: _KINDS[part](**values) for part, values in found.items()})


_KINDS: dict[str, Any] = {
    "files": Files,
    "groups": KnownGroups,
    "centres": Centres,
    "baseline": Baseline,
    "adaptation": Correction,
    "lesson": Lesson,
    "taught": Taught,
}
