"""Where a model comes from, in plain values. None of it decides an answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

Action = Literal[
    "ridge", "train", "unlabelled", "calibrate", "soup", "distill", "float32", "fewer_bits"
]
"""The first three are `adapt`'s, and the last two `export`'s."""
PROVISIONAL = (
    "This model is provisional: it rests on a linear probe, which train fitted early on some of "
    "the images. The run saves the trained model when it ends, or when its command is repeated."
)


@dataclass(frozen=True, kw_only=True)
class Source:
    """A domain that was trained on. Its counts are of training and validation together."""

    name: str
    """As `site_names` gives it."""
    images: int
    groups: int | None
    """None where the data names none."""


@dataclass(frozen=True, kw_only=True)
class Score:
    """What a run measured of the model, on images that moved none of its weights."""

    kind: Literal["validation", "stand-in", "test", "unseen"]
    """`stand-in` is validation where the saved networks have trained on those images after all."""
    site: str = ""
    """Of an unseen one."""
    images: int
    metrics: Mapping[str, float | None]
    """By the keys of its task's `metrics`."""
    interval: Sequence[float]
    """Of 95%, for the first of them."""


@dataclass(frozen=True)
class Expected:
    """The first metric at one more site, from leaving out each source in turn."""

    score: float
    interval: Sequence[float]


@dataclass(frozen=True)
class Origin:
    """Of a family's pretrained weights. What is unknown is empty."""

    repository: str = ""
    """On the Hugging Face hub. A local file has none."""
    licence: str = ""


@dataclass(frozen=True, kw_only=True)
class Step:
    """From one model to the next."""

    action: Action
    parent: str
    """The fingerprint of the model that it began with."""
    images: int = 0
    """How many of a site it learned from, or was calibrated on."""


@dataclass(frozen=True, kw_only=True)
class History:
    """It is empty in a model from before it was kept, and then holds the later steps alone."""

    sources: Sequence[Source] = ()
    per_class: Mapping[str, int] = field(default_factory=dict)
    """The sources' images."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """By family."""
    scores: Sequence[Score] = ()
    expected: Expected | None = None
    """Both are this model's own, and never a parent's."""
    steps: Sequence[Step] = ()
    """The oldest first."""
    provisional: bool = False
    """Whether its networks are only the probe that a run saves early."""

    def after(self, step: Step, *, keeps_scores: bool = False) -> Self:
        """The scores go, unless they are known to be those of the model that `step` makes."""
        longer = replace(self, steps=[*self.steps, step])
        return longer if keeps_scores else replace(longer, scores=(), expected=None)
