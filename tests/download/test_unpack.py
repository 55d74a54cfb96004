import tarfile

import pytest

from tailmean._core.errors import TailmeanError
from tailmean._download.unpack import unpack


def run(archive):
    return unpack(archive, archive.parent / "into", lambda *call: None)


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "..\\outside", "{}/outside"])
def test_names_that_leave_the_folder_are_refused(tmp_path, pack, kind, name):
    archive = tmp_path / f"a.{kind}"
    archive.write_bytes(pack(kind, {name.format(tmp_path): b"x"}))
    with pytest.raises(TailmeanError, match="outside the data set's folder"):
        run(archive)
    assert list(tmp_path.iterdir()) == [archive]


def test_links_are_not_made(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("./link/file"))
    assert run(tmp_path / "a.tar.gz") == {"link/file"}
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("zip", lambda data: data.replace(b"content", b"CONTENT")),
        ("zip", lambda data: data[:-30]),
        ("tar.gz", lambda data: data[:-8] + bytes(4) + data[-4:]),
        ("tar.gz", lambda data: data[:-30]),
    ],
)
def test_a_damaged_archive_is_noticed_and_deleted(tmp_path, pack, kind, damage):
    archive = tmp_path / f"a.{kind}"
    archive.write_bytes(damage(pack(kind, {"file": b"content"})))
    with pytest.raises(TailmeanError, match="is damaged"):
        run(archive)
    assert not archive.exists()
