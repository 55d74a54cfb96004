import pickle
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks
from toy import QUICK, picture

import tailmean
from tailmean import Classifier, InputError

pytestmark = pytest.mark.usefixtures("no_page")
TINY = QUICK | {"members": 1, "steps": 30, "checkpoints": 1}
SITES, LABELS = np.repeat([0, 1], 36), np.arange(72) % 3
IMAGES = np.stack([picture(c, s, i) for i, (c, s) in enumerate(zip(LABELS, SITES, strict=True))])
NUMBERS = np.array([10, 2, -1])[LABELS]
"""As text, they sort another way."""


@pytest.fixture(scope="module")
def fitted():
    return Classifier(**TINY | {"steps": 80}).fit(IMAGES, NUMBERS, domains=SITES)


@pytest.mark.parametrize("kind", ["small-cnn", "mixed"])
def test_a_fit_on_pictures_gives_the_model_that_train_gives(kind, sites, mixed, tmp_path):
    settings = QUICK if kind == "small-cnn" else mixed | {"held_out": 0, "earn_weights": True}
    paths = sorted(sites.glob("*/*/*"))
    images = [Image.open(path).convert("RGB") for path in paths]
    labels, domains = ([path.parts[level] for path in paths] for level in (-2, -3))
    classifier = Classifier(**settings).fit(images, labels, domains=domains)
    model = tailmean.load(tailmean.train(sites, tmp_path / "run", **settings))
    np.testing.assert_array_equal(classifier.predict_proba(images), model.predict_proba(paths))


def test_labels_come_back_in_their_own_type_and_order(fitted):
    assert fitted.classes_.tolist() == [-1, 2, 10]
    assert fitted.predict(IMAGES).dtype == NUMBERS.dtype
    assert fitted.score(IMAGES, NUMBERS) > 0.9
    as_text = fitted.model_.predict(IMAGES)
    assert [str(label) for label in fitted.predict(IMAGES)] == as_text


@pytest.mark.parametrize("names", [(False, True), (0.0, 1.0), ("no_label", "None")])
def test_any_labels_of_scikit_learn_are_classes(names):
    labels = pd.Series([names[int(label == 0)] for label in LABELS])
    classifier = Classifier(**TINY | {"steps": 1}).fit(IMAGES, labels)
    assert classifier.classes_.tolist() == sorted(names)
    assert (classifier.predict_proba(IMAGES) > 0).all()


def test_images_come_in_any_container(fitted, tmp_path):
    few, paths = IMAGES[:4], [tmp_path / f"{i}.png" for i in range(4)]
    for image, path in zip(few, paths, strict=True):
        Image.fromarray(image).save(path)
    texts = [str(path) for path in paths]
    forms = [
        list(few),
        [Image.open(path) for path in paths],
        [few[0], *paths[1:]],
        np.array(texts),
        np.array(paths)[:, None],
        pd.Series(paths, index=[7, 5, 3, 1]),
        pd.DataFrame({"any": list(few)}),
        pl.Series(texts),
    ]
    for images in forms:
        np.testing.assert_array_equal(fitted.predict_proba(images), fitted.predict_proba(few))


def test_it_pickles_saves_and_leaves_no_run_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    classifier = Classifier(**TINY | {"steps": 2}).fit(IMAGES, LABELS)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() or "tailmean" in path.name]
    expected = classifier.predict_proba(IMAGES)
    again = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(again.predict_proba(IMAGES), expected)
    saved = tailmean.load(again.save("model"))
    np.testing.assert_array_equal(saved.predict_proba(IMAGES), expected)
    with pytest.raises(InputError, match="already holds files"):
        classifier.save("model")


def test_groups_stay_on_one_side_and_no_path_is_set_apart(tmp_path):
    paths = [tmp_path / ("test" if i % 2 else "train") / f"{i}.png" for i in range(72)]
    for image, path in zip(IMAGES, paths, strict=True):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(path)
    groups = np.arange(72) // 4
    Classifier(**TINY | {"steps": 1}, out=tmp_path / "run").fit(paths, LABELS, groups=groups)
    run = tailmean.Run(tmp_path / "run", {})
    numbers = [
        [int(path.rpartition("/")[2][:-4]) for path in run.logits(part=part)["path"]]
        for part in ("training", "validation")
    ]
    assert sum(map(len, numbers)) == 72
    assert set(groups[numbers[0]]).isdisjoint(groups[numbers[1]])


def test_scikit_learns_tools_take_it(fitted):
    by_site = {"groups": SITES, "cv": LeaveOneGroupOut()}
    scores = cross_val_score(
        Classifier(**TINY),
        IMAGES,
        NUMBERS,
        params={"domains": SITES},
        **by_site,
        error_score="raise",
    )
    alone = Classifier(**TINY).fit(IMAGES[36:], NUMBERS[36:], domains=SITES[36:])
    assert scores[0] == alone.score(IMAGES[:36], NUMBERS[:36])

    grid = {"lr": [1e-9, 3e-3]}
    search = GridSearchCV(Classifier(**TINY), grid, cv=2, scoring="neg_log_loss", refit=False)
    assert search.fit(list(IMAGES), NUMBERS).best_params_ == {"lr": 3e-3}

    display = ConfusionMatrixDisplay.from_estimator(fitted, IMAGES, NUMBERS)
    assert np.trace(display.confusion_matrix) == round(72 * fitted.score(IMAGES, NUMBERS))
    assert "steps=80" in repr(fitted)
    assert "Classifier" in sklearn.utils.estimator_html_repr(fitted)


def test_domains_are_routed_through_a_pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = Classifier(**TINY | {"steps": 1, "held_out": 2}).set_fit_request(domains=True)
        pipeline = clone(make_pipeline(FunctionTransformer(), classifier))
        pipeline.fit(IMAGES, LABELS, domains=SITES)
    assert pipeline[-1].summary_["expected"] is not None
    assert len(pipeline.predict(IMAGES)) == 72


def test_settings_are_parameters():
    classifier = Classifier("default", members=2).set_params(lr=0.1, cnn__lr=0.2, device="cpu")
    classifier.steps = 5
    given = {"members": 2, "lr": 0.1, "cnn__lr": 0.2, "steps": 5}
    named = {"preset": "default", "device": "cpu", "out": None, "config": None}
    assert clone(classifier).get_params() == named | given
    with pytest.raises(ValueError, match="Did you mean 'members'"):
        clone(classifier).set_params(member=3).fit(IMAGES, LABELS)
    with pytest.raises(NotFittedError):
        classifier.predict(IMAGES)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, LABELS[1:], "72 images and 71 labels"),
        (IMAGES.reshape(72, -1), LABELS, "no stack of images"),
        (IMAGES / 255, LABELS, "must be uint8"),
        (IMAGES, LABELS + 0.5, "Unknown label type"),
        (IMAGES, [None, *["a"] * 71], "Image 0 has no label"),
        (IMAGES, np.array(["a", "A", "b"])[LABELS], "differ only in case"),
        (IMAGES, LABELS * 0, "class"),
        (IMAGES, np.c_[LABELS, LABELS], "Image 2 has 2 for the label '0'"),
        (IMAGES, pd.DataFrame({"a": 1, "b": [0, None] * 36}), "Image 1 has a blank .* 'b'"),
        (IMAGES, [["a"], ["a", "b"]] * 36, "MultiLabelBinarizer"),
        (IMAGES, np.eye(3)[LABELS[1:]], "72 images and 71 labels"),
        ("sites/", LABELS, "use tailmean.train"),
    ],
)
def test_bad_input_is_refused_with_its_cause(images, labels, message):
    with pytest.raises(ValueError, match=message):
        Classifier(**TINY).fit(images, labels)


class OnTables(Classifier):
    """scikit-learn's checks feed rows of numbers. Each becomes a noisy picture of bars."""

    def fit(self, X, y):
        return super().fit(self.drawn(X), y)

    def predict_proba(self, X):
        return super().predict_proba(self.drawn(X))

    @staticmethod
    def drawn(X):
        pictures = []
        for row in np.asarray(X, float):
            noise = np.random.default_rng(list(row.tobytes())).normal(0, 10, (16, 16))
            pictures.append((128 + 30 * row[np.arange(16) * len(row) // 16] + noise) % 256)
        return np.array(pictures, np.uint8)


WITHOUT_DATA = [
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_get_params_invariance",
    "check_set_params",
    "check_mixin_order",
    "check_estimators_unfitted",
]
WITH_DATA = [
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_dont_overwrite_parameters",
    "check_dict_unchanged",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_estimators_pickle",
    "check_pipeline_consistency",
    "check_readonly_memmap_input",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_classifiers_classes",
    "check_classifiers_one_label",
    "check_classifiers_regression_target",
    "check_supervised_y_2d",
    pytest.param("check_supervised_y_no_nan", marks=pytest.mark.filterwarnings("ignore")),
    "check_requires_y_none",
]


@pytest.mark.parametrize("check", WITHOUT_DATA + WITH_DATA)
def test_a_check_of_scikit_learn(check):
    kind = Classifier if check in WITHOUT_DATA else OnTables
    settings = TINY | {"image_size": 16, "steps": 40 if check == "check_classifiers_classes" else 2}
    getattr(estimator_checks, check)("Classifier", kind(**settings))
