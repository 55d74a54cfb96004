import json
from types import SimpleNamespace

import pytest

from tailmean._core.errors import InputError, TailmeanError
from tailmean._dataset.known import DOMAIN_NET
from tailmean._download import addresses
from tailmean._download.catalog import download
from tailmean._store.locks import locked


def files(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.glob("*/*/*")}


@pytest.fixture
def domain_net(server, pack, monkeypatch):
    images, lists = [], []
    for domain in DOMAIN_NET.domains:
        content = {f"{domain}/axe/{name}.jpg": name.encode() for name in ("train", "test", "copy")}
        images.append(server.offer(f"{domain}.zip", pack("zip", content)))
        for split in ("train", "test"):
            line = f"{domain}/axe/{split}.jpg 11\n"
            lists.append(server.offer(f"{domain}_{split}.txt", line.encode()))
    monkeypatch.setattr(addresses, "DOMAIN_NET_IMAGES", images)
    monkeypatch.setattr(addresses, "DOMAIN_NET_LISTS", lists)
    return {f"{d}/axe/{s}.jpg": s.encode() for d in DOMAIN_NET.domains for s in ("train", "test")}


def test_domain_net_keeps_the_listed_images_and_nothing_else(domain_net, tmp_path):
    out = tmp_path / "new" / "data"
    assert download("DomainNet", out) == out / "domain_net"
    assert files(out / "domain_net") == domain_net
    assert list(out.iterdir()) == [out / "domain_net"]


def test_a_failure_leaves_no_final_folder_and_keeps_what_was_fetched(domain_net, server, tmp_path):
    sketch = server.files.pop("sketch.zip")
    with pytest.raises(TailmeanError, match="same command resumes"):
        download("domainnet", tmp_path)
    server.files["sketch.zip"] = sketch
    server.requests.clear()

    def interrupt(label, done, total):
        if label == "unpacking real.zip":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download("domainnet", tmp_path, interrupt)
    assert not (tmp_path / "domain_net").exists()
    assert files(download("domainnet", tmp_path)) == domain_net
    assert server.requests == [("sketch.zip", None)]


def test_a_listed_image_that_is_missing_stops_the_download(domain_net, server, tmp_path):
    addresses.DOMAIN_NET_LISTS.append(server.offer("more.txt", b"real/axe/gone.jpg 11"))
    with pytest.raises(TailmeanError, match="1 of 13 images are missing"):
        download("domainnet", tmp_path)
    assert not (tmp_path / "domain_net").exists()


def test_terra_incognita_is_sorted_by_camera_and_animal(server, pack, monkeypatch, tmp_path):
    def split(*pictures):
        return json.dumps(
            {
                "categories": [{"id": name, "name": name} for name in ("cat", "dog", "deer")],
                "images": [
                    {"id": i, "file_name": f"{i}.jpg", "location": c} for i, c, _ in pictures
                ],
                "annotations": [
                    {"image_id": i, "category_id": a} for i, _, animals in pictures for a in animals
                ],
            }
        ).encode()

    labels = {
        "train": split(("a", 38, ["cat", "cat"]), ("b", 43, ["cat", "dog"]), ("c", 43, ["deer"])),
        "trans_test": split(("d", "46", ["dog"]), ("e", 100, ["cat"]), ("f", 7, ["cat"])),
    }
    labels = {f"eccv_18_annotation_files/{k}_annotations.json": v for k, v in labels.items()}
    images = {f"eccv_18_all_images_sm/{name}.jpg": name.encode() for name in "abcdef"}
    for name, content in (("TERRA_ANNOTATIONS", labels), ("TERRA_IMAGES", images)):
        monkeypatch.setattr(addresses, name, server.offer(f"{name}.tar.gz", pack("tar", content)))
    assert download("terraincognita", tmp_path) == tmp_path / "terra_incognita"
    assert files(tmp_path / "terra_incognita") == {
        "location_38/cat/a.jpg": b"a",
        "location_43/cat/b.jpg": b"b",
        "location_43/dog/b.jpg": b"b",
        "location_46/dog/d.jpg": b"d",
        "location_100/cat/e.jpg": b"e",
    }


@pytest.mark.parametrize("meanwhile", [False, True])
def test_a_users_file_is_never_overwritten(domain_net, server, tmp_path, meanwhile):
    def write(*call):
        (tmp_path / "domain_net").write_text("mine")

    if not meanwhile:
        write()
    with pytest.raises(InputError, match="already exists"):
        download("domainnet", tmp_path, write)
    assert (tmp_path / "domain_net").read_text() == "mine"
    assert bool(server.requests) == meanwhile


def test_two_downloads_do_not_share_a_folder(domain_net, tmp_path):
    (tmp_path / ".domainnet.download").mkdir()
    lock = locked(tmp_path / ".domainnet.download" / "lock")
    with lock, pytest.raises(InputError, match="Another process"):
        download("domainnet", tmp_path)


def test_a_full_disk_is_noticed_before_fetching(domain_net, server, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(InputError, match="Make room"):
        download("domainnet", tmp_path)
    assert not server.requests


@pytest.mark.parametrize(
    ("name", "domain"), [("pacs", "art_painting"), ("vlcs", "SUN09"), ("Office-Home", "Real World")]
)
def test_sets_without_a_stable_address_say_where_to_get_them(tmp_path, name, domain):
    with pytest.raises(InputError, match=rf"(?s)https://drive.*<class>.*{domain}"):
        download(name, tmp_path)
    assert not any(tmp_path.iterdir())


def test_bad_arguments_name_the_fix(domain_net, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'mnist'"):
        download("minst", tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="a folder that you can write to"):
        download("domainnet", tmp_path / "file")
