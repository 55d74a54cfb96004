"""What `report` finds in logs or in predictions files: each period's figures, and its drift."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._core.logits import Floats
from tailmean._dataset.groups.links import group_numbers
from tailmean._scoring import drift
from tailmean._scoring.drift import Baseline
from tailmean._site.record import About
from tailmean._site.timeline.logs import read_logs
from tailmean._site.timeline.period import Counts, Period
from tailmean._site.timeline.tables import read_tables
from tailmean._site.watching import Reference, state_of, verdict_against
from tailmean._task.several_labels import SEVERAL_LABELS

Row = dict[str, Any]


def of_logs(files: Sequence[Path]) -> Row:
    unit, periods, abouts, skipped = read_logs(files)
    sizes = Counter[str]()
    for period in periods:
        if period.model:
            sizes[period.model] += period.counts["images"]
    models = [_model(name, images, abouts.get(name)) for name, images in sizes.items()]
    for model in models:
        if any(period.labels for period in periods if period.model == model["model"]):
            model |= SEVERAL_LABELS.stated
    return {"period": unit, "models": models, "skipped": skipped, **_summary(periods, abouts)}


def of_tables(files: Sequence[Path], names: Sequence[str]) -> Row:
    """`names` are what to call the files."""
    return {"period": "file", "models": [], "skipped": 0, **_summary(read_tables(files, names), {})}


def _model(fingerprint: str, images: int, about: About | None) -> Row:
    return {
        "model": fingerprint,
        "images": images,
        "known": about is not None,
        "rule": about.rule if about else None,
        "covers": about.covers if about else None,
        "audit": asdict(about.audit) if about and about.audit else None,
    }


def _summary(periods: Sequence[Period], abouts: Mapping[str, About]) -> Row:
    counts = Counts()
    per_class = Counter({name: 0 for about in abouts.values() for name in about.classes})
    for period in periods:
        counts.update(period.counts)
        per_class.update(period.per_class)
    whole = counts.figures()
    if 0 < sum("review" in p.counts for p in periods) < sum(bool(p.counts) for p in periods):
        # Files of images beside files of groups: no share is of all of them.
        whole |= dict.fromkeys(("to_review", "to_person", "unfamiliar"))
    rows = [
        {"period": p.name, "model": p.model, **p.counts.figures(), "per_class": dict(p.per_class)}
        | verdict
        for p, verdict in zip(periods, _verdicts(periods, abouts), strict=True)
    ]
    if any(period.labels for period in periods):
        whole |= SEVERAL_LABELS.stated
    return {**whole, "per_class": dict(per_class), "periods": rows}


def _verdicts(periods: Sequence[Period], abouts: Mapping[str, About]) -> list[Row]:
    """A model's periods are compared with its baseline, or else with the first that can be one.

    All share one level, so a long record raises no more false alarms than one period does.
    """
    references: dict[str | None, tuple[Reference, str]] = {
        model: (reference, "baseline")
        for model, about in abouts.items()
        if (reference := about.reference())
    }
    rows: list[Row] = [{"verdict": "not_judged", "drift": None, "against": None} for _ in periods]
    to_judge = []
    for row, period in zip(rows, periods, strict=True):
        measures, names = period.sample()
        if not drift.is_enough(group_numbers(names)):
            continue
        if period.model in references:
            to_judge.append((row, *references[period.model], measures, names, period.labels))
        elif baseline := _as_baseline(measures, names, period.counts["images"]):
            references[period.model] = Reference(baseline, None, False), period.name
            row["verdict"] = "reference"
    for row, reference, against, measures, names, labels in to_judge:
        found = verdict_against(reference, measures, names, batches=len(to_judge), labels=labels)
        row |= {"verdict": state_of(found), "drift": found["drift"], "against": against}
    return rows


def _as_baseline(measures: Sequence[Floats], names: Sequence[str], size: int) -> Baseline | None:
    batch, named = drift.stacked(measures), group_numbers(names)
    own = Baseline.of_one_site(batch, named, size)
    groups = drift.presumed_groups(own, batch, named, np.array(names) == "")
    return Baseline.of_one_site(batch, groups, size) if drift.is_enough(groups) else None
