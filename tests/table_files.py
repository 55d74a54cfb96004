"""Small tables with their images, for the tests of the table readers."""

import re
import shlex
from functools import partial

from data_files import write_images

import tailmean
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset


def write_table(folder, header, *rows):
    """`list.csv`, in which row N is the image `N.png`, of the class `a` or `b` in turn."""
    write_images(folder, [f"{i}.png" for i in range(len(rows))])
    lines = [f"{i}.png,{'ab'[i % 2]},{row}" for i, row in enumerate(rows)]
    (folder / "list.csv").write_text("\n".join([f"path,label,{header}", *lines]))
    return folder / "list.csv"


def read_table(folder, header, *rows, **columns):
    return read_dataset(write_table(folder, header, *rows), Reading(columns=columns))


def suggested(stop):
    """For each command that a stop suggests, the call of `check` that it stands for."""
    calls = []
    for command in re.findall(r"tailmean check (.*)", str(stop)):
        data, *words = shlex.split(command)
        options = {"columns": {}, "aliases": {}, "skip_unreadable": "--skip-unreadable" in words}
        words = [word for word in words if word != "--skip-unreadable"]
        for name, value in zip(words[::2], words[1::2], strict=True):
            if mapping := {"--column": "columns", "--alias": "aliases"}.get(name):
                options[mapping].update([value.split("=", 1)])
            else:
                options[name.removeprefix("--").replace("-", "_")] = value
        calls.append(partial(tailmean.check, data, **options))
    return calls


def by_name(dataset, values):
    """One value for each row of the manifest, in the order of the files' names."""
    names = [path.rpartition("/")[2] for path in dataset.manifest.paths]
    return [value for _, value in sorted(zip(names, values, strict=True))]


def groups(dataset):
    """A letter for each image's group, in the order of the files' names."""
    numbers = by_name(dataset, dataset.manifest.groups.tolist())
    letters = dict(zip(dict.fromkeys(numbers), "ABCDEFGHIJKL", strict=False))
    return "".join(letters[number] for number in numbers)


def splits(dataset):
    """`.`, `v` or `T` for each image's split, in the order of the files' names."""
    marks = dataset.marks or [0] * len(dataset.manifest)
    return "".join(".vT"[mark] for mark in by_name(dataset, marks))
