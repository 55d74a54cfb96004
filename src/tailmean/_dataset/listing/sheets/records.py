"""JSON Lines, a JSON list of objects, and Label Studio's tasks in either."""

import json
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet, names_an_image, text_of
from tailmean._dataset.names import bare

MAX_KEYS = 2000
_NEEDED = "Make a table with one row for each image, and the columns path and label."
Record = tuple[int, dict[str, Any]]
"""Its number as the user sees it, and its fields."""


class CocoFile(InputError):
    """The refusal of a COCO file, with all that it calls its categories."""

    def __init__(self, message: str, category_names: Collection[str] = ()) -> None:
        super().__init__(message)
        self.category_names = category_names


def read_records(file: Path, request: ColumnRequest) -> Sheet:
    records = _records(file, text_of(file).strip(" \t"))
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"In '{file}', record {number} is not an object with a path and a label."
            )
    if any(_is_task(record) for _, record in records):
        records = _from_tasks(file, records, request)
    header = list(dict.fromkeys(key for _, record in records for key in record))
    if not header:
        raise InputError(f"'{file}' holds no records: it is empty.")
    if len(header) > MAX_KEYS:
        raise InputError(f"'{file}' is past the limit of {MAX_KEYS:,} different keys.")
    return Sheet(
        file, header, [(n, [_text(r.get(key)) for key in header]) for n, r in records if r]
    )


def _records(file: Path, text: str) -> list[tuple[int, Any]]:
    """Each item of a list, or else each line, with its number."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("[") or re.match(r"\s*\{\s*\n", text):
            raise InputError(f"'{file}' is not valid JSON: {error}.") from error
        lines = enumerate(text.split("\n"), 1)
        return [(number, _parsed(file, number, line)) for number, line in lines if line.strip()]
    if isinstance(whole, list):
        return list(enumerate(whole, 1))
    if isinstance(whole, dict) and not _is_task(whole):
        _require_one_record(file, whole)
    return [(1, whole)]


def _parsed(file: Path, number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"In '{file}', line {number} is not one JSON object ({getattr(error, 'msg', error)}). "
            "Give one object a line, or a list of objects, each with a path and a label."
        ) from error


def _require_one_record(file: Path, whole: dict[str, Any]) -> None:
    """Refuse a file whose one object holds a whole data set."""
    if isinstance(whole.get("images"), list) and whole.keys() & {"annotations", "categories"}:
        categories = whole.get("categories")
        names = set()
        for category in categories if isinstance(categories, list) else []:
            if isinstance(category, dict):
                names |= {str(value) for value in category.values()}
        raise CocoFile(f"'{file}' is a COCO file, whose labels are not read. {_NEEDED}", names)
    has_path = any(isinstance(value, str) and names_an_image(value) for value in whole.values())
    if formats.suffix_of(file.name) == "json" and not has_path:
        raise InputError(
            f"'{file}' is one JSON object, with the keys {some(whole, 4)}, and that is not read. "
            f"{_NEEDED}"
        )


def _is_task(record: dict[str, Any]) -> bool:
    return "data" in record and "annotations" in record


def _from_tasks(file: Path, records: list[Record], request: ColumnRequest) -> list[Record]:
    """Each task's own fields, and what was chosen: as `label`, or else under each control."""
    tasks = {n: _task(file, n, record) for n, record in records if _is_task(record)}
    answered = [[name for each in own for name in each] for _, own in tasks.values()]
    controls = list(dict.fromkeys(name for names in answered for name in names))
    several = any(len(set(names)) > 1 for names in answered)
    named = request.named.get("label")
    if "label" in request.required and not named:
        if several:
            raise InputError(
                f"The tasks of '{file}' answer several controls: {some(controls)}. Choose one, "
                f"such as with --column label={shlex.quote(controls[0])}."
            )
        if not controls:
            raise InputError(
                f"No task of '{file}' has an answer to a Choices control. Label Studio's boxes, "
                f"outlines and taxonomies are not read. {_NEEDED}"
            )
    by_control = several or bare(named or "") in map(bare, controls)
    rows = dict(records)
    for number, (fields, annotations) in tasks.items():
        rows[number] = dict(fields)
        for title in controls if by_control else ["label"]:
            # An empty list is an answer too: the annotator has found nothing.
            answers = [
                each.get(title, []) if by_control else next(iter(each.values()), [])
                for each in annotations
            ]
            if "label" in request.required and (not by_control or bare(title) == bare(named or "")):
                _require_agreement(file, number, answers)
            rows[number][title] = max(answers, key=len, default=None)
    return list(rows.items())


def _require_agreement(file: Path, number: int, answers: list[list[Any]]) -> None:
    """Together, two opinions on an image's class would pass for several labels."""
    given = sorted({tuple(sorted(map(str, answer))) for answer in answers if answer})
    if len(given) > 1:
        raise InputError(
            f"In '{file}', the annotators of task {number} disagree: "
            f"{some(map(', '.join, given))}. Keep one annotation of each task."
        )


def _task(
    file: Path, number: int, task: dict[str, Any]
) -> tuple[dict[str, Any], list[dict[str, list[Any]]]]:
    """A task's own fields, and by control what each of its annotators chose."""
    annotations = []
    try:
        for annotation in task["annotations"]:
            if annotation.get("was_cancelled"):
                continue
            choices: dict[str, list[Any]] = {}
            annotations.append(choices)
            for result in annotation["result"]:
                if chosen := result["value"].get("choices"):
                    control = str(result.get("from_name", "label"))
                    choices[control] = list(dict.fromkeys([*choices.get(control, ()), *chosen]))
        return {**task["data"]}, annotations
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"In '{file}', task {number} is not as Label Studio exports it ({error!r})."
        ) from error


def _text(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _text(value[0])
    if value is None or isinstance(value, str):
        return (value or "").strip()
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else value, ensure_ascii=False)
