from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tailmean
from tailmean import InputError, TailmeanError
from tailmean._core.errors import DeviceError, DeviceFull
from tailmean._core.hardware import choose_devices, memory_advice
from tailmean._core.recipe import ClusterShare
from tailmean._executors.cluster import check_device
from tailmean._model.model import runner_of
from tailmean._nets.network import place


@pytest.mark.parametrize(
    ("text", "kind", "advice"),
    [
        ("CUDA error: out of memory", DeviceFull, "Close what else uses it"),
        ("CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", DeviceFull, "--batch-size"),
        ("MPS backend out of memory (MPS allocated: 9 GB)", DeviceFull, "--device cpu"),
        ("CUDA error: an illegal memory access was encountered", DeviceError, "illegal memory"),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", DeviceError, "same command resumes"),
        ("DefaultCPUAllocator: can't allocate memory", TailmeanError, "This computer"),
        ("shapes cannot be multiplied", RuntimeError, "shapes"),
    ],
)
def test_a_devices_failure_is_a_message(text, kind, advice):
    with pytest.raises(kind, match=advice) as raised, memory_advice():
        raise RuntimeError(text)
    assert type(raised.value) is kind


@pytest.mark.parametrize(("kind", "channels_last"), [("mps", False), ("cuda", True)])
def test_apples_gpus_get_no_channels_last(kind, channels_last):
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3))
    net.to = lambda device: net
    place(net, SimpleNamespace(type=kind))
    assert net[0].weight.is_contiguous() != channels_last


def test_apples_gpu_is_used_only_when_it_is_named(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert [choose_devices(name)[0].type for name in (None, "auto", "mps")] == ["cpu", "cpu", "mps"]


def test_a_model_convolves_without_tf32_and_leaves_the_callers_setting(cnn_run, monkeypatch):
    monkeypatch.setattr("tailmean._model.networks.Networks.graphs", lambda _: {})  # As on a GPU.
    runner, seen = runner_of(tailmean.load(cnn_run, device="cpu")), []
    convolutions = torch.backends.cudnn.conv
    before, size = convolutions.fp32_precision, runner.card.resize.height
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: seen.append(convolutions.fp32_precision)
    ):
        runner.outputs(np.zeros((1, size, size, 3), np.uint8))
    assert (set(seen), convolutions.fp32_precision) == ({"ieee"}, before)


def test_a_fraction_of_several_gpus_is_refused():
    with pytest.raises(InputError, match=r"whole GPUs, not 1\.5"):
        check_device(None, ClusterShare(ray_gpus=1.5))
