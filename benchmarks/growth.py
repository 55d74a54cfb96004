"""`check` and `ent` at ten times the images, classes and copies: python benchmarks/growth.py"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from synthetic import write_data

import tailmean
from tailmean._training.classical import fit_classical

IMAGES, CLASSES, COPIES = 1000, 10, 100


def check_seconds(images: int, classes: int, copies: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        data = write_data(Path(name), images - copies, 4, classes, size=32)
        for number in range(copies):
            shutil.copy(
                data / "domain0/class0/0.jpg", data / f"domain{number % 4}/class0/{number}c.jpg"
            )
        start = time.process_time()
        tailmean.check(data)
        return time.process_time() - start


def ent_seconds(images: int, classes: int, copies: int) -> float:
    rng, labels = np.random.default_rng(0), np.arange(images) % classes
    x = rng.normal(size=(classes, 128))[labels] + 3 * rng.normal(size=(images, 128))
    x[:copies] = x[0]
    start = time.process_time()
    fit_classical(x.astype(np.float32), labels, classes, 0)
    return time.process_time() - start


if __name__ == "__main__":
    check_seconds(100, 2, 0)  # Imports are not timed.
    print("| Images | Classes | Copies | `check` | `ent` |\n" + "|--:" * 5 + "|")
    for size in (
        (IMAGES, CLASSES, 0), (10 * IMAGES, CLASSES, 0), (IMAGES, 10 * CLASSES, 0),
        (2 * IMAGES, CLASSES, COPIES), (2 * IMAGES, CLASSES, 10 * COPIES),
    ):  # fmt: skip
        seconds = (f"{measure(*size):.1f} s" for measure in (check_seconds, ent_seconds))
        print(f"| {' | '.join([*(f'{n:,}' for n in size), *seconds])} |", flush=True)
