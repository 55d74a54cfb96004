"""Small data sets on disk, for the tests of the reader."""

import zlib

import numpy as np
from PIL import Image

CLEAN = [f"{d}/{c}/{i}.png" for d in ("north", "south") for c in ("cat", "dog") for i in (1, 2)]


def noise(seed, shape=(6, 8, 3)):
    """Pixels that differ for every seed, which may be a name."""
    generator = np.random.default_rng(zlib.crc32(str(seed).encode()))
    return generator.integers(0, 256, shape, dtype=np.uint8)


def write_images(root, paths):
    """A different PNG at each path, whatever its suffix."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(path)).save(root / path, "PNG")
    return root


def rows(dataset):
    """(path, class, domain) for each row of the manifest."""
    manifest = dataset.manifest
    return [
        (path, manifest.classes[label], manifest.domain_names[domain])
        for path, label, domain in zip(
            manifest.paths, manifest.labels, manifest.domains, strict=True
        )
    ]


def rows_by_folder(paths):
    """The rows that `<domain>/<class>/...` paths stand for."""
    return [(path, path.split("/")[1], path.split("/")[0]) for path in paths]


def of_kind(dataset, kind):
    return [problem for problem in dataset.problems if problem.kind == kind]


def kinds(dataset):
    """The kinds of problem, less those that any tiny data set has."""
    return {problem.kind for problem in dataset.problems} - {"small_domain", "small_class"}
