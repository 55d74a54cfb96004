"""The data of a run that exists, read again as that run read it."""

from dataclasses import replace
from pathlib import Path

from tailmean._api.data import usable
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest
from tailmean._core.progress import warn
from tailmean._core.recipe import Naming
from tailmean._dataset.classes import sounds_unlabelled
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import KINDS, Data, Table, as_data
from tailmean._store.run import RunFolder


def run_of(model_folder: Path) -> RunFolder:
    """The run that saved this model."""
    run = RunFolder(model_folder.parent)
    if not (run.exists and run.model == model_folder and run.protocol == "train"):
        raise InputError(f"{model_folder} is not in its run folder, which knows its data.")
    return run


def data_of(run: RunFolder, data: PathLike | Table | None) -> Manifest:
    """The images that a run was trained on, at `data` or else where they last were."""
    if data is None and not run.data.exists():
        if run.data.name in KINDS:
            raise InputError(f"The run's data was a {run.data.name}. Pass it again as 'data'.")
        raise InputError(f"The run's data is no longer at {run.data}. Say where it is with --data.")
    reading = replace(Reading(**run.reading), skip_unreadable=True)
    given = run.data if data is None else as_data(data, "data", reading)
    found = _read_again(run, given, run.recipe.naming, reading)
    return run.moved_data(found)


def data_to_go_on(run: RunFolder, data: Data, naming: Naming, reading: Reading) -> Manifest:
    """For a command that continues the run. The caller checks that nothing has changed."""
    found = _read_again(run, data, naming, reading)
    manifest = run.as_begun(found, vars(reading))
    if found.splits and not manifest.splits:
        warn(
            f"{run.path} was begun on every image, test images too. A new --out honours your split."
        )
    elif len(set(found.groups)) < len(set(manifest.groups)):
        warn(
            f"{run.path} was begun without the groups that are found now, so its scores may be "
            "too high. A new --out keeps each group on one side."
        )
    return manifest


def _read_again(run: RunFolder, data: Data, naming: Naming, reading: Reading) -> Manifest:
    begun = run.manifest
    # What it has trained on stays: a class named `no_label`, or images that are marked as test.
    kept = {name: name for name in begun.classes if sounds_unlabelled(name)}
    ignore = () if begun.splits else ("own_split", "split_folders", "only_test")
    naming = replace(naming, aliases=kept | naming.aliases)
    return usable(data, naming, reading, ignore, begun.scale).manifest
