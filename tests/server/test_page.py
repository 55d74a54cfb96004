import csv
import io
import threading

import numpy as np
import pytest
from client import ask, form
from in_a_browser import faults, text_of, until
from PIL import Image, ImageFilter
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait
from serving_here import running
from toy import picture

import tailmean
from tailmean import TailmeanError
from tailmean._model.ensemble import Ensemble
from tailmean._model.runner import Runner


@pytest.fixture
def page(cnn_run, browser):
    with running(tailmean.load(cnn_run)) as port:
        browser.get(f"http://127.0.0.1:{port}")
        until(browser, "return model")
        yield browser


def drop(page, *paths, wait=True):
    before = page.execute_script("return allImages().length")
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        page.execute_cdp_cmd(
            "Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 140, "data": data}
        )
    until(page, f"return allImages().length > {before} && {'!working' if wait else 'working'}")


def titles(page):
    return [each.text for each in page.find_elements("css selector", "li:not([hidden]) b")][::-1]


def downloaded(page, folder, name="predictions.csv"):
    place = {"behavior": "allow", "downloadPath": str(folder)}
    page.execute_cdp_cmd("Browser.setDownloadBehavior", place)
    page.find_element("id", "download").click()
    WebDriverWait(page, 30, 0.05).until(lambda _: (folder / name).exists())
    return list(csv.DictReader(io.StringIO((folder / name).read_text())))


def verdicts(page):
    return [each.text for each in page.find_elements("class name", "verdict")][::-1]


def test_answers_have_pictures_are_filtered_and_outlive_a_reload(page, sites, tmp_path):
    (tmp_path / "folder/inner").mkdir(parents=True)
    Image.open(sites / "east/down/00.png").save(tmp_path / "folder/inner/=<i>a.tif")
    chequers = np.indices((32, 32)).sum(0) % 2 * 255
    Image.fromarray(chequers.astype(np.uint8)).save(tmp_path / "=dog.png")
    (tmp_path / "notes.txt").write_text("text")
    for name in ("folder", "=dog.png", "notes.txt"):
        drop(page, tmp_path / name)
    for _ in range(2):
        assert titles(page) == ["down", "Unlike any training image", "Not answered"]
        assert "2 of 3 answered, 1 of them to review." in text_of(page)
        assert "The accuracy on these images is unknown" in text_of(page)
        assert "folder/inner/=<i>a.tif" in text_of(page)
        until(
            page, "return [...document.images].filter(each => each.naturalWidth == 32).length == 2"
        )
        assert faults(page) == []
        page.refresh()
        until(page, "return model")

    choice = Select(page.find_element("tag name", "select"))
    for option in choice.options:
        choice.select_by_visible_text(option.text)
        assert option.text.endswith(f" ({len(titles(page))})")
    for name in ("To review (1)", "Unfamiliar (1)"):
        choice.select_by_visible_text(name)
        assert titles(page) == ["Unlike any training image"]
    rows = downloaded(page, tmp_path)
    assert [(row["path"], row["review"]) for row in rows[1:]] == [
        ("'=dog.png", "true"),
        ("notes.txt", "true"),
    ]
    assert rows[0]["label"] == "down"


def test_a_failure_is_tried_again(page, sites, monkeypatch):
    def failing(*_):
        raise TailmeanError("The GPU ran out of memory.")

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "answer", failing)
        drop(page, sites / "east/down/00.png")
    assert "ran out of memory" in text_of(page)
    page.find_element("id", "retry").click()
    until(page, "return !working")
    assert titles(page) == ["down"]


def test_each_batch_has_its_own_verdict_on_a_used_server(page, sites, tmp_path):
    port = int(page.execute_script("return location.port"))
    usual = [(file.name, file.read_bytes()) for file in sorted(sites.glob("*/*/*.png"))]
    for start in range(0, len(usual), 60):
        ask(port, "/predict", form(*usual[start : start + 60]))
    (tmp_path / "blurred").mkdir()
    for i in range(40):
        blurred = Image.fromarray(picture(i % 3, 0, 100 + i)).filter(ImageFilter.GaussianBlur(2))
        blurred.save(tmp_path / f"blurred/{i}.png")
    drop(page, tmp_path / "blurred")
    drop(page, sites / "east")
    page.refresh()
    until(page, "return model")
    of_blurred, of_usual = verdicts(page)
    assert "These images differ" in of_blurred
    assert "blurred" in of_blurred
    assert "These images differ" not in of_usual
    assert faults(page) == []
    rows = downloaded(page, tmp_path)
    assert {(row["path"].partition("/")[0], row["drifted"], row["verdict"]) for row in rows} == {
        ("blurred", "true", of_blurred),
        ("east", "false", of_usual),
    }


def test_another_models_answers_stay_apart_and_outlast_a_reload(cnn_run, browser, sites, tmp_path):
    classes = ["first", "second", "third"]
    Ensemble.load(cnn_run.path / "model").with_card(classes=classes).save(tmp_path / "other")
    with running(tailmean.load(cnn_run)) as port:
        browser.get(f"http://127.0.0.1:{port}")
        drop(browser, sites / "east/down/00.png")
    with running(tailmean.load(tmp_path / "other"), port=port):
        drop(browser, sites / "east/down/01.png")
        for _ in range(2):
            heads = [each.text for each in browser.find_elements("tag name", "h2")]
            assert ["present model" in heads[0], "earlier model" in heads[1]] == [True, True]
            assert titles(browser) == ["down", "second"]
            assert ["has not been audited" in each for each in verdicts(browser)] == [True, True]
            browser.refresh()
            until(browser, "return model")
        first, second = downloaded(browser, tmp_path)
        assert first["model"] != second["model"] == ask(port, "/health")[1]["model"]


def test_clear_is_undone_also_after_a_reload(page, sites):
    drop(page, sites / "east/down/00.png")
    page.find_element("id", "clear").click()
    assert titles(page) == []
    page.refresh()
    page.find_element("id", "restore").click()
    assert titles(page) == ["down"]


def test_a_download_during_a_batch_lists_the_images_that_wait(page, sites, tmp_path, monkeypatch):
    gate, answer = threading.Event(), Runner.answer
    monkeypatch.setattr(Runner, "answer", lambda *given: gate.wait(60) and answer(*given))
    drop(page, sites / "east/down/00.png", sites / "east/down/01.png", wait=False)
    try:
        rows = downloaded(page, tmp_path, "predictions-unfinished.csv")
    finally:
        gate.set()
    assert [("waiting" in row["error"], row["review"]) for row in rows] == [(True, "true")] * 2
    assert {row["estimate_reliable"] for row in rows} == {"false"}
    until(page, "return !working")
