"""Each set as a miniature in its original format: ten training images, then two test images."""

import bz2
import gzip
import hashlib
import io
import pickle
import struct

import numpy as np
import pytest
import scipy.io
from torchvision import datasets

from tailmean._download.catalog import download

LABELS = np.array([*range(10), 0, 7], dtype=np.uint8)
SPLITS = {"train": slice(0, 10), "test": slice(10, 12)}
DIGITS = list("0123456789")
CIFAR = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
STL = ["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"]


def md5(data):
    return hashlib.md5(data).hexdigest()


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (len(LABELS), *shape), dtype=np.uint8)


@pytest.fixture
def check(tmp_path):
    def check(name, images, classes):
        assert download(name, tmp_path) == tmp_path / f"{name}.npz"
        assert [path.name for path in tmp_path.iterdir()] == [f"{name}.npz"]
        with np.load(tmp_path / f"{name}.npz", allow_pickle=False) as stored:
            np.testing.assert_array_equal(stored["images"], images, strict=True)
            assert stored["labels"].tolist() == LABELS.tolist()
            assert stored["classes"].tolist() == classes

    return check


@pytest.fixture
def offer_split(server, monkeypatch):
    def offer(dataset, split, data):
        name = dataset.split_list[split][1]
        entry = [server.offer(name, data).url, name, md5(data)]
        monkeypatch.setitem(dataset.split_list, split, entry)

    return offer


@pytest.fixture
def offer_archive(server, monkeypatch, pack):
    def offer(dataset, files):
        data = pack("tar", {f"{dataset.base_folder}/{name}": v for name, v in files.items()})
        monkeypatch.setattr(dataset, "url", server.offer(dataset.filename, data).url)
        monkeypatch.setattr(dataset, "tgz_md5", md5(data))
        for names in ("train_list", "test_list"):
            entries = [[name, md5(files[name])] for name, _ in getattr(dataset, names)]
            monkeypatch.setattr(dataset, names, entries)

    return offer


def test_mnist(server, monkeypatch, check):
    images = noise(28, 28)
    for prefix, rows in zip(("train", "t10k"), SPLITS.values(), strict=True):
        for kind, array in (("images-idx3", images[rows]), ("labels-idx1", LABELS[rows])):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            server.offer(f"{prefix}-{kind}-ubyte.gz", gzip.compress(header + array.tobytes()))
    resources = [(name, md5(server.files[name])) for name, _ in datasets.MNIST.resources]
    monkeypatch.setattr(datasets.MNIST, "mirrors", [server.url])
    monkeypatch.setattr(datasets.MNIST, "resources", resources)
    check("mnist", images, DIGITS)


def test_usps_whose_labels_start_at_one(offer_split, check):
    ink = noise(16, 16) > 127
    lines = [
        f"{label + 1} " + " ".join(f"{i}:{1 if v else -1}" for i, v in enumerate(image.flat, 1))
        for image, label in zip(ink, LABELS, strict=True)
    ]
    for split, rows in SPLITS.items():
        offer_split(datasets.USPS, split, bz2.compress("\n".join(lines[rows]).encode()))
    check("usps", 255 * ink.astype(np.uint8), DIGITS)


def test_svhn_whose_zero_is_ten(offer_split, check):
    images, labels = noise(32, 32, 3), np.where(LABELS == 0, 10, LABELS)
    for split, rows in SPLITS.items():
        file = io.BytesIO()
        scipy.io.savemat(file, {"X": np.moveaxis(images[rows], 0, -1), "y": labels[rows, None]})
        offer_split(datasets.SVHN, split, file.getvalue())
    check("svhn", images, DIGITS)


def test_cifar10(offer_archive, monkeypatch, check):
    images = noise(32, 32, 3)
    planes = images.transpose(0, 3, 1, 2).reshape(6, 2, -1)
    names = [f"data_batch_{i}" for i in range(1, 6)] + ["test_batch"]
    files = {
        name: pickle.dumps({"data": data, "labels": labels.tolist()})
        for name, data, labels in zip(names, planes, LABELS.reshape(6, 2), strict=True)
    }
    files["batches.meta"] = pickle.dumps({"label_names": CIFAR})
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", md5(files["batches.meta"]))
    offer_archive(datasets.CIFAR10, files)
    check("cifar10", images, CIFAR)


def test_stl10_which_is_stored_by_columns(offer_archive, check):
    images = noise(96, 96, 3)
    files = {"class_names.txt": "\n".join(STL).encode(), "unlabeled_X.bin": bytes(96 * 96 * 3)}
    for split, rows in SPLITS.items():
        files[f"{split}_X.bin"] = images[rows].transpose(0, 3, 2, 1).tobytes()
        files[f"{split}_y.bin"] = (LABELS[rows] + 1).tobytes()
    offer_archive(datasets.STL10, files)
    check("stl10", images, STL)
