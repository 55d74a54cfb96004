import errno
import json
from types import SimpleNamespace

import pytest
import timm
import torch
from huggingface_hub import errors
from safetensors.torch import save_file

from tailmean import TailmeanError
from tailmean._core.recipe import Family
from tailmean._nets.build import Backbone, create
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._nets.network import Normalise


def answered(kind, status):
    """Without the hub's HTTP client, which differs between its versions."""
    error = kind.__new__(kind, "Refused")
    error.response = SimpleNamespace(status_code=status)
    return error


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (answered(errors.GatedRepoError, 403), "is gated"),
        (answered(errors.RepositoryNotFoundError, 401), "name's spelling"),
        (answered(errors.RevisionNotFoundError, 404), "no such revision"),
        (answered(errors.HfHubHTTPError, 503), "status 503"),
        (OSError(errno.ENOSPC, "No space left on device"), "is full"),
        (PermissionError(errno.EACCES, "Permission denied"), "HF_HOME"),
        (ConnectionError("no route"), "Check the connection"),
    ],
)
def test_a_hub_error_names_its_own_cause(monkeypatch, error, cause):
    def failing(*_, **__):
        raise error

    monkeypatch.setattr("tailmean._nets.encoders.hub.hf_hub_download", failing)
    with pytest.raises(TailmeanError, match=cause) as raised:
        load_backbone(Family())
    assert ("connection" in str(raised.value)) == ("connection" in cause)


def test_a_misspelt_backbone_is_named_without_the_hub(monkeypatch):
    monkeypatch.setattr("tailmean._nets.encoders.hub.hf_hub_download", None)
    with pytest.raises(TailmeanError, match="Did you mean facebook/dinov2-small"):
        load_backbone(Family(backbone="facebook/dinov2-smal"))


def test_a_revision_is_asked_for_and_recorded(backbones, tmp_path, monkeypatch):
    (tmp_path / "c0ffee").symlink_to(backbones["vit"])
    asked = []

    def found(repository, name, revision, **_):
        asked.append((repository, revision))
        return tmp_path / "c0ffee" / name

    monkeypatch.setattr("tailmean._nets.encoders.hub.hf_hub_download", found)
    architecture, _ = load_backbone(Family(backbone="test_vit.r160_in1k@v2"))
    assert (asked, architecture.revision) == ([("timm/test_vit.r160_in1k", "v2")], "c0ffee")


def local(folder, name, change=dict):
    options = {"depth": 2, "embed_dim": 48, "num_heads": 3}
    save_file(change(timm.create_model(name, **options).state_dict()), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name, "model_args": options}))
    return str(folder)


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "vit_small_patch16_dinov3"])
def test_relatives_of_the_vit_tune_their_last_blocks(tmp_path, name):
    architecture, weights = load_backbone(Family(backbone=local(tmp_path, name), image_size=64))
    backbone, whole = Backbone(architecture, weights), create(architecture)
    whole.load_state_dict(weights)
    branch = backbone.branch(2, 0, torch.device("cpu"))
    assert len(branch.stages) == 1
    images = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    expected = whole(Normalise(architecture)(images))
    torch.testing.assert_close(branch.features(backbone.trunk(images)), expected, atol=0.02, rtol=0)


def test_weights_go_through_timms_own_filter(tmp_path):
    def as_first_published(weights):
        return weights | {"patch_embed.proj.weight": weights["patch_embed.proj.weight"].flatten(1)}

    backbone = local(tmp_path, "vit_tiny_patch16_224", as_first_published)
    _, weights = load_backbone(Family(backbone=backbone))
    assert weights["patch_embed.proj.weight"].shape == (48, 3, 16, 16)
