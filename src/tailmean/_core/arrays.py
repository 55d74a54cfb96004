"""Arithmetic that is written once, for NumPy's arrays and for the tensors that ONNX traces."""

from typing import Any

import numpy as np

Array = Any
"""An array of NumPy, or a tensor while a model is exported."""


def library_of(array: Array) -> Any:
    """NumPy or torch. Use only what both have, such as `asarray`, `where` and `amax`."""
    if isinstance(array, np.ndarray):
        return np
    import torch

    return torch
