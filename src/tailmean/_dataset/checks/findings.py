"""Problems as a person reads them: each kind once, and the gravest first."""

from collections.abc import Iterable, Sequence
from typing import get_args

from tailmean._core.manifest import Problem, Severity
from tailmean._core.text import some

# Within a severity. Wrong labels come before leaks, and those before the kinds that are not listed
# here, which are mostly about files that are left out. Advice on names and sizes comes last.
_FIRST = ("conflicting_labels", "leak", "unexplained", "small_details")
_LAST = (
    "near_duplicate",
    "class_name",
    "missing_class",
    "imbalance",
    "small_domain",
    "small_class",
)
_TOLD_BY_PATH = frozenset({"conflicting_labels", "near_duplicate", "small_domain", "small_class"})
"""Kinds whose messages all give one cause, so that a path is enough for a further example."""
_PATHS_SHOWN = 5
_MESSAGES_SHOWN = 20


def gravest_first(problems: Iterable[Problem]) -> list[Problem]:
    def gravity(problem: Problem) -> tuple[int, int]:
        rank = 0
        if problem.kind in _FIRST:
            rank = _FIRST.index(problem.kind) - len(_FIRST)
        elif problem.kind in _LAST:
            rank = _LAST.index(problem.kind) + 1
        return get_args(Severity).index(problem.severity), rank

    return sorted(problems, key=gravity)


def tell(problems: Iterable[Problem]) -> list[str]:
    """One paragraph for each kind: its first problem, then how many there are, and examples."""
    by_kind: dict[tuple[str, str], list[Problem]] = {}
    for problem in gravest_first(problems):
        by_kind.setdefault((problem.kind, problem.severity), []).append(problem)
    return [_paragraph(same) for same in by_kind.values()]


def _paragraph(same: Sequence[Problem]) -> str:
    first, *others = same
    lines = [f"{first.severity.capitalize()}: {first.message}"]
    if len(others) < _PATHS_SHOWN and first.kind not in _TOLD_BY_PATH:
        return "\n".join(f"{each.severity.capitalize()}: {each.message}" for each in same)
    if not others:
        return lines[0]
    total = f"There are {len(same):,} of this kind."
    if first.kind in _TOLD_BY_PATH:
        shown = _PATHS_SHOWN
        lines.append(f"{total} The others: {some((other.path for other in others), shown)}.")
    else:
        shown = _MESSAGES_SHOWN
        lines.append(f"{total} The others:")
        lines += [other.message for other in others[:shown]]
    if len(others) > shown:
        lines.append("'tailmean check' with --json lists them all.")
    return "\n  ".join(lines)
