"""A network's shape as plain values, which a run and a model store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, int]
"""A height and a width."""

_OPTIONAL = {
    "image_width",
    "picture_size",
    "picture_width",
    "stages",
    "standardise",
    "cut_relatives",
    "compact",
    "summarise",
    "pool_patches",
    "revision",
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """All that is needed to rebuild a network without its backbone's source."""

    name: str
    """A timm architecture, `transformers/` and a model's class, `small-cnn`, or `pixels`."""
    options: dict[str, Any]
    """What that network is built with. It is plain JSON."""
    image_size: int
    """The height of its pictures, which are square unless it has an `image_width`."""
    image_width: int = 0
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str
    tuned_blocks: int
    trunk_precision: str = "float32"
    picture_size: int = 0
    picture_width: int = 0
    """Likewise of the picture that it is handed, where that is another family's."""
    stages: int = 0
    """How many of a ResNet's or a ConvNeXt's stages are used. 0 is all."""
    standardise: bool = False
    cut_relatives: bool = False
    """Whether a relative of the plain ViT is cut into blocks. In format 1 it was not."""
    compact: bool = False
    """Whether a ViT trunk's tokens are packed, as in `_nets/compact.py`. They are thinned too,
    unless its patches are pooled."""
    summarise: bool = False
    """Whether a ViT trunk's tokens follow summaries of its patches: see `_nets/summaries.py`."""
    pool_patches: bool = False
    """Whether a member also has a head on each patch: see `_nets/patches.py`."""
    revision: str = ""
    """The commit of the hub's repository that the weights came from."""

    @property
    def shape(self) -> Shape:
        """Of what it sees."""
        return self.image_size, self.image_width or self.image_size

    @property
    def picture_shape(self) -> Shape:
        """Of what it is handed."""
        if not self.picture_size:
            return self.shape
        return self.picture_size, self.picture_width or self.picture_size

    def stored(self) -> dict[str, Any]:
        """Without the fields that are off, so that caches keep their keys as fields are added."""
        return {key: value for key, value in vars(self).items() if value or key not in _OPTIONAL}
