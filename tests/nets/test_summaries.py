import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from tailmean._core.recipe import Augmenting, Encoder
from tailmean._features.tokens import token_augmentation
from tailmean._nets.build import Backbone, create
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._nets.kernels import int8
from tailmean._nets.network import Normalise
from tailmean._nets.summaries import summaries_of

CPU = torch.device("cpu")
IMAGES = torch.randint(256, (4, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()


def backbone_of(folder, **settings):
    return Backbone(*load_backbone(Encoder(backbone=str(folder), image_size=64, **settings)))


@torch.no_grad()
def test_the_summaries_are_means_of_the_pretrained_networks_last_patches(backbones):
    backbone = backbone_of(backbones["vit"], summarise=True)
    net = create(backbone.architecture)
    net.load_state_dict(backbone.weights)
    tokens = net.forward_features(Normalise(backbone.architecture)(IMAGES))
    patches = tokens[:, 1:].unflatten(1, (4, 4))
    expected = torch.stack([patches.mean((1, 2)), patches[:, 1:3, 1:3].mean((1, 2))], 1)
    output = backbone.trunk(IMAGES)
    torch.testing.assert_close(summaries_of(output).float(), expected, atol=3e-3, rtol=0)
    features = backbone.branch(3, 0, CPU).features(output)
    torch.testing.assert_close(features, tokens[:, 0], atol=0.02, rtol=0)


@torch.no_grad()
def test_the_probe_counts_in_answers_and_not_in_training(backbones):
    backbone = backbone_of(backbones["vit"], summarise=True)
    output, branch = backbone.trunk(IMAGES), backbone.branch(3, 0, CPU)
    alone = branch(output)
    branch.probe_bias += torch.tensor([1.0, 2, 3])
    torch.testing.assert_close(branch(output), alone + torch.tensor([1.0, 2, 3]))
    torch.testing.assert_close(branch.train()(output), alone)


def test_token_augmentation_leaves_the_summaries_alone():
    tokens = torch.randn(8, 20, 6)
    changed = token_augmentation(3, Augmenting(), 4, summaries=2)(tokens)
    assert torch.equal(changed[:, :2], tokens[:, :2])
    assert not torch.equal(changed[:, 2], tokens[:, 2])


def test_token_augmentation_does_without_a_class_token():
    for summaries in (0, 2):
        augment = token_augmentation(summaries, Augmenting(token_keep=0.5), 4, summaries)
        assert augment(torch.randn(8, summaries + 16, 6)).shape == (8, summaries + 8, 6)


def test_only_a_vit_with_one_tuned_block_has_summaries(backbones):
    for name, blocks in (("resnet", 1), ("vit", 0), ("vit", 2), ("vit", -1)):
        backbone = backbone_of(backbones[name], summarise=True, tuned_blocks=blocks)
        assert not backbone.architecture.summarise


@pytest.mark.parametrize("pool_patches", [False, True])
def test_int8_leaves_the_summaries_block_alone_as_runs_of_format_3_had_it(backbones, pool_patches):
    trunk = backbone_of(backbones["vit"], summarise=True, pool_patches=pool_patches).trunk
    weight = trunk.layers[-1].block.mlp.fc1.weight
    before = weight.clone()
    int8.round_weights(trunk)
    assert torch.equal(weight, before) != pool_patches


def test_tokens_that_keep_their_positions_are_cached_unpacked(tmp_path):
    name = "eva02_tiny_patch14_224"
    options = {"depth": 2, "embed_dim": 48, "img_size": 28}
    save_file(timm.create_model(name, **options).state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name, "model_args": options}))
    encoder = Encoder(backbone=str(tmp_path), image_size=28, trunk_precision="auto")
    trunk = Backbone(*load_backbone(encoder)).trunk
    assert trunk.stored(trunk(IMAGES[:, :28, :28])).dtype == torch.float16
