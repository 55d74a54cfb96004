"""The five small data sets, each stored as one `.npz` domain: training images, then test images.

torchvision supplies the addresses and checksums and parses the files. The transfer is ours, since
its own neither resumes nor times out, and it takes a half-fetched USPS file for a whole one.
"""

import gzip
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._download.fetch import Progress, RemoteFile, fetch
from tailmean._download.unpack import unpack

_DIGITS = tuple("0123456789")
_SPLITS = ("train", "test")


def mnist(archives: Path, scratch: Path, progress: Progress) -> Path:
    from torchvision.datasets import MNIST

    raw = scratch / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for name, md5 in MNIST.resources:
        file = _fetch(MNIST.mirrors[0] + name, md5, archives, progress)
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    parts = [MNIST(scratch, train=train) for train in (True, False)]
    return _save(scratch, [(p.data.numpy(), p.targets.numpy()) for p in parts], _DIGITS)


def usps(archives: Path, scratch: Path, progress: Progress) -> Path:
    from torchvision.datasets import USPS

    for url, _, md5 in (USPS.split_list[split] for split in _SPLITS):
        _fetch(url, md5, archives, progress)
    parts = [USPS(archives, train=train) for train in (True, False)]
    return _save(scratch, [(p.data, p.targets) for p in parts], _DIGITS)


def svhn(archives: Path, scratch: Path, progress: Progress) -> Path:
    from torchvision.datasets import SVHN

    for url, _, md5 in (SVHN.split_list[split] for split in _SPLITS):
        _fetch(url, md5, archives, progress)
    parts = [SVHN(archives, split=split) for split in _SPLITS]
    return _save(scratch, [(np.moveaxis(p.data, 1, -1), p.labels) for p in parts], _DIGITS)


def cifar10(archives: Path, scratch: Path, progress: Progress) -> Path:
    from torchvision.datasets import CIFAR10

    # The batches are pickles. The archive's checksum is verified here, and each batch's by
    # torchvision, before any is loaded.
    unpack(_fetch(CIFAR10.url, CIFAR10.tgz_md5, archives, progress), scratch, progress)
    parts = [CIFAR10(scratch, train=train) for train in (True, False)]
    return _save(scratch, [(p.data, p.targets) for p in parts], parts[0].classes)


def stl10(archives: Path, scratch: Path, progress: Progress) -> Path:
    from torchvision.datasets import STL10

    unpack(_fetch(STL10.url, STL10.tgz_md5, archives, progress), scratch, progress)
    parts = [STL10(scratch, split=split) for split in _SPLITS]
    return _save(scratch, [(np.moveaxis(p.data, 1, -1), p.labels) for p in parts], parts[0].classes)


def _fetch(url: str, md5: str, archives: Path, progress: Progress) -> Path:
    return fetch(RemoteFile(url, digest=md5, algorithm="md5"), archives, progress)


def _save(scratch: Path, parts: list[tuple[Any, Any]], classes: Sequence[str]) -> Path:
    path = scratch / "domain.npz"
    with path.open("wb") as file:
        np.savez(
            file,
            images=np.ascontiguousarray(np.concatenate([images for images, _ in parts])),
            labels=np.concatenate([labels for _, labels in parts]).astype(np.int64),
            classes=np.array(classes),
        )
        file.flush()
        os.fsync(file.fileno())
    return path
