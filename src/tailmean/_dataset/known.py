"""Public data sets: DomainBed's five with their schedules, and CIFAR-10 beside STL-10."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tailmean._core.manifest import Manifest, Problem


@dataclass(frozen=True)
class KnownDataset:
    name: str
    """As DomainBed spells it."""
    domains: tuple[str, ...]
    """The folder names, sorted: position i is DomainBed's environment i."""
    classes: int
    images: int
    """The count in DomainBed's paper (Gulrajani and Lopez-Paz 2021)."""
    steps: int = 5000
    checkpoint_every: int = 300
    rebuilt_images: int | None = None
    """What users get from DomainBed's download script, where that is known to differ."""


PACS = KnownDataset("PACS", ("art_painting", "cartoon", "photo", "sketch"), 7, 9_991)
VLCS = KnownDataset("VLCS", ("Caltech101", "LabelMe", "SUN09", "VOC2007"), 5, 10_729)
OFFICE_HOME = KnownDataset("OfficeHome", ("Art", "Clipart", "Product", "Real World"), 65, 15_588)
_CAMERAS = ("location_100", "location_38", "location_43", "location_46")
# The rebuilt count is reported at github.com/khanrc/miro/issues/9.
TERRA_INCOGNITA = KnownDataset("TerraIncognita", _CAMERAS, 10, 24_788, rebuilt_images=24_330)
_STYLES = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
DOMAIN_NET = KnownDataset("DomainNet", _STYLES, 345, 586_575, steps=15_000, checkpoint_every=1_000)
KNOWN = (PACS, VLCS, OFFICE_HOME, TERRA_INCOGNITA, DOMAIN_NET)

# CIFAR-10 and STL-10 name one class differently, and each has one that the other lacks.
_CIFAR_CAR = "automobile"
_STL_CAR = "car"
_IN_BOTH = {"airplane", "bird", _STL_CAR, "cat", "deer", "dog", "horse", "ship", "truck"}
_IN_ONE = ("frog", "monkey")


def recognise(manifest: Manifest) -> KnownDataset | None:
    """The data set with exactly these domains. Case, spaces and underscores do not count."""
    found = _spellings(manifest.domain_names)
    return next((known for known in KNOWN if _spellings(known.domains) == found), None)


def count_problems(manifest: Manifest) -> list[Problem]:
    """A warning where a recognised data set has other counts than the published ones."""
    known = recognise(manifest)
    if known is None:
        return []
    images, classes = len(manifest), len(manifest.classes)
    if (images, classes) == (known.images, known.classes):
        return []
    if (images, classes) == (known.rebuilt_images, known.classes):
        advice = "DomainBed's own download script gives this count too; state it with scores."
    else:
        advice = "Scores are not comparable with published ones. If they should be, fetch it again."
    message = (
        f"This looks like {known.name}, which is published with {known.images:,} images in "
        f"{known.classes} classes, but it has {images:,} in {classes}. {advice}"
    )
    return [Problem("count_differs", str(manifest.root), message)]


def customary_aliases(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """`automobile` is `car`, where these (domain, class) pairs are CIFAR-10's and STL-10's."""
    pairs = list(pairs)
    as_stl = [(domain, _STL_CAR if name == _CIFAR_CAR else name) for domain, name in pairs]
    has_both = {_CIFAR_CAR, _STL_CAR} <= {name for _, name in pairs}
    return {_CIFAR_CAR: _STL_CAR} if has_both and customary_drops(as_stl) else {}


def customary_matches(asked: Collection[str], offered: Collection[str]) -> dict[str, str]:
    """The offered class key that answers for an asked one, as a model of STL-10 for CIFAR-10."""
    if not (_IN_BOTH - {_STL_CAR}).issubset(offered):
        return {}
    for one, other in ((_CIFAR_CAR, _STL_CAR), (_STL_CAR, _CIFAR_CAR)):
        if one not in offered and other in offered and other not in asked:
            return {one: other}
    return {}


def customary_drops(pairs: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """`frog` and `monkey`, where these (domain, class) pairs are CIFAR-10's and STL-10's."""
    classes_of: defaultdict[str, set[str]] = defaultdict(set)
    for domain, name in pairs:
        classes_of[domain].add(name)
    found = {frozenset(classes) for classes in classes_of.values()}
    if found == {frozenset({*_IN_BOTH, own}) for own in _IN_ONE}:
        return _IN_ONE
    return ()


def _spellings(names: tuple[str, ...]) -> list[str]:
    # Copies of OfficeHome spell one domain "Real World", "Real_World" or "RealWorld".
    return sorted("".join(filter(str.isalnum, name)).casefold() for name in names)
