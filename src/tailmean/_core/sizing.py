"""A family's length and picture size by the data."""

import math
from typing import Any, NamedTuple

MOST_IMAGES = 100_000
"""Of a fold's sources. Their features fill two thirds of the cache, and a probe on them 1 GB."""
_LEAST_EPOCHS = 2
_IMAGES_A_STEP = 16
_EPOCHS = 5
_FEWEST_STEPS, _MOST_STEPS = 120, 400
_USUAL_SIZE, _LARGE_SIZE = 96, 128
_LARGE_PICTURE = 224
"""From pictures of this many pixels a side the large size gained, and from smaller ones it lost."""
_NEARLY_SQUARE, _MOST_ASPECT = 1.15, 4.0
_LEAST_DETAIL, _MOST_DETAIL = 336, 448
_DETAIL_PIXELS = 1200 * _MOST_DETAIL**2
"""Of all images together."""


class UsualPictures(NamedTuple):
    """What a data set's pictures are usually like."""

    side: float
    """Of a square with as many pixels."""
    aspect: float
    """The width over the height."""


def kept_aspect(aspect: float) -> float:
    """That of a model for such pictures."""
    if 1 / _NEARLY_SQUARE < aspect < _NEARLY_SQUARE:
        return 1.0
    return round(min(max(aspect, 1 / _MOST_ASPECT), _MOST_ASPECT), 2)


def detail_size(images: int, side: float) -> int:
    """At which a further family looks at large pictures, or 0 where they are too small or too
    many for that."""
    size = min(side, _MOST_DETAIL, math.sqrt(_DETAIL_PIXELS / images))
    return int(size) // 14 * 14 if size >= _LEAST_DETAIL else 0


def steps_to_cover(images: float, images_a_step: int) -> int:
    """The fewest in which a member draws each of so many training images twice, on average."""
    return math.ceil(_LEAST_EPOCHS * images / images_a_step)


def sized_settings(images: float, side: float, sources: int) -> dict[str, Any]:
    """For so many training images, whose pictures usually have `side` pixels a side."""
    steps = min(max(round(_EPOCHS * images / _IMAGES_A_STEP), _FEWEST_STEPS), _MOST_STEPS)
    affordable = steps * _LARGE_SIZE**2 <= _MOST_STEPS * _USUAL_SIZE**2
    return {
        "steps": steps,
        "image_size": _LARGE_SIZE if side >= _LARGE_PICTURE and affordable else _USUAL_SIZE,
        # A step has two domains where there are several.
        "batch_size": _IMAGES_A_STEP // min(sources, 2),
    }
