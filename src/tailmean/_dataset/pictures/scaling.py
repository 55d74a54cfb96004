"""Fit a scale to the training images, show an image on it, and say when one does not fit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from tailmean._core.errors import InputError
from tailmean._core.scale import SampleRange, Scale, Span
from tailmean._dataset.pictures.samples import FLOAT, INTEGER, Samples

_USUAL_BITS = (8, 10, 12, 14, 16)
# One image in this many may be odd at each end, and one at least where there are enough to tell.
_ODD_ONE_IN = 100
_FEWEST_IMAGES = 8
# The share of the training range that is left free at each end, for the images to come.
_HEADROOM = 1 / 8
# An image may pass an end of its span by this share of it before it counts as clipped.
_OVERSHOOT = 0.1
# Fewer of the 256 levels are a sliver. On a 16-bit scale, 12-bit data has 16 and 14-bit data 64.
_SLIVER_LEVELS = 32
# An image that is shown by itself on this many levels needs no stretching.
_AMPLE_LEVELS = 64


def fit_scale(ranges: Sequence[SampleRange | None], domains: Sequence[str] | None = None) -> Scale:
    """One span for each kind of deep image among the training images. None is an 8-bit image.

    Given each image's domain, raises InputError if the scale would leave a domain nearly blank.
    """
    by_kind: dict[str, list[SampleRange]] = defaultdict(list)
    for own in ranges:
        if own is not None:
            by_kind[own.kind].append(own)
    spans = tuple(_fit_span(by_kind[kind]) for kind in sorted(by_kind))
    # On the full range of a usual depth, an image looks like its own export to 8 bits.
    fits_8_bits = not spans or None in ranges or any(map(_is_full_range, spans))
    scale = Scale("fixed", spans, fits_8_bits)
    if domains is not None:
        _refuse_blank_domains(scale, ranges, domains)
    return scale


def _fit_span(ranges: Sequence[SampleRange]) -> Span:
    kind = ranges[0].kind
    low, high = _extent(ranges)
    contrasts = sorted(own.high - own.low for own in ranges)
    least_contrast = contrasts[_odd_count(len(ranges))]
    full = _full_value(kind, high) if low >= 0 else None
    if full is not None and (high - low >= full / 2 or high == low):
        return Span(kind, 0.0, full, least_contrast)
    headroom = _HEADROOM * ((high - low) or abs(high) or 1)
    # Starting at zero keeps ratios of brightness. It is given up where it costs half the levels.
    black = 0.0 if 0 <= low <= high / 2 else low - headroom
    return Span(kind, black, high + headroom, least_contrast)


def _extent(ranges: Sequence[SampleRange]) -> tuple[float, float]:
    """Of all these images but the odd ones, which lie further from the rest than that is wide."""
    lows = np.sort([own.low for own in ranges])
    highs = np.sort([own.high for own in ranges])
    odd = _odd_count(len(ranges))
    usual_low, usual_high = lows[odd], highs[-odd - 1]
    width = usual_high - usual_low
    low = lows[lows >= usual_low - width].min()
    high = highs[highs <= usual_high + width].max()
    return float(low), float(high)


def _odd_count(images: int) -> int:
    return max(1, images // _ODD_ONE_IN) if images >= _FEWEST_IMAGES else 0


def _full_value(kind: str, high: float) -> float | None:
    """The end of the smallest usual depth that holds `high`. Floats often run from 0 to 1."""
    if kind != INTEGER and high <= 1:
        return 1.0
    return next((float(2**bits) for bits in _USUAL_BITS if high < 2**bits), None)


def _is_full_range(span: Span) -> bool:
    return span.black == 0 and span.white in (1, *(2**bits for bits in _USUAL_BITS))


def _levels_used(span: Span, low: float, high: float) -> float:
    visible = min(high, span.white) - max(low, span.black)
    return 256 * max(visible, 0) / (span.white - span.black)


def _refuse_blank_domains(
    scale: Scale, ranges: Iterable[SampleRange | None], domains: Sequence[str]
) -> None:
    sizes = Counter(domains)
    parts: dict[tuple[str, str], list[SampleRange]] = defaultdict(list)
    for own, domain in zip(ranges, domains, strict=True):
        if own is not None:
            parts[domain, own.kind].append(own)
    for (domain, kind), part in sorted(parts.items()):
        span = scale.span(kind)
        low, high = _extent(part)
        if span is None or low == high or 2 * len(part) <= sizes[domain]:
            continue
        levels = _levels_used(span, low, high)
        if levels < _SLIVER_LEVELS:
            raise InputError(
                f"The {kind} images of '{domain}' run from {low:g} to {high:g}, but all domains "
                f"together need a scale from {span.black:g} to {span.white:g}, which leaves them "
                f"{levels:.0f} of 256 grey levels. The domains seem to come from instruments of "
                "different depth, gain or unit. Convert them to one unit, or convert each "
                "domain to 8 bits with one window of its own."
            )


def show(samples: Samples, scale: Scale) -> Image.Image:
    """On the scale's span for its kind, or by its own samples if there is none."""
    span = scale.span(samples.kind) or _own_span(samples)
    return samples.picture(span.black, span.white)


def show_with_contrast(samples: Samples) -> Image.Image:
    """By its own samples and never nearly blank, so that unlike images look unlike."""
    span, own = _own_span(samples), samples.range
    if own is not None and _levels_used(span, own.low, own.high) < _AMPLE_LEVELS:
        span = _stretched(own)
    return samples.picture(span.black, span.white)


def _own_span(samples: Samples) -> Span:
    own = samples.range
    if own is None:
        return Span(samples.kind, 0, 1)
    if samples.full is not None:
        return Span(own.kind, 0, samples.full)
    full = _full_value(own.kind, own.high)
    if full is None or own.low < 0 or own.kind not in (INTEGER, FLOAT):
        return _stretched(own)
    span = Span(own.kind, 0, full)
    if own.kind == FLOAT and full > 1 and _levels_used(span, own.low, own.high) < _AMPLE_LEVELS:
        # Whole numbers are a sensor's counts. Fractions are in some unit, such as degrees.
        has_fractions = np.any(np.trunc(samples.values) < samples.values)
        if has_fractions:
            return _stretched(own)
    return span


def _stretched(own: SampleRange) -> Span:
    if own.high == own.low:
        return Span(own.kind, own.low, own.low + max(abs(own.low), 1))
    return Span(own.kind, own.low, own.high)


def misfit(own: SampleRange | None, scale: Scale) -> str:
    """A sentence on why an image does not fit the scale, or "" if it does. None is 8 bits."""
    if scale.rule != "fixed":
        return ""
    trained_on = " and ".join(span.kind for span in scale.spans)
    if own is None:
        if scale.fits_8_bits:
            return ""
        return (
            f"It has 8 bits or a window of its own, but the model was trained on the raw values "
            f"of {trained_on} images, so its brightness cannot be compared with theirs."
        )
    span = scale.span(own.kind)
    if span is None:
        return (
            f"It holds raw {own.kind} values, but the model was trained on "
            f"{trained_on or '8-bit'} images, so it was scaled by its own brightness."
        )
    values = f"Its values run from {own.low:g} to {own.high:g}"
    ends = f"the model's scale of {span.black:g} to {span.white:g}"
    levels = _levels_used(span, own.low, own.high)
    overshoot = max(span.black - own.low, own.high - span.white) / (span.white - span.black)
    if overshoot > _OVERSHOOT or (overshoot > 0 and levels < _SLIVER_LEVELS):
        return f"{values}, past {ends}, so they were clipped."
    # Dark frames are no misfits where training had them too.
    if levels < _SLIVER_LEVELS and own.high - own.low < span.least_contrast / 2:
        return f"{values}, which is only {levels:.0f} of the 256 grey levels on {ends}."
    return ""
