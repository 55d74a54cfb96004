"""The page that `explain --out` writes."""

from pathlib import Path

import numpy as np
from PIL import Image

from tailmean._core.manifest import Manifest
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._report.figures import Picture, photograph, thumbnail
from tailmean._report.html import Section, render
from tailmean._report.scores import opening, vote_table
from tailmean._report.summary import Summary

_SIDE = 448


def explanation_page(result: Summary, picture: Image.Image, manifest: Manifest | None) -> str:
    scale = _SIDE / max(picture.size)
    shown = picture.resize(
        (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    )
    falls = np.array(result["regions"], np.float32).clip(min=0)
    heat = Image.fromarray((255 * falls / max(falls.max(), 1e-9)).astype(np.uint8))
    dark = shown.convert("L").point(lambda value: value // 4).convert("RGB")
    marked = Image.composite(shown, dark, heat.resize(shown.size, Image.Resampling.BICUBIC))
    sections = [
        Section(
            "The regions that decided",
            "Each region was hidden in turn. The brighter it is, the more the label's score fell "
            f"without it: by up to {falls.max():.2f} in log odds.",
            pictures=[
                Picture("The image", photograph(shown, _SIDE)),
                Picture(f"What speaks for {result['label']}", photograph(marked, _SIDE)),
            ],
        ),
        Section(
            "The families",
            "As each would answer alone, before any adaptation.",
            [vote_table(result)],
        ),
    ]
    if manifest:
        source = ImageSource.of(manifest)
        pictures = []
        for each in result["nearest"]:
            caption = f"{each['label']}, from {each['domain']} ({each['similarity']:.2f})"
            pictures.append(thumbnail(f"{caption}\n{each['path']}", source, each["path"]))
        reading = "By the cosine similarity of the main family's features."
        sections.append(Section("The nearest training images", reading, pictures=pictures))
    name = Path(result["path"]).name
    return render(name, name, opening(result), sections)
