"""The verb that gives a model a rule for review at its site."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import date
from typing import Any

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._api.evaluate import read_for
from tailmean._api.models import load, positives_of
from tailmean._api.site_sample import Site
from tailmean._core.arguments import PathLike, as_level, as_per
from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST
from tailmean._core.progress import say
from tailmean._core.text import count
from tailmean._dataset.listing.entries import AUDIT
from tailmean._dataset.listing.frames import Table, as_data
from tailmean._dataset.reader import Dataset
from tailmean._model.card import Promise, PromiseSample
from tailmean._model.evaluation import require_new
from tailmean._model.flagging import NO_GROUPS
from tailmean._model.labelled import Labelled
from tailmean._model.model import runner_of
from tailmean._scoring.intervals import share_interval
from tailmean._site import promises
from tailmean._site.audit import Sample
from tailmean._site.cases import Cases
from tailmean._site.keeping import flagged_images
from tailmean._store import model as model_folder
from tailmean._task.positive import Positive, covered


def calibrate(
    model: PathLike,
    data: PathLike | Table,
    out: PathLike,
    *,
    sensitivity: float | None = None,
    positive: str | Sequence[str] | None = None,
    accuracy: float | None = None,
    per: str = "image",
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    labels: Sequence[str] | str | None = None,
    separator: str | None = None,
    blank: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Save a model with a rule for which images go to review, from a random sample of its site.

    No label changes. The rule holds in the predictions file, in Python, over HTTP and in ONNX, for
    images that are drawn as the sample was. An audit's unsure and skipped rows count against it.

    Parameters
    ----------
    model : path, Model or Classifier
        A run folder, or a model folder. It is not changed.
    data : path, DataFrame or Dataset
        A file of labels, whose audit is used, or any labelled random sample of the site. What the
        model has learned from is left out, and so are test rows where there are others.
    out : path
        A new or empty folder for the model.
    sensitivity : float, optional
        On average, at least this share of `positive` gets that label or goes to review.
    positive : str or list of str, optional
        The class that `sensitivity` is for. A grade stands for itself and every later one. Of
        several labels it may name some, and the promise then holds for each.
    accuracy : float, optional
        In place of those: with 90% confidence, at least this share of the answers that do not go
        to review is right. With several labels, an answer is right if all of them are.
    per : {"image", "group"}, default "image"
        What `sensitivity` counts. A group has the class if any of its images has, and is found if
        any of them gets it or goes to review. The sample must then be of whole groups.
    aliases, skip_unreadable, columns, root, layout, group_pattern, separator, blank, device
        As for `adapt`.
    labels : list of str, optional
        Of several labels, those that the data tells of. The model's others are then unknown.

    Returns
    -------
    dict
        `out`; the `rule`, with `positive`, `sensitivity`, `accuracy` and `per`, its `date`, its
        `sample` and the fingerprint of the `model` that it was made from; the classes that
        `positive` `covers`; the share of the sample's images or groups that the rule flags,
        `to_person`, and `to_person_interval`; the `trade_off`, which is that share at other
        sensitivities; the share of the images that it sends `to_review`, and `to_review_interval`;
        and the `audit`: its `images`, `groups` and `date`, how many are `unanswered`, and the
        `accuracy` of all answers with its `interval`.

    Raises
    ------
    InputError
        If the labels cannot promise that much. It says how many are needed, and what these can.

    Examples
    --------
    >>> tailmean.calibrate(
    ...     "models/spain", "spain.csv", "models/live", positive="malignant", sensitivity=0.95
    ... )["to_review"]
    0.25
    """
    sensitivity, accuracy = as_level(sensitivity, "--sensitivity"), as_level(accuracy, "--accuracy")
    unit = as_per(per)
    if (sensitivity is None) == (accuracy is None):
        raise InputError("Give calibrate one rule: --sensitivity with --positive, or --accuracy.")
    if sensitivity is None and positive is not None:
        raise InputError("--positive names the class that --sensitivity is for. Leave it out.")
    if sensitivity is None and unit == "group":
        raise InputError("--accuracy is about images. --per group goes with --sensitivity.")
    path = outputs.folder(out)
    reading = how_to_read(
        columns, root, layout, skip_unreadable, group_pattern, labels, separator, blank
    )
    model_folder.require_free(path)
    data = as_data(data, "data", reading)
    loaded = load(model, device=device)
    runner = runner_of(loaded)
    sought = () if sensitivity is None else positives_of(loaded, positive, "--sensitivity")
    dataset, labelled = read_for(loaded, data, aliases, reading)
    site, kept = Site(runner, data, dataset, reading), _random_sample(labelled)
    if unit == "group":
        _require_whole_groups(site, dataset)
    drawn = site.drawn(labelled, kept, "Calibrating")

    ruling, groups = drawn.seen.ruled_by(runner.ensemble), drawn.sample.groups
    rest = site.listed.unlearned(runner.ensemble) if site.listed else None
    cases = {each.name: Cases.of(drawn.sample, each, unit) for each in sought}
    trade_off = []
    if sensitivity is not None:
        _mention_unknown(drawn.sample, sought)
        thresholds = promises.for_each(drawn.sample, ruling, sought, sensitivity, rest, unit)
        promise = Promise(
            positive=sought[0].name if len(sought) == 1 else list(cases),
            sensitivity=sensitivity,
            per=unit,
            threshold=thresholds[0] if len(sought) == 1 else thresholds,
        )
        trade_off = promises.trade_off(drawn.sample, ruling, sought, sensitivity, unit)
    elif accuracy is not None:
        threshold = promises.for_accuracy(drawn.sample, ruling, accuracy, rest)
        promise = Promise(accuracy=accuracy, threshold=threshold)

    counted = next(iter(cases.values()), None)
    found = {name: int(own.positive.sum()) for name, own in cases.items()}
    sample = PromiseSample(
        images=len(groups),
        groups=len(counted) if counted and unit == "group" else len(set(groups.tolist())),
        positives=found if len(found) > 1 else next(iter(found.values()), None),
    )
    today, parent = date.today().isoformat(), runner.ensemble
    promise = replace(promise, date=today, model=parent.fingerprint, sample=sample)

    no_soup = "A soup would lose this model's rule. Collapse the original, then calibrate."
    ensemble = drawn.audited(parent.with_card(promise=promise, no_soup=no_soup))
    ensemble = ensemble.made_from(parent, "calibrate", len(groups), keeps_scores=True)
    site.with_baseline(ensemble, drawn.rows).save(path)
    review = drawn.seen.ruled_by(ensemble).review
    flagged = flagged_images(sought, ruling.label, review)
    if counted:
        flagged, groups = counted.pooled(flagged), counted.groups
    return {
        **ensemble.task.stated,
        "out": str(path),
        "rule": promise.stated(),
        "covers": covered(sought),
        "to_person": float(flagged.mean()),
        "to_person_interval": share_interval(flagged, groups, exact=True),
        "trade_off": trade_off,
        "to_review": float(review.mean()),
        "to_review_interval": share_interval(review, drawn.sample.groups, exact=True),
        "audit": asdict(ensemble.card)["audit"],
    }


def _mention_unknown(sample: Sample, positives: Sequence[Positive]) -> None:
    for each in positives:
        if unknown := int((each.is_unknown(sample.labels) & ~sample.unanswered).sum()):
            say(
                f"Note: {each.words} is unknown for {count(unknown)} of the sample, which count as "
                "having it wherever they would be missed. Answering them may send fewer to review."
            )


def _require_whole_groups(site: Site, dataset: Dataset) -> None:
    if not dataset.group_names:
        raise InputError(NO_GROUPS)
    if site.listed and (lacking := site.listed.lacking()):
        raise InputError(
            "A rule for groups needs an audit of whole groups, and this one lacks "
            f"{count(lacking)} of its groups. Draw one with label --per group, into a new file."
        )


def _random_sample(labelled: Labelled) -> Labelled:
    if not labelled.drawn.any():
        raise InputError(
            "No image of an audit has an answer, and a rule holds only on a random sample. "
            "Label one with tailmean label, or with predict --audit 60."
        )
    in_audit = labelled.reasons == AUDIT
    sample = labelled.only(in_audit if in_audit.any() else labelled.drawn)
    tests = (sample.marks == TEST) & (sample.reasons != AUDIT)
    if tests.any() and not tests.all():
        say(f"Note: Left out {count(int(tests.sum()))} that your split marks as test.")
        sample = sample.only(~tests)
    require_new(sample)
    return sample.only(sample.new)
