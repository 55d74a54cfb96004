"""The verb that labels images with a model."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from tailmean._api import outputs
from tailmean._api.data import how_to_read
from tailmean._api.models import load, positives_with_threshold
from tailmean._core.arguments import PathLike, as_count, as_fraction, as_per
from tailmean._core.errors import InputError
from tailmean._core.progress import progress, say
from tailmean._dataset.listing.frames import Table, as_data, location
from tailmean._dataset.listing.predictions_file import GROUP_COLUMNS
from tailmean._model.decision import Rule
from tailmean._model.flagging import named_positives, positives_to_flag
from tailmean._model.model import Model, runner_of
from tailmean._site.columns import STARTS
from tailmean._site.origin import site_images
from tailmean._site.pool import MAX_ASKED, Aim, Pool
from tailmean._site.predictions import Asked, write_predictions

PREDICTIONS_MARK = rf"\A({'|'.join(STARTS)}|{','.join(GROUP_COLUMNS)})".encode()


def predict(
    model: PathLike,
    images: PathLike | Table,
    out: PathLike | None = None,
    *,
    probabilities: bool = False,
    review: float | None = None,
    to_label: int | None = None,
    audit: int | None = None,
    threshold: float | None = None,
    positive: str | Sequence[str] | None = None,
    per: str = "image",
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    group_pattern: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Label images, and write one CSV row for each image or for each group.

    Parameters
    ----------
    model : path, Model or Classifier
        A run folder, a model folder, or a loaded model.
    images : path, DataFrame or Dataset
        An image, a folder, a table of paths or an `.npz` file. The answers of a file of labels
        are carried over, and guide the choice of further images.
    out : path, optional
        The CSV file. The default is standard output.
    probabilities : bool, default=False
        Add a column `p_<class>` for each class. Several labels always have theirs.
    review : float, optional
        The share of least confident images to mark for a person, in place of the model's choice.
    to_label : int, optional
        How many images to mark as the most worth labelling for `adapt`.
    audit : int, optional
        How many images to draw at random, whose labels will measure the accuracy at this site.
    threshold : float, optional
        Of two classes, `positive` is the label wherever its probability reaches this. Of
        several labels, it is the threshold of those in `positive`, or else of all.
    positive : str or list of str, optional
        The class or the labels that `threshold` is for, that `to_label` looks for, and that flag a
        group. For the last, the default is what the model's rule is for.
    per : {"image", "group"}, default "image"
        With "group", each row is a `group`, its number of `images`, whether it is `flagged`
        because any of them gets `positive` or goes to review, and the `path` that decided. With
        `to_label` or `audit` the rows stay images, and the audit draws whole groups.
    columns : dict, optional
        Which column of a table has which role, as in `{"path": "file"}`.
    root : path, optional
        The folder that a table's paths start from.
    group_pattern : str, optional
        A regular expression whose first bracket finds an image's group in its file's name.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". The default is a CUDA device if there is one.

    Returns
    -------
    dict
        `out`; the counts `images`, `unreadable`, `per_class`, `to_review` and, where it was asked
        for, `review`; the share that is `unfamiliar`; any `drift`; and the paths `to_label` and
        `audit` that wait for an answer. `estimated_accuracy` and `estimate_interval` are the
        model's audited accuracy, if these images are shown to be close to the audited site.
        Otherwise they are None, `estimate_reliable` is false, and `doubt` says why. `last_audit` is
        that measurement with its date, and says nothing about these images. A table of groups adds
        the counts `groups` and `flagged`, and several labels add `task` and `without_label`.

    Examples
    --------
    >>> tailmean.predict("runs/a", "new_site/", "predictions.csv")["to_review"]
    12
    """
    review = as_fraction(review, "--review")
    threshold = as_fraction(threshold, "--threshold")
    to_label = as_count(0 if to_label is None else to_label, "--to-label", MAX_ASKED)
    audit = as_count(0 if audit is None else audit, "--audit", MAX_ASKED)
    unit = as_per(per)
    of_groups = unit == "group" and not (to_label or audit)
    if positive is not None and threshold is None and not (to_label or of_groups):
        raise InputError(
            "--positive names the class that --threshold is for. Give both. It also goes with "
            "--to-label, and with --per group."
        )
    if of_groups and probabilities:
        raise InputError("--probabilities are of images. Leave that out, or --per group.")
    reading = how_to_read(columns, root, group_pattern=group_pattern)
    images = as_data(images, "images", reading)
    path = (
        None
        if out is None
        else outputs.writable(out, "predictions", PREDICTIONS_MARK, location(images))
    )
    loaded = load(model, device=device)
    inputs, origin = site_images(
        images, reading, path, classes=loaded.classes, for_labels=bool(to_label)
    )
    runner = runner_of(loaded)
    rule = None if threshold is None else _rule_with(loaded, threshold, positive)
    sought, promise = named_positives(runner.card, positive), runner.card.promise
    asked = Asked(
        probabilities=probabilities,
        review=review,
        rule=rule,
        to_label=to_label,
        audit=audit,
        flags=positives_to_flag(runner.card, sought) if of_groups else (),
    )
    if promise and promise.per != unit:
        say(
            f"Note: The model's rule promises nothing about {unit}s. It is for --per {promise.per}."
        )
    pool = None
    if to_label or audit:
        pool = Pool(runner.ensemble, origin, Aim(per=unit, positives=sought))
    destination = nullcontext(sys.stdout) if path is None else outputs.writing(path)
    with destination as file, progress("Predicting", origin.size) as advance:
        summary = write_predictions(runner, inputs, origin, file, asked, pool, advance)
    provisional = runner.card.history.provisional
    return {"out": None if path is None else str(path), "provisional": provisional, **summary}


def _rule_with(model: Model, threshold: float, positive: object) -> Rule:
    runner = runner_of(model)
    if runner.card.promise:
        raise InputError(
            "This model keeps a rule from calibrate, which --threshold would break. Leave it "
            "out, or use the model that was calibrated."
        )
    if positive is None and runner.ensemble.task.several:
        positive = model.classes
    positives = positives_with_threshold(model, positive, "--threshold")
    return runner.rule.giving([each.index for each in positives], threshold)
