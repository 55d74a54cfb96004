"""The five small data sets, each stored as one `.npz` domain: training images, then test images.

torchvision supplies the addresses and checksums and parses the files. The transfer is ours, since
its own neither resumes nor times out, and it takes a half-fetched USPS file for a whole one.
"""

import gzip
from pathlib import Path

import numpy as np

from tailmean._core.errors import needing_pytorch
from tailmean._download.fetch import Progress, RemoteFile, fetch
from tailmean._download.unpack import unpack
from tailmean._store import atomic

NAMES = ("mnist", "usps", "svhn", "cifar10", "stl10")


def build(name: str, archives: Path, scratch: Path, progress: Progress) -> Path:
    with needing_pytorch(f"Unpacking {name}"):
        import torchvision

    def get(url: str, md5: str) -> Path:
        return fetch(RemoteFile(url, digest=md5, algorithm="md5"), archives, progress)

    kind, root = getattr(torchvision.datasets, name.upper()), scratch
    if name == "mnist":
        (raw := scratch / "MNIST" / "raw").mkdir(parents=True)
        for file in (get(kind.mirrors[0] + file, md5) for file, md5 in kind.resources):
            (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    elif name in ("usps", "svhn"):
        for url, _, md5 in (kind.split_list[split] for split in ("train", "test")):
            root = get(url, md5).parent
    else:
        # CIFAR's batches are pickles. The archive's checksum is verified here, and each batch's
        # by torchvision, before any is loaded.
        unpack(get(kind.url, kind.tgz_md5), scratch, progress)

    if name in ("svhn", "stl10"):  # These name their splits, and have their channels first.
        parts = [kind(root, split=split) for split in ("train", "test")]
        images, labels = [np.moveaxis(p.data, 1, -1) for p in parts], [p.labels for p in parts]
    else:
        parts = [kind(root, train=train) for train in (True, False)]
        images, labels = [p.data for p in parts], [p.targets for p in parts]
    with atomic.replacing(path := scratch / "domain.npz") as out:
        np.savez(
            out,
            images=np.ascontiguousarray(np.concatenate(images)),
            labels=np.concatenate(labels).astype(np.int64),
            classes=parts[0].classes if name in ("cifar10", "stl10") else list("0123456789"),
        )
    return path
