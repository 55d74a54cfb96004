"""Classes and domains that are absent, empty, small or unequal."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tailmean._core.manifest import Manifest, Problem, Rows
from tailmean._core.text import count, some

SMALL_DOMAIN = 32
SMALL_CLASS = 5
IMBALANCE = 10


def class_counts(manifest: Manifest) -> Rows:
    """Images by [domain, class]."""
    counts: Rows = np.zeros((len(manifest.domain_names), len(manifest.classes)), dtype=np.int64)
    np.add.at(counts, (manifest.domains, manifest.labels), 1)
    return counts


def domain_counts(manifest: Manifest) -> list[dict[str, Any]]:
    """For `check --json`. `per_class` lists every class, with 0 where a domain has none."""
    return [
        {"images": sum(row), "per_class": dict(zip(manifest.classes, row, strict=True))}
        for row in class_counts(manifest).tolist()
    ]


def check_counts(manifest: Manifest, declared: set[tuple[str, str]]) -> Iterator[Problem]:
    """`declared` is the listing's."""
    classes, domains = manifest.classes, manifest.domain_names
    counts = class_counts(manifest)
    if len(domains) > 1 and np.count_nonzero(counts) == len(classes):
        message = f"No class occurs in two of the domains {some(domains)}."
        advice = "If their classes differ only in name, declare aliases."
        yield Problem("missing_class", ".", f"{message} {advice}")
    if len(classes) < 2:
        found = f"only the class '{classes[0]}'" if classes else "no readable image"
        message = f"The data has {found}. Training needs images of at least two classes."
        if classes:
            message += " If they are another level of the folders, say which with --layout."
        yield Problem("too_few_classes", ".", message, "error")
    yield from _check_empty(manifest, counts, declared)
    yield from _check_domains(manifest, counts, declared)
    yield from _check_sizes(classes, counts.sum(axis=0))


def _check_empty(
    manifest: Manifest, counts: Rows, declared: set[tuple[str, str]]
) -> Iterator[Problem]:
    classes, domains = manifest.classes, manifest.domain_names
    filled = {(domains[d], classes[c]) for d, c in np.argwhere(counts)}
    for domain in sorted({domain for domain, _ in declared} - set(domains)):
        message = f"The domain '{domain}' has no readable image, and is left out."
        yield Problem("left_out", domain, message)
    for domain, name in sorted(declared - filled):
        if domain in domains:
            fate = "" if name in classes else " No domain has any, so it is not in the class list."
            yield Problem(
                "missing_class",
                f"{domain}/{name}" if len(domains) > 1 else name,
                f"The class '{name}' has no images in '{domain}'.{fate} Add some, or remove it.",
            )


def _check_domains(
    manifest: Manifest, counts: Rows, declared: set[tuple[str, str]]
) -> Iterator[Problem]:
    classes, domains = manifest.classes, manifest.domain_names
    for domain, row in zip(domains, counts, strict=True):
        absent = [classes[c] for c in np.flatnonzero(row == 0)]
        if absent := [name for name in absent if (domain, name) not in declared]:
            yield Problem(
                "missing_class",
                domain,
                f"The domain '{domain}' has no images of {some(absent)}. If it has them under "
                "another name, rename that class or declare an alias.",
            )
        yield from check_domain_size(domain, row.sum())


def check_domain_size(domain: str, images: int) -> Iterator[Problem]:
    if images < SMALL_DOMAIN:
        yield Problem(
            "small_domain",
            domain,
            f"The domain '{domain}' has only {count(images)}, so a score on it means little. "
            "Add images, or merge it with a similar domain.",
        )


def _check_sizes(classes: tuple[str, ...], totals: Rows) -> Iterator[Problem]:
    for name, total in zip(classes, totals, strict=True):
        if total < SMALL_CLASS:
            yield Problem(
                "small_class",
                name,
                f"The class '{name}' has only {count(total)}, so its score means little. "
                "Add images, or remove the class.",
            )
    if classes and totals.max() >= IMBALANCE * totals.min():
        most, least = classes[totals.argmax()], classes[totals.argmin()]
        yield Problem(
            "imbalance",
            least,
            f"The classes are very unequal: '{most}' has {count(totals.max())} and '{least}' has "
            f"{totals.min():,}. Judge by balanced accuracy, and consider class-balanced sampling.",
        )
