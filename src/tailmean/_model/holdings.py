"""What a model's folder holds of the images that it has met, in words for its README."""

from collections.abc import Iterator

from tailmean._core.text import count
from tailmean._model.card import Card
from tailmean._model.parts import Parts


def holdings(card: Card, parts: Parts) -> Iterator[str]:
    """One sentence or two for each kind of thing."""
    yield "Weights that were fitted to the images. Any network may remember parts of them."
    yield from _of_members(card)
    if parts.adaptation or parts.lesson:
        yield "A linear correction, which was fitted to the features of a site's images."
    if taught := parts.taught:
        yield (
            f"The features, the logits, the label and the digest of each of the "
            f"{count(len(taught.digests), 'labelled image')} that it was adapted on. Features are "
            "no picture, but tell much about one."
        )
    if centres := parts.centres:
        size = len(centres.training) + (0 if centres.taught is None else len(centres.taught))
        yield (
            f"The centres of {count(size, 'cluster')} of the images' features. Each is the mean of "
            "three images or more, unless a site had no cluster of that size."
        )
    if baseline := parts.baseline:
        yield (
            f"A baseline for drift: a few numbers for each of {count(len(baseline.groups))}, on "
            "its light, colour and sharpness and on what the model made of it, and which of these "
            "images share a group or a site."
        )
    learned, audited = len(parts.files.learned), len(parts.files.audited)
    if learned or audited:
        of_audit = f", and of {audited:,} that it was audited on" if audited else ""
        yield (
            f"An 8-byte digest of each of {count(learned, 'file')} that it was trained, validated "
            f"or adapted on{of_audit}. Whoever has a file can tell whether it is one of them."
        )
    if (groups := parts.groups) and (len(groups.trained) or len(groups.taught)):
        joined = " Ids that are counts are joined to their site and to their classes."
        yield (
            "A salted digest of the id of each patient or object that it learned from."
            f"{joined if len(groups.sites) else ''} The salt is in the model, so a short or "
            "numbered id can be found by trying."
        )


def _of_members(card: Card) -> Iterator[str]:
    for family in card.families:
        of_pixels = family.architecture.name == "pixels"
        if "svm" in family.members:
            rebuilt = " The features are pixels, so a coarse copy of each can be rebuilt."
            yield (
                "The SVM's support vectors: the principal components of single training images' "
                f"features, by class.{rebuilt if of_pixels else ''}"
            )
        if "forest" in family.members:
            yield "The forest's trees, whose cuts and leaves may each stem from a single image."
