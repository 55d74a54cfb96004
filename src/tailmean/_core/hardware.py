"""Choose devices, and set the process up to use them well."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from tailmean._core.errors import DeviceError, DeviceFull, InputError, TailmeanError, unknown

_FULL = r"(CUDA|MPS).*out of memory|STATUS_ALLOC_FAILED"
_FAILED = r"CUDA (driver )?error|cuDNN|CUDNN_|CUBLAS_|\bMPS\b|NVIDIA driver"


def choose_devices(name: str | None) -> list[torch.device]:
    """The devices that `name` stands for. `auto` and `cuda` are every visible CUDA device.

    Apple's GPU is used only when it is named, since its results have never been checked.
    """
    choices = {"auto": ["cpu"], "cpu": ["cpu"]}
    if torch.backends.mps.is_available():
        choices["mps"] = ["mps"]
    if torch.cuda.is_available():
        gpus = [f"cuda:{i}" for i in range(torch.cuda.device_count())]
        choices |= {"auto": gpus, "cuda": gpus} | {gpu: [gpu] for gpu in gpus}
    text = "auto" if name is None or name == "" else str(name)
    names = [part.strip() for part in text.split(",")]
    for part in names:
        if part.partition(":")[0] in ("cuda", "mps") and part not in choices:
            raise InputError(
                f"There is no device '{part}' here. Valid choices: {', '.join(choices)}."
            )
        if part not in choices:
            raise unknown("device", part, choices)
    return [torch.device(device) for part in names for device in choices[part]]


@contextmanager
def memory_advice() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # cuDNN, cuBLAS, Apple's GPUs and the CPU's allocator all raise a plain RuntimeError.
        cause = str(error).partition("\n")[0]
        less = "A new run needs less with a smaller --batch-size or --image-size, or --preset fast."
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in cause:
            raise TailmeanError(f"This computer ran out of memory. {less}") from error
        if isinstance(error, torch.OutOfMemoryError) or re.search(_FULL, cause):
            raise DeviceFull(
                "The GPU ran out of memory. Close what else uses it and repeat the command, which "
                f"resumes, or add --device cpu. {less}"
            ) from error
        if isinstance(error, torch.AcceleratorError) or re.search(_FAILED, cause):
            raise DeviceError(
                f"The GPU failed ({cause}). The same command resumes, also with --device cpu."
            ) from error
        raise


@contextmanager
def without_tf32() -> Iterator[None]:
    """Recent NVIDIA GPUs would round a float32 convolution's inputs to ten bits."""
    if not torch.cuda.is_available():
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


@contextmanager
def borrowing(device: torch.device) -> Iterator[None]:
    """Torch set up for training on `device`, and afterwards as the caller had it."""
    before = torch.backends.cudnn.benchmark
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), ExitStack() as stack, without_tf32():
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.callback(setattr, torch.backends.cudnn, "benchmark", before)
            torch.backends.cudnn.benchmark = True
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` for one device, without its millisecond of bookkeeping."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
