"""An 8-bit matrix product for x86 CPUs that needs no calibration images."""

import torch
from torch import Tensor

_GROUP = 16


def _hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < _GROUP:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return matrix / _GROUP**0.5


class Int8Linear:
    """Every token gets its own scale, so an image's output does not depend on its batch.

    A few channels of a transformer are far larger than the rest and would use up the 8 bits.
    Turning inputs and weights by one orthogonal matrix (as in QuaRot, Ashkboos et al. 2024)
    spreads them out and leaves the product unchanged.
    """

    def __init__(self, weight: Tensor, bias: Tensor, *, gelu: bool = False) -> None:
        self._turn = _hadamard()
        weight = self._turned(weight)
        # 7 bits: without VNNI the CPU adds pairs of products in 16 bits, which must not overflow.
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / 63
        rounded = (weight / self._scales[:, None]).round().to(torch.int8)
        self._weight = torch.ops.onednn.qlinear_prepack(rounded, [1024, weight.shape[1]])
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._bias, self._gelu = bias, gelu
        self._middle = torch.tensor(128.5)  # The half makes truncation round.

    def _turned(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, _GROUP) @ self._turn).view(x.shape)

    def __call__(self, x: Tensor) -> Tensor:
        x = self._turned(x)
        step = (
            torch.maximum(x.amax(1, keepdim=True), -x.amin(1, keepdim=True)).clamp_(min=1e-12) / 127
        )
        rounded = torch.addcmul(self._middle, x, 1 / step, out=x).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, self._weight, self._scales, self._zeros, None, 1.0, 0,
            torch.float32, "none", [], "",
        )  # fmt: skip
        y = torch.addcmul(self._bias, y, step, out=y)
        return torch.nn.functional.gelu(y) if self._gelu else y
