"""Each verb's result as a person reads it."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from tailmean._cli import following
from tailmean._cli.following import typed
from tailmean._core.text import count, duration, percent
from tailmean._report import scores
from tailmean._report.opening import main_table, opening
from tailmean._report.plan import plan_in_words
from tailmean._report.summary import adaptation_tables, task_in
from tailmean._report.table import Table

Result = dict[str, Any]


def print_table(table: Table) -> None:
    columns = [
        Column(Text(name), justify="right" if i else "left") for i, name in enumerate(table.header)
    ]
    shown = RichTable(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in table.rows:
        shown.add_row(*map(Text, row))
    print(f"\n{table.title}")
    Console(width=10_000).print(shown)  # A wide table wraps in the terminal; no figure is cut.
    if table.note:
        print(table.note)


def run(summary: Result, path: Path, images: Path = Path("NEW_IMAGES")) -> None:
    """It fits a screen. The report has the rest."""
    print("", *opening(summary), sep="\n")
    for table in (main_table(summary), *adaptation_tables(summary)):
        print_table(table)
    print(f"\nReport: {typed(path / 'report.html')}")
    if "model" in summary:
        print(f"Saved:  {typed(path / 'model')}")
        print(f"Next:   {following.predict(path, images)}")
    else:
        print(f"Next:   {following.report(path)}")


def dry_run(summary: Result) -> None:
    for job in summary["jobs"]:
        print(job["name"] + (" (done)" if job["finished"] else ""))
    print("", *plan_in_words(summary["plan"]), sep="\n")
    left = count(sum(not job["finished"] for job in summary["jobs"]), "job")
    print(
        f"\n{left} to run. Estimated time on this machine: {duration(summary['seconds'])}.\n"
        f"Estimated memory: {summary['memory_bytes'] / 1e9:.1f} GB.\n"
        f"Estimated disk: {summary['run_bytes'] / 1e9:.2f} GB in the run folder, "
        f"{summary['cache_bytes'] / 1e9:.2f} GB more in the cache."
    )
    if len(summary["plan"]["families"]) > 1:
        print("It takes less if a family is dropped.")


def evaluation(result: Result) -> None:
    for table in (*scores.class_tables(result), *scores.part_tables(result)):
        print_table(table)
    print("\n".join(scores.verdict(result)))
    if result["out"]:
        report(result)


def explanation(result: Result) -> None:
    print("\n".join(scores.opening(result)))
    print_table(scores.vote_table(result))
    for each in result["nearest"]:
        print("Near: {path} ({label}, {similarity:.2f})".format_map(each))
    if result["out"]:
        print(f"Wrote {result['out']}")
    else:
        print("--out why.html shows the regions that decided.")


def report(result: Result) -> None:
    if "text" in result:
        print(result["text"], end="")
    else:
        print(f"Wrote {result['out']}")


def report_of_answers(result: Result) -> None:
    from tailmean._report import over_time

    print(*over_time.opening(result), sep="\n")
    report(result)


def collapse(result: Result) -> None:
    targets = list(result["before"]["unseen"])
    rows = []
    for when in ("before", "after"):
        score = result[when]
        unseen = [percent(score["unseen"][target]) for target in targets]
        speed = f"{score['images_per_second']:.1f}"
        rows.append((when, str(score["members"]), percent(score["validation"]), *unseen, speed))
    header = ("", "networks", "validation", *targets, "images/s")
    title = f"{task_in(result).headline_metric.title} (%) and speed"
    print_table(Table(title, header, tuple(rows)))
    print(f"Next: {following.export(Path(result['out']))}")


def export(result: Result) -> None:
    if "bits" in result:
        print(
            f"Wrote {result['out']}: {result['bytes'] / 1e6:.1f} MB, with weights in "
            f"{result['bits']} bits. On made-up images its probabilities are within "
            f"{result['max_difference']:.0e} of the model's.\n"
            f"Next: tailmean serve {typed(Path(result['out']))}"
        )
        return
    height, width = result["image_height"], result["image_width"]
    print(
        f"Wrote {result['out']}: images uint8 [N, {height}, {width}, 3] -> probabilities "
        f"[N, {len(result['classes'])}]. ONNX Runtime agrees within {result['max_difference']:.0e}."
    )


def cache(result: Result) -> None:
    print(
        f"{result['path']}: {result['bytes'] / 1e9:.2f} GB of at most {result['limit'] / 1e9:g} GB"
    )
