import subprocess
import sys

import torch
from torch import nn

from tailmean._nets.build import NoRandomWeights
from tailmean._nets.fast import for_inference


def test_a_network_that_is_about_to_be_loaded_draws_no_weights():
    import timm

    before = torch.get_rng_state()
    with NoRandomWeights():
        for name in ("test_vit", "test_resnet"):
            timm.create_model(name)
    assert torch.equal(torch.get_rng_state(), before)
    assert nn.Linear(2, 2).weight.any()


def test_a_copy_that_shares_weights_leaves_the_original_as_it_was():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 2))
    before = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    shared = for_inference(net, sharing=True)
    assert shared[3].weight.data_ptr() == net[3].weight.data_ptr()
    assert for_inference(net)[3].weight.data_ptr() != net[3].weight.data_ptr()
    shared.double()
    assert net[3].weight.requires_grad
    torch.testing.assert_close(dict(net.state_dict()), before, rtol=0, atol=0)


def test_the_fast_forms_do_not_import_timm():
    code = "import sys, tailmean._nets.fast; sys.exit('timm' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
