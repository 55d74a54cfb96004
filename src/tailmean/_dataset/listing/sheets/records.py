"""JSON Lines, a JSON list of objects, and Label Studio's tasks in either."""

import json
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet, text_of

MAX_KEYS = 2000


def read_records(file: Path, request: ColumnRequest) -> Sheet:
    text = text_of(file).strip(" \t")
    try:
        if text.lstrip().startswith("["):
            records = list(enumerate(json.loads(text), 1))
        else:
            lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
            records = [(n, _parsed(file, n, line)) for n, line in lines]
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"'{file}' is not valid JSON: {error}.") from error
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"In '{file}', record {number} is not an object with a path and a label."
            )
    records = [
        (n, _task(file, n, r) if "data" in r and "annotations" in r else r) for n, r in records
    ]
    header = list(dict.fromkeys(key for _, record in records for key in record))
    if not header:
        raise InputError(f"'{file}' holds no records: it is empty.")
    if len(header) > MAX_KEYS:
        raise InputError(f"'{file}' is past the limit of {MAX_KEYS:,} different keys.")
    return Sheet(
        file, header, [(n, [_text(r.get(key)) for key in header]) for n, r in records if r]
    )


def _parsed(file: Path, number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(
            f"In '{file}', line {number} is not one JSON object ({error.msg}). Give one object a "
            "line, or a list of objects, each with a path and a label."
        ) from error


def _task(file: Path, number: int, task: dict[str, Any]) -> dict[str, Any]:
    """A task's own fields, and as its label whatever its annotators chose."""
    try:
        kept = [each for each in task["annotations"] if not each.get("was_cancelled")]
        values = [result["value"] for each in kept for result in each["result"]]
        choices = [choice for value in values for choice in value.get("choices", ())]
        return {**task["data"], "label": list(dict.fromkeys(choices))}
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"In '{file}', task {number} is not as Label Studio exports it ({error!r})."
        ) from error


def _text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        return _text(value[0]) if value else ""
    if value is None or isinstance(value, str):
        return (value or "").strip()
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else value, ensure_ascii=False)
