"""Whether a fourth band is opacity."""

import numpy as np

from tailmean._dataset.pictures.samples import is_opacity


def test_an_empty_border_does_not_make_infrared_opacity():
    tile = np.zeros((16, 16, 4), np.uint8)
    tile[:6] = np.random.default_rng(0).integers(1, 255, (6, 16, 4))
    tile[0, 0, 3] = 255
    assert not is_opacity(tile[..., 3], tile[..., :3], 255)
    tile[:5, :, 3] = 255  # A cut-out with a soft edge.
    assert is_opacity(tile[..., 3], tile[..., :3], 255)
