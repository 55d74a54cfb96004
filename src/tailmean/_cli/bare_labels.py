"""`check --labels` names several labels, and alone it asks for the wrong ones."""

from typing import Any

from typer.core import TyperCommand, TyperOption


class CheckCommand(TyperCommand):
    """Reads a `--labels` without names as `--wrong-labels`. Typer has no optional values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [p for p in self.params if isinstance(p, TyperOption) and not p.is_flag]
        with_value = {name for option in options for name in option.opts} - {"--labels"}
        return super().parse_args(ctx, _spelt_out(args, with_value))


def _spelt_out(args: list[str], with_value: set[str]) -> list[str]:
    """The word after `--labels` holds names, unless it is a flag or is needed as DATA."""
    flags, plain = [], []
    words = enumerate(args)
    for place, word in words:
        if word == "--":
            plain += [place for place, _ in words]
        elif word == "--labels":
            flags.append(place)
        elif word in with_value:
            next(words, None)
        elif not word.startswith("-"):
            plain.append(place)
    names = [place for place in plain if place - 1 in flags]
    if len(names) == len(plain):
        names = names[1:]
    bare = {place for place in flags if place + 1 not in names}
    return ["--wrong-labels" if place in bare else word for place, word in enumerate(args)]
