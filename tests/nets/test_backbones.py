import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from tailmean import InputError
from tailmean._core.recipe import Encoder
from tailmean._core.settings import resolve
from tailmean._nets.build import build, create
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._nets.encoders.small_cnn import small_cnn, widened
from tailmean._nets.fast import fast_trunk, for_inference
from tailmean._nets.kernels import bfloat16, int8
from tailmean._nets.network import Normalise, Resample, batchnorms, parameter_count

CPU = torch.device("cpu")
IMAGES = torch.randint(256, (6, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()


def local(folder, **settings):
    return load_backbone(Encoder(backbone=str(folder), image_size=64, **settings))


@pytest.mark.parametrize("family", ["vit", "resnet", "efficientnet"])
@pytest.mark.parametrize("blocks", [-1, 0, 1, 2])
@torch.no_grad()
def test_trunk_and_branch_together_are_the_backbone(backbones, family, blocks):
    architecture, weights = local(backbones[family], tuned_blocks=blocks)
    whole = create(architecture)
    whole.load_state_dict(weights)
    expected = whole(Normalise(architecture)(IMAGES))
    trunk, branch = build(architecture, 3, weights)
    features = for_inference(branch).features(fast_trunk(trunk, "float32", CPU)(IMAGES))
    torch.testing.assert_close(features, expected, rtol=0, atol=3e-3 * expected.abs().max())
    assert trunk.empty == (blocks == -1)


@pytest.mark.parametrize("family", ["vit", "resnet", "efficientnet"])
def test_weights_that_are_loaded_next_are_not_drawn_first(backbones, family):
    architecture, _ = local(backbones[family])
    assert not any(p.any() for p in create(architecture).parameters() if p.ndim > 1)


def test_the_class_token_block_has_the_full_blocks_gradients(backbones):
    architecture, weights = local(backbones["vit"])
    fast = build(architecture, 3, weights)[1].stages[0]
    tokens, direction = torch.randn(4, 17, 64), torch.randn(4, 64)
    ours, theirs = (
        torch.autograd.grad((block(tokens)[:, 0] * direction).sum(), list(fast.parameters()))
        for block in (fast, fast.block)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "precision"),
    [*(("vit", p) for p in ("float32", "int8", "mixed", "bfloat16")), ("resnet", "float32")],
)
def test_an_images_trunk_output_does_not_depend_on_its_batch(backbones, family, precision):
    architecture, weights = local(backbones[family])
    run = fast_trunk(build(architecture, 3, weights)[0], precision, CPU)
    assert torch.equal(run(IMAGES)[3:4], run(IMAGES[3:4]))


@pytest.mark.parametrize("blocks", [0, 1])
def test_the_int8_trunk_is_near_the_float_one_and_alike_on_every_device(
    backbones, blocks, monkeypatch
):
    architecture, weights = local(backbones["vit"], tuned_blocks=blocks)
    trunk, _ = build(architecture, 3, weights)
    exact, native = (fast_trunk(trunk, p, CPU)(IMAGES).float() for p in ("float32", "int8"))
    monkeypatch.setattr("tailmean._nets.kernels.int8.has_kernels", lambda _: False)
    elsewhere = fast_trunk(trunk, "int8", CPU)(IMAGES)
    assert 0 < (native - exact).norm() < 0.02 * exact.norm()
    assert (native - elsewhere).norm() < 0.6 * (native - exact).norm()


def test_the_mixed_trunk_is_as_near_as_int8_which_stands_in_elsewhere(backbones, monkeypatch):
    architecture, weights = local(backbones["vit"])
    trunk, _ = build(architecture, 3, weights)
    monkeypatch.setattr("tailmean._nets.kernels.bfloat16.has_kernels", lambda _: True)
    precisions = ("float32", "int8", "mixed")
    exact, rounded, mixed = (fast_trunk(trunk, p, CPU)(IMAGES).float() for p in precisions)
    assert not torch.equal(mixed, rounded)
    assert (mixed - exact).norm() < 1.2 * (rounded - exact).norm()
    monkeypatch.setattr("tailmean._nets.kernels.bfloat16.has_kernels", lambda _: False)
    assert torch.equal(fast_trunk(trunk, "mixed", CPU)(IMAGES).float(), rounded)


@pytest.mark.parametrize("act", ["gelu", "gelu_tanh"])
def test_rounded_weights_in_float32_are_nearer_to_int8_than_the_exact_ones(backbones, act):
    architecture, weights = local(backbones["vit"])
    architecture = replace(architecture, options=architecture.options | {"act_layer": act})
    trunk, _ = build(architecture, 3, weights)
    exact, rounded = (fast_trunk(trunk, p, CPU)(IMAGES).float() for p in ("float32", "int8"))
    int8.round_weights(trunk)
    assert (trunk(IMAGES) - rounded).norm() < 0.8 * (exact - rounded).norm() < 0.02 * exact.norm()


def test_the_bfloat16_trunk_is_near_the_float_one_which_stands_in_elsewhere(backbones, monkeypatch):
    architecture, weights = local(backbones["vit"])
    trunk, _ = build(architecture, 3, weights)
    exact, here = (fast_trunk(trunk, p, CPU)(IMAGES).float() for p in ("float32", "bfloat16"))
    assert (here - exact).norm() < 0.01 * exact.norm()
    monkeypatch.setattr("tailmean._nets.kernels.bfloat16.has_kernels", lambda _: False)
    elsewhere = fast_trunk(trunk, "bfloat16", CPU)(IMAGES).float()
    assert (elsewhere - exact).norm() < 1e-4 * exact.norm()


def test_bfloat16_is_not_tried_where_onednn_would_refuse_it(monkeypatch):
    monkeypatch.setattr(bfloat16, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False, raising=False)
    assert not bfloat16.has_kernels(CPU)


def test_batchnorm_is_folded_for_inference(backbones):
    architecture, weights = local(backbones["resnet"], tuned_blocks=-1)
    _, branch = build(architecture, 3, weights)
    assert batchnorms(branch)
    assert not batchnorms(for_inference(branch))


def test_preprocessing_comes_from_the_backbone(backbones):
    architecture, _ = load_backbone(Encoder(backbone=str(backbones["vit"])))
    assert (architecture.image_size, architecture.mean) == (160, [0.5, 0.5, 0.5])


def test_a_bare_weights_file_needs_its_architecture(backbones, tmp_path):
    file = shutil.copy(backbones["resnet"] / "model.safetensors", tmp_path / "mine.safetensors")
    with pytest.raises(InputError, match="architecture="):
        local(file)
    assert local(file, architecture="test_resnet")[0].name == "test_resnet"


def test_weights_that_do_not_fit_are_never_filled_in(backbones, tmp_path):
    weights = load_file(backbones["resnet"] / "model.safetensors")
    del weights["bn1.weight"]
    save_file(weights, tmp_path / "test_resnet.safetensors")
    with pytest.raises(InputError, match=r"such as bn1\.weight"):
        local(tmp_path / "test_resnet.safetensors")


def test_a_backbone_that_cannot_be_had_stops_the_run(monkeypatch):
    def offline(*_, **__):
        raise FileNotFoundError("no connection")

    monkeypatch.setattr("tailmean._nets.encoders.hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"Cannot get the backbone.*no connection"):
        load_backbone(Encoder(backbone="timm/resnet18.a1_in1k"))
    with pytest.raises(InputError, match=r"Did you mean resnet18\.a1_in1k"):
        load_backbone(Encoder(backbone="resnet18.a1_in1"))


@pytest.mark.parametrize("members", [1, 2, 5, 12])
@pytest.mark.parametrize("classes", [2, 345])
def test_the_huge_cnn_has_the_parameters_of_all_members(members, classes):
    architecture, _ = load_backbone(resolve({"preset": "small-cnn"}).lead.encoder)
    one, huge = (
        small_cnn(a, classes) for a in (architecture, widened(architecture, classes, members))
    )
    assert parameter_count(huge) == pytest.approx(members * parameter_count(one), rel=0.05)


@pytest.mark.parametrize(("before", "after"), [(224, 64), (48, 32), (24, 32)])
def test_another_familys_picture_is_resampled_as_pillow_would(before, after):
    coarse = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    )
    image = coarse.resize((before, before), Image.Resampling.BICUBIC)
    ours = Resample((before, before), (after, after))(torch.tensor(np.asarray(image))[None])[0]
    assert (
        np.abs(ours.int().numpy() - image.resize((after, after), Image.Resampling.BILINEAR)).max()
        <= 2
    )
