"""Small findings, and pictures that are not square."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from toy import behind_cached_trunks, tensor_files

import tailmean
from tailmean._api.data_defaults import data_defaults
from tailmean._core.presets import FAMILIES, PRESETS
from tailmean._core.resize import grid_of
from tailmean._core.settings import resolve
from tailmean._core.sizing import UsualPictures
from tailmean._jobs.workspace import Workspace
from tailmean._results.fold import fold_results
from tailmean._scoring import drift
from tailmean._store.run import RunFolder
from tailmean._training.patches import PatchTrainer

pytestmark = pytest.mark.usefixtures("no_page")
ROWS, COLUMNS, PATCH = 5, 10, 16


def surface(rng, spot=None):
    """Patches in all shades of grey, of which the one at `spot` is red."""
    cells = np.repeat(rng.integers(40, 216, (ROWS, COLUMNS, 1)), 3, 2)
    if spot:
        cells[spot] = 200, 60, 60
    pixels = cells.repeat(PATCH, 0).repeat(PATCH, 1)
    return Image.fromarray((pixels + rng.integers(-9, 9, pixels.shape)).astype(np.uint8))


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("spots"), np.random.default_rng(0)
    for site in ("north", "south"):
        for label in ("clean", "spotted"):
            (folder / site / label).mkdir(parents=True)
            for i in range(20):
                spot = (rng.integers(ROWS), rng.integers(COLUMNS)) if label == "spotted" else None
                surface(rng, spot).save(folder / site / label / f"{site}{label}{i}.png")
    return folder


@pytest.fixture(scope="module")
def settings(tuned):
    return tuned | {"image_size": 112, "members": 1, "steps": 60, "holdout": "south", "views": 0}


@pytest.fixture(scope="module")
def run(spots, settings, tmp_path_factory):
    return tailmean.train(spots, tmp_path_factory.mktemp("spotted") / "run", **settings)


def eoa_of(run):
    return next(row["accuracy"] for row in run.results if row["method"] == "eoa")


def test_a_finding_of_one_patch_in_fifty_is_found(run, spots, settings, tmp_path):
    without = tailmean.train(spots, tmp_path / "run", pool_patches=False, aspect=2, **settings)
    assert eoa_of(run) >= 0.85
    assert eoa_of(run) > eoa_of(without)


def test_explain_marks_the_finding_and_nothing_on_a_blank(run, tmp_path):
    surface(np.random.default_rng(1), (1, 7)).save(tmp_path / "spotted.png")
    result = tailmean.explain(run, tmp_path / "spotted.png", tmp_path / "why.html")
    patches = np.array(result["patches"])
    assert result["label"] == "spotted"
    assert np.unravel_index(patches.argmax(), patches.shape) == (1, 7)
    assert np.shape(result["regions"]) == (7, 7)
    assert np.max(result["regions"]) == patches.max() > 0
    Image.new("RGB", (160, 80), "grey").save(tmp_path / "blank.png")
    blank = tailmean.explain(run, tmp_path / "blank.png")
    assert blank["patches"] is None
    assert np.max(blank["regions"]) < 1e-3


def test_the_shape_holds_in_training_python_and_onnx(run, spots, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    (fold,) = fold_results(RunFolder(run))
    (eoa,) = fold.predictors("eoa")
    trained = fold.calibration(eoa).probabilities(eoa.logits["unseen"])
    np.testing.assert_allclose(behind_cached_trunks(run, "eoa"), trained, atol=1e-4)

    exported = tailmean.export(run, tmp_path / "model.onnx")
    assert [exported[f"image_{key}"] for key in ("height", "width", "size")] == [80, 160, None]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert (about["image_height"], about["image_width"]) == ("80", "160")
    files = sorted(spots.glob("south/*/*1.png"))
    images = np.stack([np.asarray(Image.open(file)) for file in files])
    (found,) = session.run(["probabilities"], {"images": images})
    np.testing.assert_allclose(found, tailmean.load(run).predict_proba(files), atol=1e-3)


def test_the_head_on_the_patches_resumes_exactly(run, spots, settings, tmp_path, monkeypatch):
    update = PatchTrainer.update

    def stopping(self, stored, step):
        if step == 30:
            raise KeyboardInterrupt
        update(self, stored, step)

    with monkeypatch.context() as patch:
        patch.setattr(PatchTrainer, "update", stopping)
        with pytest.raises(KeyboardInterrupt):
            tailmean.train(spots, tmp_path / "run", **settings)
    resumed = tailmean.train(spots, tmp_path / "run", **settings)
    assert tensor_files(resumed.path) == tensor_files(run.path)


def test_a_large_reduction_is_named(spots, settings, tmp_path, capsys):
    data = shutil.copytree(spots, tmp_path / "spots")
    tailmean.train(data, tmp_path / "run", **settings | {"image_size": 48, "steps": 2})
    assert "to 64×32 px" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("side", "given", "families"),
    [
        (200, {}, ("cnn",)),
        (1000, {}, ("cnn", "detail")),
        (1000, {"image_size": 300}, ("cnn",)),
        (1000, {"preset": "fast"}, ()),
    ],
)
def test_large_pictures_get_a_family_that_sees_more_of_them(run, side, given, families):
    folder = RunFolder(run)
    pictures = UsualPictures(side=side, aspect=4 / 3)
    defaults = data_defaults(resolve(given), given, folder.manifest, folder.folds, pictures)
    lead, *others = resolve(given, defaults).families
    assert tuple(family.name for family in others) == families
    assert lead.encoder.aspect == 1.33


def test_no_oblong_grid_has_as_many_patches_as_a_square():
    assert grid_of(224, 1, 14) == (16, 16)
    assert grid_of(224, 4, 14) == (8, 33)


def test_a_given_aspect_holds_for_the_family_that_a_run_adds(run):
    folder, given = RunFolder(run), {"aspect": 1.0}
    pictures = UsualPictures(side=1000, aspect=4 / 3)
    defaults = data_defaults(resolve(given), given, folder.manifest, folder.folds, pictures)
    assert [family.encoder.aspect for family in resolve(given, defaults).families] == [1, 1, 1]


@pytest.mark.parametrize("asked", [{"aspect": 2}, {"pool_patches": True}])
def test_what_a_resnet_cannot_have_is_refused(spots, settings, backbones, tmp_path, asked):
    with pytest.raises(tailmean.InputError, match=f"{next(iter(asked))} needs a plain ViT"):
        tailmean.train(spots, tmp_path, **settings | asked | {"backbone": backbones["resnet"]})


def test_a_run_that_added_detail_resumes_grows_and_is_shrunk(
    spots, backbones, tmp_path, monkeypatch, capsys
):
    vit = {"backbone": str(backbones["vit"])}
    small = vit | {"image_size": 48, "families": (), "steps": 2, "checkpoints": 1, "members": 1}
    monkeypatch.setitem(PRESETS, "default", PRESETS["default"] | small | {"held_out": 0})
    monkeypatch.setitem(FAMILIES, "detail", FAMILIES["detail"] | vit)
    monkeypatch.setattr("tailmean._api.data_defaults.detail_size", lambda *_: 112)
    given = {"holdout": "south", "device": "cpu", "earn_weights": False}
    tailmean.train(spots, tmp_path / "run", **given)
    assert "to 64×32 px" in (said := capsys.readouterr().err)
    assert "Another family sees 160×80 px" in said
    run = tailmean.train(spots, tmp_path / "run", members=2, methods="ent", **given)
    families = run.summary["model"]["families"]
    assert [(each["name"], each["networks"]) for each in families] == [("main", 2), ("detail", 2)]
    image = spots / "south/spotted/southspotted0.png"
    for method in ("soup", "distill"):
        tailmean.collapse(run, tmp_path / method, method=method)
        assert np.shape(tailmean.explain(tmp_path / method, image)["regions"]) == (7, 7)
        assert tailmean.load(tmp_path / method).predict_proba([image]).shape == (1, 2)


def test_check_fills_the_cache_in_the_shape_that_train_reads(
    run, spots, settings, tmp_path, monkeypatch
):
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path))
    tailmean.check(spots, labels=True, backbone=settings["backbone"], image_size=112, device="cpu")
    folder = RunFolder(run)
    workspace = Workspace(folder, folder.manifest, tmp_path, torch.device("cpu"))
    assert not len(workspace.features(folder.recipe.lead).plain.missing(np.arange(80)))


@pytest.mark.parametrize("shape", [(16, 64, 3), (64, 16, 3)])
def test_a_narrow_picture_has_every_measure_of_drift(shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert np.isfinite(drift.measure(pixels)[: drift.NOVELTY]).all()
