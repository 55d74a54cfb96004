"""Several labels on their way in: the command line, data frames, a stored run and scikit-learn."""

import json
import pickle

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from PIL import Image
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks
from toy import QUICK

import tailmean
from tailmean import Classifier, InputError
from tailmean._api.labels import suspect_labels
from tailmean._api.run_data import data_of
from tailmean._dataset.reader import read_dataset
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")
TINY = QUICK | {"members": 1, "steps": 2, "checkpoints": 1, "image_size": 16}
NAMES = ["red", "green", "blue"]
TRUTHS = np.arange(64)[:, None] >> np.arange(3) & 1
LISTS = [[name for name, has in zip(NAMES, row, strict=True) if has] for row in TRUTHS]
_NOISE = np.random.default_rng(0).integers(0, 100, (64, 16, 16, 3))
_LEFT = np.arange(16)[:, None] < 8
IMAGES = (_NOISE + 120 * _LEFT * TRUTHS[:, None, None]).astype(np.uint8)
"""Each label lights its own colour, in the left half."""


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    paths = [str(folder / f"{i:02}.png") for i in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    table = pd.DataFrame(TRUTHS, columns=NAMES)
    return table.assign(path=paths, domain=np.repeat(["north", "south"], 32))


@pytest.mark.parametrize(
    ("words", "data", "labels", "wrong_labels"),
    [
        ("t.csv --labels", "t.csv", None, True),
        ("--labels t.csv", "t.csv", None, True),
        ("--labels t.csv --backbone x", "t.csv", None, True),
        ("--labels --image-size 8 t.csv", "t.csv", None, True),
        ("--labels -- t.csv", "t.csv", None, True),
        ("t.csv --labels a,b", "t.csv", "a,b", False),
        ("--labels a t.csv", "t.csv", "a", False),
        ("--labels=a,b t.csv", "t.csv", "a,b", False),
        ("t.csv --labels a,b --labels", "t.csv", "a,b", True),
        ("t.csv --labels a,b --wrong-labels", "t.csv", "a,b", True),
    ],
)
def test_labels_without_names_asks_for_wrong_ones(
    cli, monkeypatch, words, data, labels, wrong_labels
):
    def check(data, **options):
        return {"usable": True, "got": [str(data), options["labels"], options["wrong_labels"]]}

    monkeypatch.setattr(tailmean, "check", check)
    assert json.loads(cli("check", "--json", *words.split()).out)["got"] == [
        data,
        labels,
        wrong_labels,
    ]


def test_check_prints_each_labels_counts(cli, frame, tmp_path):
    frame.assign(blue=frame.blue.where(frame.domain == "north")).to_csv(tmp_path / "t.csv")
    words = "check", tmp_path / "t.csv", "--labels", "red,blue"
    stopped = cli(*words)
    assert (stopped.status, "--labels red,blue --blank unknown" in stopped.err) == (2, True)
    lines = [" ".join(line.split()) for line in cli(*words, "--blank", "unknown").out.splitlines()]
    assert "64 images, 2 labels: present / absent / unknown" in lines
    assert "blue 16 / 16 / 0 0 / 0 / 32" in lines


def as_dataset(columns):
    numbers = [[NAMES.index(name) for name in own] for own in columns["labels"]]
    dataset = datasets.Dataset.from_dict(columns | {"labels": numbers})
    return dataset.cast_column("labels", datasets.Sequence(datasets.ClassLabel(names=NAMES)))


@pytest.mark.parametrize(
    ("table", "cell"),
    [
        (pd.DataFrame, list),
        (pd.DataFrame, tuple),
        (pd.DataFrame, set),
        (pd.DataFrame, np.array),
        (pl.DataFrame, list),
        (as_dataset, list),
    ],
)
def test_lists_in_a_frame_need_no_flag(frame, table, cell):
    result = tailmean.check(table({"path": list(frame.path), "labels": list(map(cell, LISTS))}))
    (domain,) = result["domains"].values()
    assert (domain["per_class"], domain["without_label"]) == (dict.fromkeys(NAMES, 32), 8)


def test_a_model_of_one_class_refuses_several_labels(frame, cnn_run):
    with pytest.raises(InputError, match="several labels, and the model gives it one class"):
        tailmean.evaluate(cnn_run, pd.DataFrame({"path": frame.path, "labels": LISTS}))


def test_wrong_labels_are_found_for_each_label(tmp_path):
    labels = TRUTHS.copy()
    labels[1, 0], labels[4, 1], labels[7, 2] = 0, 1, -1
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=labels, classes=NAMES)
    found = suspect_labels(read_dataset(tmp_path / "a.npz").manifest, [IMAGES.mean((1, 2))])
    assert {(each["path"], each["label"], each["suggested"]) for each in found} == {
        ("a.npz#1", "red", "present"),
        ("a.npz#4", "green", "absent"),
    }


def test_a_run_resumes_and_finds_its_data_with_the_reading_that_it_stored(frame, tmp_path):
    table, out = tmp_path / "t.csv", tmp_path / "run"
    frame.to_csv(table, index=False)
    first = tailmean.train(table, out, labels=NAMES, **TINY)
    assert tailmean.train(table, out, labels=",".join(NAMES), **TINY).summary == first.summary
    assert np.array_equal(data_of(RunFolder(out), None).labels, TRUTHS)
    frame.assign(red=[1, *frame.red[1:]]).to_csv(table, index=False)
    with pytest.raises(InputError, match=r"1 images are new or changed, such as .*00\.png"):
        tailmean.train(table, out, labels=NAMES, **TINY)


def test_a_search_reads_several_labels(frame, tmp_path):
    settings = {key: value for key, value in TINY.items() if key != "methods"}
    options = {"ranges": {"lr": [1e-3, 1e-2]}, "draws": 1, "trials": 1, **settings}
    result = tailmean.search(frame, tmp_path / "search", labels=NAMES, **options)
    assert result["complete"]
    assert {row["target"] for row in result["results"]} >= {"north", "south"}


def test_a_classifier_learns_a_matrix_with_unknown_labels():
    labels = pd.DataFrame(TRUTHS, columns=["image", "group", "blue"]).assign(never=0)
    labels.loc[:7, "blue"] = -1
    classifier = Classifier(**TINY | {"steps": 60}).fit(IMAGES, labels, groups=np.arange(64) // 2)
    classifier = pickle.loads(pickle.dumps(classifier))
    assert classifier.classes_.tolist() == ["image", "group", "blue", "never"]
    answers, probabilities = classifier.predict(IMAGES), classifier.predict_proba(IMAGES)
    assert (answers[:, :3] == TRUTHS).mean() > 0.95
    assert ((probabilities[:, :3] > 0.5) == TRUTHS).mean() > 0.95
    assert not answers[:, 3].any()
    assert not probabilities[:, 3].any()
    truths = answers.copy()
    truths[:16, 0], truths[16:32, 1] = -1, 1 - answers[16:32, 1]
    assert classifier.score(IMAGES, truths) == 0.75
    assert classifier.score(IMAGES, truths, sample_weight=np.arange(64) < 32) == 0.5


def test_a_sparse_matrix_gives_the_same_model_and_scorers_take_it():
    dense = Classifier(**TINY).fit(IMAGES, TRUTHS.astype(bool))
    sparse = Classifier(**TINY).fit(IMAGES, scipy.sparse.csr_matrix(TRUTHS))
    assert np.array_equal(dense.predict_proba(IMAGES), sparse.predict_proba(IMAGES))
    assert (dense.classes_.tolist(), dense.predict(IMAGES).dtype) == ([0, 1, 2], bool)
    scores = cross_val_score(dense, IMAGES, TRUTHS, scoring="roc_auc", cv=2, error_score="raise")
    assert np.isfinite(scores).all()


class OnTables(Classifier):
    """scikit-learn's checks feed rows of numbers. Each becomes a picture of noise."""

    def fit(self, X, y):
        return super().fit(self.drawn(X), y)

    def predict(self, X):
        return super().predict(self.drawn(X))

    def predict_proba(self, X):
        return super().predict_proba(self.drawn(X))

    @staticmethod
    def drawn(X):
        generators = (np.random.default_rng(list(row.tobytes())) for row in X)
        return np.array([each.integers(0, 256, (16, 16)) for each in generators], np.uint8)


@pytest.mark.parametrize(
    "check", ["representation_invariance", "output_format_predict", "output_format_predict_proba"]
)
def test_a_check_of_scikit_learn(check):
    getattr(estimator_checks, f"check_classifiers_multilabel_{check}")(
        "Classifier", OnTables(**TINY)
    )
