"""A workbook's numbers as they are shown, so that `2.10` is not `2.1`, nor `007` `7`."""

import math
import re

_TOKEN = re.compile(
    r"""
    "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | (?P<layout>[_*]. | \[[^\]]*\])
    | (?P<exponent>[eE][+-]0+) | (?P<sign>.)
    """,
    re.VERBOSE,
)
_DIGITS = ("0", "#", "?")


def shown(number: float, number_format: str) -> str:
    """With the zeros, the text and the percent sign of its format.

    No digit is rounded away, so different numbers stay different. Thousands are not separated,
    since that sign depends on the reader's language.
    """
    is_whole = isinstance(number, int) or number.is_integer()
    plain = str(int(number)) if is_whole else f"{number:.15g}"  # Excel keeps 15 digits.
    if number_format == "General" or number < 0 or "e" in plain or not math.isfinite(number):
        return plain
    pieces: list[tuple[str, str]] = []
    for token in _TOKEN.finditer(number_format):
        kind = token.lastgroup or ""
        if token["sign"] == ";":  # What follows is for negative numbers, zero and text.
            break
        if kind != "layout" and token["sign"] != ",":
            pieces.append((kind, token[kind]))
    signs = [text for kind, text in pieces if kind == "sign"]
    if "/" in signs or not any(sign in _DIGITS for sign in signs):
        return plain
    if any(kind == "exponent" for kind, _ in pieces):
        decimals = "".join(signs).partition(".")[2].count("0")
        text = f"{number:.{decimals}E}"
        return text if float(text) == number else plain
    if "%" in signs:
        plain = f"{100 * number:.15g}"

    whole, _, fraction = plain.partition(".")
    point = pieces.index(("sign", ".")) if "." in signs else _after_digits(pieces)
    left = _filled(pieces[:point][::-1], whole[::-1])
    right = _filled(pieces[point:], fraction)
    has_point = "." in signs
    if fraction and not _after_digits(pieces[point:]):
        right = [".", fraction, *right[1:]] if has_point else [".", fraction, *right]
    elif has_point and not any(text.isdigit() for text in right):
        right = right[1:]
    return "".join([*reversed(left), *right]).strip()


def _after_digits(pieces: list[tuple[str, str]]) -> int:
    """The place after the last digit, or 0 if there is none."""
    places = [i for i, (kind, text) in enumerate(pieces, 1) if kind == "sign" and text in _DIGITS]
    return max(places, default=0)


def _filled(pieces: list[tuple[str, str]], digits: str) -> list[str]:
    """From the point outwards, the pieces with `digits` put in. The last place takes the rest."""
    waiting = list(digits)
    last = _after_digits(pieces)
    filled = []
    for place, (kind, text) in enumerate(pieces, 1):
        if kind != "sign" or text not in _DIGITS:
            filled.append(text)
        elif waiting:
            filled.append(waiting.pop(0))
        elif text == "0":
            filled.append("0")
        if place == last:
            filled += waiting
    return filled
