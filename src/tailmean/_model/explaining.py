"""Which regions of an image decided its label. It hides them in turn, so it suits any network."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from tailmean._core.logits import Floats
from tailmean._core.progress import progress
from tailmean._model.model import Model, runner_of

GRID = 7


def hidden(pixels: NDArray[np.uint8], cells: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """The picture with these cells of the grid in its mean colour."""
    place = np.arange(len(pixels)) * GRID // len(pixels)
    mean = pixels.mean((0, 1)).round().astype(np.uint8)
    return np.where(cells[place[:, None], place][..., None], mean, pixels)


def log_odds(model: Model, pictures: NDArray[np.uint8], label: int) -> Floats:
    """Of `label`. Unlike a probability, they go on falling where the model stays sure."""
    logits = runner_of(model).outputs(pictures).logits.astype(np.float64)
    return logits[:, label] - logsumexp(np.delete(logits, label, 1), 1)


def regions(model: Model, pixels: NDArray[np.uint8], label: int) -> Floats:
    """[GRID, GRID]: the mean fall of the label's log odds under the 2x2 windows over each cell."""
    windows = np.zeros(((GRID + 1) ** 2, GRID, GRID), bool)
    for window, (row, column) in zip(windows, product(range(GRID + 1), repeat=2), strict=True):
        window[max(row - 1, 0) : row + 1, max(column - 1, 0) : column + 1] = True
    (whole,) = log_odds(model, np.stack([pixels]), label)
    batch_size = runner_of(model).batch_size
    falls = []
    with progress("Hiding regions", len(windows)) as advance:
        for start in range(0, len(windows), batch_size):
            pictures = np.stack([hidden(pixels, w) for w in windows[start : start + batch_size]])
            falls += (whole - log_odds(model, pictures, label)).tolist()
            advance(len(falls))
    return np.tensordot(falls, windows, 1) / 4  # Four windows lie over each cell.
