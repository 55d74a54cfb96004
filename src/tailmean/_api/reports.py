"""The verb that reads a run, ours or DomainBed's. It runs no network."""

from pathlib import Path
from typing import Any

from tailmean._api import outputs
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError, unknown
from tailmean._core.progress import warn
from tailmean._report import formats
from tailmean._report.domainbed_read import is_sweep, read_sweep
from tailmean._report.summary import further_tables, result_tables, side_by_side, unfinished
from tailmean._store.run import RunFolder

FORMATS = ("html", *formats.RENDERERS, "domainbed")
_DEFAULT_SELECTION = "training-domain"


def report(
    run: PathLike,
    out: PathLike | None = None,
    *,
    format: str | None = None,
    selection: str = _DEFAULT_SELECTION,
    images: bool = True,
) -> dict[str, Any]:
    """The results of a run folder or of a folder of DomainBed runs.

    Returns them with `out`, the file or folder written, or else `text`, the tables. The format
    follows `out`'s suffix, and is otherwise `html` for our runs and `md` for DomainBed's. Without
    `images`, the page holds no picture of the data.
    """
    path, run = None if out is None else as_path(out, "out"), as_path(run, "run")
    run = run.parent if run.name == "model" and RunFolder(run.parent).exists else run
    theirs = is_sweep(run)
    suffixes = {".md": "md", ".tex": "latex", ".csv": "csv", ".html": "html"}
    format = format or suffixes.get(path.suffix if path else "", "md" if theirs else "html")
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if path and format != "domainbed":
        outputs.writable(path, "a report", formats.MARKS.get(format, outputs.PAGE_MARK))
    if theirs:
        return _theirs(run, path, format, str(selection))
    if selection != _DEFAULT_SELECTION:
        raise InputError(
            "--selection is for DomainBed's runs. tailmean selects on validation alone."
        )
    return _ours(RunFolder.open(run), path, format, images)


def _ours(run: RunFolder, out: Path | None, format: str, images: bool) -> dict[str, Any]:
    from tailmean._report.domainbed_write import write_records
    from tailmean._report.page import run_page, write_page
    from tailmean._results.fold import fold_results
    from tailmean._results.summary import summarise

    methods = fold_results(run)
    summary = summarise(run, methods)
    if not summary["complete"]:
        warn(unfinished(summary))
    if format == "html" and out and out.absolute() != run.report:
        return summary | _deliver(run_page(run, methods, summary, images), out)
    if format == "html":
        write_page(run, methods, summary, out := out or run.report, images)
    elif format == "domainbed":
        write_records(run, methods, out := out or run.domainbed)
    else:
        tables, more = result_tables(summary), further_tables(summary)
        text = formats.RENDERERS[format](
            [side_by_side(tables)] if format == "csv" else tables + more
        )
        return summary | _deliver(text, out)
    return summary | {"out": str(out)}


def _theirs(folder: Path, out: Path | None, format: str, selection: str) -> dict[str, Any]:
    if format == "domainbed":
        raise InputError(f"{folder} is in DomainBed's format already. Choose another --format.")
    if out and out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"tailmean writes nothing into {folder}. Give an --out beside it.")
    sweep = read_sweep(folder, selection)
    for name, reason in sweep.reasons.items():
        warn(f"Left out {name}: {reason}")
    if format == "html":
        from tailmean._report.page import tables_page

        text = tables_page(folder.absolute().name, sweep.tables, sweep.reasons)
    else:
        text = formats.RENDERERS[format](sweep.tables)
    summary = {"complete": sweep.complete, "results": sweep.results, "unfinished": sweep.unfinished}
    return summary | _deliver(text, out)


def _deliver(text: str, out: Path | None) -> dict[str, str]:
    if out is None:
        return {"text": text}
    with outputs.writing(out) as file:
        file.write(text)
    return {"out": str(out)}
