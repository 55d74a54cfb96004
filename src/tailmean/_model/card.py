"""What a model says about itself in plain values, as `model.json` holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from annotated_types import MinLen
from pydantic import ConfigDict, PositiveFloat

from tailmean._core.architecture import Architecture
from tailmean._core.arguments import Per
from tailmean._core.resize import Resize
from tailmean._core.scale import Scale
from tailmean._model.familiar import Familiar
from tailmean._model.history import History
from tailmean._task.per_label import PerLabel
from tailmean._task.positive import Positive
from tailmean._task.table import TASKS
from tailmean._task.task import Calibration

NO_SUMMARY = (
    "This model is of format 1, which keeps nothing about its training images, so it cannot tell "
    "{}. Repeat its train command, which trains nothing again and saves a model that can."
)


@dataclass(frozen=True, kw_only=True)
class FamilyCard:
    """One family of a model. `factor` multiplies its logits: its `weight` over their scale."""

    name: str
    weight: PositiveFloat = 1.0
    factor: float = 1.0
    architecture: Architecture
    members: Sequence[str]
    """Each member's kind: `network`, or one of the classical ones."""

    @property
    def is_classical(self) -> bool:
        return "network" not in self.members


@dataclass(frozen=True, kw_only=True)
class PromiseSample:
    """The random sample that a promise rests on."""

    images: int
    groups: int
    positives: int | dict[str, int] | None
    """How many of what it counts have the class, or each of several labels. None under a rule for
    accuracy."""


@dataclass(frozen=True, kw_only=True)
class Promise:
    """What `calibrate` was asked for, and the threshold that keeps it. It is one of two.

    With `sensitivity`, an image whose label is not `positive` goes to review if its probability of
    being so reaches the threshold. `Card.promised` has the classes which that name covers.
    With `accuracy`, an image goes to review if its confidence is below the threshold.
    `per` is what the sensitivity counts. It has chosen the threshold, and changes no decision.
    A promise about each of several labels has lists for `positive` and for `threshold`.
    """

    positive: str | list[str] | None = None
    sensitivity: float | None = None
    accuracy: float | None = None
    per: Per = "image"
    threshold: float | list[float]
    date: str | None = None
    model: str | None = None
    """The fingerprint of the one that it was made from."""
    sample: PromiseSample | None = None
    """All three are None in a promise of format 3."""

    @property
    def names(self) -> list[str]:
        """What `--positive` named."""
        return [self.positive] if isinstance(self.positive, str) else self.positive or []

    @property
    def thresholds(self) -> list[float]:
        """Plain floats, which NumPy and ONNX both compare in float32."""
        each = self.threshold if isinstance(self.threshold, list) else [self.threshold]
        return list(map(float, each))

    def stated(self) -> dict[str, Any]:
        """As `rule` in every JSON object, in an ONNX file and in a log."""
        return {key: value for key, value in asdict(self).items() if key != "threshold"}


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The model's accuracy on a random sample of its site, with its 95% interval."""

    images: int
    accuracy: float
    interval: Sequence[float]
    groups: int | None = None
    unanswered: int | None = None
    """How many of the images were skipped or unsure. They count as wrong."""
    date: str | None = None
    """The day on which it was scored. All three are None in an audit of format 3, which left out
    the unanswered images."""


@dataclass(frozen=True, kw_only=True)
class Card:
    """What `model.json` holds."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    task: str
    """A key of `TASKS`."""
    classes: Sequence[str]
    aliases: Mapping[str, str]
    families: Annotated[Sequence[FamilyCard], MinLen(1)]
    combiner: str
    temperature: PositiveFloat
    threshold: float
    per_label: PerLabel | None = None
    """With several labels, each one's calibration and threshold. `calibration` holds all three."""
    scale: Scale
    """How it sees deep images."""
    no_soup: str | None
    """Why the lead family's weights cannot be averaged, if they cannot."""
    familiar: Familiar | None = None
    """None in a model of format 1, which kept nothing about its training images."""
    adapted_on: int = 0
    """How many images of new sites it has been adapted on."""
    audit: Audit | None = None
    promise: Promise | None = None
    trunks_round: bool = False
    """Whether its trunks round as the cache of its training did: to their `trunk_precision`, to
    float16 and to packed tokens. Those of formats 1 and 2 do. Any other computes in float32."""
    history: History = field(default_factory=History)

    def deciding(self) -> dict[str, Any]:
        """Its fields, less those that only say when, from what and on what it was made."""
        fields = asdict(self)
        del fields["history"]
        if audit := fields["audit"]:
            del audit["date"]
        if promise := fields["promise"]:
            del promise["date"], promise["model"], promise["sample"]
        return fields

    @property
    def lead(self) -> FamilyCard:
        """The family whose features measure novelty, and whose members make a soup."""
        return self.families[0]

    @property
    def resize(self) -> Resize:
        """To the one picture that all families start from."""
        return Resize.of(self.lead.architecture)

    @property
    def calibration(self) -> Calibration:
        # A NumPy number would widen the logits.
        return Calibration(
            TASKS[self.task], float(self.temperature), self.threshold, self.per_label
        )

    def positive(self, name: str) -> Positive:
        """What `--positive` covers, if it names that one of its classes."""
        return TASKS[self.task].positive(self.classes, name)

    @property
    def promised(self) -> tuple[Positive, ...]:
        """What its rule promises to find. Empty unless that is a rule for sensitivity."""
        return tuple(map(self.positive, self.promise.names)) if self.promise else ()

    @property
    def networks(self) -> int:
        return sum(len(family.members) for family in self.families)
