import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from toy import QUICK, accuracies

import tailmean
from tailmean import InputError, TailmeanError
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder
from tailmean._training.objectives import Distil

pytestmark = pytest.mark.usefixtures("no_page")


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_copied_model_works_alone(sites, tuned, tmp_path):
    data = shutil.copytree(sites, tmp_path / "data")
    backbone = shutil.copytree(tuned["backbone"], tmp_path / "backbone")
    run = tailmean.train(data, tmp_path / "run", holdout="south", **tuned | {"backbone": backbone})
    model = shutil.copytree(run.path / "model", tmp_path / "copy")
    for folder in (data, backbone, run.path):
        shutil.rmtree(folder)
    tailmean.predict(model, sites / "south", tmp_path / "out.csv")
    right = [row["label"] == row["path"].split("/")[-2] for row in read(tmp_path / "out.csv")]
    # The saved trunk rounds nothing, so an image near a tie may fall the other way.
    assert np.mean(right) == pytest.approx(accuracies(run)["eoa", "south"], abs=1.5 / len(right))


def test_paths_pil_images_and_arrays_give_one_answer(cnn_run, sites):
    model, paths = tailmean.load(cnn_run), sorted(sites.glob("south/*/00.png"))
    expected = model.predict_proba(paths)
    images = [tailmean.read_image(path) for path in paths]
    for form in (images, iter(images), np.stack(images), [str(p) for p in paths]):
        np.testing.assert_array_equal(model.predict_proba(form), expected)
    assert model.predict(paths) == model.classes
    assert model.predict(np.array(images[1])) == model.predict(images[1]) == ["down"]
    assert model.predict_proba([]).shape == (0, 3)
    with pytest.raises(InputError, match="uint8"):
        model.predict([np.zeros((8, 8, 3))])


def test_a_rotated_photo_is_predicted_upright(cnn_run, sites, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    tailmean.read_image(sites / "south/down/00.png").rotate(90).save(tmp_path / "a.png", exif=exif)
    assert tailmean.load(cnn_run).predict([tmp_path / "a.png"]) == ["down"]


def test_inputs_are_read_only_a_batch_ahead(cnn_run):
    runner = runner_of(tailmean.load(cnn_run))
    taken = []
    endless = (taken.append(1) or ("", lambda _: Image.new("RGB", (8, 8))) for _ in range(10**9))
    next(runner.stream(endless))
    assert len(taken) == 2 * runner.batch_size


def test_the_table_marks_unreadable_and_uncertain_rows(cnn_run, sites, tmp_path):
    folder = shutil.copytree(sites / "south", tmp_path / "new")
    (folder / "broken.jpg").write_bytes(b"")
    summary = tailmean.predict(
        cnn_run, folder, tmp_path / "out.csv", probabilities=True, review=0.25
    )
    rows = read(tmp_path / "out.csv")
    assert list(rows[0])[:7] == [
        "path",
        "label",
        "confidence",
        "agreement",
        "p_across",
        "p_down",
        "p_spot",
    ]
    (broken,) = [row for row in rows if row["error"]]
    assert (broken["label"], broken["review"], "broken.jpg" in broken["path"]) == ("", "true", True)
    good = sorted(
        (row for row in rows if not row["error"]), key=lambda row: float(row["confidence"])
    )
    assert [row["review"] for row in good] == ["true"] * 9 + ["false"] * 27
    assert all(row["confidence"] == row[f"p_{row['label']}"] for row in good)
    assert {round(3 * float(row["agreement"]), 3) for row in good} <= {0, 1, 2, 3}
    assert (summary["unreadable"], summary["estimated_accuracy"]) == (1, None)


def test_predictions_never_replace_another_file(cnn_run, sites, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label,domain\n")
    with pytest.raises(InputError, match="does not hold predictions"):
        tailmean.predict(cnn_run, sites, tmp_path / "labels.csv")
    for _ in range(2):
        assert tailmean.predict(cnn_run, sites, tmp_path / "out.csv")["images"] == 108


def test_evaluation_matches_classes_by_name(cnn_run, sites, tmp_path):
    for name, source in {"DOWN": "down", "dot": "spot", "other": "across"}.items():
        shutil.copytree(sites / "south" / source, tmp_path / name)
    result = tailmean.evaluate(cnn_run, tmp_path, aliases={"dot": "spot"})
    assert (result["images"], result["left_out"]) == (24, {"other": 12})
    assert list(result["per_class"]) == ["down", "spot"]
    assert result["balanced_accuracy"] == result["accuracy"] > 0.9


def test_a_soup_is_the_mean_of_the_members(vit_run, sites, tmp_path):
    run = shutil.copytree(vit_run.path, tmp_path / "run")
    lone = shutil.copytree(run / "model", tmp_path / "lone")
    first, second = (
        member.state_dict() for member in Ensemble.load(lone).networks.families[0].member
    )
    for name, model in (("a", run), ("b", lone)):
        result = tailmean.collapse(model, tmp_path / name, data=sites)
        (soup,) = Ensemble.load(tmp_path / name).networks.families[0].member
        torch.testing.assert_close(
            soup.state_dict(), {k: (first[k] + second[k]) / 2 for k in first}
        )
        # A run scores behind its cache, whose rounding may tip one of the 36 images.
        before, after = (result[side]["unseen"]["south"] for side in ("before", "after"))
        evaluated = tailmean.evaluate(tmp_path / name, sites / "south")["accuracy"]
        scored = accuracies(vit_run)["eoa", "south"]
        assert (before, after) == pytest.approx((scored, evaluated), abs=1.5 / 36)
    greedy = tailmean.collapse(run, tmp_path / "greedy", greedy=True)
    assert greedy["after"]["validation"] >= vit_run.summary["validation"]["sma"]


def test_a_soup_without_a_shared_start_is_refused(cnn_run, tmp_path):
    with pytest.raises(InputError, match="start from the same weights"):
        tailmean.collapse(cnn_run, tmp_path / "soup")


def test_a_student_learns_from_the_ensemble(cnn_run, sites, tmp_path):
    run = shutil.copytree(cnn_run.path, tmp_path / "run")
    result = tailmean.collapse(run, tmp_path / "student", method="distill", steps=100)
    score = tailmean.evaluate(tmp_path / "student", sites / "south")["accuracy"]
    assert (result["after"]["members"], result["after"]["unseen"]["south"]) == (1, score)
    assert score > 0.8


@pytest.mark.parametrize(
    ("student", "name"), [("small-cnn", "small-cnn"), ("resnet", "test_resnet")]
)
def test_a_student_may_have_another_backbone(
    vit_run, backbones, tmp_path, monkeypatch, student, name
):
    taught, forward = [], Distil.forward

    def watched(self, net, batch, step):
        taught.append((batch.rows, self._taught(batch).float()))
        return forward(self, net, batch, step)

    monkeypatch.setattr(Distil, "forward", watched)
    run = shutil.copytree(vit_run.path, tmp_path / "run")
    tailmean.collapse(
        run,
        tmp_path / "out",
        method="distill",
        backbone=str(backbones.get(student, student)),
        steps=2,
    )
    architecture = Ensemble.load(tmp_path / "out").card.families[0].architecture
    assert (architecture.name, architecture.tuned_blocks) == (name, -1)
    (eoa,) = fold_results(RunFolder(run))[0].predictors("eoa")
    teaching = dict(zip(eoa.rows["training"], eoa.logits["training"], strict=True))
    assert len(taught) == 2
    for rows, logits in taught:
        np.testing.assert_allclose(logits, [teaching[row] for row in rows], atol=1e-4)


@pytest.mark.parametrize("kind", ["auto", "int8", "enm2", "vote"])
def test_the_onnx_file_answers_as_the_model_does(tuned, sites, tmp_path, no_page, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    of_a_trunk = kind in ("auto", "int8")
    settings = tuned | {"trunk_precision": kind} if of_a_trunk else QUICK | {"combiner": kind}
    run = tailmean.train(sites, tmp_path / "run", **settings)
    tailmean.export(run, tmp_path / "out" / "model.onnx")
    (file,) = (tmp_path / "out").glob("[!.]*")
    session, model = onnxruntime.InferenceSession(file), tailmean.load(run)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == model.classes
    size = int(metadata["image_size"])
    images = np.stack(
        [tailmean.read_image(p).resize((size, size)) for p in sites.glob("*/*/00.png")]
    )
    for batch in (images[:1], images):
        (theirs,) = session.run(["probabilities"], {"images": batch})
        np.testing.assert_allclose(theirs, model.predict_proba(batch), atol=1e-4)


@pytest.mark.parametrize(("run", "limit"), [("cnn_run", "TOLERANCE"), ("vit_run", "PROMISED")])
def test_an_export_that_fails_its_check_writes_nothing(request, tmp_path, monkeypatch, run, limit):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(f"tailmean._model.onnx_file.{limit}", -1)
    with pytest.raises(TailmeanError, match="Nothing was written"):
        tailmean.export(request.getfixturevalue(run), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_stored_model_that_rounds_is_exported_with_the_way_to_a_closer_file(
    tmp_path, monkeypatch, capsys
):
    pytest.importorskip("onnxruntime")
    stored = Path(__file__).parents[1] / "fixtures" / "format-1" / "int8"
    monkeypatch.setattr("tailmean._model.onnx_file.PROMISED", 0)
    assert tailmean.export(stored, tmp_path / "model.onnx")["max_difference"] < 0.1
    assert "Repeat its train command" in capsys.readouterr().err
    monkeypatch.setattr("tailmean._model.onnx_file._OF_ROUNDING", -1)
    with pytest.raises(TailmeanError, match=r"Nothing was written\. Repeat its train command"):
        tailmean.export(stored, tmp_path / "other.onnx")


def test_a_soup_never_takes_the_calibration_of_another_combiner(sites, tuned, tmp_path):
    run = tailmean.train(sites, tmp_path / "run", combiner="ena", **tuned)
    with pytest.raises(InputError, match="not in its run folder"):
        tailmean.collapse(shutil.copytree(run.path / "model", tmp_path / "lone"), tmp_path / "soup")


def test_with_changed_data_only_a_uniform_soup_can_be_made(sites, tuned, tmp_path, capsys):
    data = shutil.copytree(sites, tmp_path / "data")
    run = tailmean.train(data, tmp_path / "run", retrain=True, methods="soup", **tuned)
    assert run.summary["validation"]["soup"] is None
    assert tailmean.collapse(run, tmp_path / "soup")["after"]["validation"] is None
    shutil.copy(data / "east/down/00.png", data / "east/spot/00.png")
    with pytest.raises(InputError, match="not the data of"):
        tailmean.collapse(run, tmp_path / "student", method="distill")
    assert tailmean.collapse(run, tmp_path / "later")["after"]["members"] == 1
    assert "keeps the ensemble's calibration" in capsys.readouterr().err
