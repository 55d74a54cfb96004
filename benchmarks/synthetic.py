"""Made-up networks and pictures. Pictures must differ, or the trunk declines int8."""

import json
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file


def picture(seed: int, size: tuple[int, int]) -> Image.Image:
    """Shapes on smooth colour, with grain, which compresses about as a photograph does."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 230, (6, 6, 3), dtype=np.uint8))
    canvas = coarse.resize(size, Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(canvas)
    shape = (draw.ellipse, draw.rectangle, draw.line)[rng.integers(3)]
    for _ in range(2 ** rng.integers(1, 7)):
        corners = np.sort(rng.integers(size, size=(2, 2)), axis=0).ravel().tolist()
        shape(corners, tuple(rng.integers(20, 230, 3).tolist()), width=size[0] // 50)
    smooth = np.asarray(canvas)
    return Image.fromarray(smooth + rng.integers(0, 20, (*size[::-1], 1), dtype=np.uint8))


def write_backbone(folder: Path, name: str) -> Path:
    """A timm network with random weights, which is as fast as a trained one and needs no hub."""
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(timm.create_model(name).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name}))
    return folder


def write_data(root: Path, images: int, domains: int, classes: int, size: int) -> Path:
    for number in range(images):
        folder = root / f"domain{number % domains}" / f"class{number // domains % classes}"
        folder.mkdir(parents=True, exist_ok=True)
        picture(number, (size, size)).save(folder / f"{number}.jpg", quality=90)
    return root
