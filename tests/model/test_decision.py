import csv
import dataclasses

import numpy as np
import pytest
from PIL import Image

import tailmean
from tailmean._model.decision import CutOff, Rule, decisions
from tailmean._model.ensemble import Ensemble
from tailmean._model.outputs import Outputs
from tailmean._model.runner import Runner
from tailmean._task.one_class import ONE_CLASS

RULE = Rule(task=ONE_CLASS, least_confidence=0.7, most_novelty=0.5)


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def decided(rule, probability, novelty=0.1, misfit=""):
    logits = np.log([[1 - probability, probability]])
    outputs = Outputs(logits, np.array([0.75]), np.array([novelty]), None, None, None)
    (found,) = decisions(["benign", "malignant"], rule, outputs, [misfit])
    return found


@pytest.mark.parametrize(
    ("probability", "novelty", "misfit", "expected"),
    [
        (0.9, 0.1, "", ("malignant", False, False)),
        (0.4, 0.1, "", ("benign", False, True)),
        (0.9, 0.6, "", ("malignant", True, True)),
        (0.9, 0.1, "It is too bright.", ("malignant", True, True)),
    ],
)
def test_an_unsure_or_unfamiliar_image_goes_to_review(probability, novelty, misfit, expected):
    found = decided(RULE, probability, novelty, misfit)
    assert (found.label, found.unfamiliar, found.review) == expected


def test_an_answer_that_is_no_number_goes_to_review():
    assert decided(RULE, float("nan")).review


def test_confidence_and_agreement_are_those_of_the_label_that_a_cut_off_gives():
    found = decided(dataclasses.replace(RULE, cut_off=CutOff(1, 0.1)), 0.2)
    assert (found.label, found.agreement, found.review) == ("malignant", 0.25, True)
    assert found.confidence == pytest.approx(0.2)


def test_python_the_table_and_onnx_decide_alike(cnn_run, sites, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ensemble = Ensemble.load(cnn_run.path / "model")
    resize = ensemble.card.resize
    images = np.stack([resize(tailmean.read_image(p)) for p in sorted(sites.glob("south/*/*"))])
    np.savez(tmp_path / "images.npz", images=images)
    # Limits in the middle of these images, so that each reason for review occurs alone.
    own = tailmean.load(cnn_run).decide(images)
    limit, threshold = (np.median([d[key] for d in own]) for key in ("novelty", "confidence"))
    familiar = dataclasses.replace(ensemble.card.familiar, limit=limit)
    ensemble.with_card(familiar=familiar, threshold=threshold).save(tmp_path / "model")
    model = tailmean.load(tmp_path / "model")

    ours = model.decide(images)
    assert " ".join(ours[0]) == "label confidence probabilities novelty unfamiliar review"
    expected = [(d["label"], d["unfamiliar"], d["review"]) for d in ours]
    assert {flags[1:] for flags in expected} == {(False, False), (False, True), (True, True)}

    tailmean.predict(model, tmp_path / "images.npz", tmp_path / "out.csv")
    rows = read(tmp_path / "out.csv")
    assert [
        (r["label"], r["unfamiliar"] == "true", r["review"] == "true") for r in rows
    ] == expected

    session = onnxruntime.InferenceSession(
        tailmean.export(model, tmp_path / "a.onnx", novelty=True)["out"]
    )
    names = [output.name for output in session.get_outputs()]
    assert names == ["probabilities", "novelty", "unfamiliar", "label", "review"]
    _, _, unfamiliar, label, review = session.run(None, {"images": images})
    assert list(zip(np.array(model.classes)[label], unfamiliar, review, strict=True)) == expected


def test_a_picture_that_does_not_fit_goes_to_review_from_any_source(
    cnn_run, sites, tmp_path, monkeypatch, capsys
):
    model = tailmean.load(cnn_run)
    path = sites / "east/down/00.png"
    assert not model.decide(path)[0]["review"]
    prepare = Runner.prepare

    def as_misfit(runner, opener):
        picture = opener(runner.card.scale)
        picture.info["misfit"] = "It is too bright."
        return prepare(runner, lambda _: picture)

    monkeypatch.setattr(Runner, "prepare", as_misfit)
    with Image.open(path) as image:
        found = model.decide([path, image, np.array(tailmean.read_image(path))])
    assert [(each["unfamiliar"], each["review"]) for each in found] == [(True, True)] * 3
    assert "3 of the images do not fit the model. It is too bright." in capsys.readouterr().err
    assert model.unfamiliar(path).all()
    for share in (None, 0):
        tailmean.predict(model, path, tmp_path / "out.csv", review=share)
        (row,) = read(tmp_path / "out.csv")
        assert (row["unfamiliar"], row["review"]) == ("true", "true")


@pytest.mark.parametrize("share", [None, 0.5])
def test_the_columns_do_not_depend_on_the_share_to_review(cnn_run, sites, tmp_path, share):
    tailmean.predict(cnn_run, sites / "east/down", tmp_path / "out.csv", review=share)
    header = list(read(tmp_path / "out.csv")[0])
    assert header[4:] == ["error", "novelty", "unfamiliar", "review", "answer", "picture_digest"]
