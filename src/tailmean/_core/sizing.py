"""A family's length and picture size by the data, within a fixed budget of time."""

from typing import Any

_IMAGES_A_STEP = 16
_EPOCHS = 5
_FEWEST_STEPS, _MOST_STEPS = 120, 400
_USUAL_SIZE, _LARGE_SIZE = 96, 128
_LARGE_PICTURE = 224
"""From pictures of this many pixels a side the large size gained, and from smaller ones it lost."""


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
