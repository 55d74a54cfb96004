"""The labels that `adapt` is given, in one file or several: which teach, and which only score."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tailmean._api.data import labelled_for
from tailmean._api.evaluate import rows_for
from tailmean._api.site_sample import Site
from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST, Rows, short_digests
from tailmean._core.progress import say
from tailmean._core.text import count, not_new, some
from tailmean._dataset.groups.links import merge_groups
from tailmean._dataset.listing.entries import AUDIT, Reading
from tailmean._dataset.listing.frames import Frame
from tailmean._dataset.names import match_classes, name_key
from tailmean._dataset.reader import Dataset
from tailmean._dataset.rewritten import possible_classes
from tailmean._model.labelled import Labelled, Mask
from tailmean._model.model import Model, runner_of, with_ensemble
from tailmean._model.runner import Runner
from tailmean._site.new_classes import can_gain_classes, with_classes

_FEWEST_OF_A_NEW_CLASS = 3
"""A name with fewer labels is more likely a slip of the hand, and could not be learned."""


@dataclass(frozen=True, kw_only=True)
class File:
    """One file of labels, or any other labelled data. The arrays are [row of `used`]."""

    dataset: Dataset
    site_for: Callable[[Runner], Site]
    site: Site
    """As the old model sees it."""
    every: Labelled
    used: Labelled
    """The rows that teach, and those of the audit."""
    teaches: Mask
    groups: Rows
    """Numbered alike in all files."""

    @property
    def digests(self) -> Rows:
        return short_digests(self.dataset.manifest.digests)[self.used.rows]

    @property
    def group_names(self) -> list[str]:
        """Of the rows that teach."""
        paths = (self.dataset.manifest.paths[row] for row in self.used.rows[self.teaches])
        return [self.dataset.group_names.get(path, "") for path in paths]

    @property
    def in_audit(self) -> Mask:
        """Those of the audit that may be scored."""
        return ~self.teaches & self.used.new


def read_labels(
    model: Model, given: Sequence[Path | Frame], aliases: Mapping[str, str] | None, reading: Reading
) -> tuple[Model, list[File]]:
    """Also the model, with any new classes that the labels name."""
    datasets = [labelled_for(runner_of(model).card, data, aliases, reading) for data in given]
    if not runner_of(model).ensemble.task.several:  # Its data was read without any other label.
        model = _with_new_classes(model, datasets)
    pairs = list(zip(given, datasets, strict=True))
    rows = [rows_for(model, data, dataset, aliases) for data, dataset in pairs]
    reasons, marks = (
        np.concatenate([getattr(r, key) for r in rows]) for key in ("reasons", "marks")
    )
    if (reasons == AUDIT).all():
        raise InputError(
            "Only the audit has answers, and adapt never learns from it. Label the images to learn "
            "from too (--to-label), or give this file to calibrate or evaluate."
        )
    leave_out_tests(
        int(((marks == TEST) & (reasons != AUDIT)).sum()), int((reasons != AUDIT).sum())
    )

    sites = [Site(runner_of(model), data, dataset, reading) for data, dataset in pairs]
    all_groups, audited = _groups(datasets, sites)
    files, shared = [], 0
    for (data, dataset), site, every, groups in zip(pairs, sites, rows, all_groups, strict=True):
        # The audit stays whole, and so random. It is the images that teach which give way.
        offered = (every.reasons != AUDIT) & (every.marks != TEST)
        teaches = offered & ~np.isin(groups[every.rows], audited)
        shared += int((offered & ~teaches).sum())
        kept = teaches | (every.reasons == AUDIT)
        used = every.only(kept)
        files.append(
            File(
                dataset=dataset,
                site_for=partial(Site, data=data, dataset=dataset, reading=reading),
                site=site,
                every=every,
                used=used,
                teaches=teaches[kept],
                groups=groups[used.rows],
            )
        )
    if not any(file.teaches.any() for file in files):
        raise InputError(
            "Every image to learn from shares a group or a picture with the audit. Label images of "
            "other groups, and give predict the groups, as with --group-pattern."
        )
    if shared:
        say(f"Note: Left out {count(shared)} that share a group with the audit.")
    return model, files


def file_to_score(files: Sequence[File]) -> File:
    """The last one with an audit, or else the last that teaches. It stands for the site."""
    audited = [file for file in files if file.in_audit.any()]
    file = (audited or [file for file in files if file.teaches.any()])[-1]
    used = file.used
    if (used.drawn & ~used.new).any():
        left_out = not_new(*((used.drawn & each).sum() for each in (used.learned, used.leaked)))
        say(f"Note: The scores before and after leave out {left_out}.")
    return file


def leave_out_tests(tests: int, images: int) -> None:
    if tests == images:
        raise InputError(
            "All of these images are marked as test, and adapt never learns from those. Keep them "
            "for evaluate and give other images, or mark some of them as train."
        )
    if tests:
        say(f"Note: Left out {count(tests)} that your split marks as test.")


def _groups(datasets: Sequence[Dataset], sites: Sequence[Site]) -> tuple[list[Rows], Rows]:
    """For each file, the groups of its manifest's rows. Then the groups of all audits' rows, with
    or without an answer. Equal names and equal files are one group in all files."""
    own: list[Hashable] = []
    names: list[str] = []
    digests: list[int] = []
    in_audit: list[bool] = []
    for number, dataset in enumerate(datasets):
        manifest = dataset.manifest
        own += [(number, group) for group in manifest.groups.tolist()]
        names += manifest.group_names or [""] * len(manifest)
        digests += short_digests(manifest.digests).tolist()
        in_audit += [reason == AUDIT for reason in dataset.reasons] or [False] * len(manifest)
    for listed in (site.listed for site in sites if site.listed and site.listed.origin.marks):
        names += listed.origin.groups or [""] * len(listed.digests)
        digests += listed.digests.tolist()
        in_audit += [mark.audit for mark in listed.origin.marks]
    groups = merge_groups(len(digests), own, map(name_key, names), digests)
    ends = np.cumsum([len(dataset.manifest) for dataset in datasets])
    return np.split(groups, ends)[:-1], groups[in_audit]


def _with_new_classes(model: Model, datasets: Sequence[Dataset]) -> Model:
    ensemble = runner_of(model).ensemble
    card = ensemble.card
    spellings: dict[str, str] = {}
    images: set[tuple[str, str]] = set()
    names_a_known_class = False
    for dataset in datasets:
        manifest = dataset.manifest
        matches = match_classes(manifest.classes, card.classes, card.aliases)
        possible = possible_classes(manifest.classes, matches, card.classes)
        names_a_known_class |= any(possible)
        known = np.array([bool(each) for each in possible])[manifest.labels]
        learned = np.isin(short_digests(manifest.digests)[known], ensemble.parts.files.learned)
        if not card.adapted_on and 2 * learned.sum() > len(learned):
            continue  # This is its training data, whose other classes were dropped on purpose.
        for row, label in enumerate(manifest.labels.tolist()):
            is_test = dataset.marks and dataset.marks[row] == TEST
            if not (possible[label] or is_test or dataset.reasons[row] == AUDIT):
                key = name_key(manifest.classes[label])
                spellings.setdefault(key, manifest.classes[label])
                images.add((key, manifest.digests[row]))
    # Where no name is the model's, they are other words for its classes.
    if not (spellings and names_a_known_class and can_gain_classes(ensemble)):
        return model
    counts = Counter(spellings[key] for key, _ in images)
    new = sorted(name for name in counts if counts[name] >= _FEWEST_OF_A_NEW_CLASS)
    if ensemble.task.ordered:
        if new:
            raise InputError(
                f"The labels have {some(new)}, and a new class has no place among the model's "
                f"grades ({', '.join(card.classes)}). If it is one of them, pass --alias "
                "theirs=ours. Otherwise leave those images out, or train again with it in --grades."
            )
    elif too_few := sorted(counts.keys() - new):
        say(
            f"Note: A new class needs {_FEWEST_OF_A_NEW_CLASS} labels outside the audit. There are "
            f"fewer of {some(too_few)}."
        )
    if not new:
        return model
    say(
        f"Note: Adding to the model's classes: {some(new)}. If that is another name for one of "
        "them, pass --alias theirs=ours."
    )
    return with_ensemble(model, with_classes(ensemble, new))
