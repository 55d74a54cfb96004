"""How the samples of deep images become the 256 levels that a network sees.

An image is **deep** when its file does not say which values are black and white: 16-bit, signed
and float samples, and DICOM without a window. Its **kind** names what its values can be compared
with, such as "integer", "float" or "DICOM CT".
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SampleRange:
    """The darkest and brightest samples of one deep image, less gaps and stray pixels."""

    kind: str
    low: float
    high: float


@dataclass(frozen=True)
class Span:
    """The values that are shown as black and as white in all deep images of one kind."""

    kind: str
    black: float
    white: float
    least_contrast: float = 0.0
    """The narrowest range that was usual in a training image, in the samples' own unit."""


@dataclass(frozen=True)
class Scale:
    """The rule by which a model sees deep images. Ordinary 8-bit images do not depend on it."""

    rule: Literal["fixed", "each", "original"] = "fixed"
    """A fixed scale uses the spans. For the others, see `EACH_IMAGE` and `ORIGINAL`."""
    spans: tuple[Span, ...] = ()
    """One for each kind of deep image that was trained on."""
    fits_8_bits: bool = True
    """Whether 8-bit images look like the training images."""

    def span(self, kind: str) -> Span | None:
        return next((span for span in self.spans if span.kind == kind), None)


EACH_IMAGE = Scale("each")
"""Every deep image is scaled by its own samples, as when it is looked at without a model."""

ORIGINAL = Scale("original")
"""What runs and models of formats 1 and 2 were trained with: their readers, faults included."""
