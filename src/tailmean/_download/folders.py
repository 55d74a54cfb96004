"""Build DomainNet and TerraIncognita as the `<domain>/<class>/` folders that DomainBed uses."""

import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tailmean._core.errors import InputError, TailmeanError
from tailmean._dataset.known import DOMAIN_NET, TERRA_INCOGNITA, KnownDataset
from tailmean._download import addresses
from tailmean._download.fetch import Progress, RemoteFile, fetch
from tailmean._download.unpack import unpack

# DomainBed's choice among the camera traps' categories.
_TERRA_CLASSES = frozenset(
    {"bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel"}
)


def domain_net(archives: Path, scratch: Path, progress: Progress) -> Path:
    """Keep the images on the authors' train and test lists.

    The archives also hold duplicates. DomainBed deletes those by a list in its repository; the
    authors' lists come with checksums, and add up to the same 586,575 images.
    """
    _require_space(archives, addresses.DOMAIN_NET_IMAGES)
    listed = set()
    for remote in addresses.DOMAIN_NET_LISTS:
        lines = fetch(remote, archives, progress).read_text(encoding="utf-8").splitlines()
        listed |= {line.rsplit(maxsplit=1)[0] for line in lines if line.strip()}
    # Fetch everything first: a download survives an interruption, and unpacking does not.
    files = [fetch(remote, archives, progress) for remote in addresses.DOMAIN_NET_IMAGES]
    folder, written = scratch / "images", set()
    for file in files:
        written |= unpack(file, folder, progress, listed)
    _require_all(DOMAIN_NET, listed, written, archives)
    return folder


def terra_incognita(archives: Path, scratch: Path, progress: Progress) -> Path:
    """Four cameras and ten classes of Caltech Camera Traps (Beery, Van Horn and Perona 2018)."""
    _require_space(archives, (addresses.TERRA_IMAGES,))
    unpack(fetch(addresses.TERRA_ANNOTATIONS, archives, progress), scratch / "labels", progress)
    try:
        places = _terra_places(scratch / "labels" / "eccv_18_annotation_files")
    except (ValueError, KeyError, TypeError) as error:
        raise _changed(TERRA_INCOGNITA, f"its annotations fail with {error!r}", archives) from error
    folder, written = scratch / "images", set()
    images = fetch(addresses.TERRA_IMAGES, archives, progress)
    for name in unpack(images, scratch, progress, places):
        for place in places[name]:
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(scratch / name, folder / place)
            written.add(place)
        (scratch / name).unlink()
    _require_all(TERRA_INCOGNITA, set().union(*places.values()), written, archives)
    return folder


def _terra_places(folder: Path) -> dict[str, set[str]]:
    """As in DomainBed, a picture of two kinds of animal goes into the folders of both."""
    splits = [json.loads(path.read_bytes()) for path in folder.glob("[!.]*_annotations.json")]
    categories = {item["id"]: item["name"] for split in splits for item in split["categories"]}
    images = {item["id"]: item for split in splits for item in split["images"]}
    places = defaultdict(set)
    for annotation in (item for split in splits for item in split["annotations"]):
        image = images.get(annotation["image_id"])
        if not image or (domain := f"location_{image['location']}") not in TERRA_INCOGNITA.domains:
            continue
        if (label := categories[annotation["category_id"]]) in _TERRA_CLASSES:
            name = image["file_name"]
            places[f"eccv_18_all_images_sm/{name}"].add(f"{domain}/{label}/{name}")
    return places


def _require_space(archives: Path, remotes: Sequence[RemoteFile]) -> None:
    # Photographs barely compress, so at worst the unpacked copy is as large again.
    needed = 2 * sum(remote.size or 0 for remote in remotes)
    needed -= sum(file.stat().st_size for file in archives.iterdir())
    free = shutil.disk_usage(archives).free
    if free < needed:
        raise InputError(
            f"The download needs {needed / 1e9:.1f} GB more in {archives}, where "
            f"{free / 1e9:.1f} GB are free. Make room, or choose another --out."
        )


def _require_all(known: KnownDataset, listed: set[str], written: set[str], archives: Path) -> None:
    if missing := listed - written:
        cause = f"{len(missing):,} of {len(listed):,} images are missing, such as {min(missing)}"
        raise _changed(known, cause, archives)
    if absent := set(known.domains) - {path.partition("/")[0] for path in written}:
        raise _changed(known, f"there are no images of {', '.join(sorted(absent))}", archives)


def _changed(known: KnownDataset, cause: str, archives: Path) -> TailmeanError:
    return TailmeanError(
        f"{known.name} is not as published: {cause}. The downloads are kept in {archives}; "
        "arrange them by hand, or delete them and run the command again."
    )
