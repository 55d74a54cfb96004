"""What is known of one image's labels, and the one class that it stands for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN


class LabelSet(NamedTuple):
    """A label that is neither present nor absent is unknown."""

    present: tuple[str, ...] = ()
    absent: tuple[str, ...] | None = ()
    """None stands for all that are not present."""

    @property
    def says_something(self) -> bool:
        return bool(self.present) or self.absent != ()

    def truths(self, places: Mapping[str, int]) -> list[int]:
        """`PRESENT`, `ABSENT` or `UNKNOWN` at the place of each label."""
        truths = [ABSENT if self.absent is None else UNKNOWN] * len(places)
        for name in self.absent or ():
            truths[places[name]] = ABSENT
        for name in self.present:
            truths[places[name]] = PRESENT
        return truths


NOTHING_KNOWN = LabelSet()


def places_of(names: Iterable[str]) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}


def stand_ins(label_sets: Sequence[LabelSet]) -> list[tuple[str, ...]]:
    """As `Entry.labels`: a class for each image's rarest label, and none where nothing is known.

    The searches for groups, splits and look-alikes compare images by class. Whole combinations
    would not serve, since many are one patient's alone, whose id would then pass for a class's.
    """
    sizes = Counter(name for each in label_sets for name in each.present)

    def stand_in(each: LabelSet) -> tuple[str, ...]:
        if not each.present:
            return ("with no label",) if each.says_something else ()
        return (f"with {min(each.present, key=lambda name: (sizes[name], name))}",)

    found = {each: stand_in(each) for each in set(label_sets)}
    return [found[each] for each in label_sets]
