"""`adapt` with labels: choose a method, learn by it, and compare the new model with the old."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tailmean._api.adapt_labels import File, file_to_score
from tailmean._api.models import positives_of
from tailmean._api.site_sample import Drawn, Site
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError, needing_pytorch
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._core.progress import say, warn
from tailmean._core.recipe import SMALL_CNN
from tailmean._core.text import count, some
from tailmean._dataset.listing.frames import Table
from tailmean._model.ensemble import Ensemble
from tailmean._model.labelled import Mask
from tailmean._model.model import Model, runner_of
from tailmean._model.outputs import Outputs
from tailmean._model.runner import Runner
from tailmean._model.taught import Taught, completed
from tailmean._site import adapting, audit, guarding
from tailmean._site.judging import judge_of
from tailmean._site.seen import Seen
from tailmean._site.training.table import Picked, table_of
from tailmean._task.positive import Positive
from tailmean._task.several_labels import scorable

METHODS = ("auto", "train", "ridge")
TRAINS_FROM = 60
"""The fewest labels with which `auto` trains."""
UNSCORED = dict.fromkeys(("scored_on", "before", "after", "helped", "harm"))


class _Teaching:
    """Each image that teaches, once, with its latest label. The arrays are [image]."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        digests = np.concatenate([file.digests[file.teaches] for file in files])
        self._kept = np.zeros(len(digests), bool)
        self._kept[len(digests) - 1 - np.unique(digests[::-1], return_index=True)[1]] = True
        self.digests = digests[self._kept]
        labels = np.concatenate([file.used.labels[file.teaches] for file in files])
        self.labels = completed(labels, digests)[self._kept]
        self.groups = np.concatenate([f.groups[f.teaches] for f in files])[self._kept]
        self.group_names = [name for file in files for name in file.group_names]

    def picked(self) -> list[Picked]:
        ends = np.cumsum([file.teaches.sum() for file in self.files])
        picked = []
        for file, kept in zip(self.files, np.split(self._kept, ends[:-1]), strict=True):
            rows, places = file.used.rows[file.teaches], self.places(file.digests[file.teaches])
            picked.append(Picked(file.dataset.manifest, rows[kept], self.labels[places[kept]]))
        return picked

    def seen_at(self, sites: Sequence[Site]) -> Outputs:
        """`sites` has one for each file."""
        each = zip(sites, self.picked(), strict=True)
        return Seen.joined(
            [s.seen(own.rows, "Adapting") for s, own in each if len(own.rows)]
        ).outputs

    def places(self, digests: Rows) -> Rows:
        order = np.argsort(self.digests)
        return order[np.searchsorted(self.digests, digests, sorter=order)]


class _Learned(NamedTuple):
    ensemble: Ensemble
    sites: Sequence[Site]
    """Each file's, as the new model's networks see it."""
    held_out: Callable[[], Floats | None]
    """The margins of the images that taught, each by a fit without its group."""
    sources: int = 0


def with_labels(
    model: Model,
    files: Sequence[File],
    method: str,
    sources: PathLike | Table | None,
    positive: object,
    workshop: Path,
) -> tuple[Ensemble, dict[str, Any]]:
    guarded = () if positive is None else positives_of(model, positive, "--positive")
    old, teaching = runner_of(model).ensemble, _Teaching(files)
    method = _chosen(method, old, teaching.digests, teaching.labels)
    seen = teaching.seen_at([file.site for file in files])
    if method == "train":
        learned = _by_training(model, teaching, seen, sources, workshop)
    else:
        learned = _by_ridge(old, teaching, seen)
    if guarded:
        learned = _guarded(learned, old.card.calibration.margins(seen.logits), guarded)

    file = file_to_score(files)
    site = next(site for each, site in zip(files, learned.sites, strict=True) if each is file)
    ensemble, scores = _scored(old, learned, teaching, file, site, guarded)
    site.seen(file.used.rows, "Measuring the site")
    ensemble = site.with_baseline(ensemble, file.used.rows)
    assert ensemble.parts.lesson is not None
    has_labels = zip(model.classes, ensemble.parts.lesson.classes.tolist(), strict=True)
    return ensemble, {
        **ensemble.task.stated,
        "method": method,
        "images": len(teaching.digests),
        "sources": learned.sources,
        **scores,
        "without_labels": [name for name, has in has_labels if not has],
        "left_out": dict(sum((Counter(file.used.left_out) for file in files), Counter[str]())),
        "seen_in_training": sum(int(file.used.learned.sum()) for file in files),
        "leaked": sum(int(file.used.leaked.sum()) for file in files),
    }


def _chosen(method: str, old: Ensemble, digests: Rows, labels: Rows) -> str:
    """It knows how many labels teach, and nothing of any audit."""
    earlier = old.parts.taught
    absent = len(np.setdiff1d(earlier.digests, digests)) if earlier else 0
    if len(digests) + absent > adapting.MAX_IMAGES:
        raise InputError(
            f"{len(digests) + absent:,} labelled images, with those of earlier rounds, are past "
            f"adapt's limit of {adapting.MAX_IMAGES:,}. With that many, add the site to the "
            "training data and train again."
        )
    if old.card.lead.is_classical:
        if method == "train":
            raise InputError("This model's members are no networks. Use --method ridge.")
        return "ridge"
    lacking = f"Training needs the pictures of {count(absent, 'earlier label')}, which these lack"
    if method == "train" and absent:
        warn(f"{lacking}. The new model forgets them, unless you give their files too.")
    if method != "auto":
        return method
    # A head alone gains nothing over a ridge regression, and a large network is slow to tune.
    lead = old.card.lead.architecture
    suits = lead.tuned_blocks > 0 or lead.name == SMALL_CNN
    if not suits or len(digests) + absent < TRAINS_FROM:
        return "ridge"
    if absent:
        say(f"Note: {lacking}, so the method is ridge. Give all files of labels to train.")
        return "ridge"
    if old.task.several and not scorable(labels).all():
        say(
            "Note: The method is ridge, which leaves a label as it is where these images do not "
            "show it both present and absent. Training could harm such a label unnoticed."
        )
        return "ridge"
    try:
        require_training()
    except InputError as error:
        say(f"Note: The method is ridge, though there are labels enough to train. {error}")
        return "ridge"
    return "train"


def require_training() -> None:
    with needing_pytorch("--method train"):
        import tailmean._site.training.members  # noqa: F401


def _by_ridge(old: Ensemble, teaching: _Teaching, seen: Outputs) -> _Learned:
    taught = Taught.of(seen, teaching.digests, teaching.labels)
    new = adapting.with_labels(old, taught, teaching.group_names)
    held_out = partial(adapting.held_out, new, teaching.digests, teaching.groups)
    return _Learned(new, [file.site for file in teaching.files], held_out)


def _by_training(
    model: Model, teaching: _Teaching, seen: Outputs, given: PathLike | Table | None, folder: Path
) -> _Learned:
    from tailmean._api.adapt_sources import backbones_of, find_run, find_sources
    from tailmean._site.training.members import SiteTraining

    runner, run = runner_of(model), find_run(model)
    old, device = runner.ensemble, runner.device
    sources = find_sources(model, run, given, teaching.digests)
    table = table_of(old.card, teaching.picked(), teaching.groups, sources)
    training = SiteTraining(old, table, seen, backbones_of(run, old), folder, device)
    trained = training.ensemble()
    kept = [family.name for family in trained.card.families]
    if gone := [family.name for family in old.card.families if family.name not in kept]:
        say(f"Note: The new model does without {some(gone)}, which adds nothing at this site.")

    runner = Runner(trained, device)
    sites = [file.site_for(runner) for file in teaching.files]
    before = Taught.of(seen, teaching.digests, teaching.labels)
    features = teaching.seen_at(sites).features
    new = adapting.after_training(old, trained, before, features, teaching.group_names)

    def held_out() -> Floats | None:
        logits = training.held_out()
        if logits is None:
            return None
        margins = trained.card.calibration.margins(logits)
        return margins * trained.card.temperature / new.card.temperature

    return _Learned(new, sites, held_out, len(table) - len(teaching.digests))


def _guarded(learned: _Learned, before: Floats, positives: Sequence[Positive]) -> _Learned:
    after = learned.held_out()
    if after is None:
        raise InputError(
            "--positive needs labels from two groups or more, to see how the new model takes to a "
            "group that it has not learned from. Label images of other groups."
        )
    lifts = np.zeros(after.shape[1])
    for positive in positives:
        lifts[positive.columns] = guarding.lift(before, after, positive)
    ensemble, raised = adapting.lifted(learned.ensemble, lifts), after + lifts
    return learned._replace(ensemble=ensemble, held_out=lambda: raised)


def _scored(
    old: Ensemble,
    learned: _Learned,
    teaching: _Teaching,
    file: File,
    site: Site,
    positives: Sequence[Positive],
) -> tuple[Ensemble, dict[str, Any]]:
    """The new model, with its audit if it has one. `site` is the file's, through its networks."""
    new, used = learned.ensemble, file.used

    def drawn(rows: Mask, text: str) -> tuple[Drawn, Drawn]:
        then = file.site.drawn(file.every, used.only(rows), text)
        return then, then if site is file.site else site.drawn(file.every, used.only(rows), text)

    def margins(then: Drawn, now: Drawn) -> tuple[Floats, Floats]:
        before, after = then.seen.outputs.logits, now.seen.by(new).logits
        return old.card.calibration.margins(before), new.card.calibration.margins(after)

    if file.in_audit.any():
        then, now = drawn(file.in_audit, "Auditing")
        scores = _compared(new, "audit", *margins(then, now), then.sample, positives)
        return now.audited(new), scores
    scored = file.teaches & used.drawn & used.new
    if not scored.any() or (unseen := learned.held_out()) is None:
        return new, UNSCORED
    then, now = drawn(scored, "Scoring")
    before, after = margins(then, now)
    after[: scored.sum()] = unseen[teaching.places(file.digests[scored])]
    return new, _compared(new, "cross-validation", before, after, then.sample, positives)


def _compared(
    new: Ensemble,
    scored_on: str,
    before: Floats,
    after: Floats,
    sample: audit.Sample,
    positives: Sequence[Positive],
) -> dict[str, Any]:
    task, judge = new.task, judge_of(new.task, new.card.classes, sample)
    then, now, harm = judge.scores(before), judge.scores(after), judge.harm(before, after)
    if scored_on != "audit" and not judge.is_clearly_worse(before, after):
        harm = None  # Those fits have fewer labels than the model, and do it no justice.
    for positive in positives:
        harm = guarding.harm(positive, task.answers(before), task.answers(after), sample) or harm
    helped = None if now[judge.gain] is None else not harm and now[judge.gain] > then[judge.gain]
    return {"scored_on": scored_on, "before": then, "after": now, "helped": helped, "harm": harm}
