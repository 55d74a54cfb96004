import copy
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from tailmean._nets.kernels import convolutions, depthwise


def gradients(layer, x, *, again=False):
    x = x.clone().requires_grad_()
    y = layer(x)
    found = torch.autograd.grad(y.square().sum(), [x, *layer.parameters()], create_graph=again)
    if again:
        found = torch.autograd.grad(found[1].square().sum(), [x, layer.weight])
    return [y, *found]


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("shape", [(3, 6, 6), (2, 12, 9), (1, 1, 1)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_the_outputs_and_gradients_are_those_of_float64(monkeypatch, shape, layout, again):
    monkeypatch.setattr(convolutions, "_pays", lambda _: True)
    monkeypatch.setattr(
        depthwise.Convolution, "apply", spy := Mock(wraps=depthwise.Convolution.apply)
    )
    layer = nn.Conv2d(5, 5, 7, padding=3, groups=5).to(memory_format=layout)
    x = torch.randn(shape[0], 5, *shape[1:]).to(memory_format=layout)
    with convolutions.fast_convolutions(layer, torch.device("cpu")):
        ours = gradients(layer, x, again=again)
    assert spy.call_count == 1
    exact = gradients(copy.deepcopy(layer).double(), x.double(), again=again)
    for found, expected in zip(ours, exact, strict=True):
        assert (found - expected).norm() <= 1e-5 * expected.norm()


def test_a_convnext_block_in_bfloat16_is_as_near_to_float32_when_it_is_rerouted(monkeypatch):
    from timm.models.convnext import ConvNeXtBlock

    monkeypatch.setattr(convolutions, "_pays", lambda _: True)
    block = ConvNeXtBlock(8, conv_mlp=True, ls_init_value=1.0).to(memory_format=torch.channels_last)
    x = torch.randn(2, 8, 6, 5).to(memory_format=torch.channels_last)
    exact = gradients(block, x)
    x.requires_grad_()
    with torch.autocast("cpu", torch.bfloat16), convolutions.fast_convolutions(block, x.device):
        y = block(x)
    ours = [y, *torch.autograd.grad(y.square().sum(), [x, *block.parameters()])]
    for found, expected in zip(ours, exact, strict=True):
        assert (found - expected).norm() <= 0.03 * expected.norm()
