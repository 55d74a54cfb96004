"""A model's `README.md`, in the format of the Hugging Face Hub's model cards.

It follows from the card and the parts alone, and names no file, no path and no patient.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tailmean._core.recipe import SMALL_CNN
from tailmean._core.text import count, markdown_text, percent, printable
from tailmean._model.card import Card, FamilyCard
from tailmean._model.history import PROVISIONAL, Origin, Score
from tailmean._model.holdings import holdings
from tailmean._model.parts import Parts
from tailmean._model.promise_text import how_made, promised, what_is_right
from tailmean._scoring.mixing import COVERAGE
from tailmean._task.positive import covered
from tailmean._task.table import TASKS
from tailmean._task.task import Task

_TASKS = {
    "class": "It gives each image one class.",
    "grade": "It gives each image one grade. The grades are listed in their order.",
    "labels": "It gives each image any number of these labels.",
}
_KINDS = {
    "validation": (
        "validation",
        "Validation images are of the training sites, and chose its checkpoints. Expect less at a "
        "new site.",
    ),
    "stand-in": (
        "validation, of a stand-in",
        "The saved networks have trained on the validation images. That row is of networks that "
        "had not, and of the training sites. Expect less at a new site.",
    ),
    "test": ("test split", "The test split is of the training sites, and steered nothing."),
    "unseen": (
        "unseen site",
        "An unseen site steered nothing. Another site may be easier or harder.",
    ),
}
"""What a kind of score is called, and how to read it."""
_ACTIONS = {
    "ridge": "adapted to a site by a ridge regression, on {images} with labels",
    "train": "trained further at a site, on {images} with labels",
    "unlabelled": "adapted to a site, on {images} without labels",
    "calibrate": "given a rule for review, on {images}; no label changed",
    "soup": "collapsed into one network with its members' mean weights",
    "distill": "distilled into one network; the terms of the parent's backbones may bind it too",
    "float32": "exported to compute in float32, which moves its answers a little",
    "fewer_bits": "exported with its weights in fewer bits, which moves its answers a little",
}
_NOT_RECORDED = "The release that trained it did not record {}."


def readme(card: Card, parts: Parts, fingerprint: str) -> str:
    paragraphs = [
        _front_matter(card, fingerprint),
        f"# Image classifier {fingerprint}",
        *([f"**{PROVISIONAL}**"] if card.history.provisional else []),
        "A model of tailmean. `tailmean.load(FOLDER)` opens it, and `tailmean predict FOLDER "
        "IMAGES` labels images. The name above is its fingerprint, which its server and its log "
        "give too.",
        *_classes(card),
        *_sites(card),
        *_scores(card),
        *_promise(card),
        *_parents(card),
        *_backbones(card),
        "## What this folder holds of the images",
        "It holds no image file, and no name of a file or of a patient. It does hold:",
        "\n".join(f"- {sentence}" for sentence in holdings(card, parts)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _front_matter(card: Card, fingerprint: str) -> str:
    """It names no `license`, which is for the model's owner to choose."""
    fields: dict[str, Any] = {
        "library_name": "tailmean",
        "pipeline_tag": "image-classification",
        "tags": ["tailmean", "image-classification"],
    }
    repositories = [_origin(card, family).repository for family in card.families]
    if any(repositories):
        fields["base_model"] = list(dict.fromkeys(filter(None, repositories)))
    measured: list[tuple[str, str, Mapping[str, float | None]]]
    measured = [(_title(each), each.kind, each.metrics) for each in card.history.scores]
    if card.audit:
        measured.append(("audit", "audit", {"accuracy": card.audit.accuracy}))
    results = [
        {
            "task": {"type": "image-classification"},
            "dataset": {"type": "private", "name": title, "split": kind},
            "metrics": [
                {"type": key, "value": round(value, 4)}
                for key, value in metrics.items()
                if value is not None
            ],
        }
        for title, kind, metrics in measured
        if kind != "stand-in"
    ]
    if results:
        fields["model-index"] = [{"name": f"tailmean-{fingerprint}", "results": results}]
    return "\n".join(["---", *_yaml(fields), "---"])


def _yaml(value: Any) -> list[str]:
    """The lines of a mapping, a list or a scalar. A printable text in JSON's quotes is YAML too."""
    lines = []
    if isinstance(value, dict):
        for key, each in value.items():
            if isinstance(each, dict | list) and each:
                lines += [f"{key}:", *(f"  {line}" for line in _yaml(each))]
            else:
                lines += [f"{key}: {line}" for line in _yaml(each) or ["[]"]]
    elif isinstance(value, list):
        for first, *others in map(_yaml, value):
            lines += [f"- {first}", *(f"  {line}" for line in others)]
    else:
        lines = [
            json.dumps(printable(value) if isinstance(value, str) else value, ensure_ascii=False)
        ]
    return lines


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(map(markdown_text, row)) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "\n".join(f"| {line} |" for line in lines)


def _number(value: int | None) -> str:
    return "–" if value is None else f"{value:,}"


def _classes(card: Card) -> Iterator[str]:
    yield "## Classes"
    yield _TASKS[card.task]
    if sizes := card.history.per_class:
        rows = [(name, _number(sizes.get(name, 0))) for name in card.classes]
        yield _table(("class", "images at the training sites"), rows)
    else:
        yield _table(("class",), [(name,) for name in card.classes])


def _sites(card: Card) -> Iterator[str]:
    yield "## Training sites"
    if not card.history.sources:
        yield _NOT_RECORDED.format("them")
        return
    yield "The images were for training and for validation. A group is a patient or an object."
    rows = [(s.name, _number(s.images), _number(s.groups)) for s in card.history.sources]
    yield _table(("site", "images", "groups"), rows)


def _title(score: Score) -> str:
    return f"{_KINDS[score.kind][0]}: {score.site}" if score.site else _KINDS[score.kind][0]


def _score_row(score: Score, task: Task) -> tuple[str, ...]:
    first, *others = (percent(score.metrics.get(key)) for key in task.metrics)
    low, high = map(percent, score.interval)
    return _title(score), _number(score.images), f"{first} ({low} to {high})", *others


def _scores(card: Card) -> Iterator[str]:
    history, task = card.history, TASKS[card.task]
    noun = task.headline_metric.noun
    yield "## Scores"
    if history.scores:
        yield f"In percent. The {noun} has its 95% interval, which allows for groups."
        header = ("measured on", "images", *(each.title for each in task.metrics.values()))
        yield _table(header, [_score_row(score, task) for score in history.scores])
        yield " ".join(dict.fromkeys(_KINDS[score.kind][1] for score in history.scores))
    elif card.adapted_on or any(step.action != "calibrate" for step in history.steps):
        yield "It has no score from training: those of its parent are not its own."
    elif history.sources:
        yield "No image that it has not trained on could be scored."
    else:
        yield _NOT_RECORDED.format("the scores of its training")
    if expected := history.expected:
        low, high = (f"{100 * end:.0f}" for end in expected.interval)
        yield (
            f"**Expected** at a new site: the {noun} may be from {low} to {high}%. That is "
            f"no measurement, but a {COVERAGE:.0%} interval from leaving out each training site "
            "in turn. A site that is unlike them all can fall below it."
        )
    yield _audit(card)


def _audit(card: Card) -> str:
    audit = card.audit
    if audit is None:
        return "It has not been audited on a random sample of a site where it is used."
    low, high = map(percent, audit.interval)
    sample = count(audit.images)
    if audit.groups is not None:
        sample += f" in {count(audit.groups, 'group')}"
    when = f" on {markdown_text(audit.date)}" if audit.date else ""
    text = (
        f"**Audit**{when}: an accuracy of {percent(audit.accuracy)}% (95% interval: {low} to "
        f"{high}%) on a random sample of its site, of {sample}.{what_is_right(card.task)}"
    )
    if audit.unanswered is None:
        return f"{text} An earlier release left out the unanswered images, which may flatter it."
    if audit.unanswered:
        return f"{text} {audit.unanswered:,} of those had no answer, and count as wrong."
    return text


def _promise(card: Card) -> Iterator[str]:
    yield "## Promise"
    if card.promise is None:
        yield "It makes none. `tailmean calibrate` gives it a rule for review that does."
        return
    rule, covers = card.promise.stated(), covered(card.promised)
    yield markdown_text(f"{promised(rule, covers, card.task)} {how_made(rule)}")
    yield f"It holds only for {rule['per']}s that are drawn as that sample was."


def _parents(card: Card) -> Iterator[str]:
    steps = card.history.steps
    yield "## Parent"
    if steps:
        yield "The last row is its parent, and each row made the model of the next."
        rows = [(s.parent, _ACTIONS[s.action].format(images=count(s.images))) for s in steps]
        yield _table(("model", "was then"), rows)
    elif card.history.sources:
        yield "It has none: it is as it was trained."
    else:
        yield _NOT_RECORDED.format("whether it has one")
    if card.adapted_on:
        yield f"It has been adapted on {count(card.adapted_on)} of new sites in all."


def _origin(card: Card, family: FamilyCard) -> Origin:
    return card.history.origins.get(family.name, Origin())


def _backbones(card: Card) -> Iterator[str]:
    rows, names = [], []
    for family in card.families:
        origin, network = _origin(card, family), family.architecture.name
        weights, licence = origin.repository or "not named", origin.licence or "unknown"
        if network in (SMALL_CNN, "pixels"):
            weights, licence = "none", "–"
        elif origin.repository:
            weights += f", commit {family.architecture.revision[:12]}"
        names.append(origin.repository)
        rows.append((family.name, str(len(family.members)), network, weights, licence))
    yield "## Backbones and their terms"
    yield _table(("family", "members", "network", "pretrained weights", "licence"), rows)
    yield (
        "The model holds those weights, so their terms apply to it. Each licence is as its "
        "publisher's metadata gave it. Those of the images are not known here."
    )
    if any(re.search(r"[._-]in\d+k", name) for name in names):
        yield (
            "Some were trained on ImageNet, which is released for non-commercial research only. "
            "Its terms may bind them too."
        )
