"""A backbone's files as they were published, and what each library's reader makes of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from tailmean._core.errors import InputError

Weights = dict[str, Tensor]

CARD = "README.md"
CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"
WEIGHTS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What a network expects of its pictures. `mean` and `std` are of pixels in 0..1."""

    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str
    size: int
    """Pixels a side, where the user names no size."""


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A network's `name` and `options`, as `Architecture` holds them, and its weights."""

    name: str
    options: dict[str, Any]
    weights: Weights
    preprocessing: Preprocessing
    revision: str = ""


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A weights file, or the index of several, with the contents of the `config.json` beside it."""

    file: Path
    weights: Weights
    config: dict[str, Any]

    def preprocessor(self) -> dict[str, Any]:
        """The settings of the transformers library's image processor. Empty if there are none."""
        of_processor = read_json(self.file.with_name(PROCESSOR))
        return of_processor.get("image_processor") or read_json(self.file.with_name(PREPROCESSOR))


def weights_file(path: Path) -> Path:
    """The file itself, or the one in a folder that holds or lists the weights."""
    if path.is_file():
        return path
    files = [path / name for name in (WEIGHTS, SHARD_INDEX) if (path / name).is_file()]
    files += [file for suffix in SUFFIXES for file in sorted(path.glob(f"*{suffix}"))]
    if not files:
        raise InputError(f"{path} holds no weights file ({', '.join(SUFFIXES)}).")
    return files[0]


def shard_names(index: Path) -> list[str]:
    return sorted({Path(name).name for name in read_json(index)["weight_map"].values()})


def read_weights(file: Path) -> Weights:
    """Safetensors files are mapped, so a tensor that is never used takes no memory."""
    if file.name == SHARD_INDEX:
        shards = [load_file(file.with_name(name)) for name in shard_names(file)]
        return {key: tensor for shard in shards for key, tensor in shard.items()}
    from timm.models import load_state_dict

    # Before 1.0.26, timm's default lets a file run its pickled code.
    return load_state_dict(str(file), weights_only=True)


def read_json(file: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not file.exists():
        return {}
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"Cannot read {file}: it holds no table of settings.")
    return content
