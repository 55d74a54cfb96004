"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tailmean._core.presets import PRESETS
from tailmean._core.settings import parse_assignments, typed

Data = Annotated[
    Path,
    Argument(help="A folder of <domain>/<class>/ or <class>/ folders or of .npz files, or a CSV."),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run folder, or its model/ folder.")]
RunOut = Annotated[Path | None, Option(help="The run folder. By default one under runs/.")]
Preset = Annotated[str | None, Option(help=f"{', '.join(PRESETS)}.")]
Backbone = Annotated[
    str | None, Option(help="A timm name, facebook/dinov2-small, or a weights file or folder.")
]
Members = Annotated[int | None, Option(help="Networks in the ensemble.")]
Steps = Annotated[int | None, Option(help="Training steps per network.")]
ImageSize = Annotated[int | None, Option(help="Pixels a side.")]
BatchSize = Annotated[int | None, Option(help="Images per source domain and step.")]
Seed = Annotated[int | None, Option(help="Of the split and of every member.")]
Holdout = Annotated[
    list[str] | None, Option(metavar="NAME", help="A domain to leave unseen. Repeatable.")
]
Device = Annotated[
    str | None, Option(help="auto, cpu, mps, cuda, or a list such as cuda:0,cuda:2.")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster.")]
Config = Annotated[Path | None, Option(metavar="FILE.toml", help="A file of settings.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Repeatable.")
]
Aliases = Annotated[
    list[str] | None,
    Option("--alias", metavar="OLD=NEW", help="Read one class name as another. Repeatable."),
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Go on without the files that cannot be read.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


def aliases(given: list[str] | None) -> dict[str, str]:
    return parse_assignments(f"aliases.{text}" for text in given or ()).get("aliases", {})


def settings(
    assignments: list[str] | None, alias: list[str] | None, **flags: Any
) -> dict[str, Any]:
    """Checked here too, so that a misspelt key is refused before torch is imported."""
    texts = [*(assignments or ()), *(f"aliases.{text}" for text in alias or ())]
    return typed(parse_assignments(texts)) | typed(flags)
