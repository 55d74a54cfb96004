"""Where a saved model is to run. torch takes seconds to import, so it is asked only about GPUs."""

import ctypes
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path

from tailmean._core.errors import needing_pytorch

CPU = "cpu"
_NVIDIA_DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
_AMD_DRIVERS = ("/dev/kfd", "/dev/dxg")
"""On Linux and in WSL. PyTorch calls their GPUs `cuda` too."""


def device_for(name: object) -> str:
    """The first of the devices that `name` stands for."""
    text = "auto" if name is None or name == "" else str(name)
    if text == CPU or (text == "auto" and not _may_have_a_gpu()):
        return CPU
    with needing_pytorch(f"--device {text}"):
        from tailmean._core.hardware import choose_devices
    return str(choose_devices(text)[0])


def _may_have_a_gpu() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    if "torch" in sys.modules:
        return sys.modules["torch"].cuda.is_available()
    with suppress(OSError):
        return bool(ctypes.CDLL(_NVIDIA_DRIVER))
    return any(Path(driver).exists() for driver in _AMD_DRIVERS)


def usable_threads() -> int:
    """Within the affinity, a container's quota, OMP_NUM_THREADS and `torch.set_num_threads`."""
    import loky

    limits = [loky.cpu_count()]
    if torch := sys.modules.get("torch"):
        limits.append(torch.get_num_threads())
    elif (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(asked))
    return max(1, min(limits))
