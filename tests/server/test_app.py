import base64
import csv
import importlib.util
import re
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import uvicorn
from client import ask, form
from fastapi.responses import HTMLResponse
from toy import TAILMEAN

import tailmean
from tailmean import InputError, TailmeanError
from tailmean._server import limits
from tailmean._server.app import make_app
from tailmean._server.batcher import Batcher, batching


@contextmanager
def running(model, change=lambda app: None):
    with socket.create_server(("127.0.0.1", 0)) as listener, batching(model) as batcher:
        change(app := make_app(model, batcher))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(cnn_run):
    with running(tailmean.load(cnn_run)) as port:
        yield port


@pytest.fixture(scope="module")
def uploads(sites):
    return [(p.parent.name, p.read_bytes()) for p in sorted(sites.glob("south/*/00.png"))]


def test_the_answers_are_the_rows_of_predict(port, cnn_run, uploads, tmp_path):
    uploads = [*uploads, ("x cut.png", uploads[0][1][:200]), ("y empty", b"")]
    status, body = ask(port, "/predict", form(*uploads))
    (tmp_path / "new").mkdir()
    for name, content in uploads[:3]:
        (tmp_path / "new" / name).write_bytes(content)
    tailmean.predict(cnn_run, tmp_path / "new", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    *good, cut, empty = body["predictions"]
    assert (status, list(cut)) == (200, list(rows[0]))
    for ours, row in zip(good, rows, strict=True):
        assert ours["path"] == ours["label"] == row["label"]
        assert all(str(ours[key]).lower() == row[key] for key in ("unfamiliar", "review"))
        for key in ("confidence", "agreement", "novelty"):
            assert ours[key] == pytest.approx(float(row[key]), abs=1e-5)
    assert (cut["label"], cut["review"], "truncated" in cut["error"]) == (None, True, True)
    assert "y empty" in empty["error"]


def test_health_and_the_description(port, cnn_run):
    assert ask(port, "/health")[1]["classes"] == tailmean.load(cnn_run).classes
    assert set(ask(port, "/openapi.json")[1]["paths"]) == {"/predict", "/health"}
    assert ask(port, "/docs")[0] == 404


def test_a_path_is_never_opened(port, sites):
    status, answer = ask(port, "/predict", form((None, bytes(sites / "south/down/00.png"))))
    assert (status, "No path or URL" in answer["detail"]) == (422, True)
    assert {ask(port, "/predict", empty)[0] for empty in (form(), b"")} <= {400, 422}


def test_a_request_past_a_limit_is_refused(port, uploads, monkeypatch):
    assert ask(port, "/predict", form(*uploads[:1] * 65))[0] == 413
    assert ask(port, "/predict", b"", **{"Content-Length": "99999999999"})[0] == 413
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    assert ask(port, "/predict", iter([form(uploads[0])]))[0] == 413


def test_waiting_requests_share_a_batch_and_one_too_many_is_refused(cnn_run, uploads, monkeypatch):
    model, gate, sizes, submitted = tailmean.load(cnn_run), threading.Event(), [], []
    run, submit = model._run, Batcher.submit
    model._run = lambda pixels: (sizes.append(len(pixels)), gate.wait(60), run(pixels))[2]
    monkeypatch.setattr(Batcher, "submit", lambda *a: (submitted.append(f := submit(*a)), f)[1])
    monkeypatch.setattr(limits, "MAX_REQUESTS", 6)
    with running(model) as port, ThreadPoolExecutor(6) as clients:
        answers = [clients.submit(ask, port, "/predict", form(each)) for each in uploads * 2]
        while len(submitted) < 6 and not any(answer.done() for answer in answers):
            time.sleep(0.01)
        assert (ask(port, "/predict", b"")[0], ask(port, "/health")[0]) == (503, 200)
        gate.set()
        found = [answer.result()[1]["predictions"][0] for answer in answers]
        assert [each["label"] for each in found] == [name for name, _ in uploads * 2]
    assert (sum(sizes), len(sizes) <= 2) == (6, True)


def test_a_failure_of_the_device_costs_one_request(cnn_run, uploads):
    model = tailmean.load(cnn_run)

    def failing(_):
        del model._run
        raise TailmeanError("The GPU ran out of memory.")

    model._run = failing
    with running(model) as port:
        first, second = (ask(port, "/predict", form(uploads[0])) for _ in range(2))
    assert (first, second[0]) == ((500, {"detail": "The GPU ran out of memory."}), 200)


def test_a_dropped_image_gets_its_answer_in_a_browser(cnn_run, uploads, browse):
    drop = """<script>const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([Uint8Array.from(atob("%s"), c => c.charCodeAt())], "<i>a"));
      dataTransfer.items.add(new File(["text"], "notes.txt"));
      dispatchEvent(new DragEvent("drop", {dataTransfer}));</script>"""

    def dropping(app):
        (page,) = [route.endpoint for route in app.routes if route.path == "/"]

        @app.get("/drop")
        async def with_a_drop():
            script = drop % base64.b64encode(uploads[1][1]).decode()
            return HTMLResponse((await page()).body + script.encode())

    with running(tailmean.load(cnn_run), dropping) as port:
        shown = browse(f"http://127.0.0.1:{port}/drop", "--virtual-time-budget=20000").stdout
    assert re.findall("<b>(.*?)</b>", shown) == ["Not read", "down"]
    assert "<small>&lt;i&gt;a</small>" in shown


def test_the_command_listens_on_the_loopback_until_ctrl_c(cnn_run):
    with subprocess.Popen(
        [*TAILMEAN, "serve", cnn_run.path, "--port", "0"], stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:  # fmt: skip
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
            assert ask(port, "/health")[0] == 200
            with pytest.raises(InputError, match="Try another --host or --port"):
                tailmean.serve(cnn_run, port=port)
            server.send_signal(signal.SIGINT)
            assert ("Traceback" in server.stderr.read(), server.wait(60)) == (False, 130)
        finally:
            server.kill()


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"tailmean\[serve\]"):
        tailmean.serve("model")
