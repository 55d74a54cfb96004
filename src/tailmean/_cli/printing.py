"""Each verb's result as a person reads it."""

import shlex
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from tailmean._core.progress import say
from tailmean._core.text import duration, percent
from tailmean._report.summary import expectation, family_tables, result_tables
from tailmean._report.table import Table
from tailmean._scoring.metrics import METRICS

Result = dict[str, Any]


def _table(table: Table) -> None:
    columns = [
        Column(Text(name), justify="right" if i else "left") for i, name in enumerate(table.header)
    ]
    shown = RichTable(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in table.rows:
        shown.add_row(*map(Text, row))
    print(f"\n{table.title}")
    Console(width=10_000).print(shown)  # A wide table wraps in the terminal; no figure is cut.
    print(table.note)


def _typed(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))


def run(summary: Result, path: Path, images: Path = Path("NEW_IMAGES")) -> None:
    if "expected" in summary:
        print(f"\n{expectation(summary)}")
    for table in (*result_tables(summary), *family_tables(summary)):
        _table(table)
    print(f"Report: {_typed(path / 'report.html')}")
    if "model" in summary:
        print(f"Saved:  {_typed(path / 'model')} ({summary['model']['combiner']})")
        print(f"Next:   tailmean predict {_typed(path)} {_typed(images)} --out predictions.csv")
    else:
        print(f"Next:   tailmean report {_typed(path)} --format latex")


def dry_run(summary: Result) -> None:
    for job in summary["jobs"]:
        print(job["name"] + (" (done)" if job["finished"] else ""))
    print(
        f"\n{sum(not job['finished'] for job in summary['jobs'])} jobs to run. Estimated time on "
        f"one device of this machine: {duration(summary['seconds'])}.\nEstimated disk: "
        f"{summary['run_bytes'] / 1e9:.2f} GB in the run folder, "
        f"{summary['cache_bytes'] / 1e9:.2f} GB more in the cache."
    )


def check(result: Result) -> None:
    domains = result["domains"]
    rows = [(c, *(str(d["per_class"][c]) for d in domains.values())) for c in result["classes"]]
    rows.append(("all", *(str(d["images"]) for d in domains.values())))
    title = f"{result['images']:,} images, {len(result['classes'])} classes"
    _table(Table(title, ("class", *domains), tuple(rows)))
    for problem in result["problems"]:
        where = "" if problem["path"] in problem["message"] else f" ({problem['path']})"
        print(f"{problem['severity'].capitalize()}: {problem['message']}{where}")
    if result["usable"]:
        print("This data can be trained on.")


def predictions(result: Result) -> None:
    say(
        f"Predicted {result['images'] - result['unreadable']:,} images"
        + (f": {result['out']}" if result["out"] else ".")
    )
    if result["unreadable"]:
        say(f"{result['unreadable']:,} could not be read; their rows say why.")
    if result["review"] is not None:
        say(f"{result['review']:,} are marked for review.")
    if result["estimated_accuracy"] is not None:
        say(
            f"Estimated accuracy: {percent(result['estimated_accuracy'])}%. This is an estimate "
            "from the model's confidence, not a measurement."
        )


def evaluation(result: Result) -> None:
    for key, name in (("per_class", "class"), ("per_domain", "domain")):
        rows = tuple((item, percent(rate)) for item, rate in result[key].items())
        _table(Table(f"By {name}", (name, "accuracy"), rows))
    scores = "; ".join(f"{m.title} {percent(result[key])}%" for key, m in METRICS.items())
    print(f"{scores} on {result['images']:,} images.")


def report(result: Result) -> None:
    print(result["text"] if "text" in result else f"Wrote {result['out']}\n", end="")


def collapse(result: Result) -> None:
    targets = list(result["before"]["unseen"])
    rows = tuple(
        (
            when,
            str(score["members"]),
            percent(score["validation"]),
            *(percent(score["unseen"][target]) for target in targets),
            f"{score['images_per_second']:.1f}",
        )
        for when, score in ((key, result[key]) for key in ("before", "after"))
    )
    _table(
        Table("Accuracy (%) and speed", ("", "networks", "validation", *targets, "images/s"), rows)
    )
    print(f"Next: tailmean export {_typed(Path(result['out']))} --out model.onnx")


def export(result: Result) -> None:
    size = result["image_size"]
    print(
        f"Wrote {result['out']}: images uint8 [N, {size}, {size}, 3] -> probabilities "
        f"[N, {len(result['classes'])}]. ONNX Runtime agrees within {result['max_difference']:.0e}."
    )


def cache(result: Result) -> None:
    print(
        f"{result['path']}: {result['bytes'] / 1e9:.2f} GB of at most {result['limit'] / 1e9:g} GB"
    )
