"""Which rows of a fold are for training, which for validation, and which are unseen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.job import Fold, Rehearsal, derive_seed
from tailmean._core.manifest import TEST, VALIDATION, Manifest, Rows
from tailmean._core.recipe import Splitting
from tailmean._dataset.forms import form_of
from tailmean._dataset.limit import limit_for, within_limit
from tailmean._task.table import task_of

IF_GROUPS_ARE_WRONG = "If the groups are not real, turn them off with --column group=."
_REHEARSED_IMAGES = 600
"""Per held-out source: more would say little beside the spread between sources."""
_VARIED_IMAGES = 1200
"""Each costs a second pass through the trunk. Larger data brings more variety of its own."""
_FEWEST_SHIFTED = 200


@dataclass(frozen=True, kw_only=True)
class Split:
    """Disjoint sets of manifest rows."""

    training: Rows
    validation: Rows
    unseen: Rows
    leaked_validation: Rows
    """Meant for validation, but of a group that is trained on. They are not used at all."""
    leaked_unseen: Rows
    """Meant to be unseen, but of a group that a source has. They are not scored."""


@dataclass(frozen=True)
class FoldData:
    """All that a job may know of its images."""

    fold: Fold
    split: Split
    classes: tuple[str, ...]
    labels: Rows
    """As `fold_labels` gives them, and -1 for every image that is not a source's."""
    domains: Rows
    """[manifest row]"""
    scored: dict[str, Rows]
    """The rows whose logits are kept: `training` (a sample), `validation`, `unseen`, `curve`,
    and `shifted`: the validation images that are also scored under a stand-in for a new site."""
    varied: Rows
    """Those that get an augmented view by default."""

    @property
    def sources(self) -> Rows:
        return np.union1d(self.split.training, self.split.validation)

    @property
    def rows(self) -> Rows:
        """All that a member looks at."""
        return np.union1d(self.sources, self.split.unseen)


def fold_data(manifest: Manifest, fold: Fold, splitting: Splitting, trial: int) -> FoldData:
    split = make_split(manifest, fold, splitting, trial)
    classes, known = fold_labels(manifest, fold)
    labels, sources = np.full_like(known, -1), np.union1d(split.training, split.validation)
    labels[sources] = known[sources]
    varied = varied_rows(manifest, fold, splitting)
    scored = {
        "training": sample(manifest.domains, split.training, splitting.curve_images),
        "validation": split.validation,
        "unseen": split.unseen,
        "curve": sample(manifest.domains, split.unseen, splitting.curve_images),
        "shifted": _shifted_rows(split.validation, varied),
    }
    if isinstance(fold, Rehearsal):  # No report shows its curves or its training accuracy.
        scored |= {"training": split.training[:0], "curve": split.unseen[:0]}
    return FoldData(fold, split, classes, labels, manifest.domains, scored, varied)


def _shifted_rows(validation: Rows, varied: Rows) -> Rows:
    """Those that have a view anyway, and more where they are too few to judge a family by."""
    rows = np.intersect1d(validation, varied)
    others = np.random.default_rng(0).permutation(np.setdiff1d(validation, rows))
    return np.union1d(rows, others[: max(0, _FEWEST_SHIFTED - len(rows))])


def varied_rows(manifest: Manifest, fold: Fold, splitting: Splitting) -> Rows:
    """The sources' images that get an augmented view by default. Each source has one order of
    them, so all folds share the cached views."""
    sources = len(fold.sources)
    if isinstance(fold, Rehearsal):  # It makes do with the views of the fold that it rehearses.
        sources += 1
    picked = []
    for name in fold.sources:
        rows = used_rows(manifest, [name], splitting)
        picked.append(np.random.default_rng(0).permutation(rows)[: -(-_VARIED_IMAGES // sources)])
    return np.sort(np.concatenate(picked))


def source_rows(manifest: Manifest, domains: Sequence[str]) -> Rows:
    """Those that may steer anything: all but the user's test images."""
    rows = manifest.rows_of(*domains)
    return rows[~manifest.declared(rows, TEST)]


def used_rows(manifest: Manifest, domains: Sequence[str], splitting: Splitting) -> Rows:
    """Those of `source_rows` that the limit on a source's images leaves."""
    each = [within_limit(manifest, source_rows(manifest, [name]), splitting) for name in domains]
    return np.sort(np.concatenate(each))


def unused_images(manifest: Manifest, folds: Sequence[Fold], splitting: Splitting) -> int:
    """How many images of the folds' sources the limit leaves out."""
    sources = list(dict.fromkeys(name for fold in folds for name in fold.sources))
    return len(source_rows(manifest, sources)) - len(used_rows(manifest, sources, splitting))


def limit_within(manifest: Manifest, folds: Sequence[Fold], images: int) -> int:
    """The highest `source_images` at which no fold has more than so many. 0 if none has more."""
    sizes = {name: len(source_rows(manifest, [name])) for name in manifest.domain_names}
    limits = (limit_for([sizes[name] for name in fold.sources], images) for fold in folds)
    return min(filter(None, limits), default=0)


def target_rows(manifest: Manifest, fold: Fold, target: str) -> Rows:
    """A target that is no domain stands for the user's test images of the sources."""
    if target in manifest.domain_names:
        return manifest.rows_of(target)
    rows = manifest.rows_of(*fold.sources)
    return rows[manifest.declared(rows, TEST)]


def source_classes(manifest: Manifest, fold: Fold) -> Rows:
    """Those that the fold's sources have."""
    return form_of(manifest).classes_in(manifest.labels[source_rows(manifest, fold.sources)])


def fold_labels(manifest: Manifest, fold: Fold) -> tuple[tuple[str, ...], Rows]:
    """The classes that the fold's sources have, and each row's index among them, or -1.

    With several labels, it gives each row's truths for those that some source's image has.
    A class that only an unseen domain has gets no output, so that it cannot shape the network.
    Grades are all declared beforehand, and each keeps its place, so that the distances hold.
    """
    if task_of(manifest).ordered:
        return manifest.classes, manifest.labels
    present = source_classes(manifest, fold)
    return tuple(manifest.classes[i] for i in present), form_of(manifest).narrow(manifest, present)


def make_split(manifest: Manifest, fold: Fold, splitting: Splitting, trial: int) -> Split:
    rows = source_rows(manifest, fold.sources)
    share = splitting.validation_share
    if isinstance(fold, Rehearsal):
        unseen = used_rows(manifest, fold.targets, splitting)
    elif fold.repeat is None or TEST in manifest.splits:
        targets = [target_rows(manifest, fold, target) for target in fold.targets]
        unseen = np.sort(np.concatenate([rows[:0], *targets]))
    else:
        # The paper's in-domain split is 80% for training, 10% for validation and 10% for the test.
        rng = np.random.default_rng(derive_seed(splitting.seed, "in-domain", fold.repeat))
        unseen = form_of(manifest).hold_out(
            manifest, rows, 0.1, rng, splitting.validate_every_class
        )
        rows = np.setdiff1d(rows, unseen)
        share = 1 / 9

    # The unseen images, and those of them that have leaked, are the same under any limit.
    used = np.intersect1d(rows, used_rows(manifest, fold.sources, splitting))
    validation = _validation_rows(manifest, fold, used, splitting, share, trial)
    training = np.setdiff1d(used, validation)
    sources = ", ".join(fold.sources)
    if not len(training):
        raise InputError(f"Your split leaves {sources} no image to train on.")
    if not len(validation) or (fold.repeat is not None and not len(unseen)):
        raise InputError(
            f"No image of {sources} can be set aside for validation: there are too few, or they "
            "are all copies or of one group. Add images or groups."
        )

    leaked_validation = leaked_unseen = rows[:0]
    if not splitting.keep_leaks:
        leaked_validation = _sharing_a_group(manifest, validation, training)
        leaked_unseen = _sharing_a_group(manifest, unseen, rows)
        validation = validation[~np.isin(validation, leaked_validation)]
        unseen = np.setdiff1d(unseen, leaked_unseen)
    if not len(validation):
        raise InputError(
            f"Every validation image of {sources} is a copy of a training image, or shares its "
            "group with one, so validation would measure nothing. Let tailmean split by groups: "
            f"drop your own split, and use --set split=grouped. {IF_GROUPS_ARE_WRONG}"
        )
    if isinstance(fold, Rehearsal):
        unseen = sample(manifest.domains, unseen, _REHEARSED_IMAGES)
    return Split(
        training=training,
        validation=validation,
        unseen=unseen,
        leaked_validation=leaked_validation,
        leaked_unseen=leaked_unseen,
    )


def _validation_rows(
    manifest: Manifest, fold: Fold, rows: Rows, splitting: Splitting, share: float, trial: int
) -> Rows:
    declared = manifest.declared(rows, VALIDATION)
    if declared.any():
        return rows[declared]
    if splitting.split == "domainbed" and fold.repeat is None:
        trial_seed = splitting.seed * splitting.trials + trial
        parts = [domainbed_holdout(manifest, name, trial_seed, share) for name in fold.sources]
        return np.intersect1d(np.concatenate(parts), rows)
    rng = np.random.default_rng(derive_seed(splitting.seed, "validation", fold.repeat, trial))
    return form_of(manifest).hold_out(manifest, rows, share, rng, splitting.validate_every_class)


def _sharing_a_group(manifest: Manifest, rows: Rows, others: Rows) -> Rows:
    """Those of `rows` that are a copy of one of `others`, or of the same patient or object."""
    return rows[np.isin(manifest.groups[rows], manifest.groups[others])]


def domainbed_holdout(manifest: Manifest, domain: str, trial: int, share: float) -> Rows:
    """DomainBed's `out` split of one domain, in its order."""
    number = manifest.domain_names.index(domain)
    gaps = np.array([place for own, place in manifest.gaps if own == number], dtype=int)
    rows = np.insert(manifest.rows_of(domain), gaps - np.arange(len(gaps)), -1)
    np.random.RandomState(derive_seed(trial, number)).shuffle(rows)
    held = rows[: int(share * len(rows))]
    return held[held >= 0]


def sample(domains: Rows, rows: Rows, per_domain: int) -> Rows:
    """A fixed subset of at most `per_domain` rows from each domain."""
    shuffled = np.random.default_rng(0).permutation(rows)
    domains = domains[shuffled]
    kept = [shuffled[domains == domain][:per_domain] for domain in np.unique(domains)]
    return np.sort(np.concatenate(kept)) if kept else rows
