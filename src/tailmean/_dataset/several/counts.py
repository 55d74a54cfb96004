"""How often each label is present, absent and unknown, and what is wrong with that."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tailmean._core.manifest import ABSENT, PRESENT, TEST, UNKNOWN, Manifest, Problem, Rows
from tailmean._core.text import count, some
from tailmean._dataset.checks.counts import SMALL_CLASS, check_domain_size
from tailmean._dataset.listing.entries import labels_flag
from tailmean._task.several_labels import SEVERAL_LABELS


def domain_counts(manifest: Manifest) -> list[dict[str, Any]]:
    """For `check --json`."""
    found = []
    for domain in manifest.domain_names:
        labels = manifest.labels[manifest.rows_of(domain)]
        counts = {
            key: dict(zip(manifest.classes, (labels == truth).sum(0).tolist(), strict=True))
            for key, truth in (("per_class", PRESENT), ("absent", ABSENT), ("unknown", UNKNOWN))
        }
        without = int((labels == ABSENT).all(1).sum())
        found.append({"images": len(labels), **counts, "without_label": without})
    return found


def check_counts(manifest: Manifest) -> Iterator[Problem]:
    rows = np.arange(len(manifest))
    is_test = manifest.declared(rows, TEST)
    labels = manifest.labels[~is_test]
    if not SEVERAL_LABELS.can_score(labels):
        message = "No label is present in some images and absent from others, as training needs."
        if (labels == UNKNOWN).any():
            message += " ? and -1 mean unknown: where a label is absent, write 0."
        yield Problem("too_few_classes", ".", message, "error")
    yield from _check_labels(manifest.classes, labels, "training " if is_test.any() else "")
    for domain in manifest.domain_names:
        own = manifest.labels[manifest.rows_of(domain)]
        yield from check_domain_size(domain, len(own))
        yield from _check_domain(domain, manifest.classes, own, (labels == PRESENT).any(0))
    yield from _check_for_none(manifest)


def _named(names: Sequence[str], which: np.ndarray) -> list[str]:
    return [names[i] for i in np.flatnonzero(which).tolist()]


def _check_labels(names: Sequence[str], labels: Rows, which: str) -> Iterator[Problem]:
    present, absent = (labels == PRESENT).sum(0), (labels == ABSENT).sum(0)
    if never := _named(names, present == 0):
        message = (
            f"No {which}image has {some(never)}, so a model gets no output for that. Add images, "
            "or leave it out of --labels."
        )
        yield Problem("missing_class", never[0], message)
    if always := _named(names, (present > 0) & (absent == 0)):
        message = (
            f"No {which}image is known to lack {some(always)}, so a model would find that in every "
            "image. Add images without it, or leave it out of --labels."
        )
        yield Problem("missing_class", always[0], message)
    for name, total in zip(names, present.tolist(), strict=True):
        if 0 < total < SMALL_CLASS:
            message = (
                f"The label '{name}' is on only {count(total, f'{which}image')}, so its score "
                "means little. Add images, or leave it out of --labels."
            )
            yield Problem("small_class", name, message)


def _check_domain(
    domain: str, names: Sequence[str], labels: Rows, is_found: np.ndarray
) -> Iterator[Problem]:
    """`is_found` says for each label whether any domain has it."""
    is_unknown = (labels == UNKNOWN).all(0)
    if unknown := _named(names, is_unknown):
        message = (
            f"Unknown for every image of '{domain}': {some(unknown)}. That is neither learned "
            "from nor scored there."
        )
        yield Problem("unknown_label", domain, message, "note")
    if lacking := _named(names, is_found & ~is_unknown & ~(labels == PRESENT).any(0)):
        message = (
            f"No image of '{domain}' has {some(lacking)}. If it has another name there, declare an "
            "alias. If nobody looked for it there, mark it as unknown with ? in its column, which "
            "check --write gives it."
        )
        yield Problem("missing_class", domain, message)


def _check_for_none(manifest: Manifest) -> Iterator[Problem]:
    """Such as `No Finding`: where every image has a label, the only one that never has company."""
    present = manifest.labels == PRESENT
    alone = _named(manifest.classes, present.any(0) & ~present[present.sum(1) > 1].any(0))
    if len(alone) == 1 and len(manifest.classes) > 2 and present.any(1).all():
        others = [name for name in manifest.classes if name != alone[0]]
        message = (
            f"'{alone[0]}' is learned as a label of its own. If it only says that an image has "
            f"none of the others, you can leave it out with {labels_flag(others)}"
        )
        yield Problem("class_name", alone[0], message, "note")
