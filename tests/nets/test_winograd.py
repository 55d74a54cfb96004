import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

import tailmean
from tailmean._nets.kernels import convolutions, winograd

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def on_any_cpu_and_size(monkeypatch):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(winograd, "gains", lambda *_: True)


def rerouted(output):
    steps = [output.grad_fn, output.grad_fn.next_functions[0][0]]  # A bias is added after it.
    return any(step and step.name() == "ConvolutionBackward" for step in steps)


@pytest.mark.parametrize("shape", [(3, 8, 8), (2, 7, 7), (2, 5, 6), (1, 1, 1), (5, 40, 41)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_the_outputs_and_gradients_are_those_of_float64(shape, layout, bias):
    layer = nn.Conv2d(64, 72, 3, padding=1, bias=bias).to(memory_format=layout)
    x = torch.randn(shape[0], 64, *shape[1:]).contiguous(memory_format=layout).requires_grad_()
    exact, exact_x = copy.deepcopy(layer).double(), x.detach().double().requires_grad_()
    with convolutions.fast_convolutions(layer, CPU):
        output = layer(x)
    assert rerouted(output)
    assert (output - exact(exact_x)).norm() < 1e-5 * output.norm()
    direction = torch.randn_like(output)
    output.backward(direction)
    exact(exact_x).backward(direction.double())
    for ours, theirs in zip([x, *layer.parameters()], [exact_x, *exact.parameters()], strict=True):
        assert (ours.grad - theirs.grad).norm() < 1e-5 * theirs.grad.norm()
    assert layer.weight.grad.stride() == layer.weight.stride()  # Fused Adam needs it.


def test_an_input_without_a_gradient_is_fine():
    layer = nn.Conv2d(64, 64, 3, padding=1)
    with convolutions.fast_convolutions(layer, CPU):
        layer(torch.ones(1, 64, 4, 4)).sum().backward()
    np.testing.assert_allclose(layer.weight.grad[0, 0], np.outer([3, 4, 3], [3, 4, 3]), rtol=1e-5)


def test_an_objective_may_differentiate_a_gradient():
    layer, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(2, 64, 4, 4, requires_grad=True)

    def second_derivative():
        (slope,) = torch.autograd.grad(layer(x).relu_().square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layer.weight)[0]

    plain = second_derivative()
    with convolutions.fast_convolutions(layer, CPU):
        assert (second_derivative() - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize(
    "change",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}],
    ids=str,
)
def test_other_convolutions_are_left_alone(change):
    layer = nn.Conv2d(64, 64, 3, **{"padding": 1} | change)
    with convolutions.fast_convolutions(layer, CPU):
        assert not rerouted(layer(torch.randn(1, 64, 6, 6)))


def test_bfloat16_is_left_alone():
    layer = nn.Conv2d(64, 64, 3, padding=1)
    with torch.autocast("cpu", torch.bfloat16), convolutions.fast_convolutions(layer, CPU):
        assert not rerouted(layer(torch.randn(1, 64, 6, 6)))


@pytest.mark.usefixtures("no_page")
@pytest.mark.parametrize("objective", ["erm", "irm", "miro"])
def test_training_uses_it_and_ends_at_the_same_model(
    sites, backbones, tuned, tmp_path, monkeypatch, objective
):
    settings = tuned | {"preset": "paper", "backbone": backbones["resnet"], "members": 1}
    settings |= {"objectives": objective, "steps": 4, "checkpoints": 1, "average_start": 1}
    monkeypatch.setattr(winograd, "_to_points", spy := Mock(wraps=winograd._to_points))
    answers, calls = [], []
    for channels in (10**6, 1):
        monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", channels)
        run = tailmean.train(sites, tmp_path / str(channels), **settings)
        answers.append(tailmean.load(run).predict_proba(sorted(sites.glob("east/*/00.png"))))
        calls.append(spy.call_count)
    assert calls[0] == 0 < calls[1]
    np.testing.assert_allclose(*answers, atol=1e-3)
