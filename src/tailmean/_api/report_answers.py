"""`report` on a server's logs, or on predictions files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tailmean._api import outputs
from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._report.over_time import over_time_page
from tailmean._site.timeline import summary
from tailmean._store.log import is_log


def report_answers(files: Sequence[Path], out: Path | None, with_names: bool) -> dict[str, Any]:
    """Without `out`, the page stands beside the first file."""
    _require_distinct_files(files)
    logs = [file for file in files if is_log(file)]
    if tables := [file for file in files if logs and file not in logs]:
        raise InputError(
            f"{logs[0]} is a log, or empty, and {tables[0]} is no log. Report on logs and on "
            "predictions files apart."
        )
    page = outputs.writable(
        out or files[0].with_suffix(".html"), "a page", outputs.PAGE_MARK, *files
    )
    names = [file.name for file in files]
    if not with_names:
        names = [f"file {number}" for number in range(1, len(files) + 1)]
    elif len(set(names)) < len(names):
        names = list(map(str, files))
    found = summary.of_logs(files) if logs else summary.of_tables(files, names)
    with outputs.writing(page) as file:
        file.write(over_time_page(some(names, 3), found))
    return {"out": str(page), **found}


def _require_distinct_files(files: Sequence[Path]) -> None:
    seen = set()
    for file in files:
        if file.is_dir():
            raise InputError(
                f"{file} is a folder. Give one run, or only logs or predictions files."
            )
        if not file.is_file():
            raise InputError(f"{file} is not there, or is no ordinary file.")
        if file.resolve() in seen:
            raise InputError(f"{file} is given twice, so its answers would count twice.")
        seen.add(file.resolve())
