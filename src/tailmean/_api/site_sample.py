"""A site as `adapt` and `calibrate` measure it: its whole random sample, and all of its images."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import TEST, Rows, short_digests
from tailmean._core.progress import progress, say
from tailmean._core.text import count
from tailmean._dataset.groups.links import group_numbers, merge_groups
from tailmean._dataset.inputs import Input
from tailmean._dataset.listing.entries import AUDIT, SAMPLED, Reading
from tailmean._dataset.listing.frames import Frame
from tailmean._dataset.listing.predictions_file import UNSURE, errors_of, flags_of
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource, Unopened
from tailmean._dataset.reader import Dataset
from tailmean._model.baseline import with_baseline
from tailmean._model.card import Audit
from tailmean._model.ensemble import Ensemble
from tailmean._model.flagging import named_groups
from tailmean._model.labelled import Labelled, Mask
from tailmean._model.runner import Answer, Runner
from tailmean._site.audit import OTHER_CLASS, UNANSWERED, Sample, accuracy_of
from tailmean._site.origin import Origin, site_images
from tailmean._site.seen import BASELINE_IMAGES, Seen, baseline_from


class Drawn(NamedTuple):
    """A random sample, as a model sees it."""

    sample: Sample
    seen: Seen
    digests: Rows
    rows: Rows
    """Of the manifest, which lacks the unanswered images."""

    def audited(self, ensemble: Ensemble) -> Ensemble:
        """The model with its result. It remembers the files, and never asks to learn them."""
        answers = self.seen.ruled_by(ensemble).label
        audit = Audit(**accuracy_of(answers, self.sample), date=date.today().isoformat())
        files = ensemble.parts.files
        files = replace(files, audited=np.union1d(files.audited, self.digests))
        return ensemble.with_card(audit=audit).with_parts(files=files)


@dataclass(frozen=True)
class Listed:
    """Every row of a file of labels, with or without an answer."""

    inputs: Sequence[Input]
    origin: Origin
    digests: Rows
    """0 for a file that cannot be opened."""

    def groups(self) -> Rows:
        return group_numbers(self.origin.groups or [""] * len(self.inputs))

    def lacking(self) -> int:
        """How many readable images the audit's groups have outside it."""
        assert self.origin.table is not None
        groups = named_groups(self.origin.groups or [""] * len(self.inputs))
        in_audit = np.array([mark.audit for mark in self.origin.marks])
        readable = np.array([not error for error in errors_of(self.origin.table)])
        return int((np.isin(groups, groups[in_audit]) & ~in_audit & readable).sum())

    def unlearned(self, ensemble: Ensemble) -> Rows:
        """The group of each image that an audit could grow to."""
        groups, teaches = self.groups(), np.isin(self.digests, ensemble.parts.files.learned)
        teaches |= [mark.to_label for mark in self.origin.marks]
        return groups[~np.isin(groups, groups[teaches]) & (self.digests != 0)]


class Site:
    """Labelled data of a site. No image goes through the networks twice."""

    def __init__(
        self, runner: Runner, data: Path | Frame, dataset: Dataset, reading: Reading
    ) -> None:
        self._runner, self._dataset = runner, dataset
        self._digests = short_digests(dataset.manifest.digests)
        self._seen: dict[int, Seen] = {}
        self.listed = None
        is_chosen = any(reason != SAMPLED for reason in dataset.reasons)
        if is_chosen or any(problem.kind == "predictions" for problem in dataset.problems):
            found, origin = site_images(data, reading)
            inputs = list(found)
            self.listed = Listed(inputs, origin, np.array([_digest(each) for each in inputs]))

    def seen(self, rows: Rows, text: str) -> Seen:
        """These rows of the manifest."""
        manifest = self._dataset.manifest
        source = ImageSource.of(manifest)
        images = [(manifest.paths[row], Unopened(source, manifest.paths[row])) for row in rows]
        if errors := self._look(images, self._digests[rows], text):
            raise errors[0]
        return self._recall(self._digests[rows])

    def drawn(self, labelled: Labelled, kept: Labelled, text: str) -> Drawn:
        """The random sample whose rows with one of the model's classes are `kept` of `labelled`.

        Those come first. To leave out its other images would flatter the model, since they tend to
        be the hard ones.
        """
        self.seen(kept.rows, text)
        sample, digests, rows = self._sample(labelled, kept, text)
        if other := len(rows) - len(kept.rows):
            say(f"Note: The {count(other)} of other classes in the sample count as errors.")
        return Drawn(sample, self._recall(digests), digests, rows)

    def completed(
        self, labelled: Labelled, kept: Labelled, margins: Floats, review: Mask, text: str
    ) -> tuple[Floats, Mask, Sample]:
        """As `drawn`, where those two are at hand for `kept`, and nothing else is needed."""
        sample, digests, _ = self._sample(labelled, kept, text)
        if len(sample) > len(margins):
            rest = self._recall(digests[len(margins) :])
            margins = np.r_[margins, self._runner.card.calibration.margins(rest.outputs.logits)]
            review = np.r_[review, rest.ruled_by(self._runner.ensemble).review]
        return margins, review, sample

    def flagged_in_file(self, rows: Rows) -> Mask:
        """What a file of groups says of these rows of the manifest."""
        assert self.listed is not None and self.listed.origin.table is not None
        flags = np.array(flags_of(self.listed.origin.table))
        return np.isin(self._digests[rows], self.listed.digests[flags])

    def _sample(self, labelled: Labelled, kept: Labelled, text: str) -> tuple[Sample, Rows, Rows]:
        """Also its digests, and its rows of the manifest. The model sees all but the `kept`."""
        manifest, is_audit = self._dataset.manifest, bool((kept.reasons == AUDIT).all())
        other = self._of_other_classes(labelled, kept, is_audit)
        rows = np.r_[kept.rows, other]
        if len(other):
            self.seen(other, text)
        labels = _followed_by(kept.labels, len(other), OTHER_CLASS)
        digests, groups = self._digests[rows], manifest.groups[rows]
        named = [self._dataset.group_names.get(manifest.paths[row], "") for row in rows]
        if self.listed:
            unanswered = self._unanswered(self.listed, is_audit, text)
            labels = _followed_by(labels, len(unanswered), UNANSWERED)
            digests = np.r_[digests, unanswered]
            names = dict(zip(self.listed.digests, self.listed.origin.groups, strict=False))
            named += [names.get(digest, "") for digest in unanswered]
            numbers = [*(groups + 1), *[0] * len(unanswered)]
            groups = merge_groups(len(labels), numbers, map(names.get, digests), digests)
        return Sample(labels, groups, named_groups(named)), digests, rows

    def with_baseline(self, ensemble: Ensemble, rows: Rows) -> Ensemble:
        """Of all that a file of labels lists, or else of these rows of the manifest."""
        digests, groups = self._digests[rows], self._dataset.manifest.groups[rows]
        size = len(rows)
        if self.listed:
            size = len(self.listed.inputs)
            some = np.sort(np.random.default_rng(0).permutation(size)[:BASELINE_IMAGES])
            digests, images = self.listed.digests[some], [self.listed.inputs[i] for i in some]
            self._look(images, digests, "Measuring the site")
            read = np.isin(digests, list(self._seen))
            digests, groups = digests[read], self.listed.groups()[some][read]
        learned = np.isin(digests, ensemble.parts.files.learned)
        baseline = baseline_from(self._recall(digests), groups, ensemble, learned, size)
        return with_baseline(ensemble, baseline)

    def _of_other_classes(self, labelled: Labelled, kept: Labelled, is_audit: bool) -> Rows:
        """Rows of the manifest that were drawn as `kept` were, and are as new to the model."""
        dataset, groups = self._dataset, self._dataset.manifest.groups
        mine = np.ones(len(groups), bool)
        mine[labelled.rows] = False
        if dataset.reasons:
            mine &= np.isin(dataset.reasons, kept.reasons)
        if dataset.marks and not is_audit:
            mine &= np.isin(np.array(dataset.marks) == TEST, kept.marks == TEST)
        return np.flatnonzero(mine & ~np.isin(groups, groups[labelled.rows[~labelled.new]]))

    def _unanswered(self, listed: Listed, is_audit: bool, text: str) -> Rows:
        """The digests of the readable images that were drawn, and have no label."""
        marks = listed.origin.marks
        was_drawn = [mark.audit if is_audit else mark.answer == UNSURE for mark in marks]
        known = np.r_[self._digests, self._runner.ensemble.parts.files.learned]
        rows = np.flatnonzero(np.array(was_drawn) & ~np.isin(listed.digests, known))
        digests = listed.digests[rows]
        self._look([listed.inputs[row] for row in rows.tolist()], digests, text)
        return digests[np.isin(digests, list(self._seen))]

    def _look(self, images: Sequence[Input], digests: Rows, text: str) -> list[UnreadableImage]:
        """Run the model on those that it has not seen yet."""
        pairs = zip(digests.tolist(), images, strict=True)
        new = {digest: image for digest, image in pairs if digest and digest not in self._seen}
        errors: list[UnreadableImage] = []
        if not new:
            return errors
        with progress(text, len(new)) as advance:
            answers = zip(new, self._runner.stream(new.values()), strict=True)
            for done, (digest, (_, answer)) in enumerate(answers, 1):
                if isinstance(answer, Answer):
                    self._seen[digest] = Seen.of([answer])
                else:
                    errors.append(answer)
                advance(done)
        return errors

    def _recall(self, digests: Rows) -> Seen:
        return Seen.joined([self._seen[digest] for digest in digests.tolist()])


def _followed_by(labels: Rows, rows: int, value: int) -> Rows:
    return np.concatenate([labels, np.full((rows, *labels.shape[1:]), value)])


def _digest(image: Input) -> int:
    _, opener = image
    if isinstance(opener, Unopened):
        with suppress(UnreadableImage):
            return int(short_digests([opener.source.digest(opener.path)])[0])
    return 0
