import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from toy import QUICK, picture

import tailmean
from tailmean import InputError
from tailmean._core.scale import ORIGINAL
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")


def frame(path, background, brightest, number):
    """A textured 16-bit frame with one bright patch."""
    values = background + picture(0, 0, number)[..., 0].astype(np.uint16) // 4
    values[:4, :4] = brightest
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, values)
    return path


@pytest.fixture(scope="module")
def deep_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    for i in range(24):
        name, background = [("cool", 200), ("warm", 600)][i % 2]
        frame(folder / f"data/{name}/{i}.tif", background, [900, 3900][i // 2 % 2], i)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailmean._api.runs.write_page", lambda *_: None)
        return tailmean.train(folder / "data", folder / "run", **QUICK | {"members": 1})


def test_a_model_shows_a_background_alike_whatever_the_brightest_pixel(deep_run, tmp_path):
    scale = tailmean.load(deep_run).scale
    files = [frame(tmp_path / f"{top}.tif", 200, top, 0) for top in (255, 1000, 4000)]
    first, *others = (np.asarray(tailmean.read_image(file, scale))[8:] for file in files)
    assert all(np.array_equal(first, other) for other in others)
    assert 12 <= first.mean() <= 15  # About 217 of 4,096.


def test_training_and_prediction_see_deep_images_on_the_same_scale(deep_run):
    run = RunFolder(deep_run)
    (fold,) = fold_results(run)
    (eoa,) = fold.predictors("eoa")
    paths = [run.manifest.root / run.manifest.paths[row] for row in eoa.rows["training"]]
    expected = fold.calibration(eoa).probabilities(eoa.logits["training"])
    model = tailmean.load(deep_run)
    np.testing.assert_allclose(model.predict_proba(paths), expected, atol=1e-4)
    pictures = [tailmean.read_image(path, model.scale) for path in paths]
    np.testing.assert_allclose(model.predict_proba(pictures), expected, atol=1e-4)


def test_an_image_past_the_scale_is_unfamiliar_and_goes_to_review(deep_run, tmp_path, capsys):
    frame(tmp_path / "new/hot.tif", 30_000, 60_000, 99)
    tailmean.predict(deep_run, tmp_path / "new", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (row["unfamiliar"], row["review"]) == ("true", "true")
    assert "so they were clipped" in capsys.readouterr().err


def test_the_unseen_site_does_not_set_the_scale(tmp_path):
    for i in range(36):
        site, top = [("east", 1000), ("west", 1000), ("far", 60_000)][i % 3]
        frame(tmp_path / f"data/{site}/{'ab'[i // 3 % 2]}/{i}.tif", 200, top, i)
    brief = QUICK | {"members": 1, "steps": 2}
    run = tailmean.train(tmp_path / "data", tmp_path / "run", holdout="far", **brief)
    assert [span.white for span in tailmean.load(run).scale.spans] == [1024]
    with pytest.raises(InputError, match="instruments of different depth"):
        tailmean.train(tmp_path / "data", tmp_path / "all", **brief)
    assert not tailmean.check(tmp_path / "data")["usable"]


def test_a_stored_run_and_its_model_keep_the_rule_that_they_were_trained_with(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/format-2", tmp_path / "copy")
    assert tailmean.load(folder / "run").scale == ORIGINAL
    settings = json.loads((folder / "settings.json").read_text())
    assert (
        tailmean.load(tailmean.train(folder / "data", folder / "run", **settings)).scale == ORIGINAL
    )
