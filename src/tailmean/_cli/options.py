"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tailmean._core.errors import InputError
from tailmean._core.presets import PRESETS
from tailmean._core.settings import parse_assignments, typed

Data = Annotated[Path, Argument(help="A folder of [<domain>/]<class>/ or of .npz, or a table.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run folder, or its model/ folder.")]
Device = Annotated[str | None, Option(help="auto, cpu, mps, cuda, or a list: cuda:0,cuda:2.")]
Aliases = Annotated[
    list[str] | None,
    Option("--alias", metavar="OLD=NEW", help="Read one class name as another. Repeatable."),
]
Grades = Annotated[
    str | None, Option(metavar="A,B,C", help="The classes in their order, if they are grades.")
]
Skip = Annotated[bool, Option("--skip-unreadable", help="Leave out unreadable files.")]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="A table's column for path, label, domain, group or split. Repeatable.",
    ),
]
Labels = Annotated[
    str | None,
    Option(metavar="A,B", help="Labels of which an image may have several, such as 0/1 columns."),
]
Separator = Annotated[
    str | None, Option(metavar="SIGN", help="What stands between several labels in one cell.")
]
Blank = Annotated[
    str | None, Option(metavar="absent|unknown", help="What an empty cell among them means.")
]
Root = Annotated[Path | None, Option(metavar="FOLDER", help="Where a table's images are.")]
Layout = Annotated[str | None, Option(help="What a folder's levels are, such as class/group.")]
GroupPattern = Annotated[
    str | None,
    Option(metavar="REGEX", help="Its first bracket finds the patient or object in a file's name."),
]
Images = Annotated[
    bool, Option(help="Whether the page shows pictures, and names files and groups.")
]
Positive = Annotated[
    list[str] | None,
    Option(metavar="CLASS", help="The class or first grade to find, or labels: A,B. Repeatable."),
]
Per = Annotated[str, Option(metavar="image|group", help="Decide for each image, or each patient.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

RunOut = Annotated[Path | None, Option(help="The run folder. By default one under runs/.")]
Preset = Annotated[str | None, Option(help=f"{', '.join(PRESETS)}.")]
Backbone = Annotated[
    str | None, Option(help="A timm name, facebook/dinov2-small, or a weights file or folder.")
]
Members = Annotated[int | None, Option(help="Networks of each family in the ensemble.")]
Steps = Annotated[int | None, Option(help="Training steps per network.")]
ImageSize = Annotated[int | None, Option(help="Pixels a side.")]
BatchSize = Annotated[int | None, Option(help="Images per source domain and step.")]
Time = Annotated[
    str | None, Option(metavar="30m", help="Plan the best run that fits, such as 90s, 30m or 2h.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Show the plan, its time, memory and disk. Train nothing.")
]
Seed = Annotated[int | None, Option(help="Of the split and of every member.")]
Holdout = Annotated[
    list[str] | None, Option(metavar="NAME", help="A domain to leave unseen. Repeatable.")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to run on.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="A file of settings.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Repeatable.")
]


def columns(texts: list[str] | None) -> dict[str, str]:
    """From each `--column ROLE=NAME`."""
    titles: dict[str, str] = {}
    for text in texts or ():
        role, equals, title = text.partition("=")
        role = role.strip().lower()
        if not equals or titles.get(role, title) != title:
            raise InputError(f"--column takes each role once, as in label=Diagnosis, not '{text}'.")
        titles[role] = title
    return titles


def ranges(texts: list[str]) -> dict[str, str]:
    """From each `--range KEY=RANGE`."""
    found: dict[str, str] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or key in found:
            raise InputError(
                f"--range takes each setting once, as in lr=log:1e-5:1e-3, not '{text}'."
            )
        found[key] = value
    return found


def aliases(texts: list[str] | None) -> dict[str, str]:
    """From each `--alias OLD=NEW`."""
    return parse_assignments(_as_assignments(texts)).get("aliases", {})


def settings(
    assignments: list[str] | None, alias: list[str] | None, **flags: Any
) -> dict[str, Any]:
    """From `--set`, `--alias`, and the `flags` that are settings, which win.

    They are checked here too, so that a misspelt key is refused before torch is imported.
    """
    texts = [*(assignments or ()), *_as_assignments(alias)]
    return typed(parse_assignments(texts)) | typed(flags)


def _as_assignments(alias: list[str] | None) -> list[str]:
    return [f"aliases.{text}" for text in alias or ()]
