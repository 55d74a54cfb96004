"""One model's answers in one period, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tailmean._core.logits import Floats
from tailmean._site.reservoir import Reservoir

_MEASURED = 1000
"""Drift is judged on a sample of so many images."""


class Measured(NamedTuple):
    """What drift needs of one image."""

    measures: Sequence[float | None]
    group: str
    digest: str


class Counts(Counter[str]):
    """Of `images`, and of those that are `unreadable`, under `review` or `unfamiliar`; of `groups`.

    `flagged` images and `flagged_groups` need a person. What the files do not say has no key.
    """

    def share(self, key: str, of: int) -> float | None:
        return self[key] / of if key in self and of else None

    def figures(self) -> dict[str, Any]:
        images, groups = self["images"], self["groups"]
        to_person = self.share("flagged", images)
        return {
            "images": images,
            "unreadable": self["unreadable"] if "review" in self else None,
            "to_review": self.share("review", images),
            "to_person": self.share("flagged_groups", groups) if to_person is None else to_person,
            "unfamiliar": self.share("unfamiliar", images - self["unreadable"]),
            "groups": groups or None,
            "flagged": self["flagged_groups"] if groups else None,
        }


class Period:
    def __init__(self, name: str, model: str | None = None) -> None:
        self.name, self.model = name, model
        self.counts = Counts()
        self.per_class = Counter[str]()
        self.labels: Sequence[str] = ()
        """Where its images may have several, their names in the order of the measures."""
        self._measured = Reservoir[Measured](_MEASURED)

    def add(
        self,
        labels: Sequence[str] | None,
        review: bool,
        unfamiliar: bool | None,
        measured: Measured | None,
    ) -> None:
        """An image without `labels` could not be read."""
        counts = self.counts
        counts["images"] += 1
        counts["unreadable"] += labels is None
        counts["review"] += review
        if unfamiliar is not None:
            counts["unfamiliar"] += unfamiliar
        for name in labels or ():
            self.per_class[name] += 1
        if measured:
            self._measured.offer(counts["images"], lambda: measured)

    def sample(self) -> tuple[list[Floats], list[str]]:
        """Measures and groups, in their order. An image that came again counts once."""
        kept = {each.digest or row: each for row, each in self._measured.by_row().items()}.values()
        return [np.array(each.measures, np.float32) for each in kept], [e.group for e in kept]
