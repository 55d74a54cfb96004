"""One site of patients, from the plan to a served rule and its check."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toy
from client import ask, form
from in_a_browser import faults, text_of, until
from new_sites import fill_in, marked, read, write_table
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from serving_here import running, serving
from toy import CLASSES

import tailmean
from tailmean import InputError
from tailmean._api import label as verb
from tailmean._dataset.listing.entries import Reading
from tailmean._model.ensemble import Ensemble
from tailmean._model.familiar import Familiar
from tailmean._model.model import runner_of
from tailmean._server.label_app import make_label_app
from tailmean._site.pool import Aim
from tailmean._task.positive import Positive

DOWN = Positive(CLASSES.index("down"), ("down",))
PLAN = Aim(per="group", positives=(DOWN,), sensitivity=0.8)


def write_patients(root, numbers):
    """Every other patient has a faint `down` among two to four images."""
    for patient in numbers:
        rng = np.random.default_rng(patient)
        for i in range(2 + patient % 3):
            name = "down" if i == 0 and patient % 2 else ("across", "spot")[i % 2]
            own, other = (
                toy.picture(CLASSES.index(c), 1, 10 * patient + i) for c in (name, "spot")
            )
            share = rng.uniform(0.2, 0.8) if name == "down" else 1
            (root / name).mkdir(parents=True, exist_ok=True)
            mixed = (share * own + (1 - share) * other).astype(np.uint8)
            Image.fromarray(mixed).save(root / name / f"patient{patient}_{i}.png")
    return root


def patient(path):
    return Path(path).name.partition("_")[0]


def is_ill(name):
    return int(name.removeprefix("patient")) % 2 == 1


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("clinic"), range(100, 140))


@pytest.fixture(scope="module")
def march(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("march"), range(200, 250))


@pytest.fixture(scope="module")
def live(model, clinic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    Ensemble.load(model).with_card(familiar=Familiar(limit=2)).save(folder / "model")
    rule = {"positive": "down", "sensitivity": 0.9, "per": "group"}
    return tailmean.calibrate(folder / "model", clinic, folder / "live", **rule)


def start(model, images, out, aim=PLAN, to_label=6, audit=0):
    runner = runner_of(tailmean.load(model))
    return verb.start_labelling(runner, images, out, Reading(), to_label, audit, aim)


def answer_all(labelling, site, most=1000):
    known = {tailmean.read_image(path).tobytes(): path for path in site.glob("*/*")}
    asked = []
    while (key := labelling.state()["open"]) and len(asked) < most:
        asked.append(known[labelling.picture(key).convert("RGB").tobytes()])
        labelling.answer(key, asked[-1].parent.name)
    return asked


def flags(rows):
    found = defaultdict(bool)
    for row in rows:
        found[row["group"]] |= row["label"] == "down" or row["review"] == "true"
    return found


def test_the_audit_draws_whole_patients_and_stops_when_it_has_enough(model, clinic, tmp_path):
    out = tmp_path / "a.csv"
    labelling = start(model, clinic, out)
    assert "needs 4 groups with 'down'" in labelling.state()["plan"]
    asked = answer_all(labelling, clinic, 4)
    labelling = start(model, clinic, out)
    asked += answer_all(labelling, clinic)
    audit = [patient(path) for path in asked[:-6]]
    assert (sum(map(is_ill, set(audit))), is_ill(audit[-1])) == (4, True)
    assert audit == sorted(audit, key=audit.index)
    assert len(audit) == sum(patient(path) in audit for path in clinic.glob("*/*"))
    assert {row["group"] for row in marked(out, "to_label")}.isdisjoint(audit)
    assert labelling.summary()["plan"]["enough"]
    assert start(model, clinic, out).state()["open"] is None
    rule = {"positive": "down", "per": "group"}
    tailmean.calibrate(model, out, tmp_path / "live", sensitivity=0.8, **rule)
    with pytest.raises(InputError, match=r"needs 9 groups.* it has 4\..* of the \d+ groups"):
        tailmean.calibrate(model, out, tmp_path / "more", sensitivity=0.9, **rule)


def test_a_plan_for_images_stops_where_calibrate_agrees(model, clinic, tmp_path):
    labelling = start(model, clinic, tmp_path / "a.csv", Aim(positives=(DOWN,), sensitivity=0.75))
    answer_all(labelling, clinic)
    assert labelling.summary()["to_learn"] == 6
    assert labelling.summary()["audited"] < 60
    rule = {"positive": CLASSES[1], "sensitivity": 0.75}
    assert tailmean.calibrate(model, tmp_path / "a.csv", tmp_path / "live", **rule)["trade_off"]


def test_a_site_that_is_too_small_is_told_so_as_soon_as_that_is_known(model, clinic, tmp_path):
    with pytest.raises(InputError, match=r"needs 99 groups.* only 40 groups"):
        start(
            model, clinic, tmp_path / "a.csv", Aim(per="group", positives=(DOWN,), sensitivity=0.99)
        )
    aim = Aim(per="group", positives=PLAN.positives, sensitivity=0.97)
    labelling = start(model, clinic, tmp_path / "a.csv", aim)
    asked = set(map(patient, answer_all(labelling, clinic)))
    assert sum(not is_ill(name) for name in asked) == 40 - 33 + 1
    assert "cannot give enough" in labelling.state()["plan"]
    assert not marked(tmp_path / "a.csv", "to_label")


def test_undo_withdraws_what_an_answer_led_to(model, clinic, tmp_path):
    labelling = start(model, clinic, tmp_path / "a.csv")
    size = labelling.state()["total"] - 6
    answer_all(labelling, clinic, size)
    following = labelling.state()
    assert len(marked(tmp_path / "a.csv", "audit")) > size
    labelling.undo(following["latest"]["image"])
    assert len(marked(tmp_path / "a.csv", "audit")) == size
    answer_all(labelling, clinic, 1)
    assert labelling.state() == following


def test_an_audit_of_single_images_makes_no_rule_for_patients(model, clinic, live, tmp_path):
    out = tmp_path / "a.csv"
    tailmean.predict(model, clinic, out, audit=30)
    fill_in(out)
    with pytest.raises(InputError, match="needs an audit of whole groups"):
        tailmean.calibrate(
            model, out, tmp_path / "live", positive="down", sensitivity=0.5, per="group"
        )
    with pytest.raises(InputError, match="not drawn in whole groups"):
        start(model, clinic, out)
    assert "whole groups" in tailmean.evaluate(live["out"], out)["promise"]["doubt"]


def test_patients_stay_whole_in_a_large_site_and_as_it_grows(model, tmp_path, monkeypatch):
    site, aim = write_patients(tmp_path / "site", range(300, 320)), Aim(per="group")
    start(model, site, tmp_path / "a.csv", aim, 0, 15)
    audited = {row["group"] for row in marked(tmp_path / "a.csv", "audit")}
    write_patients(site, range(320, 340))
    Image.fromarray(toy.picture(0, 1, 9)).save(site / "across" / f"{min(audited)}_9.png")
    start(model, site, tmp_path / "a.csv", aim, 0, 15)
    rows = marked(tmp_path / "a.csv", "audit")
    groups = {row["group"] for row in rows}
    assert (len(audited), len(groups)) == (6, 12)
    assert len(rows) == sum(patient(path) in groups for path in site.glob("*/*"))

    monkeypatch.setattr(verb, "_LOOKED_AT", 40)
    start(model, site, tmp_path / "b.csv", aim, 0, 15)
    listed = [row["group"] for row in read(tmp_path / "b.csv")]
    assert 40 <= len(listed) == sum(patient(path) in listed for path in site.glob("*/*")) < 45


def test_calibrate_shows_what_the_rule_then_flags(live, clinic, cli, tmp_path):
    tailmean.predict(live["out"], clinic, tmp_path / "a.csv")
    found = flags(read(tmp_path / "a.csv"))
    assert live["to_person"] == np.mean([*found.values()]) < 1
    # Of 20 patients one may be missed, as (1 + 1) / (20 + 1) is under 10%.
    assert sum(is_ill(name) and not flagged for name, flagged in found.items()) == 1
    price = {each["sensitivity"]: each["to_person"] for each in live["trade_off"]}
    assert (price[0.9], max(price)) == (live["to_person"], 0.95)
    assert [*price.values()] == sorted(price.values())
    words = ("--positive", "down", "--sensitivity", 0.9, "--per", "group", "--out", tmp_path / "b")
    assert "groups that need a person" in cli("calibrate", live["out"], clinic, *words).out


def test_the_file_python_and_the_server_flag_the_same_patients(live, march, cli, tmp_path):
    tailmean.predict(live["out"], march, tmp_path / "images.csv")
    images = read(tmp_path / "images.csv")
    expected = flags(images)
    for _ in range(2):
        done = cli("predict", live["out"], march, "--per", "group", "--out", tmp_path / "a.csv")
    assert f"{sum(expected.values())} of 50 groups are flagged" in done.err
    rows = read(tmp_path / "a.csv")
    assert list(rows[0]) == ["group", "images", "flagged", "path"]
    assert {row["group"]: row["flagged"] == "true" for row in rows} == expected
    assert flags(r for r in images if r["path"] in {row["path"] for row in rows}) == expected

    model, paths = tailmean.load(live["out"]), sorted(march.glob("*/*"))
    written = [(r["group"], int(r["images"]), r["flagged"] == "true", r["path"]) for r in rows]
    for found in (
        model.decide(march, per="group"),
        model.decide(paths, per="group", groups=map(patient, paths)),
    ):
        assert [(d["group"], d["images"], d["flagged"], d["path"]) for d in found] == written
    with running(model) as port:
        assert ask(port, "/health")[1]["rule"] == live["rule"]
        for flagged in (True, False):
            name = next(name for name in expected if expected[name] == flagged)
            own = [path for path in paths if patient(path) == name]
            assert [d["flagged"] for d in model.decide(own, per="group")] == [flagged]
            assert posted(port, own, name)["flagged"] is flagged
        assert "flagged" not in posted(port, own, "")


def posted(port, paths, group):
    body = form((None, group.encode()), *((path.name, path.read_bytes()) for path in paths))
    return ask(port, "/predict", body.replace(b'name="images"', b'name="group"', 1))[1]


def test_an_unreadable_image_flags_its_patient(live, tmp_path):
    site = write_patients(tmp_path / "site", range(400, 424, 2))
    (site / "spot/patient400_9.png").write_bytes(b"no picture")
    tailmean.predict(live["out"], site, tmp_path / "a.csv", per="group")
    row = next(row for row in read(tmp_path / "a.csv") if row["group"] == "patient400")
    assert (row["images"], row["flagged"]) == ("4", "true")


def test_evaluate_checks_the_promise_on_whole_samples_alone(live, march, cli, tmp_path):
    model = live["out"]
    tailmean.predict(model, march, tmp_path / "images.csv")
    images = read(tmp_path / "images.csv")
    found = flags(images)
    missed = sum(is_ill(name) and not flagged for name, flagged in found.items())
    expected = {"per": "group", "positives": 25, "missed": missed}
    expected["to_person"] = np.mean([*found.values()])
    whole = json.loads(cli("evaluate", model, march, "--json").out)["promise"]
    assert whole.items() >= expected.items()
    assert f"It missed {missed} of 25 groups" in cli("evaluate", model, march).out

    def answered(rows, answer):
        rows = [row | {"answer": answer(row)} for row in rows]
        return write_table(tmp_path / "answered.csv", rows[0], (row.values() for row in rows))

    def truth(row):
        return Path(row["path"]).parent.name

    reviewed = [row for row in images if found[row["group"]]]
    for rows, answer in ((images, lambda r: truth(r) * (r in reviewed)), (reviewed, truth)):
        check = tailmean.evaluate(model, answered(rows, answer))["promise"]
        assert (check["missed"], check["kept"], check["to_person"]) == (0, None, None)

    tailmean.predict(model, march, tmp_path / "groups.csv", per="group")
    groups = read(tmp_path / "groups.csv")
    path = answered(groups, lambda row: "down" if is_ill(row["group"]) else "spot")
    assert tailmean.evaluate(model, path)["promise"] == whole
    with pytest.raises(InputError, match="about whole groups"):
        tailmean.adapt(model, path, tmp_path / "adapted")
    path = answered(groups, lambda row: "down" * (row["flagged"] == "true"))
    assert "no random sample" in tailmean.evaluate(model, path)["promise"]["doubt"]

    tailmean.predict(model, march, tmp_path / "audit.csv", audit=60, per="group")
    drawn = {row["group"] for row in marked(fill_in(tmp_path / "audit.csv"), "audit")}
    check = tailmean.evaluate(model, tmp_path / "audit.csv", tmp_path / "a.html")["promise"]
    assert check["positives"] == sum(map(is_ill, drawn))
    assert check["to_person"] == np.mean([found[name] for name in drawn])


def test_evaluate_finds_a_broken_promise(live, march, tmp_path):
    ensemble = Ensemble.load(Path(live["out"]))
    classes = [{"down": "spot", "spot": "down"}.get(name, name) for name in CLASSES]
    promise = replace(ensemble.card.promise, positive="spot", per="image", threshold=2)
    ensemble.with_card(classes=classes, promise=promise).save(tmp_path / "swapped")
    assert tailmean.evaluate(tmp_path / "swapped", march)["promise"]["kept"] is False


def test_what_makes_no_sense_for_groups_is_refused(model, site, clinic, live, tmp_path):
    out = tmp_path / "out"
    for message, call in {
        "takes image or group": lambda: tailmean.predict(model, clinic, per="patient"),
        "class that flags": lambda: tailmean.predict(model, clinic, per="group"),
        "rule is for": lambda: tailmean.predict(live["out"], clinic, per="group", positive="spot"),
        "is about images": lambda: tailmean.calibrate(
            model, clinic, out, accuracy=0.5, per="group"
        ),
        "none was found": lambda: tailmean.predict(live["out"], site / "down", out, per="group"),
        "was found": lambda: start(model, site / "down", out),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    assert not out.exists()


def test_the_page_shows_a_patient_together_and_takes_a_new_class(model, clinic, browser, tmp_path):
    out = tmp_path / "a.csv"

    def type_in(*keys):
        until(browser, "return !busy")
        ActionChains(browser).send_keys(*keys).perform()
        until(browser, "return !busy")

    with serving(make_label_app(start(model, clinic, out), lambda: None)) as port:
        browser.get(f"http://127.0.0.1:{port}")
        until(browser, "return !busy")
        small = browser.find_elements("css selector", "nav button")
        assert len(small) == len(marked(out, "audit")) > 1
        assert "needs 4 groups" in text_of(browser)
        small[-1].click()
        for name, problem in (("DOWN", "already: 'down'"), ("?", "no label"), ("<i>cyst 1", "")):
            browser.find_element("id", "new").click()
            type_in(name, Keys.ENTER)
            assert problem in browser.find_element("id", "problem").text
        until(browser, "return [...document.images].every(image => image.naturalWidth)")
        assert faults(browser) == []
        type_in("4")
        assert small[-1].text == f"{len(small)}. <i>cyst 1"
        small[-1].click()
        type_in("1")
    assert [row["answer"] for row in read(out) if row["answer"]] == ["<i>cyst 1"]
    assert start(model, clinic, out).state()["added"] == ["<i>cyst 1"]


def test_the_verbs_take_a_classifier(clinic, tmp_path):
    classifier = tailmean.Classifier(**toy.QUICK | {"steps": 4, "members": 1})
    with pytest.raises(InputError, match="Call its fit first"):
        tailmean.predict(classifier, clinic)
    pictures = [toy.picture(i % 3, 1, i) for i in range(30)]
    classifier.fit(pictures, [CLASSES[i % 3] for i in range(30)])
    tailmean.predict(classifier, clinic, tmp_path / "a.csv", audit=20)
    scores = tailmean.evaluate(classifier, fill_in(tmp_path / "a.csv"), tmp_path / "a.html")
    assert scores["images"] == 20
    tailmean.calibrate(classifier, clinic, tmp_path / "live", positive="down", sensitivity=0.5)
    with pytest.raises(InputError, match="the site has only 40 groups"):
        tailmean.label(
            classifier, clinic, tmp_path / "b.csv", positive="down", sensitivity=0.99, port=0
        )
