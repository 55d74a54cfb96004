import functools
import http.server
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from in_a_browser import set_width, until

import tailmean

DOCS = Path(__file__).parents[1] / "docs"
SMALL = (
    "--preset small-cnn --image-size 16 --members 1 --steps 200 --batch-size 8 --set held_out=0 "
    "--set methods= --set augment=affine --set test_invariances=false"
)


def test_the_tutorial_runs_as_printed_on_small_settings(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    script, trainings = re.subn(r"(?m)^tailmean train .*", rf"\g<0> {SMALL}", "".join(blocks))
    assert trainings == 1
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = script.replace("8000", str(free.getsockname()[1]))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = tmp_path / "printed.txt"
    with printed.open("w") as out:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            stdout=out,
            start_new_session=True,
        )
    try:
        assert shell.wait() == 0, printed.read_text()
    finally:
        with suppress(ProcessLookupError):  # After a failure, its server may still be running.
            os.killpg(shell.pid, signal.SIGKILL)
    (answer,) = json.loads(printed.read_text().splitlines()[-1])["predictions"]
    assert sorted(answer["probabilities"]) == list("0123456789")
    assert answer["probabilities"][answer["label"]] == max(answer["probabilities"].values())


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: tailmean\.(\w+)$", (DOCS / "python.md").read_text())
    assert sorted(listed) == sorted(set(tailmean.__all__) - {"__version__"})


_HIDDEN_TABLES = """
return [...document.querySelectorAll("article table")].filter(table => {
  const boxes = [table, table.parentElement, table.parentElement.parentElement];
  return table.getBoundingClientRect().right > innerWidth
    || boxes.some(box => box.scrollWidth > box.clientWidth + 1);
}).map(table => table.innerText.slice(0, 60));
"""
_FETCHED = 'return performance.getEntriesByType("resource").map(each => each.name)'


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", site]
    subprocess.run(command, cwd=DOCS.parent, check=True)
    return site


@pytest.fixture(scope="module")
def address(built):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=built)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_search_finds_the_page_on_random_search(address, browser):
    set_width(browser, 1280)
    browser.get(address)
    ready = 'document.querySelector(".md-search-result").textContent.includes("Type to start")'
    until(browser, f"return {ready}")
    box = browser.find_element("name", "query")
    box.click()
    box.send_keys("random search")
    until(browser, """return document.querySelector('.md-search-result a[href*="search.html"]')""")
    browser.execute_script(
        """document.querySelector('.md-search-result a[href*="search.html"]').click()"""
    )
    until(
        browser, 'return document.querySelector("article h1")?.innerText.includes("Random search")'
    )


def test_no_table_is_cut_off_and_nothing_comes_from_another_host(built, address, browser):
    set_width(browser, 1280)
    hidden, fetched = [], []
    for page in sorted(built.glob("*.html")):
        browser.get(address + page.name)
        hidden += [(page.name, table) for table in browser.execute_script(_HIDDEN_TABLES)]
        fetched += browser.execute_script(_FETCHED)
        assert not re.findall(
            r"<(?:link|script|img|iframe)\b[^>]*=\"(?:https?:)?//", page.read_text()
        )
    assert hidden == []
    assert {name.startswith(address) for name in fetched} == {True}


def test_parameters_that_share_a_line_have_their_own_types(built):
    reference = re.sub(r"<[^>]*>|\s", "", (built / "python.html").read_text())
    assert "group_pattern(str|None,default:None)" in reference
    assert "group_pattern(bool" not in reference
