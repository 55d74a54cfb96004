"""Whether a batch of images differs from a site's baseline, and in what."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

MEASURES = (
    ("lower brightness (darker)", "higher brightness"),
    ("dimmer highlights", "brighter highlights"),
    ("lower contrast", "higher contrast"),
    ("lower sharpness (blurred)", "higher sharpness, or more noise"),  # Of the finest detail.
    ("lower sharpness (blurred)", "higher sharpness, or more noise"),  # Of coarser detail.
    ("another colour (greener)", "another colour (redder)"),
    ("another colour (yellower)", "another colour (bluer)"),
    ("lower novelty (more like the training images)", "higher novelty (other content)"),
    ("lower confidence", "higher confidence"),
    ("another mix of predicted classes", "another mix of predicted classes"),
)
"""What it means if each column of `measure` has fallen, and if it has risen. Models store these
columns, so a change to them needs a new format."""
NOVELTY, CONFIDENCE, LABEL = 7, 8, 9
FEWEST_IMAGES, FEWEST_GROUPS = 20, 10
"""With fewer, hardly any difference would show."""
_LEVEL = 0.05
_TOLERANCE = 0.05
"""A gap between two distributions of up to this share of the images is no drift, at any size."""


def measure(pixels: NDArray[np.uint8]) -> Floats:
    """[measure] of one picture [size, size, 3]. Those that need a model are NaN."""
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
    )
    return found


def _detail(grey: Floats, step: int) -> float:
    """The mean second difference between pixels that are `step` apart. It is never 0."""
    total = 0.01
    if len(grey) > 2 * step:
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
    def of_one_site(cls, measures: Floats, groups: Rows) -> "Baseline":
        sites = np.zeros(len(groups), np.int64)
        return cls(measures=measures, groups=groups, sites=sites, sizes=np.array([len(groups)]))

    @property
    def is_of_sources(self) -> bool:
        """Whether training made it. Only `adapt` and `calibrate` record the confidence."""
        return bool(np.isnan(self.measures[:, CONFIDENCE]).all())


class Drift(NamedTuple):
    drifted: bool
    p_value: float
    """How likely so large a difference is in a batch of the baseline's own site, at most."""
    reasons: list[str]
    """What differs, the clearest first."""


def judge(baseline: Baseline, measures: Floats, groups: Rows) -> Drift | None:
    """None where either has too few images. A batch that is like any one source has not drifted."""
    if not _is_enough(groups):
        return None
    found = [_against(baseline, rows, measures, groups) for rows in _references(baseline)]
    return max(found, key=lambda drift: drift.p_value, default=None)


def _references(baseline: Baseline) -> Iterator[Rows]:
    """The rows of all sites together, and of each alone."""
    candidates = [np.arange(len(baseline.sites))]
    if len(baseline.sizes) > 1:
        candidates += [np.flatnonzero(baseline.sites == i) for i in range(len(baseline.sizes))]
    return (rows for rows in candidates if _is_enough(baseline.groups[rows]))


def _is_enough(groups: Rows) -> bool:
    return len(groups) >= FEWEST_IMAGES and len(np.unique(groups)) >= FEWEST_GROUPS


def _against(baseline: Baseline, rows: Rows, measures: Floats, groups: Rows) -> Drift:
    """A Kolmogorov-Smirnov test of each measure, with Bonferroni's correction."""
    findings = []
    for column, (if_lower, if_higher) in enumerate(MEASURES):
        known = rows[~np.isnan(baseline.measures[rows, column])]
        present = ~np.isnan(measures[:, column])
        if not len(known) or not present.any():
            continue
        sites = baseline.sites[known]
        then = _shares(baseline.groups[known])
        then *= baseline.sizes[sites] / np.bincount(sites, then)[sites]
        then /= then.sum()
        now = _shares(groups[present])
        values = np.r_[baseline.measures[known, column], measures[present, column]]
        gaps = np.bincount(np.unique(values, return_inverse=True)[1], np.r_[then, -now])
        if column != LABEL:  # Classes have no order.
            gaps = gaps.cumsum()
        if column == NOVELTY and baseline.is_of_sources:
            # A source's own training images are always less novel than its validation images.
            gaps = gaps.clip(0)
        gap = gaps[np.abs(gaps).argmax()]
        worth = 1 / (_overlap(then, baseline.groups[known]) + _overlap(now, groups[present]))
        chance = 2 * np.exp(-2 * worth * max(abs(gap) - _TOLERANCE, 0) ** 2)
        findings.append(
            (min(1.0, len(MEASURES) * float(chance)), if_higher if gap > 0 else if_lower)
        )
    findings.sort()
    reasons = dict.fromkeys(reason for chance, reason in findings if chance < _LEVEL)
    return Drift(bool(reasons), findings[0][0], list(reasons))


def _shares(groups: Rows) -> Floats:
    """Each image's weight, where all groups weigh the same. They sum to one."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / sizes[places] / len(sizes)


def _overlap(weights: Floats, groups: Rows) -> float:
    """One over the number of independent images that a sample is surely worth."""
    return float(np.square(np.bincount(np.unique(groups, return_inverse=True)[1], weights)).sum())
