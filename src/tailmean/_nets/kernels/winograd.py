"""Faster 3x3 convolutions on small maps, for CPUs that stop at AVX2.

Winograd's F(4x4, 3x3) needs 36 products for a tile of 4x4 outputs where the plain sum needs 144
(Lavin and Gray 2016). Each of its steps is a matrix product here, and both gradients are their
transposes, which save as much.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

_FEWEST_CHANNELS = 64
"""With fewer, the transforms cost more than the products that they save."""
_LARGEST_SIDE = 32
"""A transform's cost for each pixel grows with the map's side."""
_FEWEST_TILES = 24
"""With fewer in a batch, transforming the weights eats up the gain."""
_TILE, _WINDOW = 4, 6
PLAIN = ((1, 1), (1, 1), (1, 1), 1)
"""Stride, padding, dilation and groups."""

Matrix = tuple[tuple[float, ...], ...]
# Along one axis, for the points 0, 1, -1, 2, -2 and infinity: the paper's B^T, G and A.
_OF_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_OF_WEIGHT = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OF_OUTPUT = (
    (1, 0, 0, 0),
    (1, 1, 1, 1),
    (1, -1, 1, -1),
    (1, 2, 4, 8),
    (1, -2, 4, -8),
    (0, 0, 0, 1),
)


def suits(weight: Tensor) -> bool:
    return weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _FEWEST_CHANNELS


def gains(images: int, height: int, width: int) -> bool:
    tiles = images * math.ceil(height / _TILE) * math.ceil(width / _TILE)
    # Below 3 pixels a side, most of a tile lies outside the map.
    return (
        tiles >= _FEWEST_TILES and min(height, width) >= 3 and max(height, width) <= _LARGEST_SIDE
    )


class Convolution(torch.autograd.Function):
    """`F.conv2d` with a padding of 1, fastest for tensors whose channels are last in memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        outputs, inputs = weight.shape[:2]
        points = _to_points(x, _OF_INPUT)
        taps = _each(_weight_transform(), weight.permute(0, 2, 3, 1).reshape(outputs, 9, inputs))
        taps = taps.transpose(0, 1)  # [point, output, input]
        ctx.save_for_backward(x, weight, points, taps)
        return _from_points(points @ taps.mT, _OF_OUTPUT, x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, points, taps = ctx.saved_tensors
        for_x, for_weight = ctx.needs_input_grad
        if torch.is_grad_enabled():  # An objective will differentiate this gradient in its turn.
            return torch.ops.aten.convolution_backward(
                gradient, x, weight, None, *PLAIN[:3], False, (0, 0), 1, (for_x, for_weight, False)
            )[:2]
        gradient = _to_points(gradient, _OF_OUTPUT)
        of_x = of_weight = None
        if for_x:
            of_x = _from_points(gradient @ taps, _OF_INPUT, x.shape)
        if for_weight:
            of_taps = (gradient.mT @ points).transpose(0, 1)
            of_weight = (
                _each(_weight_transform().T, of_taps).unflatten(1, (3, 3)).permute(0, 3, 1, 2)
            )
        return of_x, of_weight


def _to_points(x: Tensor, transform: Matrix) -> Tensor:
    """From [image, channel, row, column] to [point, tile, channel], with 36 points."""
    count, channels, height, width = x.shape
    x = x.permute(0, 2, 3, 1).reshape(count, height, width * channels)
    x = _each(_along(height, transform), x)
    x = _each(_along(width, transform), x.view(-1, width, channels))
    x = x.view(-1, _WINDOW, math.ceil(width / _TILE), _WINDOW, channels)
    return x.permute(1, 3, 0, 2, 4).reshape(_WINDOW**2, -1, channels)


def _from_points(points: Tensor, transform: Matrix, shape: torch.Size) -> Tensor:
    """The transpose of `_to_points`, for as many images, rows and columns as `shape` has."""
    count, _, height, width = shape
    across, channels = math.ceil(width / _TILE), points.shape[2]
    x = points.view(_WINDOW, _WINDOW, -1, across, channels).permute(2, 0, 3, 1, 4)
    x = _each(_along(width, transform).T, x.reshape(-1, across * _WINDOW, channels))
    # Not a view of another tensor, since a layer after it may work in place.
    result = torch.empty(count, channels, height, width, memory_format=torch.channels_last)
    rows = _along(height, transform).T.expand(count, -1, -1)
    flat = result.permute(0, 2, 3, 1).view(count, height, width * channels)
    torch.bmm(rows, x.view(count, -1, width * channels), out=flat)
    return result


def _each(matrix: Tensor, batch: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)


@functools.cache
def _along(side: int, transform: Matrix) -> Tensor:
    """[point, pixel]: the transform of each tile along one side of a map."""
    tiles, reach = math.ceil(side / _TILE), len(transform[0])
    whole = torch.zeros(tiles, _WINDOW, _TILE * tiles + _WINDOW)
    for tile in range(tiles):
        whole[tile, :, _TILE * tile : _TILE * tile + reach] = torch.tensor(transform)
    padding = (reach - _TILE) // 2  # It is zero, so its columns can go.
    return whole.flatten(0, 1)[:, padding : padding + side].contiguous()


@functools.cache
def _weight_transform() -> Tensor:
    along_one = torch.tensor(_OF_WEIGHT)
    return torch.kron(along_one, along_one)
