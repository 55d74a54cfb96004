"""Users' names, made safe for the places that they are printed in."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import IO

HOW_TO_AUDIT = "To find out, label a random sample with tailmean label, or with predict --audit 60."

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def spreadsheet_safe(cell: str) -> str:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    risky = cell.lstrip()[:1] in ("=", "+", "-", "@") or cell[:1] in ("\t", "\r")
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell


def spreadsheet_text(cell: str) -> str:
    """The inverse of `spreadsheet_safe`."""
    return cell[1:] if cell.startswith("'") and spreadsheet_safe(cell[1:]) == cell else cell


def printable(text: str) -> str:
    """With a space for each line break and control character. Joiners, as of Persian, stay."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", " ", text)


def markdown_text(text: str) -> str:
    # An underscore inside a word starts no emphasis, so art_painting stays readable.
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def write_row(file: IO[str], cells: Iterable[str]) -> None:
    """One row of a CSV file, ended by a line feed."""
    # A writer quotes only the line breaks that are in its own line ending, so it is given both.
    row = io.StringIO()
    csv.writer(row, lineterminator="\r\n").writerow(cells)
    file.write(row.getvalue().removesuffix("\r\n") + "\n")


def percent(fraction: float | None, error: float | None = None) -> str:
    if fraction is None or math.isnan(fraction):
        return "–"
    if error is None:
        return f"{100 * fraction:.1f}"
    return f"{100 * fraction:.1f} ± {100 * error:.1f}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def some(names: Iterable[str], most: int = 8) -> str:
    """A list for a message: the first few names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def either(names: Sequence[str]) -> str:
    """`'a'`, `'a' or 'b'`, `'a', 'b' or 'c'`."""
    return f"{some(names[:-1])} or '{names[-1]}'" if len(names) > 1 else some(names)


def count(number: int, noun: str = "image") -> str:
    """`1 image`, `2,000 images`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def not_new(learned: int, leaked: int) -> str:
    """The images that no score of a saved model counts."""
    if leaked and not learned:
        return f"{count(leaked)} of groups that the model learned from"
    words = f"{count(learned)} that the model learned from"
    if leaked:
        words += f", and {leaked:,} that share a group or a picture with those"
    return words
