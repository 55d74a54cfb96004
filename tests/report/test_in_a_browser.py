import csv

import numpy as np
import pytest
from in_a_browser import faults, text_of
from PIL import Image
from toy import QUICK

import tailmean
from tailmean._report.explanation import colour_shares, overlay

NAMES = {"across": "Lymphocyte_typical", "down": "Lymphocyte_atypical", "spot": "Monocyte"}
EXTRAS = {"snapshots": 2, "ablate_start": (0,), "shots": (0, 2)}


@pytest.fixture(scope="module")
def table(sites, tmp_path_factory):
    file = tmp_path_factory.mktemp("pages") / "data.csv"
    rows = [
        (path, NAMES[path.parent.name], f"{path.parts[-3]}_laboratory", f"patient{i // 4}")
        for i, path in enumerate(sorted(sites.glob("*/*/*")))
    ]
    with file.open("w", newline="") as opened:
        csv.writer(opened).writerows([("path", "label", "domain", "group"), *rows])
    return file


@pytest.fixture(scope="module")
def trained(table, mixed):
    settings = mixed | {"held_out": 0}
    return tailmean.train(table, table.parent / "train", holdout="south_laboratory", **settings)


def shown(browser, page):
    browser.get(page.as_uri())
    assert faults(browser) == []
    return text_of(browser)


def test_the_page_of_train(trained, browser):
    text = shown(browser, trained.path / "report.html")
    assert "A: Lymphocyte_atypical" in text
    assert "B: Lymphocyte_typical" in text
    assert all(
        part in text for part in ("main alone: unseen", "The results above join the families")
    )


@pytest.mark.parametrize(("protocol", "extras"), [("leave-one-out", EXTRAS), ("single-source", {})])
def test_the_page_of_a_benchmark(table, browser, protocol, extras):
    run = tailmean.benchmark(table, table.parent / protocol, protocol=protocol, **QUICK | extras)
    assert "the accuracy ranged from" in shown(browser, run.path / "report.html")


def test_the_page_of_evaluate_has_skipped_files_and_the_groups_sizes(trained, table, browser):
    (table.parent / "cut.png").write_bytes(b"\x89PNG")
    more = table.with_name("more.csv")
    more.write_text(f"{table.read_text()}cut.png,Monocyte,south_laboratory,patient99\n")
    out = table.with_name("evaluate.html")
    tailmean.evaluate(trained, more, out, skip_unreadable=True)
    text = shown(browser, out)
    assert all(part in text for part in ("were skipped", "cut.png", "patient26 4 "))
    tailmean.evaluate(trained, more, out, skip_unreadable=True, images=False)
    text = shown(browser, out)
    assert ("could not be read" in text, "cut.png" in text, "group 9 4 " in text) == (
        True,
        False,
        True,
    )


def test_the_page_of_explain(trained, table, sites, browser):
    out = table.with_name("explain.html")
    tailmean.explain(trained, sites / "south/spot/00.png", out)
    assert "The more orange" in shown(browser, out)


def test_a_blank_image_is_not_painted(trained, table, browser):
    Image.new("RGB", (50, 50), (128,) * 3).save(blank := table.with_name("blank.png"))
    out = table.with_name("blank.html")
    regions = np.array(tailmean.explain(trained, blank, out)["regions"])
    assert "none is marked" in shown(browser, out)
    assert colour_shares(regions + 1e-6).max() < 1 / 255
    assert colour_shares(np.array([-1.0, 1, 4])).tolist() == [0, 0.25, 1]


@pytest.mark.parametrize("level", [0, 255])
def test_a_region_that_decides_stands_out_however_dark_it_is(level):
    shares = np.zeros((7, 7))
    shares[2:5, 2:5] = 1
    marked = np.asarray(overlay(Image.new("RGB", (70, 70), (level,) * 3), shares)).astype(int)
    orange = marked[..., 0] - marked[..., 2]
    assert (orange[35, 35], orange[0, 0]) == (pytest.approx(170, abs=2), 0)
