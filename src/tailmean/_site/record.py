"""A line of the log that `serve --log` writes and `report` reads: one answer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, ValidationError, model_validator

from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._dataset.several.names import MAX_LABELS
from tailmean._model.card import Audit
from tailmean._model.ensemble import Ensemble
from tailmean._scoring.drift import MEASURES, Baseline
from tailmean._site.watching import Reference
from tailmean._store import log
from tailmean._task.positive import covered

VERSION = 1
Measures = Annotated[
    list[float | None], Field(min_length=len(MEASURES), max_length=len(MEASURES) + MAX_LABELS)
]
"""Of one image, for drift. None stands for NaN, which JSON lacks."""


def as_measures(values: Floats) -> Measures:
    """With just the digits that give the same float32 back."""
    return [None if np.isnan(each) else float(str(each)) for each in values.astype(np.float32)]


class _Baseline(BaseModel):
    measures: list[Measures]
    groups: list[int]
    sites: list[Annotated[int, Field(ge=0)]]
    sizes: list[int]

    @model_validator(mode="after")
    def _require_whole(self) -> Self:
        is_aligned = len(self.measures) == len(self.groups) == len(self.sites)
        is_aligned &= len(set(map(len, self.measures))) == 1
        if not (is_aligned and self.sites and max(self.sites) < len(self.sizes)):
            raise ValueError("its arrays do not fit together")
        return self


class About(BaseModel):
    """What a report needs of a model, so that a log can be read when the model is gone."""

    classes: list[str]
    rule: dict[str, Any] | None
    covers: list[str] | None
    """The classes that the rule promises to find."""
    audit: Audit | None
    knows_unfamiliar: bool
    baseline: _Baseline | None

    @classmethod
    def of(cls, ensemble: Ensemble) -> Self:
        card, baseline = ensemble.card, None
        if kept := ensemble.parts.baseline:
            baseline = _Baseline(
                measures=list(map(as_measures, kept.measures)),
                groups=kept.groups.tolist(),
                sites=kept.sites.tolist(),
                sizes=kept.sizes.tolist(),
            )
        return cls(
            classes=list(card.classes),
            rule=card.promise.stated() if card.promise else None,
            covers=covered(card.promised),
            audit=card.audit,
            knows_unfamiliar=card.familiar is not None,
            baseline=baseline,
        )

    def reference(self) -> Reference | None:
        if (kept := self.baseline) is None:
            return None
        baseline = Baseline(
            measures=np.array(kept.measures, np.float32),
            groups=np.array(kept.groups),
            sites=np.array(kept.sites),
            sizes=np.array(kept.sizes),
        )
        return Reference(baseline, self.audit, self.knows_unfamiliar)


class Line(BaseModel):
    """docs/shipping.md describes each key."""

    tailmean_log: int
    time: AwareDatetime
    model: str
    label: str | list[str] | None
    """None for an image that could not be read."""
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    review: bool
    unfamiliar: bool | None = None
    flagged: bool
    group: str | None = None
    patient: str | None = None
    picture_digest: str = ""
    measures: Measures | None = None
    about: About | None = None

    def encoded(self) -> bytes:
        without = None if self.about else {"about"}
        return self.model_dump_json(exclude=without).encode() + b"\n"


def read_lines(file: Path) -> Iterator[Line | None]:
    """None for each line that was cut short, or is damaged."""
    for text in log.lines(file):
        if not text.strip():
            continue
        try:
            line = Line.model_validate_json(text.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError:
            yield None
            continue
        if line.tailmean_log > VERSION:
            raise InputError(f"{file} was written by a newer release: upgrade tailmean.")
        yield line
