"""Whether a batch of images differs from a site's baseline, or is shown to be close to it.

Both compare shares of the images: of each predicted class or label, of the unfamiliar, and beyond
several cuts of each other measure. A gap between two shares is Cohen's h, the difference of their
angles 2 asin(sqrt(share)). Its variance is the same at any share, so a rare kind of image counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy  # Its parts load on first use.
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

MEASURES = (
    ("lower brightness (darker)", "higher brightness"),
    ("dimmer highlights", "brighter highlights"),
    ("lower contrast", "higher contrast"),
    # Noise raises these two. So does a blur that leaves little but the rounding of the pixels.
    ("lower sharpness (blurred)", "another texture"),  # Of the finest detail.
    ("lower sharpness (blurred)", "another texture"),  # Of coarser detail.
    ("another colour (greener)", "another colour (redder)"),
    ("another colour (yellower)", "another colour (bluer)"),
    ("less detail (blurred or faded)", "more detail, or more noise"),
    # The images that a model has learned from are always less novel than its baseline's.
    ("", "higher novelty (other content)"),
    ("lower confidence", "higher confidence"),
    ("another mix of predicted classes", "another mix of predicted classes"),
    ("", "more unfamiliar images"),
)
"""What it means if each column of `measure` has fallen, and if it has risen. A change without
words does no harm. Models store these columns, so a change to them needs a new format."""
NOVELTY, CONFIDENCE, LABEL, UNFAMILIAR = 8, 9, 10, 11
FIRST_LABEL = len(MEASURES)
"""With several labels, a column for each follows: 1 where it is given. `LABEL` is then the most
probable one, which serves only to tell runs of like images."""
FEWEST_IMAGES, FEWEST_GROUPS = 20, 10
"""With fewer, hardly any difference would show."""
_CUTS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
_LEVEL = 0.05
"""Half of it is for the classes, and half for all other measures."""
_TOLERANCE = 0.05
"""A gap of this much in a measure other than the class is no drift, at any size."""
_SURE = 0.9
"""The confidence with which a close batch is within each margin."""
_MARGIN, _MARGIN_OF_UNFAMILIAR, _MARGIN_OF_CLASSES = 0.4, 0.3, 0.25
"""A class that rises from 10 to 30% moves by 0.52, and by 0.37 in answers that are 90% right."""


def measure(pixels: NDArray[np.uint8]) -> Floats:
    """[measure] of one picture [height, width, 3]. Those that need a model are NaN."""
    red, green, blue = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
    grey = (red + green + blue) / 3
    brightness = grey.mean()
    found = np.full(len(MEASURES), np.nan, np.float32)
    found[:NOVELTY] = (
        brightness,
        np.quantile(grey[::2, ::2], 0.99),
        grey.std(),
        # Ratios, so that neither changes with the contrast.
        _detail(grey, 1) / _detail(grey, 4),
        _detail(grey, 2) / _detail(grey, 8),
        (red.mean() - green.mean()) / (brightness + 1),
        (blue.mean() - (red.mean() + green.mean()) / 2) / (brightness + 1),
        _detail(grey, max(2, len(grey) // 64)) / (brightness + 1),
    )
    return found


def stacked(measures: Sequence[Floats], width: int | None = None) -> Floats:
    """[image, measure] as wide as the widest, or else as `width`. What an image lacks is NaN."""
    width = width or max(map(len, measures), default=len(MEASURES))
    found = np.full((len(measures), width), np.nan, np.float32)
    for row, own in zip(found, measures, strict=True):
        row[: len(own)] = own[:width]
    return found


def _detail(grey: Floats, step: int) -> float:
    """The mean second difference between pixels that are `step` apart. It is never 0."""
    total = 0.01
    if min(grey.shape) > 2 * step:
        for lines in (grey, grey.T):
            total += np.abs(lines[2 * step :] - 2 * lines[step:-step] + lines[: -2 * step]).mean()
    return total


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A random sample of the images of one site, or of each of several sources."""

    measures: Floats
    """[image, measure], with NaN for what is unknown."""
    groups: Rows
    """[image]"""
    sites: Rows
    """[image] an index into `sizes`."""
    sizes: Rows
    """[site] how many images each has in all."""

    @classmethod
    def of_one_site(cls, measures: Floats, groups: Rows, size: int = 0) -> Self:
        """`size` is the site's, if these are not all of its images."""
        sites, sizes = np.zeros(len(groups), np.int64), np.array([size or len(groups)])
        return cls(measures=measures, groups=groups, sites=sites, sizes=sizes)

    def source(self, site: int) -> Self:
        rows = self.sites == site
        return replace(
            self, measures=self.measures[rows], groups=self.groups[rows], sites=self.sites[rows]
        )

    @property
    def group_size(self) -> int:
        """How many images the group of an average image has, in the whole of the median site."""
        _, places, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        sampled = np.bincount(self.sites)
        others = np.bincount(self.sites, sizes[places] - 1) / sampled * self.sizes / sampled
        return round(1 + np.quantile(others, 0.5, method="lower"))


class Drift(NamedTuple):
    drifted: bool
    p_value: float
    """How likely so large a difference is in a batch of the baseline's own site, at most."""
    reasons: list[str]
    """What differs, the clearest first."""


def is_enough(groups: Rows) -> bool:
    return len(groups) >= FEWEST_IMAGES and len(np.unique(groups)) >= FEWEST_GROUPS


def presumed_groups(
    baseline: Baseline, measures: Floats, groups: Rows, unnamed: NDArray[np.bool_]
) -> Rows:
    """`unnamed` images are taken to come one group after another.

    Those groups are as large as the baseline's, or as the runs of like images that they come in.
    """
    size = max(baseline.group_size, _run_length(measures[unnamed]))
    presumed = groups.copy()
    presumed[unnamed] = groups.max() + 1 + np.arange(unnamed.sum()) // size
    return presumed


def _run_length(measures: Floats) -> int:
    """Twice the distance at which two images are half as alike as neighbours, if those are alike.

    A patient's images share nearly all their measures, while a fault that sets in moves a few. So
    it goes by one of the least correlated. Images that are sorted by class make no run. Where the
    pictures were not measured, their novelty and the confidence stand in.
    """
    if len(measures) < FEWEST_IMAGES:
        return 1
    classes = np.unique(measures[:, LABEL], return_inverse=True)[1]
    unmeasured = np.isnan(measures[:, :NOVELTY]).all()
    columns = measures.T[NOVELTY:LABEL] if unmeasured else measures.T[:NOVELTY]
    ranks = np.stack([np.searchsorted(np.sort(m), m) for m in columns], 1)
    rest = ranks - _sums(classes, ranks)[classes] / np.bincount(classes)[classes, None]
    rest = rest[:, rest.any(0)]
    if not rest.size:
        return 1
    rest /= np.linalg.norm(rest, axis=0)
    lags = range(1, len(measures) // 8 + 1)
    correlations = np.array([(rest[lag:] * rest[:-lag]).sum(0) for lag in lags])
    alike = np.quantile(correlations, 0.25, axis=1)
    # A faint likeness that lasts shows in the sum over several distances.
    near = correlations[:5]
    lasting = np.quantile(near.sum(0), 0.25) / np.sqrt(len(near))
    if max(alike[0], lasting) < max(0.1, 1.5 / np.sqrt(len(measures))):
        return 1
    return 2 * int(np.argmax(np.r_[alike, 0] < alike[0] / 2) + 1)


def judge(
    baseline: Baseline, measures: Floats, groups: Rows, batches: int = 1, labels: Sequence[str] = ()
) -> Drift:
    """Each group counts once. A batch that is like any one source has not drifted.

    It is one of so many `batches`, which share the chance of a false alarm. `labels` are the names
    of several.
    """
    batch, cuts = Baseline.of_one_site(measures, groups), _Cuts.of(baseline, measures, labels)
    drift, gaps, clear = _test(baseline, batch, cuts, batches)
    if not drift.drifted or len(baseline.sizes) == 1:
        return drift
    for source in map(baseline.source, range(len(baseline.sizes))):
        # Little can be told apart from a small source. So it must also lie nearer to the batch
        # than to all sources together, in what the batch differs by.
        lead = _gaps(baseline, source, cuts, by_group=True)[0][clear] / gaps[clear]
        if np.isnan(lead).all() or np.nanmean(lead) < 0.5:
            continue
        own = _test(source, batch, _Cuts.of(source, measures), batches)[0]
        if not own.drifted:
            return own
    return drift


def is_close(baseline: Baseline, measures: Floats, groups: Rows, accuracy: float) -> bool:
    """Whether every share of the batch's images is shown to be within its margin of the site's.

    These are one-sided tests of equivalence. All must pass, so none pays for the others.
    `accuracy` is the model's at that site.
    """
    if np.isnan(baseline.measures[:, [LABEL, UNFAMILIAR]]).all(0).any():
        return False
    cuts = _Cuts.of(baseline, measures)
    gaps, errors = _gaps(baseline, Baseline.of_one_site(measures, groups), cuts, by_group=False)
    margins = np.full(len(gaps), _MARGIN)
    margins[cuts.columns == UNFAMILIAR] = _MARGIN_OF_UNFAMILIAR
    margins[cuts.of_classes] = _MARGIN_OF_CLASSES * _telling(baseline, accuracy)
    return not (cuts.harmful(gaps) + scipy.special.ndtri(_SURE) * errors > margins).any()


def _telling(baseline: Baseline, accuracy: float) -> float:
    """From 0 to 1, how well a change in the true classes shows in the predicted ones.

    It is 1 where the model makes at most 30% of the errors of a blind guess, and 60% of those of a
    guess that knows each class's share. The second catches a model that overlooks a rare class.
    Each combination of several labels is a class here, as it is for the accuracy.
    """
    measures = baseline.measures
    answers = measures[:, FIRST_LABEL:] if measures.shape[1] > FIRST_LABEL else measures[:, [LABEL]]
    counts = np.unique(answers[~np.isnan(answers).any(1)], axis=0, return_counts=True)[1]
    of_blind = (1 - accuracy) / (1 - 1 / max(len(counts), 2))
    of_knowing = (1 - accuracy) / max(1 - np.square(counts / counts.sum()).sum(), 1e-9)
    each = np.interp(of_blind, (0.3, 0.55), (1, 0)), np.interp(of_knowing, (0.6, 1), (1, 0))
    return float(min(each))


class _Cuts(NamedTuple):
    """Each array is [cut]. An image is past a cut if it has that class, or a higher measure."""

    columns: Rows
    values: Floats
    labels: Sequence[str]

    @classmethod
    def of(cls, baseline: Baseline, measures: Floats, labels: Sequence[str] = ()) -> Self:
        has_several = measures.shape[1] > FIRST_LABEL
        found: list[tuple[int, float]] = []
        for column, (then, now) in enumerate(zip(baseline.measures.T, measures.T, strict=True)):
            then, now = then[~np.isnan(then)], now[~np.isnan(now)]
            if not len(then) or not len(now) or (column == LABEL and has_several):
                continue
            if column == LABEL:
                values = np.union1d(then, now)
                values = values[1:] if len(values) == 2 else values  # Each is the other's rest.
            elif column == UNFAMILIAR or column >= FIRST_LABEL:
                values = np.zeros(1)
            else:
                values = np.quantile(then, _CUTS).astype(np.float32)
                # Where many images share the lowest value, a fall would pass no other cut.
                values = np.unique(np.r_[np.nextafter(values[0], -np.inf), values[1:]])
            found += [(column, value) for value in values]
        columns, values = map(np.array, zip(*found, strict=True))
        return cls(columns, values, labels)

    @property
    def of_classes(self) -> NDArray[np.bool_]:
        return (self.columns == LABEL) | (self.columns >= FIRST_LABEL)

    def passed(self, measures: Floats) -> Floats:
        """[image, cut] 1, 0 or NaN."""
        own = measures[:, self.columns]
        past = np.where(self.columns == LABEL, own == self.values, own > self.values)
        return np.where(np.isnan(own), np.nan, past)

    def reasons(self, gaps: Floats) -> list[str]:
        return [self._words(c)[int(gap > 0)] for c, gap in zip(self.columns, gaps, strict=True)]

    def _words(self, column: int) -> tuple[str, str]:
        if column < FIRST_LABEL:
            return MEASURES[column]
        place = column - FIRST_LABEL
        label = f"'{self.labels[place]}'" if place < len(self.labels) else "some label"
        return f"fewer images with {label}", f"more images with {label}"

    def harmful(self, gaps: Floats) -> Floats:
        """The size of each gap, which is negative if it lies in a harmless direction."""
        return np.where(list(map(bool, self.reasons(gaps))), np.abs(gaps), -np.abs(gaps))


def _test(
    baseline: Baseline, batch: Baseline, cuts: _Cuts, batches: int
) -> tuple[Drift, Floats, NDArray[np.bool_]]:
    """With Bonferroni's correction. Also each cut's gap, and whether that is clear."""
    gaps, errors = _gaps(baseline, batch, cuts, by_group=True)
    of_classes = cuts.of_classes
    excess = cuts.harmful(gaps) - np.where(of_classes, 0, _TOLERANCE)
    tests = 2 * batches * np.where(of_classes, of_classes.sum(), (~of_classes).sum())
    chances = np.minimum(tests * 2 * scipy.special.ndtr(-excess / errors), 1)
    clear, reasons = chances < _LEVEL, cuts.reasons(gaps)
    named = dict.fromkeys(reasons[i] for i in np.argsort(chances, kind="stable") if clear[i])
    return Drift(bool(named), float(chances.min()), list(named)), gaps, clear


def _gaps(then: Baseline, now: Baseline, cuts: _Cuts, *, by_group: bool) -> tuple[Floats, Floats]:
    """[cut] how far the share has risen, and the standard error of that."""
    (before, doubt), (after, more) = (_angles(each, cuts, by_group) for each in (then, now))
    return after - before, np.sqrt(doubt + more)


def _angles(sample: Baseline, cuts: _Cuts, by_group: bool) -> tuple[Floats, Floats]:
    """[cut] Anscombe's angle of the share, and its variance. NaN where no image has that measure.

    `by_group` weighs all groups alike, and takes each for one image. Otherwise all images weigh
    alike, and are worth as many independent ones as would vary this much.
    """
    passed = cuts.passed(sample.measures)
    known, passed = ~np.isnan(passed), np.nan_to_num(passed)
    _, places = np.unique(sample.groups, return_inverse=True)
    weights = known.astype(float)
    if by_group:
        weights /= np.maximum(_sums(places, weights), 1)[places]
    with np.errstate(invalid="ignore", divide="ignore"):
        of_sites = sample.sizes[sample.sites, None] / _sums(sample.sites, weights)[sample.sites]
        weights = np.where(known, weights * of_sites, 0)
        weights /= weights.sum(0)
        share = (weights * passed).sum(0)
        worth = 1 / np.square(_sums(places, weights)).sum(0)
        if not by_group:
            variance = np.square(_sums(places, weights * (passed - share))).sum(0)
            measured = np.clip(share * (1 - share) / variance, worth, known.sum(0))
            worth = np.where(variance > 1e-12, measured, worth)
    return 2 * np.arcsin(np.sqrt((share * worth + 3 / 8) / (worth + 3 / 4))), 1 / (worth + 0.5)


def _sums(places: Rows, values: Floats | Rows) -> Floats:
    """[place, cut] from [image, cut]."""
    return np.stack([np.bincount(places, column) for column in values.T], 1)
