"""Peak memory of a fit on 10,000 small arrays, beside that of a fit on the same files.

    python benchmarks/in_memory.py FOLDER

Each runs in a process of its own, with one thread and an empty cache.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES, CLASSES = 10_000, 4
SETTINGS = {"preset": "small-cnn", "members": 1, "steps": 20, "methods": (), "held_out": 0}


def made_up() -> tuple[np.ndarray, np.ndarray]:
    images = np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32, 3), dtype=np.uint8)
    return images, np.arange(IMAGES) % CLASSES


def measure(way: str, folder: Path) -> None:
    import tailmean

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TAILMEAN_CACHE"] = scratch
        out = Path(scratch, "run")
        if way == "train":
            tailmean.train(folder, out, **SETTINGS)
        elif way == "paths":
            paths = sorted(folder.glob("*/*.png"))
            tailmean.Classifier(out=out, **SETTINGS).fit(paths, [p.parent.name for p in paths])
        else:
            tailmean.Classifier(out=out, **SETTINGS).fit(*made_up())
    print(f"{way}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


def main(folder: Path) -> None:
    images, labels = made_up()
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / f"class-{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"class-{label}/{number}.png")
    print(f"The arrays themselves: {images.nbytes / 2**20:.0f} MiB", flush=True)
    for way in ("train", "paths", "arrays"):
        command = [sys.executable, __file__, str(folder), way]
        subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


if __name__ == "__main__":
    if len(sys.argv) > 2:
        measure(sys.argv[2], Path(sys.argv[1]))
    else:
        main(Path(sys.argv[1]))
