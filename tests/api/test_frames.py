import csv
import io
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from toy import CLASSES, QUICK, model_weights, picture

import tailmean
from tailmean import InputError

pytestmark = pytest.mark.usefixtures("no_page")


def columns_of(sites, pattern="*/*/*"):
    paths = sorted(sites.glob(pattern))
    return {
        "path": [str(path) for path in paths],
        "label": [path.parent.name for path in paths],
        "domain": [path.parts[-3] for path in paths],
    }


def in_memory(columns, convert=lambda path: Image.open(path).convert("RGB")):
    rest = {title: cells for title, cells in columns.items() if title != "path"}
    return {"image": [convert(path) for path in columns["path"]], **rest}


def as_dataset(columns):
    dataset = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    return dataset.class_encode_column("label")


FORMS = {
    "pandas of paths": pd.DataFrame,
    "Polars of paths": pl.DataFrame,
    "pandas of PIL images": lambda columns: pd.DataFrame(in_memory(columns)),
    "pandas of arrays": lambda c: pd.DataFrame(in_memory(c, lambda p: np.asarray(Image.open(p)))),
    "Polars of bytes": lambda c: pl.DataFrame(in_memory(c, lambda p: Path(p).read_bytes())),
    "Dataset of paths": lambda columns: as_dataset(in_memory(columns, str)),
    "Dataset of images": lambda columns: as_dataset(in_memory(columns)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_frame_gives_what_its_folder_gives(form, cnn_run, sites, tmp_path):
    found, expected = tailmean.check(FORMS[form](columns_of(sites))), tailmean.check(sites)
    assert (found["domains"], found["groups"]) == (expected["domains"], expected["groups"])

    south = FORMS[form](columns_of(sites, "south/*/*"))
    scores, expected = (tailmean.evaluate(cnn_run, data) for data in (south, sites / "south"))
    assert scores["classes"] == expected["classes"]
    model = tailmean.load(cnn_run)
    assert model.decide(south) == model.decide(sites / "south")
    tailmean.predict(model, south, tmp_path / "a.csv")
    written = pd.read_csv(tmp_path / "a.csv")
    assert list(written.label) == model.predict(south)
    assert list(written.given_label) == columns_of(sites, "south/*/*")["label"]


def test_a_dataset_trains_resumes_and_explains_as_its_folder_does(sites, tmp_path):
    data = FORMS["Dataset of images"](columns_of(sites))
    run = tailmean.train(data, tmp_path / "a", holdout="south", **QUICK)
    assert run.results == tailmean.train(sites, tmp_path / "b", holdout="south", **QUICK).results
    assert tailmean.train(data, run, holdout="south", **QUICK).summary == run.summary
    assert not list(run.path.rglob("*.png"))
    image = sites / "east/down/00.png"
    assert tailmean.explain(run, image)["nearest"] == []
    assert tailmean.explain(run, image, data=data)["nearest"][0]["path"] == "memory#12"
    assert tailmean.benchmark(data, tmp_path / "c", holdout="south", **QUICK).complete


def test_helpers_borrow_the_images_in_memory(sites, mixed, tmp_path, monkeypatch, capsys):
    from tailmean._executors import execute, schedule

    data = pd.DataFrame(in_memory(columns_of(sites, "[en]*/*/*")))
    settings = mixed | {"families": "cnn", "text": {}, "earn_weights": True, "held_out": 0}
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "one"))
    alone = tailmean.train(data, tmp_path / "a", **settings)

    def leave_all_to_the_helper(self):
        with self._changed:
            self._changed.wait_for(lambda: self.over or self._closed or self._kept_here)
        assert not self._kept_here

    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "two"))
    monkeypatch.setattr(execute, "usable_cores", lambda: 2)
    monkeypatch.setattr(execute, "_WORTH_A_WORKER_SECONDS", 0)
    monkeypatch.setattr(schedule.Schedule, "take_here", leave_all_to_the_helper)
    assert model_weights(tailmean.train(data, tmp_path / "b", **settings)) == model_weights(alone)


def test_the_whole_way_at_a_new_site_stays_in_memory(cnn_run, tmp_path):
    labels = np.arange(90) % 3
    site = pd.DataFrame({"image": [picture(c, 2, 500 + i) for i, c in enumerate(labels)]})
    tailmean.predict(cnn_run, site, tmp_path / "a.csv", to_label=10, audit=30)
    asked = pd.read_csv(tmp_path / "a.csv")
    truth = pd.Series(np.array(CLASSES)[labels])
    answered = asked.assign(image=site.image, answer=truth.where(asked.to_label | asked.audit))
    result = tailmean.adapt(cnn_run, answered, tmp_path / "new")
    assert (result["images"], result["scored_on"], result["after"]["images"]) == (10, "audit", 30)
    live = tailmean.calibrate(tmp_path / "new", answered, tmp_path / "live", accuracy=0.7)
    assert live["audit"]["accuracy"] == result["after"]["accuracy"]
    assert tailmean.adapt(cnn_run, unlabelled=site, out=tmp_path / "other")["images"] == 90
    answered.drop(columns="image").to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match="in a program's memory"):
        tailmean.evaluate(cnn_run, tmp_path / "b.csv")


def test_images_in_memory_are_shown_for_labelling(cnn_run, tmp_path):
    from tailmean._api.label import start_labelling
    from tailmean._dataset.listing.entries import Reading
    from tailmean._dataset.listing.frames import as_data
    from tailmean._model.model import runner_of

    site = as_data(pd.DataFrame({"image": [picture(1, 2, 0)]}), "images", Reading())
    for _ in range(2):
        runner = runner_of(tailmean.load(cnn_run))
        labelling = start_labelling(runner, site, tmp_path / "a.csv", Reading(), 0, 1)
        np.testing.assert_array_equal(
            labelling.picture(labelling.state()["open"]), picture(1, 2, 0)
        )
    other = as_data(pd.DataFrame({"image": [picture(1, 2, 1)]}), "images", Reading())
    with pytest.raises(InputError, match="labels of other images"):
        start_labelling(runner, other, tmp_path / "a.csv", Reading(), 0, 1)


def test_masks_beside_paths_are_not_the_images(cnn_run, sites):
    frame = pd.DataFrame(columns_of(sites, "south/*/*"))
    masked = frame.assign(mask=[np.zeros((32, 32), np.uint8)] * len(frame))
    assert tailmean.load(cnn_run).decide(masked) == tailmean.load(cnn_run).decide(frame)


def test_a_frame_passes_the_checks_of_a_file(sites, tmp_path, monkeypatch):
    monkeypatch.chdir(sites)
    frame = pd.DataFrame(columns_of(sites)).rename(columns={"label": "Diagnosis"})
    frame["path"] = [Path(path).relative_to(sites) for path in frame.path]
    frame["patient_id"] = np.where(frame.index == 5, np.nan, frame.index // 2)
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="'DataFrame' has no column for the label"):
        tailmean.check(frame)
    columns = {"label": "Diagnosis"}
    found = tailmean.check(frame, columns=columns)
    expected = tailmean.check(tmp_path / "a.csv", columns=columns, root=sites)
    assert found["groups"] == expected["groups"] < 60
    frame.loc[3, "Diagnosis"] = None
    with pytest.raises(InputError, match="row 4 has no label"):
        tailmean.check(frame, columns=columns)


def test_a_faulty_picture_is_named_and_costs_one_row(cnn_run, tmp_path):
    content = io.BytesIO()
    Image.fromarray(picture(0, 0, 1)).save(content, "PNG")
    images = [
        picture(0, 0, 0),
        picture(0, 0, 0) / 255,
        content.getvalue()[:200],
        content.getvalue(),
    ]
    assert (
        tailmean.predict(cnn_run, pd.DataFrame({"image": images}), tmp_path / "a.csv")["unreadable"]
        == 2
    )
    with (tmp_path / "a.csv").open() as file:
        errors = [row["error"] for row in csv.DictReader(file)]
    assert "memory#1" in errors[1]
    assert "must be uint8" in errors[1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: [1, 2], "a path, a DataFrame or a Dataset, not list"),
        (lambda: pl.LazyFrame({"path": ["a.png"]}), "collect"),
        (lambda: pd.DataFrame([["a", "b"]], columns=["path", "path"]), "two columns of one name"),
        (lambda: pd.DataFrame({"a": [b"\0"], "b": [b"\1"]}), "pictures in several columns"),
        (lambda: pd.DataFrame({"path": [], "label": []}), "lists no images"),
        (lambda: {"train": datasets.Dataset.from_dict({"a": [1]})}, "one of its splits: 'train'"),
    ],
)
def test_what_is_no_table_of_images_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        tailmean.check(data())


def test_results_come_back_as_data(cnn_run, sites):
    model = tailmean.load(cnn_run)
    for library in (pd, pl):
        assert list(library.DataFrame(model.decide(sites / "south"))["label"]) == model.predict(
            sites / "south"
        )
        assert list(library.DataFrame(cnn_run.results)["method"]) == [
            "online",
            "sma",
            "ensemble",
            "eoa",
        ]
    for row in cnn_run.results:
        found = cnn_run.logits(row["method"])
        right = np.array(cnn_run.classes)[found["logits"].argmax(1)] == found["label"]
        assert (right.mean(), len(right)) == (pytest.approx(row["accuracy"]), 36 * row["n"])
    assert all(
        p.startswith(f"south/{c}/") for p, c in zip(found["path"], found["label"], strict=True)
    )
    assert set(cnn_run.logits(part="validation")["domain"]) == {"east", "north"}
    with pytest.raises(InputError, match="Did you mean 'eoa'"):
        cnn_run.logits("eao")

    features = model.embed(sites / "south")
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), np.ones(36), atol=1e-5)
    nearest = (features @ features.T - 2 * np.eye(36)).argmax(1)
    assert (nearest // 12 == np.arange(36) // 12).mean() > 0.9
    assert f"<td>{100 * row['accuracy']:.1f}</td>" in cnn_run._repr_html_()
