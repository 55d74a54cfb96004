import csv
import html
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from sklearn import metrics
from toy import CLASSES, QUICK, model_weights, picture

import tailmean
from tailmean import InputError
from tailmean._model.explaining import GRID, hidden, log_odds
from tailmean._model.model import runner_of

pytestmark = pytest.mark.usefixtures("no_page")


def write_table(path, sites, split, label=lambda p: p.parent.name):
    with path.open("w", newline="") as file:
        rows = [
            (p, label(p), p.parts[-3], f"{p.parts[-3]} {p.stem}", split(p))
            for p in sites.glob("*/*/*")
        ]
        csv.writer(file).writerows([("path", "label", "domain", "group", "Split"), *rows])
    return path


def by_number(path):
    return "TESTING" if path.stem < "03" else "valid" if path.stem < "05" else "Train"


def test_the_users_test_rows_steer_nothing_and_are_scored(sites, tmp_path):
    table = write_table(tmp_path / "a.csv", sites, by_number)
    run = tailmean.train(table, tmp_path / "a", **QUICK)
    (tmp_path / "test.csv").write_text(
        "".join(x for x in table.read_text().splitlines(True) if "TESTING" in x or "Split" in x)
    )
    scores = tailmean.evaluate(run, tmp_path / "test.csv")
    assert (scores["images"], scores["seen_in_training"]) == (27, 0)
    assert run.summary["test"]["accuracy"] == scores["accuracy"]
    assert tailmean.evaluate(run, table)["seen_in_training"] == 108 - 27

    # Test rows with wrong labels give the same model, and a true, low score.
    def wrong(path):
        return CLASSES[CLASSES.index(path.parent.name) - (by_number(path) == "TESTING")]

    other = tailmean.train(
        write_table(tmp_path / "b.csv", sites, by_number, wrong), tmp_path / "b", **QUICK
    )
    probabilities = (tailmean.load(each).predict_proba(sites) for each in (run, other))
    np.testing.assert_array_equal(*probabilities)
    assert other.summary["test"]["accuracy"] <= 1 - scores["accuracy"]


def test_split_folders_are_honoured_as_a_column_is(sites, tmp_path):
    for path in sites.glob("*/*/*"):
        copy = tmp_path / "data" / by_number(path) / path.relative_to(sites)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    table = write_table(tmp_path / "a.csv", sites, by_number)
    folders, column = (
        tailmean.train(d, tmp_path / f"run-{d.stem}", **QUICK) for d in (tmp_path / "data", table)
    )
    assert folders.summary["test"]["accuracy"] == column.summary["test"]["accuracy"]
    first, second = (
        load_file(run.path / "model" / model_weights(run)) for run in (folders, column)
    )
    # Only the table has groups.
    first, second = (
        {k: v for k, v in each.items() if "group" not in k} for each in (first, second)
    )
    np.testing.assert_equal(first, second)


def test_a_patient_on_both_sides_is_a_warning(sites, tmp_path):
    table = write_table(
        tmp_path / "a.csv", sites, lambda p: "test" if p.match("east/down/00.png") else "train"
    )
    (found,) = [p for p in tailmean.check(table)["problems"] if p["kind"] == "leak"]
    assert (found["severity"], "'east 00'" in found["message"]) == ("warning", True)


def test_training_images_are_recognised_after_renaming(cnn_run, sites, tmp_path, capsys):
    model = shutil.copytree(cnn_run.path / "model", tmp_path / "model")
    data = shutil.copytree(sites / "south", tmp_path / "data")
    for number in range(4):
        shutil.copy(sites / f"east/spot/0{number}.png", data / f"spot/renamed {number}.png")
    result = tailmean.evaluate(model, data)
    assert (result["images"], result["seen_in_training"], result["leaked"]) == (36, 4, 0)
    assert result["accuracy"] == cnn_run.summary["model"]["unseen"]["south"]
    assert result["without_seen"]["accuracy"] == result["accuracy"]
    assert "Left out 4 images that the model learned from" in capsys.readouterr().err


def test_no_figure_counts_a_learned_image_its_group_or_its_copy(cnn_run, sites, cli, tmp_path):
    learned, relative = sites / "east/spot/00.png", sites / "south/spot/00.png"
    Image.open(sites / "east/down/01.png").save(copy := tmp_path / "copy.bmp")
    clean = [(p, p.parent.name, p.stem + p.parent.name) for p in sites.glob("south/*/*")]
    clean = [row for row in clean if row[0] != relative]
    leaking = [
        (learned, "a class that the model lacks", "anna"),
        (relative, "down", "anna"),
        (sites / "east/down/01.png", "down", "ben"),
        (copy, "down", "carl"),
    ]
    results = []
    for folder, rows in (("clean", clean), ("leaking", clean + leaking)):
        (table := tmp_path / folder / "list.csv").parent.mkdir()
        with table.open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label", "group"), *rows])
        results.append(tailmean.evaluate(cnn_run, table))
    expected, found = results
    assert (found["seen_in_training"], found["leaked"]) == (1, 2)
    for key in ("images", "accuracy", "per_domain", "per_group", "groups", "confusion"):
        assert found[key] == expected[key]
    printed = cli("evaluate", cnn_run.path, table, "--out", tmp_path / "a.html").out
    for text in (printed, (tmp_path / "a.html").read_text("utf-8")):
        assert "on 35 images" in text
        assert "Left out 1 image that the model learned from, and 2 that share" in text


def test_with_only_learned_images_evaluate_stops(cnn_run, sites, tmp_path):
    with pytest.raises(InputError, match=r"Nothing is left to score.* 36 images that the model"):
        tailmean.evaluate(cnn_run, sites / "east", tmp_path / "a.html")
    assert not list(tmp_path.iterdir())


def test_a_lone_soup_calls_no_learned_image_unseen(vit_run, sites, tmp_path):
    lone = shutil.copytree(vit_run.path / "model", tmp_path / "lone")
    result = tailmean.collapse(lone, tmp_path / "soup", data=sites)
    assert list(result["before"]["unseen"]) == list(result["after"]["unseen"]) == ["south"]


def test_a_page_without_images_names_no_patient(cnn_run, sites, tmp_path):
    rows = [("path", "label", "group")]
    for path in sites.glob("south/*/*"):
        patient = f"MRN{path.stem}"
        (folder := tmp_path / "MRN-export" / patient).mkdir(parents=True, exist_ok=True)
        rows.append((shutil.copy(path, folder / f"{path.parent.name}.png"), "down", patient))
    with (table := tmp_path / "MRN-export/MRN-list.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    for images in (True, False):
        tailmean.evaluate(cnn_run, table, tmp_path / "a.html", images=images)
        page = re.sub(r'"data:[^"]*"', "", (tmp_path / "a.html").read_text("utf-8"))
        assert ("MRN" in page, "By group" in page, "taken for" in page) == (images, True, True)


def test_evaluate_gives_no_advice_that_is_for_training(cnn_run, sites, tmp_path, capsys):
    (tmp_path / "down").mkdir()
    shutil.copy(sites / "south/down/00.png", tmp_path / "down")
    assert tailmean.evaluate(cnn_run, tmp_path)["classes"]["down"]["specificity"] is None
    assert "Warning" not in capsys.readouterr().err


def test_the_rates_are_scikit_learns(vit_run, sites, tmp_path):
    table = write_table(tmp_path / "a.csv", sites, lambda _: "train")
    result, paths = tailmean.evaluate(vit_run, table), sorted(sites.glob("south/*/*"))
    p, truth = (
        tailmean.load(vit_run).predict_proba(paths),
        np.array([CLASSES.index(x.parent.name) for x in paths]),
    )
    assert result["confusion"] == metrics.confusion_matrix(truth, p.argmax(1)).tolist()
    assert result["auroc"] == pytest.approx(
        metrics.roc_auc_score(truth, p, multi_class="ovr"), abs=1e-3
    )
    for i, rates in enumerate(result["classes"].values()):
        mine, said = truth == i, p.argmax(1) == i
        assert rates["sensitivity"] == metrics.recall_score(mine, said)
        assert rates["specificity"] == metrics.recall_score(~mine, ~said)
        assert rates["precision"] == (metrics.precision_score(mine, said) if said.any() else None)
    right = p.argmax(1) == truth
    assert (len(result["per_group"]), result["per_group"]["south 00"]) == (12, right[::12].mean())


@pytest.fixture(scope="module")
def two_classes(sites, tuned, tmp_path_factory):
    out = tmp_path_factory.mktemp("two") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailmean._api.runs.write_page", lambda *_: None)
        return tailmean.train(sites, out, holdout="south", drop_classes="spot", **tuned)


@pytest.mark.parametrize("other", ["val", "train"])
def test_a_threshold_is_never_chosen_on_test_or_learned_rows(two_classes, sites, tmp_path, other):
    wanted = {"sensitivity": 0.9, "positive": "down"}
    table = write_table(tmp_path / "a.csv", sites, lambda p: other if p.stem < "05" else "test")
    point = tailmean.evaluate(two_classes, table, **wanted)["operating_point"]
    for path in sites.glob("south/*/0[0-4].png"):
        (folder := tmp_path / "alone" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    alone = tailmean.evaluate(two_classes, tmp_path / "alone", **wanted)["operating_point"]
    assert (point["images"], point["threshold"]) == (10, pytest.approx(alone["threshold"]))

    table = write_table(
        tmp_path / "b.csv", sites, lambda p: "test" if "south" in p.parts else "train"
    )
    with pytest.raises(InputError, match="24 are marked as test"):
        tailmean.evaluate(two_classes, table, **wanted)


def test_the_validation_rows_of_the_training_table_choose_the_threshold(sites, tuned, tmp_path):
    def side(path):
        return "train" if path.stem < "06" else "val" if path.stem < "09" else "test"

    wanted = {"sensitivity": 0.9, "positive": "down"}
    table = write_table(tmp_path / "a.csv", sites, side)
    run = tailmean.train(table, tmp_path / "run", drop_classes="spot", **tuned | {"members": 1})
    result = tailmean.evaluate(run, table, **wanted)
    assert (result["images"], result["operating_point"]["images"]) == (18, 18)
    found = tailmean.load(run).predict_proba(sorted(sites.glob("*/down/0[678].png")))[:, 1]
    assert (found >= result["operating_point"]["threshold"]).all()

    tailmean.adapt(run, table, tmp_path / "adapted")
    with pytest.raises(InputError, match="that the model has not learned from"):
        tailmean.evaluate(tmp_path / "adapted", table, **wanted)


def test_the_threshold_for_a_sensitivity_gives_it_in_predict(two_classes, sites, cli, tmp_path):
    run = two_classes
    words = ["evaluate", run.path, sites / "south", "--sensitivity", 0.9]
    assert "--positive across or down" in cli(*words).err
    assert "learned from" in cli(*words[:2], sites / "east", *words[3:], "--positive", "down").err
    point = json.loads(cli(*words, "--positive", "Down", "--json").out)["operating_point"]
    assert point["sensitivity"] == 11 / 12
    found = {
        name: tailmean.predict(
            run,
            sites / "south" / name,
            tmp_path / f"{name}.csv",
            threshold=point["threshold"],
            positive="down",
        )["per_class"][name]
        for name in ("down", "across")
    }
    assert (found["down"], found["across"]) == (11, pytest.approx(12 * point["specificity"]))


def test_the_page_stands_alone_and_holds_the_fingerprints(vit_run, sites, tmp_path):
    data = shutil.copytree(sites / "south", tmp_path / "<b>site")
    (data / "down/00.png").rename(data / "spot/<i>.png")
    result = tailmean.evaluate(vit_run, data, tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert all(text in page for text in (*result["fingerprints"].values(), "image/jpeg"))
    assert ("<b>" in page, "<i>" in page, html.escape("<b>site") in page) == (False, False, True)
    moved = tailmean.evaluate(
        vit_run, data.rename(tmp_path / "moved"), tmp_path / "b.html", images=False
    )
    assert "image/jpeg" not in (tmp_path / "b.html").read_text("utf-8")
    assert moved["fingerprints"] == result["fingerprints"]
    assert tailmean.evaluate(vit_run, sites / "south")["fingerprints"] != result["fingerprints"]


def test_check_ranks_wrong_labels_first(sites, backbones, tmp_path):
    data = shutil.copytree(sites, tmp_path / "data")
    (data / "east/down/00.png").rename(data / "east/spot/a.png")
    (data / "north/across/00.png").rename(data / "north/down/b.png")
    problems = tailmean.check(data, labels=True, backbone=backbones["resnet"], image_size=64)[
        "problems"
    ]
    suspects = [(p["path"], p["suggested"]) for p in problems if p["kind"] == "suspect_label"]
    assert set(suspects[:6]) >= {("east/spot/a.png", "down"), ("north/down/b.png", "across")}


@pytest.mark.parametrize("kind", ["cnn", "vit"])
def test_hiding_the_marked_regions_lowers_the_score_more_than_others(request, kind, tmp_path):
    model, rng = tailmean.load(request.getfixturevalue(f"{kind}_run")), np.random.default_rng(0)
    for label in range(3):
        Image.fromarray(picture(label, 2, 50)).save(path := tmp_path / f"{label}.png")
        result = tailmean.explain(model, path)
        pixels = runner_of(model).card.resize(tailmean.read_image(path))
        ranks = np.argsort(np.argsort(-np.ravel(result["regions"])))
        masks = [
            (order < 10).reshape(GRID, GRID)
            for order in (ranks, *(rng.permutation(ranks) for _ in range(10)))
        ]
        marked, *others = log_odds(
            model, np.stack([hidden(pixels, m) for m in masks]), CLASSES.index(result["label"])
        )
        assert marked < np.mean(others)


def test_explain_shows_votes_and_neighbours_where_the_data_is_at_hand(
    mixed_run, sites, cli, tmp_path
):
    image = sites / "east/spot/03.png"
    result = json.loads(
        cli("explain", mixed_run.path, image, "--out", tmp_path / "a.html", "--json").out
    )
    assert [family["name"] for family in result["families"]] == ["main", "cnn", "text"]
    assert result["nearest"][0]["path"] == "east/spot/03.png"
    assert (tmp_path / "a.html").read_text("utf-8").count("image/jpeg") == 2 + 6
    alone = cli("explain", shutil.copytree(mixed_run.path / "model", tmp_path / "model"), image)
    assert ("Each family's vote" in alone.out, "are not shown" in alone.err) == (True, True)


def test_the_test_split_is_no_part_of_the_unseen_average(sites, tmp_path):
    table = write_table(tmp_path / "a.csv", sites, by_number)
    run = tailmean.train(table, tmp_path / "a", holdout="south", **QUICK | {"steps": 2})
    south = [row["accuracy"] for row in run.results if row["target"] == "south"]
    assert [row["accuracy"] for row in run.summary["averages"]] == south
    assert run.summary["differences"][0]["gain"] == pytest.approx(south[3] - south[0])


def patients(table, paths, labels, ids):
    table.parent.mkdir(exist_ok=True)
    rows = (f"{path},{label},{id}" for path, label, id in zip(paths, labels, ids, strict=True))
    table.write_text("\n".join(["path,label,patient", *rows]))
    return table


def test_each_group_is_also_scored_as_a_whole(cnn_run, sites, tmp_path):
    paths = sorted(sites.glob("south/*/*"))
    # Six patients of one class each, of whom the last is mislabelled.
    labels = [path.parent.name for path in paths[:30]] + ["across"] * 6
    table = patients(tmp_path / "a.csv", paths, labels, [f"p{i // 6}" for i in range(36)])
    whole = tailmean.evaluate(cnn_run, table)["by_group"]
    answers = tailmean.load(cnn_run).predict_proba(paths).reshape(6, 6, 3).mean(1).argmax(1)
    assert (whole["groups"], whole["mixed"]) == (6, 0)
    assert whole["accuracy"] == np.mean(answers == [0, 0, 1, 1, 2, 0])
    assert [each["images"] for each in whole["classes"].values()] == [3, 2, 1]
    assert tailmean.evaluate(cnn_run, sites / "south")["by_group"] is None


def test_a_group_has_each_class_that_any_of_its_images_has(cnn_run, sites, cli, tmp_path):
    paths = sorted(sites.glob("south/*/*"))
    labels = [path.parent.name for path in paths]
    labels[0] = labels[6] = labels[12] = labels[18] = "spot"
    table = patients(tmp_path / "a.csv", paths, labels, [f"p{i // 6}" for i in range(36)])
    whole = tailmean.evaluate(cnn_run, table)["by_group"]
    assert (whole["groups"], whole["mixed"], whole["accuracy"]) == (6, 4, None)
    gets = tailmean.load(cnn_run).predict_proba(paths).argmax(1).reshape(6, 6) == 2
    spot = whole["classes"]["spot"]
    assert (spot["images"], spot["sensitivity"]) == (6, gets.any(1).mean())
    last = cli("evaluate", cnn_run.path, table).out.split("Whole groups have no accuracy")[1]
    assert "differ in class in 4 of 6" in last


def test_the_page_opens_with_the_images_that_no_figure_counts(cnn_run, sites, tmp_path):
    data = shutil.copytree(sites / "south", tmp_path / "data")
    for old, new in (("down", "upright"), ("spot", "blob")):
        (data / old).rename(data / new)
    tailmean.evaluate(cnn_run, data, tmp_path / "a.html")
    assert "<h1>No figure counts 24 of 36 images," in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize("first", [1, 4_000_001])
def test_a_training_patient_is_known_in_the_test_set_alone(sites, tmp_path, first):
    def table(name, site, numbers):
        paths = sorted(sites.glob(f"{site}/*/*"))
        ids = [f"P{first + number}" for number in numbers for _ in range(2)]
        return patients(tmp_path / name / "list.csv", paths, [p.parent.name for p in paths], ids)

    settings = QUICK | {"members": 1, "steps": 2}
    run = tailmean.train(table("train", "east", range(18)), tmp_path / "run", **settings)
    model = shutil.copytree(run.path / "model", tmp_path / "model")
    returning = [number if number % 3 == 0 else 100 + number for number in range(18)]
    result = tailmean.evaluate(model, table("test", "north", returning))
    assert (result["images"], result["seen_in_training"], result["leaked"]) == (24, 0, 12)

    # The same numbers with other classes: a site that counts anew, unless they are no count.
    elsewhere = table("spain", "south", np.random.default_rng(0).permutation(18))
    if first == 1:
        assert tailmean.evaluate(model, elsewhere)["leaked"] == 0
    else:
        with pytest.raises(InputError, match="36 images of groups that the model learned from"):
            tailmean.evaluate(model, elsewhere)
