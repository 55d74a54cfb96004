"""DomainBed's three ways to choose a checkpoint and a draw (Gulrajani and Lopez-Paz 2021)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailmean._domainbed.records import Record


class Cell(NamedTuple):
    dataset: str
    algorithm: str
    target: int


# A checkpoint's score for selection, and its accuracy on the target. None where not measured.
Candidate = tuple[float | None, float | None]


@dataclass(frozen=True)
class Rule:
    title: str
    """DomainBed's name for it."""
    needs: str
    candidates: Callable[[list[Record], int, int], Iterator[Candidate]]
    """From the records of one draw in one trial, the target, and the number of domains."""


def select(records: list[Record], rule: Rule) -> dict[Cell, dict[int, float]]:
    """The chosen model's accuracy on the target, by cell and trial."""
    domains = count_domains(records)
    draws: dict[tuple[Cell, int, int], list[Record]] = defaultdict(list)
    for record in records:
        for target in record.targets:
            cell = Cell(record.dataset, record.algorithm, target)
            draws[cell, record.trial, record.draw].append(record)

    best: dict[tuple[Cell, int], float] = {}
    chosen: dict[Cell, dict[int, float]] = defaultdict(dict)
    for (cell, trial, _), group in sorted(draws.items()):
        candidates = rule.candidates(group, cell.target, domains[cell.dataset])
        measured = [(s, a) for s, a in candidates if s is not None and a is not None]
        if not measured:
            continue
        # Ties fall as in DomainBed: to the first checkpoint, and to the last draw.
        score, accuracy = max(measured, key=lambda candidate: candidate[0])
        if score >= best.get((cell, trial), score):
            best[cell, trial] = score
            chosen[cell][trial] = accuracy
    return dict(chosen)


def count_domains(records: list[Record]) -> dict[str, int]:
    """How many domains each data set has."""
    counts: dict[str, int] = {}
    for record in records:
        counts[record.dataset] = max(record.domains, counts.get(record.dataset, 0))
    return counts


def _training_domain(records: list[Record], target: int, domains: int) -> Iterator[Candidate]:
    for record in records:
        if record.targets == {target}:
            score = _mean(record.validation.get(d) for d in range(domains) if d != target)
            yield score, record.major.get(target)


def _leave_one_out(records: list[Record], target: int, domains: int) -> Iterator[Candidate]:
    """Each source is scored by the run that left it out together with the target."""
    steps: dict[int, list[Record]] = defaultdict(list)
    for record in records:
        steps[record.step].append(record)
    for _, group in sorted(steps.items()):
        alone = [record for record in group if record.targets == {target}]
        if len(alone) == 1:
            unseen = {d: r.major.get(d) for r in group if len(r.targets) == 2 for d in r.targets}
            score = _mean(unseen.get(d) for d in range(domains) if d != target)
            yield score, alone[0].major.get(target)


def _oracle(records: list[Record], target: int, domains: int) -> Iterator[Candidate]:
    """The target's labels choose the draw, but may not stop a run early."""
    alone = sorted((r for r in records if r.targets == {target}), key=lambda r: r.step)
    if alone:
        yield alone[-1].validation.get(target), alone[-1].major.get(target)


def _mean(values: Iterable[float | None]) -> float | None:
    given = list(values)
    return float(np.mean(np.array(given))) if given and None not in given else None


RULES = {
    "training-domain": Rule(
        "training-domain validation set",
        "runs that leave out one domain, with validation accuracies for all the others",
        _training_domain,
    ),
    "leave-one-out": Rule(
        "leave-one-domain-out cross-validation",
        "runs that leave out each pair of domains, beside those that leave out one",
        _leave_one_out,
    ),
    "oracle": Rule(
        "test-domain validation set (oracle)",
        "runs that leave out one domain, with accuracies on both of its parts",
        _oracle,
    ),
}
