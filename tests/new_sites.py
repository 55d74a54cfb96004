"""A new site for a toy model, and a person who labels it."""

import csv
from pathlib import Path

import numpy as np
import toy
from PIL import Image
from toy import CLASSES


def picture(*which):
    """With little noise, so that a few steps learn it well."""
    return toy.picture(*which, noise=5)


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_site(root, numbers, change=lambda pixels: pixels, classes=CLASSES):
    for name in classes:
        (root / name).mkdir(parents=True)
        for i in numbers:
            Image.fromarray(change(picture(CLASSES.index(name), 1, i))).save(
                root / name / f"{i}.png"
            )
    return root


def sideways(pixels):
    """At this site the camera lies on its side, so `across` looks like `down`."""
    return pixels.swapaxes(0, 1)


def strangers(count):
    chequers = np.indices((32, 32)).sum(0) % 2 * 255
    noise = np.random.default_rng(0).integers(30, size=(count, 32, 32, 3))
    return np.abs(chequers[..., None] - noise).astype(np.uint8)


def write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def truth(row):
    return Path(row["path"]).parent.name


def marked(path, column):
    return [row for row in read(path) if row[column] == "true"]


def fill_in(path, answer=truth):
    """Answer the open rows of a file of labels."""
    rows = read(path)
    for row in rows:
        if "true" in (row["to_label"], row["audit"]) and not row["answer"]:
            row["answer"] = answer(row)
    return write_table(path, rows[0], (row.values() for row in rows))
