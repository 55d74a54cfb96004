import asyncio
import io
import json
import re
import subprocess
import threading
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pydicom
import pytest
from client import ask
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from in_a_browser import faults, on_screen, text_of, until
from new_sites import marked, picture, read, truth, write_table
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from serving_here import serving
from toy import CLASSES, TAILMEAN

import tailmean
from tailmean import InputError
from tailmean._api import label as verb
from tailmean._dataset.listing.entries import Reading
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._server.label_app import make_label_app
from tailmean._server.listening import listen

JSON = {"Content-Type": "application/json"}


def start(model, images, out, to_label=12, audit=5):
    runner = runner_of(tailmean.load(model))
    return verb.start_labelling(runner, images, out, Reading(), to_label, audit)


@contextmanager
def page(*arguments, port=0, **counts):
    with serving(make_label_app(start(*arguments, **counts), lambda: None), port) as port:
        yield port


def post(port, path, **body):
    return ask(port, path, json.dumps(body).encode(), **JSON)


def open_key(port):
    return ask(port, "/state")[1]["open"]


def shown(port, key):
    address = f"http://127.0.0.1:{port}/picture/{key}"
    with build_opener(ProxyHandler({})).open(address) as response:
        return Image.open(io.BytesIO(response.read()))


@pytest.fixture(scope="module")
def eye(site):
    """The true class of a picture of the site."""
    known = {tailmean.read_image(p).tobytes(): p.parent.name for p in site.glob("*/*")}
    return lambda picture: known[picture.convert("RGB").tobytes()]


def answers(out):
    return [row["answer"] for row in read(out) if row["answer"]]


def press(browser, key):
    until(browser, "return !busy")
    ActionChains(browser).send_keys(key).perform()
    until(browser, "return !busy")


def test_a_person_labels_a_site_with_the_keys(model, site, eye, browser, tmp_path):
    out = tmp_path / "labels.csv"
    with page(model, site, out) as port:
        browser.get(f"http://127.0.0.1:{port}")
        first = on_screen(browser)
        assert browser.execute_script("return picture.clientHeight") > 500
        press(browser, "+")
        assert "scale(1.5)" in browser.execute_script("return picture.style.transform")
        press(browser, "?")
        assert (answers(out), on_screen(browser) == first) == (["?"], False)
        press(browser, Keys.BACKSPACE)
        assert (answers(out), on_screen(browser)) == ([], first)
        for done in range(17):
            if done == 7:
                browser.refresh()
            label = eye(on_screen(browser))
            assert f"{done} of 17 answered" in browser.find_element("tag name", "body").text
            press(browser, str(CLASSES.index(label) + 1))
            assert len(answers(out)) == done + 1
        assert browser.find_element("id", "finish").is_displayed()
    asked = [*marked(out, "to_label"), *marked(out, "audit")]
    assert [row["answer"] for row in asked] == [*map(truth, asked)]
    result = tailmean.adapt(model, out, tmp_path / "new")
    assert (result["images"], result["after"]["images"]) == (12, 5)


def test_names_stay_text_and_the_page_fits_a_phone(model, site, browser, tmp_path):
    classes = ["<b>bold</b>", "=1+1", "x" * 80]
    Ensemble.load(model).with_card(classes=classes).save(tmp_path / "model")
    with page(tmp_path / "model", site, tmp_path / "a.csv") as port:
        browser.get(f"http://127.0.0.1:{port}")
        press(browser, "2")
        assert "<b>bold</b>" in browser.find_element("id", "classes").text
        assert faults(browser) == []
    assert answers(tmp_path / "a.csv") == ["'=1+1"]
    assert start(tmp_path / "model", site, tmp_path / "a.csv").state()["answered"] == 1


def test_another_page_can_neither_read_nor_post(model, site, browser, tmp_path):
    other = FastAPI()
    other.get("/")(lambda: HTMLResponse("<p>Another page</p>"))
    with page(model, site, tmp_path / "a.csv") as port, serving(other) as others:
        browser.get(f"http://127.0.0.1:{others}")
        worked = browser.execute_async_script(
            """const [at, key, done] = arguments, body = JSON.stringify({image: key, label: null});
            const image = Object.assign(new Image(), {src: at + "picture/" + key});
            const headers = {"Content-Type": "application/json"};
            Promise.allSettled([
              image.decode(),
              fetch(at + "state"),
              fetch(at + "answer", {method: "POST", headers, body}),
              fetch(at + "answer", {method: "POST", mode: "no-cors", body}),
            ]).then(all => done(all.filter(each => each.status === "fulfilled").length));""",
            f"http://127.0.0.1:{port}/",
            open_key(port),
        )
        assert (worked, answers(tmp_path / "a.csv")) == (0, [])
        assert ask(port, "/state", Host=f"elsewhere.example:{port}")[0] == 403


def test_the_page_is_told_no_guess_and_gets_no_other_image(model, site, tmp_path):
    with page(model, site, tmp_path / "a.csv") as port:
        key = open_key(port)
        assert re.fullmatch("[0-9a-f]+", key)
        assert ask(port, "/state")[1] == {
            "classes": list(CLASSES),
            "open": key,
            "latest": None,
            "answered": 0,
            "unsure": 0,
            "total": 17,
        }
        assert {ask(port, f"/picture/{other}")[0] for other in (0, "a.png")} == {404}
        assert post(port, "/answer", image=key, label="other")[0] == 409
        assert post(port, "/answer", image=key, label="down")[0] == 200
        assert post(port, "/answer", image=key, label="spot")[0] == 409
    assert answers(tmp_path / "a.csv") == ["down"]


def test_tiff_and_dicom_are_shown(model, tmp_path):
    (tmp_path / "site").mkdir()
    Image.fromarray(picture(0, 1, 1)).save(tmp_path / "site/a.tif")
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(picture(1, 1, 1)[:20, :, 0].copy(), "MONOCHROME2", 8)
    scan.save_as(tmp_path / "site/b.dcm", enforce_file_format=True)
    with page(model, tmp_path / "site", tmp_path / "a.csv", to_label=0, audit=2) as port:
        pictures = set()
        while key := open_key(port):
            pictures.add(shown(port, key).tobytes())
            post(port, "/answer", image=key, label=None)
    assert pictures == {tailmean.read_image(p).tobytes() for p in (tmp_path / "site").iterdir()}


def test_a_kill_loses_nothing_and_the_same_command_resumes(model, site, eye, cli, tmp_path):
    out = tmp_path / "labels.csv"
    words = ["label", model, site, "--out", out, "--to-label", "12", "--audit", "3", "--port", "0"]
    with subprocess.Popen([*TAILMEAN, *words], stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
            for _ in range(6):
                key = open_key(port)
                post(port, "/answer", image=key, label=eye(shown(port, key)))
            (tmp_path / "link.csv").symlink_to(out)
            with pytest.raises(InputError, match="Another tailmean label is working"):
                tailmean.label(model, site, tmp_path / "link.csv", port=0)
        finally:
            process.kill()
    assert len(answers(out)) == 6
    assert cli("predict", model, site, "--out", out).status == 2

    def go_on(server, listeners):
        patch.undo()
        with serving(server.config.app) as port:
            state = ask(port, "/state")[1]
            assert (state["answered"], state["total"]) == (6, 15)
            while (key := state["open"]) is not None:
                state = post(port, "/answer", image=key, label=eye(shown(port, key)))[1]
            post(port, "/finish")
        assert server.should_exit

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailmean._server.listening.Server.run", go_on)
        done = cli(*words)
    assert "15 of 15 images are answered" in done.out
    assert all(row["answer"] in ("", truth(row)) for row in read(out))
    assert not list(tmp_path.glob("*.bak"))


def test_a_file_from_a_spreadsheet_goes_on_and_is_never_overwritten(model, site, tmp_path):
    out = tmp_path / "a.csv"
    tailmean.predict(model, site, out, to_label=4, audit=4)
    rows = [row | {"remark": "mine"} for row in read(out)]
    next(row for row in rows if row["audit"] == "true")["answer"] = "Spot"
    write_table(out, ["My labels"], [rows[0], *(row.values() for row in rows)])
    saved = out.read_bytes()
    labelling = start(model, site, out, to_label=4, audit=4)
    assert labelling.answer(labelling.state()["open"], "across")["answered"] == 2
    assert sorted(answers(out)) == ["Spot", "across"]
    assert {row["remark"] for row in read(out)} == {"mine"}
    assert (tmp_path / "a.csv.1.bak").read_bytes() == saved
    out.write_bytes(saved)
    with pytest.raises(tailmean.TailmeanError, match="Another program has changed"):
        labelling.answer(labelling.state()["open"], "across")
    assert out.read_bytes() == saved


def test_a_file_of_anything_else_is_refused(model, site, tmp_path):
    start(model, site / "down", tmp_path / "a.csv")
    with pytest.raises(InputError, match="labels of other images"):
        start(model, site / "spot", tmp_path / "a.csv")
    table = write_table(tmp_path / "b.csv", ("path", "label"), [(site / "spot/200.png", "spot")])
    with pytest.raises(InputError, match="is no file of labels"):
        start(model, site, table)


def test_of_a_large_site_a_random_sample_is_listed(model, site, tmp_path, monkeypatch):
    monkeypatch.setattr(verb, "_LOOKED_AT", 40)
    start(model, site, tmp_path / "a.csv")
    rows = read(tmp_path / "a.csv")
    assert len(rows) == 40
    assert np.unique([*map(truth, rows)], return_counts=True)[1].min() > 5


def test_a_tab_left_open_over_a_restart_answers_its_own_image(model, site, eye, browser, tmp_path):
    out = tmp_path / "a.csv"
    with page(model, site, out) as port:
        browser.get(f"http://127.0.0.1:{port}")
        press(browser, str(CLASSES.index(eye(on_screen(browser))) + 1))
        waiting = on_screen(browser)
    press(browser, "1")
    assert "is not running" in text_of(browser)

    # A larger audit has another order, and this model lists its classes in another.
    Ensemble.load(model).with_card(classes=CLASSES[::-1]).save(tmp_path / "model")
    with page(tmp_path / "model", site, out, audit=40, port=port):
        assert shown(port, open_key(port)).tobytes() != waiting.convert("RGB").tobytes()
        press(browser, str(CLASSES.index(eye(waiting)) + 1))
        press(browser, str(CLASSES[::-1].index(eye(on_screen(browser))) + 1))
    answered = [row for row in read(out) if row["answer"]]
    assert [row["answer"] for row in answered] == [*map(truth, answered)]
    seen = [tailmean.read_image(row["path"]).tobytes() for row in answered]
    assert (len(seen), waiting.convert("RGB").tobytes() in seen) == (3, True)

    with page(model, site, tmp_path / "b.csv", audit=40, port=port):
        press(browser, "1")
        assert "was not saved" in text_of(browser)
    assert answers(tmp_path / "b.csv") == []


def test_a_double_click_answers_one_image(model, site, browser, tmp_path):
    with page(model, site, tmp_path / "a.csv") as port:
        browser.get(f"http://127.0.0.1:{port}")
        on_screen(browser)
        box = browser.find_element("css selector", "#classes button").rect
        at = {"x": box["x"] + 20, "y": box["y"] + 10, "button": "left"}
        for clicks in (1, 2):
            for kind in ("mousePressed", "mouseReleased"):
                event = at | {"type": kind, "clickCount": clicks}
                browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)
            on_screen(browser)
        assert answers(tmp_path / "a.csv") == ["across"]

        # A key that bounces comes just as the next picture does.
        browser.execute_script(
            """const type = () => dispatchEvent(new KeyboardEvent("keydown", {key: "1"}));
            picture.addEventListener("load", () => setTimeout(type, 50), {once: true});
            type();"""
        )
        on_screen(browser)
    assert answers(tmp_path / "a.csv") == ["across"] * 2


def test_finish_says_saved_only_if_the_file_holds_the_answers(model, site, browser, tmp_path):
    out = tmp_path / "a.csv"
    with page(model, site, out, to_label=0, audit=1) as port:
        assert post(port, "/finish")[0] == 409
        before = out.read_bytes()
        browser.get(f"http://127.0.0.1:{port}")
        press(browser, "1")
        after = out.read_bytes()
        out.write_bytes(before)
        browser.find_element("id", "finish").click()
        until(browser, "return $('#problem').textContent.includes('Another program')")
        assert "Finished" not in text_of(browser)
        assert [answers(file) for file in tmp_path.glob("a-*.csv")] == [["across"]]
        out.write_bytes(after)
        browser.find_element("id", "finish").click()
        until(browser, "return $('#notice').textContent.startsWith('Finished')")


def test_label_runs_inside_an_event_loop(model, site, tmp_path, monkeypatch):
    def listening(*address):
        listener = listen(*address)
        threading.Thread(target=person, args=[listener.getsockname()[1]]).start()
        return listener

    def person(port):
        post(port, "/answer", image=open_key(port), label="spot")
        post(port, "/finish")

    async def cell():
        return tailmean.label(model, site, tmp_path / "a.csv", to_label=0, audit=1, port=0)

    monkeypatch.setattr("tailmean._server.listening.listen", listening)
    assert asyncio.run(cell())["audited"] == 1
