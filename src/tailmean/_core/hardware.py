"""Choose devices, and set the process up to use them well."""

import ctypes
import functools
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tailmean._core.errors import DeviceError, DeviceFull, InputError, unknown

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_devices(name: str | None) -> list[torch.device]:
    """The devices that `name` stands for. `auto` and `cuda` are every visible GPU."""
    gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count() * torch.cuda.is_available())]
    apple = ["mps"] if torch.backends.mps.is_available() else []
    choices = {"auto": gpus or apple or ["cpu"], "cpu": ["cpu"]}
    choices |= {"cuda": gpus} if gpus else {}
    choices |= {device: [device] for device in gpus + apple}
    names = [part.strip() for part in str(name or "auto").split(",")]
    for part in names:
        if part.partition(":")[0] in ("cuda", "mps") and part not in choices:
            raise InputError(
                f"There is no device '{part}' here. Valid choices: {', '.join(choices)}."
            )
        if part not in choices:
            raise unknown("device", part, choices)
    return [torch.device(device) for part in names for device in choices[part]]


def step_precision(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=_uses_bfloat16(precision, device))


@functools.cache
def _uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Without these instructions a CPU emulates bfloat16, which is slower than float32.
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    return device.type == "cpu" and native()


@contextmanager
def memory_advice() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DeviceFull(
            "The GPU ran out of memory. Close what else uses it and repeat the command, which "
            "resumes, or add --device cpu. A new run needs less with a smaller --batch-size or "
            "--image-size, or with --preset default."
        ) from error
    except torch.AcceleratorError as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(f"The GPU failed ({cause}). The same command resumes.") from error


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the system.

    Otherwise every activation is mapped afresh in every step and page-faults as it is written.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)


def seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` for one device, without its millisecond of bookkeeping."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
