import errno
import hashlib
import http.client
import io
import json
import os
import stat
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pydicom
import pytest
from client import ask, form
from prometheus_client.parser import text_string_to_metric_families
from serving_here import running

import tailmean
from tailmean import InputError
from tailmean._site.record import read_lines
from tailmean._store.log import Appender

FIXTURE = Path(__file__).parents[1] / "fixtures/format-4"
PICTURES = [path.read_bytes() for path in sorted(FIXTURE.glob("new/*/*.png"))]
UPLOADS = [("anna-smith.png", content) for content in PICTURES]


@pytest.fixture(scope="module")
def model():
    return tailmean.load(FIXTURE / "live")


def with_group(name, *uploads):
    return form((None, name.encode()), *uploads).replace(b'name="images"', b'name="group"', 1)


def lines_of(log):
    return [json.loads(line) for line in log.read_text("utf-8").splitlines()]


def scan_of(patient, number):
    scan, file = pydicom.Dataset(), io.BytesIO()
    scan.SOPClassUID, scan.PatientID = pydicom.uid.SecondaryCaptureImageStorage, patient
    scan.set_pixel_data(np.arange(64, dtype=np.uint8).reshape(8, 8) + number, "MONOCHROME2", 8)
    scan.save_as(file, enforce_file_format=True)
    return f"{patient}.dcm", file.getvalue()


def test_each_answer_is_a_line_that_names_no_file_and_no_dicom_patient(model, tmp_path):
    log, start = tmp_path / "logs/answers.jsonl", datetime.now(UTC)
    scans = [scan_of("MRN77", 0), scan_of("MRN77", 1), scan_of("MRN78", 2)]
    with running(model, log=log) as port:
        sent = ask(port, "/predict", with_group("p17", *UPLOADS[:2], ("anna.png", b"x")))[1]
        ask(port, "/predict", form(*scans))
        ask(port, "/page/answer", form(UPLOADS[0]))
        health = ask(port, "/health")[1]
    lines = lines_of(log)
    for line, answer in zip(lines, sent["predictions"], strict=False):
        for key in ("label", "confidence", "probabilities", "review", "unfamiliar"):
            assert line[key] == pytest.approx(answer[key], abs=1e-6)
        assert line["flagged"] == (answer["review"] or answer["label"] == "spot")
        assert (line["model"], line["group"]) == (health["model"], "p17")
        assert start <= datetime.fromisoformat(line["time"]) <= datetime.now(UTC)
    assert lines[0]["picture_digest"] == f"#{hashlib.sha256(PICTURES[0]).hexdigest()[:12]}"
    assert ["about" in line for line in lines] == [True, *[False] * 6]
    assert lines[0]["about"]["rule"] == health["rule"]
    assert lines[3]["patient"] == lines[4]["patient"] != lines[5]["patient"]
    assert not [word for word in ("anna", "MRN", ".png") if word in log.read_text("utf-8")]
    assert os.name != "posix" or stat.S_IMODE(log.stat().st_mode) == 0o600


def test_a_report_judges_a_log_as_the_server_does(model, tmp_path):
    run = tailmean.load(FIXTURE / "run")
    with running(run, log=tmp_path / "a.jsonl") as port:
        ask(port, "/predict", form(*UPLOADS))
        health = ask(port, "/health")[1]
    (period,) = tailmean.report(tmp_path / "a.jsonl")["periods"]
    assert health["drift"] is not None
    assert (period["drift"], period["images"]) == (health["drift"], len(UPLOADS))


def test_a_line_that_is_cut_anywhere_costs_no_other(model, tmp_path):
    log = tmp_path / "a.jsonl"
    with running(model, log=log) as port:
        ask(port, "/predict", form(*UPLOADS[:2]))
    first, second = log.read_bytes().splitlines(keepends=True)
    for whole, torn in ((b"", first[:40]), (first, second[:-1])):
        for size in [*range(1, 20), len(torn) - 1]:
            log.write_bytes(whole + torn[:size])
            Appender(log).append(lambda _: second)
            found = [line is not None for line in read_lines(log)]
            assert found == [*([True] if whole else []), False, True]


def test_a_rotated_log_begins_anew_and_describes_its_model(model, tmp_path):
    log = tmp_path / "a.jsonl"
    with running(model, log=log) as port:
        for rotate in (lambda: log.rename(tmp_path / "old"), lambda: log.write_bytes(b"")):
            ask(port, "/predict", form(UPLOADS[0]))
            rotate()
            ask(port, "/predict", form(UPLOADS[1]))
            assert ["about" in line for line in lines_of(log)] == [True]


def test_no_answer_is_sent_while_the_disk_is_full(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with running(model, log=tmp_path / "a.jsonl") as port:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            status, body = ask(port, "/predict", form(UPLOADS[0]))
        assert (status, list(body), "No space left" in body["detail"]) == (503, ["detail"], True)
        assert ask(port, "/health")[1]["status"] == "cannot log"
        assert ask(port, "/predict", form(UPLOADS[0]))[0] == 200
        assert ask(port, "/health")[1]["status"] == "ok"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"time": 1}\n', "no log of tailmean's"),
        ("a.json", '{\n "a": 1\n}\n', "no log of tailmean's"),
        ("a.log", "tailmean_log,time\n", "no log of tailmean's"),
        ("a.csv", None, "promises a .csv file"),
        ("file/a.jsonl", None, "Cannot append"),
        (".", None, "not an ordinary file"),
    ],
)
def test_a_log_that_cannot_be_is_refused_before_serving(model, tmp_path, name, content, cause):
    (tmp_path / "file").touch()
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        tailmean.serve(model, port=0, log=tmp_path / name)
    assert not content or (tmp_path / name).read_text() == content


def scraped(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        assert response.getheader("Content-Type").startswith("text/plain; version=")
        families = list(text_string_to_metric_families(response.read().decode()))
    finally:
        connection.close()
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_count_answers_and_refusals_under_a_few_labels(model):
    with running(model) as port, running(model) as other:
        answers = ask(port, "/predict", form(*UPLOADS[:5], ("bad", b"x")))[1]["predictions"]
        assert ask(port, "/metrics", Origin="http://localhost:1")[0] == 403
        assert {ask(port, f"/nothing{i}")[0] for i in range(3)} == {404}
        found, fingerprint = scraped(port), ask(port, "/health")[1]["model"]
        assert scraped(other)["tailmean_images_total",] == 0
    for name in model.classes:
        assert found["tailmean_answers_total", name] == sum(a["label"] == name for a in answers)
    expected = {
        ("tailmean_images_total",): 6,
        ("tailmean_unreadable_total",): 1,
        ("tailmean_to_review_total",): sum(a["review"] for a in answers),
        ("tailmean_to_person_total",): sum(a["review"] or a["label"] == "spot" for a in answers),
        ("tailmean_unfamiliar_total",): sum(bool(a["unfamiliar"]) for a in answers),
        ("tailmean_errors_total",): 4,
        ("tailmean_requests_total", "other", "404"): 3,
        ("tailmean_requests_total", "/metrics", "403"): 1,
        ("tailmean_request_duration_seconds_count",): 1,
        ("tailmean_drift", "not_judged"): 1,
    }
    assert {key: found[key] for key in expected} == expected
    assert any(key[0] == "tailmean_model_info" and fingerprint in key for key in found)
