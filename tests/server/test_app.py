import csv
import http.client
import importlib.util
import io
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from client import MULTIPART, ask, form
from PIL import Image
from serving_here import running
from toy import TAILMEAN, picture

import tailmean
from tailmean import InputError, TailmeanError
from tailmean._dataset.pictures.images import decode_file
from tailmean._model.model import runner_of
from tailmean._server import limits
from tailmean._server.batcher import Batcher
from tailmean._server.listening import listen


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
    assert (status, list(cut)) == (200, [*list(rows[0])[:-2], "probabilities"])
    for ours, row in zip(good, rows, strict=True):
        assert ours["path"] == ours["label"] == row["label"]
        assert all(str(ours[key]).lower() == row[key] for key in ("unfamiliar", "review"))
        for key in ("confidence", "agreement", "novelty"):
            assert ours[key] == pytest.approx(float(row[key]), abs=1e-5)
    assert (cut["label"], cut["review"], "truncated" in cut["error"]) == (None, True, True)
    assert "y empty" in empty["error"]


def test_the_answers_are_the_decisions_of_the_model(port, cnn_run, sites, uploads):
    decisions = tailmean.load(cnn_run).decide(sorted(sites.glob("south/*/00.png")))
    answers = ask(port, "/predict", form(*uploads))[1]["predictions"]
    for answer, decision in zip(answers, decisions, strict=True):
        for key, value in decision.items():
            assert answer[key] == pytest.approx(value, abs=1e-5)


def test_an_upload_that_does_not_fit_the_model_goes_to_review(port, uploads, monkeypatch):
    def flags():
        answers = ask(port, "/predict", form(*uploads))[1]["predictions"]
        return {(answer["unfamiliar"], answer["review"]) for answer in answers}

    def as_misfit(*arguments):
        picture = decode_file(*arguments)
        picture.info["misfit"] = "It is too bright."
        return picture

    assert (False, False) in flags()
    monkeypatch.setattr("tailmean._server.app.decode_file", as_misfit)
    assert flags() == {(True, True)}


def test_health_and_the_description(port, cnn_run):
    assert ask(port, "/health")[1]["classes"] == tailmean.load(cnn_run).classes
    assert set(ask(port, "/openapi.json")[1]["paths"]) == {"/predict", "/health"}
    assert ask(port, "/docs")[0] == 404


def with_group(name, *uploads):
    body = form((None, name.encode()), *uploads)
    return body.replace(b'name="images"', b'name="group"', 1)


def test_a_patients_images_count_as_one(cnn_run):
    def shots(patient):
        """One picture, a little brighter or darker than usual, taken twelve times."""
        rng = np.random.default_rng(patient)
        pixels = picture(patient % 3, 0, 100 + patient) * rng.uniform(0.97, 1.03)
        for _ in range(12):
            shot, file = (pixels + rng.normal(size=pixels.shape)).clip(0, 255), io.BytesIO()
            Image.fromarray(shot.round().astype(np.uint8)).save(file, "PNG")
            yield "a.png", file.getvalue()

    def drift_after(bodies):
        with running(tailmean.load(cnn_run)) as port:
            assert {ask(port, "/predict", body)[0] for body in bodies} == {200}
            return ask(port, "/health")[1]["drift"]

    patients = [list(shots(patient)) for patient in range(5)]
    in_turns = [each for turn in zip(*patients, strict=True) for each in turn]
    assert drift_after(with_group(f"{i}", each) for i, each in enumerate(in_turns))["drifted"]
    assert drift_after(with_group(f"{i % 5}", each) for i, each in enumerate(in_turns)) is None
    assert not drift_after(form(*images) for images in patients)["drifted"]


def test_a_request_has_one_group(port, uploads):
    twice = with_group("a", (None, b"b"), *uploads).replace(b'name="images"', b'name="group"', 1)
    status, answer = ask(port, "/predict", twice)
    assert (status, "'group' is one text" in answer["detail"]) == (422, True)


def test_a_path_is_never_opened(port, sites):
    status, answer = ask(port, "/predict", form((None, bytes(sites / "south/down/00.png"))))
    assert (status, "No path or URL" in answer["detail"]) == (422, True)
    assert {ask(port, "/predict", empty)[0] for empty in (form(), b"")} <= {400, 422}


def test_a_request_past_a_limit_is_refused(port, uploads, monkeypatch):
    assert ask(port, "/predict", form(*uploads[:1] * 65))[0] == 413
    assert ask(port, "/predict", b"", **{"Content-Length": "99999999999"})[0] == 413
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    assert ask(port, "/predict", iter([form(uploads[0])]))[0] == 413


def begin_upload(port, body, sent):
    """A request whose client falls silent after `sent` bytes of its body."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    connection.request("POST", "/predict", body[:sent], MULTIPART | {"Content-Length": len(body)})
    return connection


def test_stalled_uploads_keep_nobody_waiting(port, uploads):
    body = form(uploads[0])
    with ExitStack() as stack:
        for _ in range(limits.MAX_REQUESTS + 1):
            stack.callback(begin_upload(port, body, 100).close)
        assert ask(port, "/health")[0] == 200
        assert ask(port, "/predict", body)[0] == 200


@pytest.mark.parametrize("limit", ["SILENT_SECONDS", "UPLOAD_SECONDS"])
def test_a_stalled_upload_is_given_up(port, uploads, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0.05)
    response = begin_upload(port, form(uploads[0]), 100).getresponse()
    assert (response.status, response.getheader("Connection")) == (408, "close")


def test_the_memory_for_uploads_is_bounded_and_given_back(cnn_run, uploads, monkeypatch):
    body = form(uploads[0])
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", len(body) + 10)
    with running(tailmean.load(cnn_run)) as port:
        slow = begin_upload(port, body, 100)
        ask(port, "/health")
        assert ask(port, "/predict", body)[0] == 503
        slow.send(body[100:])
        assert slow.getresponse().status == 200
        assert ask(port, "/predict", body)[0] == 200


@pytest.mark.parametrize(
    "options", [{"format": "PNG"}, {"format": "TIFF", "compression": "tiff_lzw"}]
)
def test_a_large_upload_never_touches_the_disk(port, monkeypatch, options):
    noise = np.random.default_rng(0).integers(256, size=(700, 700, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).save(file, **options)
    assert file.tell() > 1 << 20
    on_disk = []
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda f: on_disk.append(f))
    status, answer = ask(port, "/predict", form(("noise", file.getvalue())))
    assert (status, on_disk) == (200, [])
    assert answer["predictions"][0]["error"] is None


def test_an_unknown_parameter_or_field_is_refused_by_name(port, uploads):
    body = form(*uploads[:2])
    for status, answer in (
        ask(port, "/predict?threshold=0.3", body),
        ask(port, "/health?threshold=0.3"),
        ask(port, "/predict", body.replace(b'name="images"', b'name="threshold"', 1)),
    ):
        assert status == 422
        assert "'threshold'" in answer["detail"]


def test_answers_are_sent_without_delay():
    with listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_waiting_requests_share_a_batch_and_one_too_many_is_refused(cnn_run, uploads, monkeypatch):
    model = tailmean.load(cnn_run)
    gate = threading.Event()
    sizes, submitted = [], []
    outputs, submit = runner_of(model).outputs, Batcher.submit

    def held_up(pixels):
        sizes.append(len(pixels))
        gate.wait(60)
        return outputs(pixels)

    def counted(batcher, picture):
        submitted.append(future := submit(batcher, picture))
        return future

    runner_of(model).outputs = held_up
    monkeypatch.setattr(Batcher, "submit", counted)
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
        del runner_of(model).outputs
        raise TailmeanError("The GPU ran out of memory.")

    runner_of(model).outputs = failing
    with running(model) as port:
        first, second = (ask(port, "/predict", form(uploads[0])) for _ in range(2))
    assert (first, second[0]) == ((500, {"detail": "The GPU ran out of memory."}), 200)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_the_command_stops_on_a_signal_though_an_upload_has_stalled(cnn_run, uploads, stop, status):
    with subprocess.Popen(
        [*TAILMEAN, "serve", cnn_run.path, "--port", "0"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as server:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
            stalled = begin_upload(port, form(uploads[0]), 100)
            assert ask(port, "/health")[0] == 200
            with pytest.raises(InputError, match="Try another --port"):
                tailmean.serve(cnn_run, port=port)
            server.send_signal(stop)
            assert stalled.getresponse().status == 503
            assert server.wait(60) == status
            assert "Traceback" not in server.stderr.read()
        finally:
            server.kill()


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"tailmean\[serve\]"):
        tailmean.serve("model")
