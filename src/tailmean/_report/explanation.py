"""The page that `explain --out` writes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from tailmean._core.manifest import Manifest
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._report.figures import Picture, photograph, thumbnail
from tailmean._report.html import Section, render
from tailmean._report.scores import opening, vote_table
from tailmean._report.summary import Summary

_SIDE = 448
_ORANGE, _YELLOW = (255, 90, 0), (255, 235, 60)
_FULL_COLOUR = 0.5
"""The least effect on the log odds that is painted in full."""
_NO_EFFECT = 0.01


def colour_shares(effects: np.ndarray) -> np.ndarray:
    """From 0 to 1, for any map of effects on the log odds. Small effects stay pale.

    A scale that followed the largest effect alone would paint the noise of rounding in full.
    """
    return effects.clip(min=0) / max(effects.max(), _FULL_COLOUR)


def _reading(largest: float, by_patches: bool) -> str:
    if largest < _NO_EFFECT:
        part = "patch" if by_patches else "region"
        return f"No one {part} speaks for the label, so none is marked."
    if by_patches:
        how = (
            "The model scores each patch, beside the whole picture. The more orange a patch is, "
            f"the more it speaks for the label. The strongest add {largest:.2f} to its log odds."
        )
    else:
        how = (
            "Each region was hidden in turn. The more orange it is, the more the label's score "
            f"fell without it: by up to {largest:.2f} in log odds."
        )
    outlined = max(largest, _FULL_COLOUR) / 2
    return f"{how} A line runs round the regions, if any, whose effect is over {outlined:.2f}."


def overlay(picture: Image.Image, shares: np.ndarray) -> Image.Image:
    """The picture in middle greys, so that only the `shares` of its regions give it a colour."""
    heat = Image.fromarray((255 * shares).astype(np.uint8))
    heat = heat.resize(picture.size, Image.Resampling.BICUBIC)
    marked = picture.convert("L").point(lambda level: 64 + level // 2).convert("RGB")
    marked.paste(_ORANGE, mask=heat.point(lambda level: level * 2 // 3))
    inside = heat.point(lambda level: 255 if level > 127 else 0)
    marked.paste(_YELLOW, mask=ImageChops.subtract(inside, inside.filter(ImageFilter.MinFilter(5))))
    return marked


def explanation_page(result: Summary, picture: Image.Image, manifest: Manifest | None) -> str:
    scale = _SIDE / max(picture.size)
    shown = picture.resize(
        (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    )
    effects = np.array(result["patches"] or result["regions"], np.float32)
    marked = overlay(shown, colour_shares(effects))
    sections = [
        Section(
            "What the head on the patches sees"
            if result["patches"]
            else "The regions that decided",
            _reading(effects.max(), by_patches=result["patches"] is not None),
            pictures=[
                Picture("The image", photograph(shown, _SIDE)),
                Picture(f"What speaks for {result['label']}", photograph(marked, _SIDE)),
            ],
        ),
        Section(
            "The families",
            "A family is one kind of network. Each answers alone here, before any adaptation.",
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
