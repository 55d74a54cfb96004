"""The demo's data: digits printed in matplotlib's fonts, and scikit-learn's handwritten ones."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

from tailmean._store import atomic

FONTS = {
    "sans": ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "cmss10", "cmtt10"),
    "serif": ("DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneral", "cmr10", "cmb10"),
    "italic": (
        "DejaVuSans-Oblique",
        "DejaVuSerif-Italic",
        "STIXGeneralItalic",
        "STIXGeneralBolIta",
    ),
}
UNSEEN = "handwritten"
_PER_CLASS = 30
_HANDWRITTEN = 900


def write_demo_data(folder: Path) -> None:
    for number, (domain, digit, scan) in enumerate(_scans()):
        if not (path := folder / domain / str(digit) / f"{number:04}.png").exists():
            with atomic.replacing(path) as file:
                scan.resize((32, 32), Image.Resampling.BICUBIC).save(file, "PNG")


def _scans() -> Iterator[tuple[str, int, Image.Image]]:
    """Of 8x8 pixels, as the handwriting comes."""
    digits = load_digits()
    rng = np.random.default_rng(0)
    for image, digit in zip(digits.images[:_HANDWRITTEN], digits.target, strict=False):
        yield UNSEEN, digit, Image.fromarray((image * 255 / 16).astype(np.uint8))
    folder = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    for domain, names in FONTS.items():
        fonts = [ImageFont.truetype(folder / f"{name}.ttf", 48) for name in names]
        for digit, copy in product(range(10), range(_PER_CLASS)):
            yield domain, digit, _printed(digit, fonts[copy % len(fonts)], rng)


def _printed(digit: int, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> Image.Image:
    """Each a little askew, with more or less ink, and unevenly scanned."""
    page = Image.new("L", (96, 96))
    ImageDraw.Draw(page).text((30, 20), str(digit), 255, font, stroke_width=int(rng.integers(1, 3)))
    page = page.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)
    glyph = page.crop(page.getbbox())
    width = min(30, round(32 * glyph.width / glyph.height * rng.uniform(0.8, 1.1)))
    scan = Image.new("L", (32, 32))
    scan.paste(glyph.resize((width, 32)), ((32 - width) // 2, 0))
    uneven = np.asarray(scan.reduce(4)) * rng.uniform(0.7, 1.3, (8, 8))
    return Image.fromarray(uneven.clip(0, 255).astype(np.uint8))
