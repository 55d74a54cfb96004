"""A model of several labels, from the first answer at a site to the server and the ONNX file."""

import csv
import json
import shutil
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from client import ask, form
from in_a_browser import faults, on_screen, text_of, until
from new_sites import marked, read, write_table
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait
from serving_here import running, serving
from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score
from toy import CLASSES, QUICK, write_tags

import tailmean
from tailmean import InputError
from tailmean._api.label import start_labelling
from tailmean._dataset.listing.entries import Reading
from tailmean._model.ensemble import Ensemble
from tailmean._model.familiar import Familiar
from tailmean._model.model import runner_of
from tailmean._server.label_app import make_label_app
from tailmean._site.pool import Aim

BOTH = ["down", "spot"]
ANSWERS = [f"answer_{name}" for name in CLASSES]


class Clinic:
    """Each patient has two images. `down` and `spot` are fainter than in training, by chance."""

    def __init__(self, folder, patients):
        folder.mkdir()
        self.folder, self.truths, self._by_pixels = folder, {}, {}
        for patient in patients:
            for side in "ab":
                rng = np.random.default_rng([patient, ord(side)])
                has, faint = rng.random(3) < [0.5, 0.3, 0.3], rng.uniform(20, 110, 2)
                pixels = rng.normal(75, 15, (32, 32, 3))
                pixels[4:10, :, 0] += 120 * has[0]
                pixels[:, 4:10, 1] += faint[0] * has[1]
                pixels[16:28, 16:28, 2] += faint[1] * has[2]
                picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                picture.save(path := folder / f"patient{patient}_{side}.png")
                self.truths[str(path)] = has.astype(int).tolist()
                self._by_pixels[picture.tobytes()] = np.array(CLASSES)[has].tolist()
        self.paths, self.matrix = list(self.truths), np.array(list(self.truths.values()))
        rows = [(path, *truths) for path, truths in self.truths.items()]
        self.table = write_table(folder.with_suffix(".csv"), ("path", *CLASSES), rows)

    def labels_in(self, picture):
        return self._by_pixels[picture.convert("RGB").tobytes()]

    def fill_in(self, path, cells=("0", "1"), wanted=lambda row: True):
        rows = read(path)
        for row in filter(wanted, rows):
            row.update(zip(ANSWERS, (cells[i] for i in self.truths[row["path"]]), strict=True))
        return write_table(path, rows[0], (row.values() for row in rows))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("labels")


@pytest.fixture(scope="module")
def run(folder):
    """Nothing is unfamiliar to its model, so that the rule alone sends to review."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailmean._api.runs.write_page", lambda *_: None)
        settings = QUICK | {"steps": 30, "labels": CLASSES}
        run = tailmean.train(write_tags(folder / "tags"), folder / "run", **settings).path
    changed = Ensemble.load(run / "model").with_card(familiar=Familiar(limit=2))
    shutil.rmtree(run / "model")
    changed.save(run / "model")
    return run


@pytest.fixture(scope="module")
def model(run):
    return tailmean.load(run)


@pytest.fixture(scope="module")
def clinic(folder):
    return Clinic(folder / "clinic", range(100, 150))


@pytest.fixture(scope="module")
def march(folder):
    return Clinic(folder / "march", range(200, 230))


def start(model, clinic, out, to_label=0, audit=3, aim=None):
    return start_labelling(runner_of(model), clinic.folder, out, Reading(), to_label, audit, aim)


@pytest.fixture(scope="module")
def labels(model, clinic, folder):
    """The command is stopped once. One answer leaves a label unknown, and one is unsure."""
    out, card = folder / "labels.csv", runner_of(model).card
    aim = Aim(per="group", positives=tuple(map(card.positive, BOTH)), sensitivity=0.9)
    labelling, done = start(model, clinic, out, 24, 0, aim), 0
    while key := labelling.state()["open"]:
        has = clinic.labels_in(labelling.picture(key))
        labelling.answer(key, None if done == 2 else has, ["across"] if done == 1 else [])
        if (done := done + 1) == 5:
            labelling = start(model, clinic, out, 24, 0, aim)
    assert labelling.summary()["plan"]["enough"]
    return out


@pytest.fixture(scope="module")
def adapted(model, labels, folder):
    return tailmean.adapt(model, labels, folder / "adapted", positive="down,spot")


@pytest.fixture(scope="module")
def live(adapted, labels, folder):
    rule = {"positive": BOTH, "sensitivity": 0.9, "per": "group"}
    return tailmean.calibrate(adapted["out"], labels, folder / "live", **rule)


@pytest.fixture(scope="module")
def served(live):
    return tailmean.load(live["out"])


def given(row):
    return [name for name in CLASSES if row[f"label_{name}"] == "true"]


def test_the_audit_stops_once_it_has_enough_of_each_label(labels, clinic):
    rows = marked(labels, "audit")
    found = [len({r["group"] for r in rows if r[f"answer_{name}"] == "true"}) for name in BOTH]
    assert min(found) == 9
    asked = [*rows, *marked(labels, "to_label")]
    said = [[row[title] for title in ANSWERS] for row in asked]
    assert sorted(cells.count("?") for cells in said)[-3:] == [0, 1, 3]
    for row, cells in zip(asked, said, strict=True):
        truths = [str(bool(truth)).lower() for truth in clinic.truths[row["path"]]]
        assert all(cell in ("?", truth) for cell, truth in zip(cells, truths, strict=True))


def test_adapting_learns_the_site_and_is_scored_as_evaluate_scores_it(
    model, adapted, labels, march
):
    assert (adapted["method"], adapted["images"], adapted["scored_on"]) == ("ridge", 24, "audit")
    scores = tailmean.evaluate(adapted["out"], labels)
    assert scores["unanswered"] == 1
    for key in ("images", "auroc", "average_precision", "accuracy", "interval"):
        assert scores[key] == pytest.approx(adapted["after"][key])
    before, after = (tailmean.evaluate(each, march.table) for each in (model, adapted["out"]))
    assert after["accuracy"] > before["accuracy"]


def test_training_at_the_site_takes_unknown_labels_and_the_sources(
    model, clinic, march, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("tailmean._site.training.tuning._FEWEST_STEPS", 30)
    rows = [(p, "?", *truths[1:]) for p, truths in list(clinic.truths.items())[:60]]
    table = write_table(tmp_path / "a.csv", ("path", *CLASSES), rows)
    by_auto = tailmean.adapt(model, table)
    assert (by_auto["method"], by_auto["without_labels"]) == ("ridge", ["across"])
    then, now = (each.predict(march.paths) for each in (model, by_auto["model"]))
    assert ["across" in names for names in then] == ["across" in names for names in now]

    flags = "--method", "train", "--positive", "down", "--positive", "spot"
    done = cli("adapt", Path(model), table, "--out", tmp_path / "new", *flags)
    assert done.status == 0, done.err
    for words in ("of the sources", "mean AUROC", "do not show 'across' both present and absent"):
        assert words in done.out
    before, after = (tailmean.evaluate(each, march.table) for each in (model, tmp_path / "new"))
    assert after["classes"]["across"]["auroc"] > 0.9
    for name in BOTH:
        assert after["per_class"][name] > before["per_class"][name]
        assert after["classes"][name]["specificity"] > 0.9


def test_the_rule_is_for_each_label_and_says_so(live, labels, adapted, cli, tmp_path):
    assert (live["task"], live["rule"]["positive"], live["covers"]) == ("labels", BOTH, BOTH)
    assert min(live["rule"]["sample"]["positives"].values()) == 9
    check = tailmean.evaluate(live["out"], labels)["promise"]
    assert [own["missed"] for own in check["per_label"].values()] == [0, 0]
    assert check["to_person"] == live["to_person"] == live["trade_off"][-1]["to_person"]
    card = Path(live["out"], "README.md").read_text()
    assert "For each of 'down', 'spot': on average, at most 10% of the groups" in card
    flags = "--positive", "Spot", "--sensitivity", 0.5, "--out", tmp_path / "one"
    said = cli("calibrate", adapted["out"], labels, *flags).out
    assert "For 'spot': on average, at most 50% of the images with that label" in said
    assert "if all its known labels are" in said


def test_predict_and_evaluate_agree_with_scikit_learn(served, march, cli, tmp_path):
    out = tmp_path / "march.csv"
    summary, rows = tailmean.predict(served, march.folder, out), read(out)
    decisions = served.decide([row["path"] for row in rows])
    assert [given(row) for row in rows] == [each["label"] for each in decisions]
    assert [row["review"] == "true" for row in rows] == [each["review"] for each in decisions]
    assert summary["without_label"] == sum(not given(row) for row in rows)
    assert summary["per_class"] == {n: sum(n in given(row) for row in rows) for n in CLASSES}
    assert not {"label", "answer"} & rows[0].keys()
    tailmean.predict(served, march.folder, out)
    with pytest.raises(InputError, match=r"No row .* has an answer.*'answer_across'"):
        tailmean.evaluate(served, out)

    truths = np.array([march.truths[row["path"]] for row in rows])
    chances = [[float(row[f"p_{name}"]) for name in CLASSES] for row in rows]
    answers = [[name in given(row) for name in CLASSES] for row in rows]
    for data in (march.table, march.fill_in(out)):
        scores = tailmean.evaluate(served, data, per="image")
        assert scores["auroc"] == pytest.approx(roc_auc_score(truths, chances), abs=2e-3)
        precision = average_precision_score(truths, chances)
        assert scores["average_precision"] == pytest.approx(precision, abs=2e-3)
        assert scores["accuracy"] == pytest.approx(accuracy_score(truths, answers))
        for name, own in scores["promise"]["per_label"].items():
            lost = [name not in given(row) and row["review"] == "false" for row in rows]
            assert own["missed"] == truths[lost, CLASSES.index(name)].sum()
        json.dumps(scores, allow_nan=False)
    said = cli("evaluate", Path(served), out, "--out", tmp_path / "a.html").out
    assert said.count("The promise to miss at most 10% of the groups with") == 2
    page = (tmp_path / "a.html").read_text()
    assert "By label, for whole groups" in page
    assert "Confusion" not in page
    assert tailmean.report(out)["per_class"] == summary["per_class"]


def test_groups_are_flagged_alike_in_a_file_in_python_and_over_http(served, march, tmp_path):
    out = tmp_path / "groups.csv"
    tailmean.predict(served, march.folder, out, per="group")
    flags, rows = [row["flagged"] == "true" for row in read(out)], read(out)
    each = [bool(d["review"] or {*d["label"]} & {*BOTH}) for d in served.decide(march.paths)]
    assert flags == np.reshape(each, (-1, 2)).any(1).tolist()
    assert flags == [group["flagged"] for group in served.decide(march.folder, per="group")]
    with running(served) as port:
        for patient in {flags.index(True), len(flags) - 1 - flags[::-1].index(False)}:
            paths = march.paths[2 * patient : 2 * patient + 2]
            body = form((None, b"p"), *((path, Path(path).read_bytes()) for path in paths))
            answer = ask(port, "/predict", body.replace(b'"images"', b'"group"', 1))[1]
            assert answer["flagged"] == flags[patient]
            assert [each["label"] for each in answer["predictions"]] == served.predict(paths)
        health = ask(port, "/health")[1]
    assert (health["task"], health["rule"]["positive"]) == ("labels", BOTH)
    assert list(health["thresholds"]) == list(CLASSES)

    has = march.matrix.reshape(-1, 2, 3).max(1)
    cells = [(*row.values(), *own) for row, own in zip(rows, has, strict=True)]
    check = tailmean.evaluate(served, write_table(out, [*rows[0], *ANSWERS], cells))["promise"]
    assert (check["positives"], check["to_person"]) == (has[:, 1:].sum(), np.mean(flags))
    assert check["missed"] == has[np.logical_not(flags), 1:].sum()


def test_the_onnx_file_gives_the_same_labels_and_marks(served, march, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(tailmean.export(served, tmp_path / "m.onnx")["out"])
    resize, decisions = runner_of(served).card.resize, served.decide(march.paths)
    pixels = np.stack([resize(tailmean.read_image(path)) for path in march.paths])
    labels, review = session.run(["label", "review"], {"images": pixels})
    assert [np.array(CLASSES)[row == 1].tolist() for row in labels] == served.predict(march.paths)
    assert review.tolist() == [each["review"] for each in decisions]
    assert json.loads(session.get_modelmeta().custom_metadata_map["rule"])["positive"] == BOTH


def test_a_batch_with_more_of_one_label_has_drifted(served, clinic, march, tmp_path):
    rows = [(p,) for site in (clinic, march) for p, truths in site.truths.items() if truths[0]]
    table = write_table(tmp_path / "a.csv", ["path"], rows)
    reasons = tailmean.predict(served, table, tmp_path / "out.csv")["drift"]["reasons"]
    assert "more images with 'across'" in reasons
    tailmean.predict(served, clinic.folder, tmp_path / "all.csv")
    later = tailmean.report([tmp_path / "all.csv", tmp_path / "out.csv"])["periods"][1]
    assert "more images with 'across'" in later["drift"]["reasons"]


def test_the_log_and_the_metrics_count_each_label(served, clinic, march, tmp_path):
    log = tmp_path / "answers.jsonl"
    paths = [p for site in (clinic, march) for p, truths in site.truths.items() if truths[0]][:64]
    with running(served, log=log) as port:
        ask(port, "/predict", form(*((path, Path(path).read_bytes()) for path in paths)))
        health = ask(port, "/health")[1]
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as response:
            metrics = response.read().decode()
    found, answers = tailmean.report(log), served.predict(paths)
    assert found["per_class"] == {name: sum(name in each for each in answers) for name in CLASSES}
    assert found["periods"][0]["drift"] == health["drift"]
    assert "more images with 'across'" in health["drift"]["reasons"]
    assert f'answers_total{{label="down"}} {found["per_class"]["down"]}.0' in metrics
    assert 'rule_positive="down,spot"' in metrics
    page = Path(found["out"]).read_text()
    assert "Share with across" in page
    assert "For each of" in page


def test_a_threshold_is_found_and_applied_for_one_label(model, march, tmp_path):
    point = tailmean.evaluate(model, march.table, sensitivity=1, positive="spot")["operating_point"]
    out = tmp_path / "a.csv"
    tailmean.predict(model, march.table, out, positive="spot", threshold=point["threshold"])
    rows = read(out)
    assert all("spot" in given(row) for row in rows if row["spot"] == "1")
    others = [[name for name in each if name != "spot"] for each in model.predict(march.paths)]
    assert [[name for name in given(row) if name != "spot"] for row in rows] == others
    assert tailmean.predict(model, march.paths[0], out, threshold=0)["without_label"] == 0


def test_the_labels_that_the_flag_does_not_name_are_not_scored(model, march):
    result = tailmean.evaluate(model, march.table, labels="spot,down")
    assert (list(result["per_label"]), result["unscored"]) == (BOTH, ["across"])


def test_a_blank_among_answers_is_asked_about_and_stays_a_blank(model, march, tmp_path):
    first, second = tmp_path / "a.csv", tmp_path / "b.csv"
    tailmean.predict(model, march.folder, first, audit=20)
    march.fill_in(first, ("", "x"), lambda row: row["audit"] == "true")
    tailmean.predict(model, first, second, to_label=4)
    assert [[row[title] for title in ANSWERS] for row in read(second)] == [
        ["true" if row[title] else "" for title in ANSWERS] for row in read(first)
    ]
    with pytest.raises(InputError, match="add --blank absent"):
        tailmean.evaluate(model, second)
    scores = tailmean.evaluate(model, second, blank="absent")
    empty = sum(not any(march.truths[row["path"]]) for row in marked(first, "audit"))
    assert (scores["images"], scores["unanswered"]) == (20, empty)
    assert tailmean.evaluate(model, second, blank="unknown")["auroc"] is None


def test_a_file_of_labels_survives_a_spreadsheet(model, clinic, labels, tmp_path):
    german = {"true": "WAHR", "false": "FALSCH"}
    with labels.open(newline="") as file:
        header, *rows = csv.reader(file)
    rows = [[german.get(cell, cell.replace("0.", "0,")) for cell in row] for row in rows]
    with (saved := tmp_path / "saved.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([["Labels"], map(str.title, header), *rows])
    before = tailmean.evaluate(model, labels)["classes"]
    assert tailmean.evaluate(model, saved)["classes"] == before
    labelling = start(model, clinic, saved, 25, 0)
    labelling.answer(labelling.state()["open"], [])
    assert labelling.state()["latest"]["answer"] == "no label"
    assert tailmean.evaluate(model, saved)["classes"] == before


def test_a_users_columns_cannot_pass_for_guesses_or_answers(model, march, tmp_path):
    header = ("path", "label", "answer", "answer_time", "label_spot")
    rows = [(path, "down|spot", "late", "3 s", "0") for path in march.paths[:3]]
    out = tmp_path / "out.csv"
    tailmean.predict(model, write_table(tmp_path / "a.csv", header, rows), out)
    assert list(read(out)[0])[-4:] == [f"given_{title}" for title in header[1:]]
    scores = tailmean.evaluate(model, out, columns={"label": "given_label"})
    assert [each["images"] for each in scores["classes"].values()] == [0, 3, 3]


def test_what_makes_no_sense_is_refused_by_name(model, served, march, tmp_path):
    with pytest.raises(InputError, match="--unlabelled does not go with the task 'labels'"):
        tailmean.adapt(model, unlabelled=march.folder)
    with pytest.raises(InputError, match="one label at a time"):
        tailmean.evaluate(model, march.table, sensitivity=0.9, positive=BOTH)
    with pytest.raises(InputError, match="giraffe"):
        model.decide(march.paths[0], per="group", positive="down,giraffe")
    with pytest.raises(InputError, match="rule is for 'down', 'spot'"):
        served.decide(march.paths[0], per="group", positive="down")
    rows = [(march.paths[0], "down", "false", "down")]
    of_classes = write_table(tmp_path / "a.csv", ("path", "label", "to_label", "answer"), rows)
    with pytest.raises(InputError, match="has answers of one class for each image"):
        tailmean.predict(model, of_classes, tmp_path / "b.csv")
    with pytest.raises(InputError, match="needs a column of answers for each"):
        tailmean.evaluate(model, of_classes)


def test_a_lone_model_collapses_and_is_scored(run, march, tmp_path):
    Ensemble.load(run / "model").with_card(no_soup=None).save(alone := tmp_path / "alone")
    result = tailmean.collapse(alone, tmp_path / "soup", data=march.table)
    assert result["before"]["unseen"] == {"march": tailmean.evaluate(alone, march.table)["auroc"]}


def press(browser, *keys, shift=False):
    until(browser, "return !busy")
    actions = ActionChains(browser)
    (actions.key_down(Keys.SHIFT) if shift else actions).send_keys(*keys).key_up(Keys.SHIFT)
    actions.perform()
    until(browser, "return !busy")


def test_in_a_browser_each_label_has_a_key_and_enter_saves(model, march, browser, tmp_path):
    out = tmp_path / "a.csv"

    def answers():
        return sorted(
            [row[title] for title in ANSWERS] for row in read(out) if row["answer_across"]
        )

    with serving(make_label_app(start(model, march, out, audit=4), lambda: None)) as port:
        browser.get(f"http://127.0.0.1:{port}")
        first = on_screen(browser)
        press(browser, "1", "2", "2")
        press(browser, "3", shift=True)
        assert (answers(), on_screen(browser)) == ([], first)
        assert "Save: across (unsure of spot)" in text_of(browser)
        assert "A new class" not in browser.find_element("tag name", "aside").text
        assert faults(browser) == []
        browser.save_screenshot(tmp_path / "label.png")
        press(browser, Keys.ENTER)
        assert answers() == [["true", "false", "?"]]
        assert "Save: no label" in text_of(browser)

        press(browser, Keys.BACKSPACE)
        assert (answers(), on_screen(browser)) == ([], first)
        browser.find_elements("class name", "toggle")[2].click()
        press(browser, Keys.ENTER)
        press(browser, Keys.ENTER)
        assert "Latest answer: no label" in text_of(browser)
        press(browser, "?")
        assert answers() == [["?"] * 3, ["false"] * 3, ["true", "false", "true"]]
        browser.refresh()
        press(browser, "2", Keys.ENTER)
        assert "4 of 4 answered" in text_of(browser)
        assert ["false", "true", "false"] in answers()


def test_in_a_browser_dropped_images_show_their_labels(served, march, browser, tmp_path):
    paths = march.paths[:12]
    decisions = served.decide(paths)
    with running(served) as port:
        browser.get(f"http://127.0.0.1:{port}")
        until(browser, "return model")
        browser.find_element("css selector", "input[type=file]").send_keys("\n".join(paths))
        until(browser, "return batches[0]?.verdict && !working")
    titles = [each.text for each in browser.find_elements("css selector", "li b")][::-1]
    assert titles == [
        "A person should check this" if each["review"] else ", ".join(each["label"]) or "no label"
        for each in decisions
    ]
    assert "if all its known labels are" in text_of(browser)
    assert faults(browser) == []
    browser.save_screenshot(tmp_path / "serve.png")
    Select(browser.find_element("tag name", "select")).select_by_value("Label across")
    shown = browser.find_elements("css selector", "li:not([hidden])")
    assert len(shown) == sum("across" in each["label"] for each in decisions)

    place = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", place)
    browser.find_element("id", "download").click()
    WebDriverWait(browser, 30, 0.05).until(lambda _: (tmp_path / "predictions.csv").exists())
    rows = read(tmp_path / "predictions.csv")
    assert [given(row) for row in rows] == [each["label"] for each in decisions]
    chances = [each["probabilities"]["spot"] for each in decisions]
    assert [float(row["p_spot"]) for row in rows] == pytest.approx(chances, abs=1e-4)
    assert [title for title in rows[0] if title.startswith("answer")] == ANSWERS
