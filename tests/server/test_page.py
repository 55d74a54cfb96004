import csv
import io

import numpy as np
import pytest
from in_a_browser import faults, text_of, until
from PIL import Image
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait
from serving_here import running
from toy import picture

import tailmean
from tailmean import TailmeanError
from tailmean._model.runner import Runner


@pytest.fixture
def page(cnn_run, browser):
    with running(tailmean.load(cnn_run)) as port:
        browser.get(f"http://127.0.0.1:{port}")
        until(browser, "return model")
        yield browser


def drop(page, *paths):
    before = page.execute_script("return images.length")
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        page.execute_cdp_cmd(
            "Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 140, "data": data}
        )
    until(page, f"return images.length > {before} && !working")


def titles(page):
    return [each.text for each in page.find_elements("css selector", "li:not([hidden]) b")][::-1]


def test_answers_have_pictures_are_filtered_and_outlive_a_reload(page, sites, tmp_path):
    (tmp_path / "folder/inner").mkdir(parents=True)
    Image.open(sites / "east/down/00.png").save(tmp_path / "folder/inner/=<i>a.tif")
    chequers = np.indices((32, 32)).sum(0) % 2 * 255
    Image.fromarray(chequers.astype(np.uint8)).save(tmp_path / "=dog.png")
    (tmp_path / "notes.txt").write_text("text")
    assert "its accuracy here is unknown" in text_of(page)
    for name in ("folder", "=dog.png", "notes.txt"):
        drop(page, tmp_path / name)
    for _ in range(2):
        assert titles(page) == ["down", "Unlike any training image", "Not answered"]
        assert "2 of 3 answered, 1 of them to review." in text_of(page)
        assert "folder/inner/=<i>a.tif" in text_of(page)
        until(
            page, "return [...document.images].filter(each => each.naturalWidth == 32).length == 2"
        )
        assert faults(page) == []
        page.refresh()
        until(page, "return images.length")

    Select(page.find_element("tag name", "select")).select_by_visible_text("Unfamiliar")
    assert titles(page) == ["Unlike any training image"]
    place = {"behavior": "allow", "downloadPath": str(tmp_path)}
    page.execute_cdp_cmd("Browser.setDownloadBehavior", place)
    page.find_element("id", "download").click()
    WebDriverWait(page, 30, 0.05).until(lambda _: (tmp_path / "predictions.csv").exists())
    rows = list(csv.DictReader(io.StringIO((tmp_path / "predictions.csv").read_text())))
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


def test_a_strange_site_is_warned_of(page, tmp_path):
    for i in range(24):
        Image.fromarray(picture(i % 3, 0, 100 + i) // 3).save(tmp_path / f"{i}.png")
    drop(page, tmp_path)
    until(page, "return $('#site').className == 'drifted'")
    assert "darker" in text_of(page)
