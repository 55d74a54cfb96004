"""What a run is going to train, in words."""

from collections.abc import Mapping
from typing import Any

from tailmean._core.text import count


def plan_in_words(plan: Mapping[str, Any]) -> list[str]:
    """`plan` is as a dry run gives it."""
    return [images_in_words(plan), *map(_family, plan["families"])]


def images_in_words(plan: Mapping[str, Any]) -> str:
    used, unused = plan["images"], plan["unused"]
    if not unused:
        return f"It trains and validates on all {count(used)} of the sources."
    return (
        f"It trains and validates on {used:,} of the sources' {count(used + unused)}, at most "
        f"{plan['source_images']:,} of each (source_images). The others go through a network only "
        "if they are scored."
    )


def _family(family: Mapping[str, Any]) -> str:
    start = f"  {family['name']}: {family['backbone']} at {family['width']}×{family['height']} px"
    if not family["steps"]:
        return f"{start}, with one fitted head"
    blocks = family["tuned_blocks"]
    tuned = {-1: "all layers", 0: "the head"}.get(blocks) or count(blocks, "block")
    return (
        f"{start}, {tuned} tuned, {count(family['members'], 'member')} of "
        f"{count(family['steps'], 'step')} ({family['passes']:.1f} passes over the images)"
    )
