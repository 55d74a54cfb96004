"""The demo's data: scikit-learn's handwritten digits, rotated into four domains."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from tailmean._store import atomic

ANGLES = (0, 15, 30, 45)
UNSEEN = "rotated_45"


def write_demo_data(folder: Path) -> None:
    """Every digit goes into one domain only, so the unseen one holds new handwriting too."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.images))
    for position, index in enumerate(order):
        angle = ANGLES[position % len(ANGLES)]
        path = folder / f"rotated_{angle:02}" / str(digits.target[index]) / f"{index:04}.png"
        if path.exists():
            continue
        small = Image.fromarray((digits.images[index] * 255 / 16).astype(np.uint8))
        canvas = Image.new("L", (32, 32))
        canvas.paste(small.resize((24, 24), Image.Resampling.BICUBIC), (4, 4))
        with atomic.replacing(path) as file:
            canvas.rotate(angle, Image.Resampling.BILINEAR).save(file, "PNG")
