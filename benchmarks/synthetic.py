"""Made-up pictures. Speed does not depend on what they show."""

from pathlib import Path

import numpy as np
from PIL import Image


def picture(seed: int, size: tuple[int, int]) -> Image.Image:
    """Smooth colour with grain, which compresses about as a photograph does."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 230, (6, 6, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize(size, Image.Resampling.BILINEAR))
    return Image.fromarray(smooth + rng.integers(0, 20, (*size[::-1], 1), dtype=np.uint8))


def write_data(root: Path, images: int, domains: int, classes: int, size: int) -> Path:
    for number in range(images):
        folder = root / f"domain{number % domains}" / f"class{number // domains % classes}"
        folder.mkdir(parents=True, exist_ok=True)
        picture(number, (size, size)).save(folder / f"{number}.jpg", quality=90)
    return root
