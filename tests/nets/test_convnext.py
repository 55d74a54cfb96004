import timm
import torch

from tailmean._core.recipe import Encoder
from tailmean._nets.build import Backbone
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._nets.network import Normalise


@torch.no_grad()
def test_a_shortened_convnext_computes_its_first_stages(backbones):
    encoder = Encoder(backbone=str(backbones["convnext"]), image_size=64, tuned_blocks=-1, stages=3)
    backbone = Backbone(*load_backbone(encoder))
    net = timm.create_model("test_convnext", num_classes=0).eval()
    net.load_state_dict(backbone.weights)
    images = torch.randint(256, (4, 64, 64, 3)).byte()
    maps = net.stages[:3](net.stem(Normalise(backbone.architecture)(images)))
    expected = torch.layer_norm(maps.mean((2, 3)), maps.shape[1:2])
    found = backbone.branch(3, 0, torch.device("cpu")).features(images)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_whole_convnext_is_cut_and_keeps_its_own_features(backbones):
    backbone = Backbone(*load_backbone(Encoder(backbone=str(backbones["convnext"]), image_size=64)))
    net = timm.create_model("test_convnext", num_classes=0).eval()
    net.load_state_dict(backbone.weights)
    images = torch.randint(256, (4, 64, 64, 3)).byte()
    found = backbone.branch(3, 0, torch.device("cpu")).features(backbone.trunk(images))
    assert backbone.tunes_features
    expected = net(Normalise(backbone.architecture)(images))
    torch.testing.assert_close(found, expected, atol=5e-3, rtol=0)
