"""Which regions of an image speak for its label.

A head on the patches says so itself. Any other network is asked with each region hidden in turn.
"""

import math
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.progress import progress
from tailmean._model.model import Model, runner_of
from tailmean._model.outputs import Outputs

GRID = 7
_LEAST_ADDED, _FAIR_PART = 0.1, 0.2


def hidden(pixels: NDArray[np.uint8], cells: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """The picture with these cells of the grid in its mean colour."""
    down, across = (np.arange(side) * GRID // side for side in pixels.shape[:2])
    mean = pixels.mean((0, 1)).round().astype(np.uint8)
    return np.where(cells[down[:, None], across][..., None], mean, pixels)


def log_odds(model: Model, pictures: NDArray[np.uint8], label: int) -> Floats:
    """Of `label`. Unlike a probability, they go on falling where the model stays sure."""
    runner = runner_of(model)
    return runner.ensemble.task.log_odds(runner.outputs(pictures).logits, label)


def patches(model: Model, pixels: NDArray[np.uint8], found: Outputs, label: int) -> Floats | None:
    """[row, column] how strongly each patch speaks for the label. The strongest has the log odds
    that the patches add to those of a blank picture, and the median patch has none.

    It is None where the patches are not what decided: unless families that pool them, and that vote
    for the label, hold half of the model's weight, and they add a fair part of its log odds.
    """
    runner = runner_of(model)
    card, task, calibration = runner.card, runner.ensemble.task, runner.card.calibration
    own_answers = task.classes_of(task.answers(calibration.margins(found.votes)))
    behind = [
        place
        for place, family in enumerate(card.families)
        if family.architecture.pool_patches and label in own_answers[place]
    ]
    if sum(card.families[place].weight for place in behind) < 0.5:
        return None
    place = max(behind, key=lambda each: card.families[each].weight)
    family = card.families[place]
    blank = hidden(pixels, np.ones((GRID, GRID), bool))
    each, pooled = runner.engine.patch_logits(place, np.stack([pixels, blank]))
    with_them, without = task.log_odds(calibration.applied(pooled * family.factor), label)
    (whole,) = task.log_odds(found.logits[None], label)
    added = with_them - without
    if added < max(_LEAST_ADDED, _FAIR_PART * whole):
        return None
    above = (each[0, label] - np.median(each[0, label])).clip(min=0).astype(np.float64)
    height, width = family.architecture.shape
    rows = round(math.sqrt(len(above) * height / width))
    return (added * above / max(above.max(), 1e-6)).reshape(rows, -1)


def in_cells(strengths: Floats) -> Floats:
    """[GRID, GRID] the strongest of the patches that reach into each cell."""
    spans = [
        [slice(i * side // GRID, -(-(i + 1) * side // GRID)) for i in range(GRID)]
        for side in strengths.shape
    ]
    return np.array([[strengths[down, across].max() for across in spans[1]] for down in spans[0]])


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
