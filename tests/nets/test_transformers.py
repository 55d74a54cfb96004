"""Tiny random models of transformers, which is also the reference for their features."""

import copy
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import tailmean
from tailmean import InputError
from tailmean._core.architecture import Architecture
from tailmean._core.recipe import Encoder
from tailmean._core.resize import share_one_picture
from tailmean._nets.build import Backbone, build, create
from tailmean._nets.encoders.backbones import embed_texts, load_backbone
from tailmean._nets.fast import fast_trunk, for_inference
from tailmean._nets.network import batchnorms

transformers = pytest.importorskip("transformers")

CPU = torch.device("cpu")
SIZE = 32
VIT = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 50,
    "image_size": SIZE,
    "patch_size": 8,
}
TEXT = {
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 40,
    "vocab_size": 8,
    "max_position_embeddings": 6,
}
TOWERS = {"vision_config": VIT, "text_config": TEXT}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 24], "depths": [1, 2, 1]}
SWIN = {"image_size": SIZE, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2}
LEVIT = {
    "image_size": SIZE,
    "patch_size": 16,
    "depths": [1, 1, 1],
    "hidden_sizes": [16, 16, 16],
    "key_dim": [8, 8, 8],
    "num_attention_heads": [2, 2, 2],
}


def first_token(model, **pixels):
    return model.base_model(**pixels).last_hidden_state[:, 0]


def pooled(model, **pixels):
    return model.base_model(**pixels).pooler_output.flatten(1)


def of_tower(model, **pixels):
    return model.vision_model(**pixels).pooler_output


def mean_of_map(model, **pixels):
    return model.base_model(**pixels).last_hidden_state.mean((2, 3))


# Each has its class, its configuration, and how transformers gives its features.
CONVERTED = {
    "vit": ("ViTForImageClassification", VIT, first_token),
    "vit with a pooler": ("ViTModel", VIT | {"qkv_bias": False}, first_token),
    "deit": ("DeiTForImageClassificationWithTeacher", VIT, first_token),
    "mae": (
        "ViTMAEForPreTraining",
        VIT | {"mask_ratio": 0.0, "decoder_hidden_size": 16},
        first_token,
    ),
    "dinov2": ("Dinov2Model", VIT, pooled),
    "swiglu": ("Dinov2ForImageClassification", VIT | {"use_swiglu_ffn": True}, pooled),
    "registers": ("Dinov2WithRegistersModel", VIT, pooled),
    "siglip": ("SiglipModel", TOWERS, of_tower),
    "clip": ("CLIPModel", TOWERS, of_tower),
    "clip's tower": ("CLIPVisionModel", VIT, pooled),
    "resnet": ("ResNetForImageClassification", RESNET, pooled),
    "basic resnet": ("ResNetModel", RESNET | {"layer_type": "basic", "embedding_size": 64}, pooled),
}
WHOLE = {
    "swin": ("SwinForImageClassification", SWIN, pooled),
    "regnet": ("RegNetModel", RESNET | {"groups_width": 4}, pooled),
    "no trained pooler": ("ViTForImageClassification", VIT | {"hidden_act": "mish"}, first_token),
    "levit, which caches its biases": ("LevitModel", LEVIT, pooled),
    "poolformer": ("PoolFormerModel", {"hidden_sizes": [8] * 4, "depths": [1] * 4}, mean_of_map),
    "chinese clip": ("ChineseCLIPModel", TOWERS, of_tower),
}
MODELS = CONVERTED | WHOLE


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A kind's folder, its model and its image processor."""
    made = {}

    def save(kind):
        if kind not in made:
            name, settings, _ = MODELS[kind]
            torch.manual_seed(0)
            model_class = getattr(transformers, name)
            model = model_class(model_class.config_class(**copy.deepcopy(settings))).eval()
            with torch.no_grad():
                for parameter in model.parameters():  # Away from 0 and 1, where no term would show.
                    parameter += 0.1 * torch.randn_like(parameter)
            processor = transformers.ViTImageProcessor(
                size={"height": SIZE, "width": SIZE},
                image_mean=[0.3, 0.4, 0.5],
                image_std=[0.2, 0.3, 0.4],
            )
            folder = tmp_path_factory.mktemp("model")
            model.save_pretrained(folder)
            processor.save_pretrained(folder)
            made[kind] = folder, model, processor
        return made[kind]

    return save


def pictures(size=SIZE):
    return torch.randint(256, (3, size, size, 3), generator=torch.Generator().manual_seed(0)).byte()


def pixel_values(processor, images):
    return processor(list(images.numpy()), do_resize=False, return_tensors="pt")["pixel_values"]


def loaded(folder, **settings):
    return load_backbone(Encoder(backbone=str(folder), **settings))


@torch.no_grad()
def features(folder, images, **settings):
    architecture, weights = loaded(folder, tuned_blocks=-1, **settings)
    return build(architecture, 2, weights)[1].eval().features(images)


@pytest.mark.parametrize("kind", MODELS)
def test_features_are_those_of_transformers(saved, kind):
    folder, model, processor = saved(kind)
    expected = MODELS[kind][2](model, pixel_values=pixel_values(processor, pictures()))
    torch.testing.assert_close(features(folder, pictures()), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [16, 48])
@pytest.mark.parametrize("kind", ["vit", "deit", "dinov2", "registers", "siglip", "clip"])
def test_positions_are_resized_as_transformers_does(saved, kind, size):
    folder, model, processor = saved(kind)
    pixels = {"pixel_values": pixel_values(processor, pictures(size))}
    if kind not in ("dinov2", "registers"):  # Those always do.
        pixels["interpolate_pos_encoding"] = True
    found = features(folder, pictures(size), image_size=size)
    torch.testing.assert_close(found, MODELS[kind][2](model, **pixels), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", CONVERTED)
def test_vits_and_resnets_tune_their_last_block(saved, kind):
    folder = saved(kind)[0]
    backbone = Backbone(*loaded(folder, tuned_blocks=1))
    branch = backbone.branch(2, 0, CPU)
    assert len(branch.stages) == 1
    found = for_inference(branch).features(fast_trunk(backbone.trunk, "float32", CPU)(pictures()))
    expected = features(folder, pictures())
    torch.testing.assert_close(found, expected, rtol=0, atol=3e-3 * expected.abs().max())
    assert not batchnorms(for_inference(backbone.trunk))


@pytest.mark.parametrize(
    "kind", ["vit", "resnet", "levit, which caches its biases", "chinese clip"]
)
def test_a_network_is_rebuilt_from_json_and_takes_another_familys_picture(saved, kind):
    largest, _ = load_backbone(Encoder(backbone="small-cnn", image_size=48))
    own, weights = load_backbone(Encoder(backbone=str(saved(kind)[0]), tuned_blocks=0))
    _, architecture = share_one_picture([largest, own])
    trunk, _ = build(architecture, 2, weights)
    stored = json.dumps(architecture.stored())
    rebuilt, _ = build(Architecture(**json.loads(stored)), 2)
    rebuilt.load_state_dict(trunk.state_dict())
    assert (architecture.picture_size, architecture.image_size) == (48, SIZE)
    assert torch.equal(rebuilt(pictures(48)), trunk(pictures(48)))
    assert str(saved(kind)[0]) not in stored


@pytest.mark.parametrize("configured", [True, False])
@pytest.mark.parametrize(("end", "pad"), [("</s>", "</s>"), ("<eos>", "<pad>")], ids=["1", "2"])
def test_siglip_pads_its_texts_as_it_was_trained(saved, tmp_path, end, pad, configured):
    source, model, _ = saved("siglip")
    folder = shutil.copytree(source, tmp_path / "model")
    ids = {word: i for i, word in enumerate(["<pad>", "</s>", "<eos>", "a", "spot"])}
    tokenizer = Tokenizer(models.WordLevel(ids, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    ending = processors.TemplateProcessing(f"$A {end}", special_tokens=[(end, ids[end])])
    tokenizer.post_processor = ending
    tokenizer.save(str(folder / "tokenizer.json"))
    if configured:
        (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": pad}))
    padded = torch.tensor([[ids[word] for word in ["a", "spot", end, pad, pad, pad]]])
    expected = torch.nn.functional.normalize(model.text_model(padded).pooler_output)
    torch.testing.assert_close(embed_texts(str(folder), "", ["A spot"]), expected)


def test_tensors_are_stored_under_their_published_names(saved):
    folder = saved("no trained pooler")[0]
    architecture, weights = loaded(folder)
    published = {
        key.replace("vit.", "net.", 1)
        for key in load_file(folder / "model.safetensors")
        if key.startswith("vit.")
    }
    assert set(weights) == published
    del weights["net.layernorm.weight"]
    with pytest.raises(RuntimeError, match=r"Missing key.*layernorm\.weight"):
        create(architecture).load_state_dict(weights)


def test_a_processor_that_puts_blue_first_is_followed(saved, tmp_path):
    _, model, _ = saved("regnet")
    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": SIZE}, crop_size=SIZE)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    expected = pooled(model, pixel_values=pixel_values(processor, pictures()))
    torch.testing.assert_close(features(tmp_path, pictures()), expected, atol=1e-4, rtol=0)


def test_weights_in_several_files_are_read(saved, tmp_path):
    folder, model, processor = saved("vit")
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    processor.save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert torch.equal(features(tmp_path, pictures()), features(folder, pictures()))


@pytest.mark.parametrize("kind", ["vit", "resnet", "swin"])
def test_missing_tensors_and_preprocessing_are_never_made_up(saved, tmp_path, kind):
    folder = shutil.copytree(saved(kind)[0], tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    del weights[max(key for key in weights if key.endswith(".weight"))]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match="do not fit"):
        loaded(folder)
    shutil.copy(saved(kind)[0] / "model.safetensors", folder)
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=r"preprocessor_config\.json"):
        loaded(folder)


def with_config(source, folder, **changes):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def test_code_that_comes_with_a_model_is_not_run(saved, tmp_path):
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "own.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(InputError, match="never runs code"):
        loaded(with_config(saved("swin")[0], tmp_path, model_type="own", auto_map=own))
    architecture, _ = loaded(with_config(saved("swin")[0], tmp_path, auto_map=own))
    assert "auto_map" not in architecture.options["config"]


def test_a_model_of_text_is_refused(saved, tmp_path):
    with pytest.raises(InputError, match="takes no pictures"):
        loaded(with_config(saved("swin")[0], tmp_path, model_type="bert"))


def test_only_networks_that_timm_lacks_need_the_extra(saved, monkeypatch):
    vit, swin = saved("vit")[0], saved("swin")[0]
    architecture, _ = loaded(swin)
    monkeypatch.setitem(sys.modules, "transformers", None)
    Backbone(*loaded(vit))
    for needs_it in (lambda: loaded(swin), lambda: build(architecture, 2)):
        with pytest.raises(InputError, match=r'pip install "tailmean\[transformers\]"'):
            needs_it()


def test_the_small_cnn_imports_neither_library():
    program = (
        "import sys; from tailmean._core.recipe import Encoder;"
        "from tailmean._nets.build import Backbone;"
        "from tailmean._nets.encoders.backbones import embed_texts, load_backbone;"
        "Backbone(*load_backbone(Encoder(backbone='small-cnn')));"
        "assert not {'timm', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(("kind", "blocks"), [("swin", -1), ("vit", 1)])
def test_a_model_trains_and_is_exported_without_its_source(
    saved, sites, tuned, no_page, tmp_path, kind, blocks
):
    onnxruntime = pytest.importorskip("onnxruntime")
    source = shutil.copytree(saved(kind)[0], tmp_path / "source")
    settings = {"backbone": source, "tuned_blocks": blocks, "image_size": SIZE, "steps": 4}
    tailmean.train(sites, tmp_path / "run", holdout="south", **tuned | settings)
    shutil.rmtree(source)
    tailmean.export(tmp_path / "run", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported = session.run(["probabilities"], {"images": pictures().numpy()})[0]
    expected = tailmean.load(tmp_path / "run").predict_proba(pictures().numpy())
    np.testing.assert_allclose(exported, expected, atol=0.05)
