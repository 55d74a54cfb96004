"""The verb that reads a run, ours or DomainBed's, or a model's answers. It runs no network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tailmean._api import outputs
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError, needing_pytorch, unknown
from tailmean._core.progress import warn
from tailmean._domainbed.read import is_sweep, read_sweep
from tailmean._report import formats
from tailmean._report.summary import further_tables, result_tables, side_by_side, unfinished
from tailmean._store.run import RunFolder

FORMATS = ("html", *formats.RENDERERS, "domainbed")
_DEFAULT_SELECTION = "training-domain"
_KINDS = {
    "html": "a page",
    "md": "a Markdown report",
    "latex": "a LaTeX report",
    "csv": "a CSV report",
}
"""Each format's key in `outputs.SUFFIXES`."""


def report(
    run: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    format: str | None = None,
    selection: str = _DEFAULT_SELECTION,
    images: bool = True,
) -> dict[str, Any]:
    """Turn saved results into a page or a table, or answers into a page. No network runs.

    Parameters
    ----------
    run : path, or list of paths
        A run folder, or a folder of DomainBed runs. Or else logs of `serve`, or predictions files
        in their order: their page shows volume, classes, review and drift over time.
    out : path, optional
        Where to write. Without it, a page replaces the run's own `report.html`, and tables are
        returned as `text`. A page of answers stands beside the first file.
    format : {"html", "md", "latex", "csv", "domainbed"}, optional
        By default it follows the suffix of `out`, and is otherwise `html` for a run of tailmean's
        and `md` for DomainBed's.
    selection : {"training-domain", "leave-one-out", "oracle"}, default "training-domain"
        For DomainBed's runs: how a checkpoint and a draw are chosen.
    images : bool, default True
        If false, the page holds no picture of the data and no file's name.

    Returns
    -------
    dict
        The results, with `out`, the file or folder that was written, or else `text`. For answers
        they are the figures of all `periods` together, and of each.

    Examples
    --------
    >>> tailmean.report("runs/a", "shared.html", images=False)
    >>> print(tailmean.report("runs/a", format="md")["text"])
    >>> [period["verdict"] for period in tailmean.report("answers.jsonl")["periods"]]
    """
    path = None if out is None else as_path(out, "out")
    given = [as_path(each, "run") for each in (run if isinstance(run, list | tuple) else [run])]
    if not given:
        raise InputError("Give report a run, or logs or predictions files.")
    if len(given) > 1 or given[0].is_file():
        from tailmean._api.report_answers import report_answers

        if format not in (None, "html") or selection != _DEFAULT_SELECTION:
            raise InputError(
                "--format and --selection are for runs. Logs and predictions give a page, and "
                "--json its figures."
            )
        return report_answers(given, path, images)
    (run,) = given
    if not run.exists():
        raise InputError(
            f"{run} does not exist. Give the --out folder of train or benchmark, a log or a "
            "predictions file."
        )
    if run.name == "model" and RunFolder(run.parent).exists:
        run = run.parent
    theirs = is_sweep(run)
    format = format or _promised_by(path) or ("md" if theirs else "html")
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if path and format == "html" and not theirs and _is_own_page(path, RunFolder(run)):
        path = None
    if path and format == "domainbed":
        outputs.folder(path)
    elif path:
        outputs.writable(path, _KINDS[format], formats.MARKS.get(format, outputs.PAGE_MARK))
    if theirs:
        return _theirs(run, path, format, str(selection))
    if selection != _DEFAULT_SELECTION:
        raise InputError(
            "--selection is for DomainBed's runs. tailmean selects on validation alone."
        )
    return _ours(RunFolder.open(run), path, format, images)


def _promised_by(out: Path | None) -> str | None:
    """The first format that the suffix suits."""
    for format, kind in _KINDS.items():
        if out and out.suffix.lower() in outputs.SUFFIXES[kind]:
            return format
    return None


def _is_own_page(out: Path, run: RunFolder) -> bool:
    return out.resolve() == run.report.resolve()


def _ours(run: RunFolder, out: Path | None, format: str, images: bool) -> dict[str, Any]:
    with needing_pytorch("The report of a run"):
        from tailmean._domainbed.write import write_records
        from tailmean._report.page import run_page, write_page
        from tailmean._results.fold import fold_results
        from tailmean._results.summary import summarise

    methods = fold_results(run)
    summary = summarise(run, methods)
    if not summary["complete"]:
        warn(unfinished(summary))
    if format == "html" and out:
        return summary | _deliver(run_page(run, methods, summary, images), out)
    if format == "html":
        write_page(run, methods, summary, run.report, images)
        return summary | {"out": str(run.report)}
    if format == "domainbed":
        folder = out or run.domainbed
        write_records(run, methods, folder)
        return summary | {"out": str(folder)}
    if format == "csv":
        tables = [side_by_side(summary)]
    else:
        tables = result_tables(summary) + further_tables(summary)
    return summary | _deliver(formats.RENDERERS[format](tables), out)


def _theirs(folder: Path, out: Path | None, format: str, selection: str) -> dict[str, Any]:
    if format == "domainbed":
        raise InputError(f"{folder} is in DomainBed's format already. Choose another --format.")
    if out and out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"tailmean writes nothing into {folder}. Give an --out beside it.")
    sweep = read_sweep(folder, selection)
    for name, reason in sweep.reasons.items():
        warn(f"Left out {name}: {reason}")
    if format == "html":
        with needing_pytorch("This page"):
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
