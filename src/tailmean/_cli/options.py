"""The flags that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tailmean._core.errors import InputError
from tailmean._core.presets import PRESETS
from tailmean._core.recipe import SETTINGS
from tailmean._core.settings import parse_assignments, typed

Data = Annotated[Path, Argument(help="A folder of [<domain>/]<class>/ or of .npz, or a table.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run folder, or its model/ folder.")]
Device = Annotated[str | None, Option(help="auto, cpu, mps, cuda, or a list: cuda:0,cuda:2.")]
Aliases = Annotated[
    list[str] | None,
    Option("--alias", metavar="OLD=NEW", help="Read one class name as another. Repeatable."),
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
Root = Annotated[Path | None, Option(metavar="FOLDER", help="Where a table's images are.")]
Layout = Annotated[str | None, Option(help="What a folder's levels are, such as class/group.")]
GroupPattern = Annotated[
    str | None,
    Option(metavar="REGEX", help="Its first bracket finds the patient or object in a file's name."),
]
Images = Annotated[bool, Option(help="Whether the page shows pictures of the data.")]
Positive = Annotated[str | None, Option(metavar="CLASS", help="Of two classes, the one to find.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


def arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's flags as its verb's keyword arguments."""
    given = dict(flags)
    if "alias" in given:
        texts = (f"aliases.{text}" for text in given.pop("alias") or ())
        given["aliases"] = parse_assignments(texts).get("aliases", {})
    columns: dict[str, str] = {}
    for text in given.pop("column") or ():
        role, equals, name = text.partition("=")
        if not equals or columns.setdefault(role.strip().lower(), name) != name:
            raise InputError(f"--column takes each role once, as in label=Diagnosis, not '{text}'.")
    return given | {"columns": columns}


def _training_flags(
    data: Data,
    out: Annotated[Path | None, Option(help="The run folder. By default one under runs/.")] = None,
    preset: Annotated[str | None, Option(help=f"{', '.join(PRESETS)}.")] = None,
    backbone: Annotated[
        str | None, Option(help="A timm name, facebook/dinov2-small, or a weights file or folder.")
    ] = None,
    members: Annotated[int | None, Option(help="Networks in the ensemble.")] = None,
    steps: Annotated[int | None, Option(help="Training steps per network.")] = None,
    image_size: Annotated[int | None, Option(help="Pixels a side.")] = None,
    batch_size: Annotated[int | None, Option(help="Images per source domain and step.")] = None,
    seed: Annotated[int | None, Option(help="Of the split and of every member.")] = None,
    holdout: Annotated[
        list[str] | None, Option(metavar="NAME", help="A domain to leave unseen. Repeatable.")
    ] = None,
    device: Device = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to run on.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="A file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Repeatable.")
    ] = None,
    alias: Aliases = None,
    skip_unreadable: Skip = False,
    column: Columns = None,
    root: Root = None,
    layout: Layout = None,
    group_pattern: GroupPattern = None,
    images: Images = True,
) -> None:
    """Typer reads flags from a signature, and this one serves `train` and `benchmark`."""


def with_training_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command's first argument gets those flags, as keyword arguments for its verb."""
    shared = inspect.signature(_training_flags).parameters
    _, *own = inspect.signature(command).parameters.values()

    def run(**flags: Any) -> Any:
        given = {name: flags.pop(name) for name in shared}
        texts = given.pop("assignments") or []
        texts += [f"aliases.{text}" for text in given.pop("alias") or ()]
        # Checked here too, so that a misspelt key is refused before torch is imported.
        named = typed({name: given.pop(name) for name in shared if name in SETTINGS})
        return command(arguments(given) | typed(parse_assignments(texts)) | named, **flags)

    return posing_as(command, run, [*shared.values(), *own])


def posing_as(command: Any, run: Any, flags: list[inspect.Parameter]) -> Callable[..., Any]:
    """`run` under the command's name and help, with the signature that Typer is to read."""
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(flags)
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run
