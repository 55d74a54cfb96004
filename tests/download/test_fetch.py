from dataclasses import replace

import pytest

from tailmean._core.errors import InputError, TailmeanError
from tailmean._download.fetch import fetch

DATA = bytes(range(250)) * 4


def quiet(*args):
    pass


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_transfer_resumes(server, tmp_path, ranges):
    remote = server.offer("a.zip", DATA)
    server.hang_up_after, server.ranges = 300, ranges
    with pytest.raises(TailmeanError, match="same command resumes") as caught:
        fetch(remote, tmp_path, quiet)
    assert not isinstance(caught.value, InputError)
    assert not (tmp_path / "a.zip").exists()
    server.hang_up_after, calls = None, []
    assert fetch(remote, tmp_path, lambda *call: calls.append(call)).read_bytes() == DATA
    assert server.requests[-1] == ("a.zip", "bytes=300-")
    assert (calls[0], calls[-1]) == (("a.zip", 300 * ranges, 1000), ("a.zip", 1000, 1000))


def test_a_dropped_connection_is_retried(server, tmp_path, monkeypatch):
    monkeypatch.setattr("tailmean._download.fetch.RETRY_SECONDS", (0, 0))
    server.hang_up_after = 400
    assert fetch(server.offer("a.zip", DATA), tmp_path, quiet).read_bytes() == DATA


@pytest.mark.parametrize("size", [1000, None])
def test_a_whole_part_only_needs_verifying(server, tmp_path, size):
    (tmp_path / "a.zip.part").write_bytes(DATA)
    remote = replace(server.offer("a.zip", DATA), size=size)
    assert fetch(remote, tmp_path, quiet).read_bytes() == DATA


@pytest.mark.parametrize("name", ["a.zip.part", "a.zip"])
@pytest.mark.parametrize("size", [300, 1000, 2000])
def test_wrong_bytes_are_discarded_so_that_a_retry_works(server, tmp_path, name, size):
    remote = server.offer("a.zip", DATA)
    (tmp_path / name).write_bytes(b"x" * size)
    with pytest.raises(TailmeanError, match="is damaged"):
        fetch(remote, tmp_path, quiet)
    assert fetch(remote, tmp_path, quiet).read_bytes() == DATA


@pytest.mark.parametrize("content_type", ["text/html", "text/plain"])
def test_a_login_page_does_not_replace_what_was_fetched(server, tmp_path, content_type):
    remote = server.offer("a.zip", DATA)
    (tmp_path / "a.zip.part").write_bytes(DATA[:300])
    server.files["a.zip"], server.ranges, server.content_type = b"Log in", False, content_type
    with pytest.raises(TailmeanError, match="instead of"):
        fetch(remote, tmp_path, quiet)
    assert (tmp_path / "a.zip.part").read_bytes() == DATA[:300]


def test_a_file_that_has_moved_can_be_supplied_by_hand(server, tmp_path):
    remote = server.offer("a.zip", DATA)
    server.files.clear()
    with pytest.raises(TailmeanError, match=r"404.*save a copy"):
        fetch(remote, tmp_path, quiet)
    (tmp_path / "a.zip").write_bytes(DATA)
    assert fetch(remote, tmp_path, quiet) == tmp_path / "a.zip"
