import errno
import json
import shutil
from types import SimpleNamespace

import pytest
import timm
import torch
from huggingface_hub import errors
from safetensors.torch import save_file

from tailmean import TailmeanError
from tailmean._core.recipe import Encoder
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
        load_backbone(Encoder())
    assert ("connection" in str(raised.value)) == ("connection" in cause)


@pytest.fixture
def hub(backbones, tmp_path, monkeypatch):
    """Every repository is the tiny ViT's `folder`, at the commit c0ffee."""
    folder = shutil.copytree(backbones["vit"], tmp_path / "c0ffee")
    asked = []

    def found(repository, name, revision, **_):
        asked.append((repository, name, revision))
        if not (folder / name).exists():
            raise answered(errors.RemoteEntryNotFoundError, 404)
        return folder / name

    monkeypatch.setattr("tailmean._nets.encoders.hub.hf_hub_download", found)
    return SimpleNamespace(folder=folder, asked=asked)


def test_a_misspelt_repository_gets_the_nearest_name(hub):
    (hub.folder / "config.json").unlink()
    with pytest.raises(TailmeanError, match="Did you mean facebook/dinov2-small"):
        load_backbone(Encoder(backbone="facebook/dinov2-smal"))


@pytest.mark.parametrize("prefix", ["", "timm/", "hf-hub:timm/"])
def test_a_revision_is_asked_for_and_recorded(hub, prefix):
    architecture, _ = load_backbone(Encoder(backbone=f"{prefix}test_vit.r160_in1k@v2"))
    assert hub.asked == [("timm/test_vit.r160_in1k", "model.safetensors", "v2")]
    assert architecture.revision == "c0ffee"


@pytest.mark.parametrize("prefix", ["", "hf-hub:"])
def test_all_files_of_anyones_repository_are_of_one_commit(hub, prefix):
    architecture, _ = load_backbone(Encoder(backbone=f"{prefix}lab/encoder@v2"))
    assert hub.asked == [
        ("lab/encoder", "config.json", "v2"),
        ("lab/encoder", "README.md", "c0ffee"),
        ("lab/encoder", "model.safetensors", "c0ffee"),
    ]
    assert (architecture.name, architecture.revision) == ("test_vit", "c0ffee")


@pytest.mark.parametrize("nested", [True, False])
def test_preprocessing_comes_from_the_repository(hub, nested):
    own = {"mean": [0.7, 0.6, 0.7], "std": [0.2, 0.3, 0.1], "interpolation": "bilinear"}
    config = {"architecture": "test_vit"} | ({"pretrained_cfg": own} if nested else own)
    (hub.folder / "config.json").write_text(json.dumps(config))
    architecture, _ = load_backbone(Encoder(backbone="hf-hub:lab/encoder"))
    assert own.items() <= architecture.stored().items()


def test_pickled_weights_are_not_fetched(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "pytorch_model.bin")
    with pytest.raises(TailmeanError, match="no pickled weights"):
        load_backbone(Encoder(backbone="lab/encoder"))


def published(where):
    """A timm name whose weights lie `where`, outside timm's own repositories."""
    for name in timm.list_pretrained():
        repository = timm.get_pretrained_cfg(name).hf_hub_id
        if repository != f"timm/{name}" and bool(repository) == (where == "on the hub"):
            return name
    pytest.skip(f"this timm has no such weights {where}")


def test_a_pin_reaches_the_weights_that_timm_fetches_itself(monkeypatch):
    asked = []

    def refused(*_, revision, **__):
        asked.append(revision)
        raise ConnectionError

    monkeypatch.setattr("timm.models._hub.hf_hub_download", refused)
    name = published("on the hub")
    with torch.device("meta"), pytest.raises(TailmeanError, match="Cannot get"):
        load_backbone(Encoder(backbone=f"{name}@c0ffee"))
    assert asked == ["c0ffee"]


def test_a_pin_that_cannot_hold_is_refused(hub):
    for name in ("small-cnn", hub.folder, published("elsewhere")):
        with pytest.raises(TailmeanError, match="no commit that could be pinned"):
            load_backbone(Encoder(backbone=f"{name}@c0ffee"))
    with pytest.raises(TailmeanError, match="no commit after"):
        load_backbone(Encoder(backbone="resnet18@"))
    assert not hub.asked


def local(folder, name, change=dict):
    options = {"depth": 2, "embed_dim": 48, "num_heads": 3}
    save_file(change(timm.create_model(name, **options).state_dict()), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name, "model_args": options}))
    return str(folder)


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "vit_small_patch16_dinov3"])
def test_relatives_of_the_vit_tune_their_last_blocks(tmp_path, name):
    architecture, weights = load_backbone(Encoder(backbone=local(tmp_path, name), image_size=64))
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
    _, weights = load_backbone(Encoder(backbone=backbone))
    assert weights["patch_embed.proj.weight"].shape == (48, 3, 16, 16)
