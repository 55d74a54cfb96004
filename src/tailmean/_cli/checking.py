"""What `check` found, as a person reads it."""

from tailmean._cli.printing import Result, print_table
from tailmean._core.manifest import Problem
from tailmean._dataset.checks.findings import tell
from tailmean._report.table import Table


def show(result: Result) -> None:
    print(result["reading"])
    domains = result["domains"]
    rows = [(c, *(str(d["per_class"][c]) for d in domains.values())) for c in result["classes"]]
    rows.append(("all", *(str(d["images"]) for d in domains.values())))
    title = f"{result['images']:,} images, {len(result['classes'])} classes"
    if result["groups"] < result["images"]:
        title += f", {result['groups']:,} groups"
    print_table(Table(title, ("class", *domains), tuple(rows)))
    problems = [
        Problem(p["kind"], p["path"], p["message"], p["severity"]) for p in result["problems"]
    ]
    for paragraph in tell(problems):
        print(paragraph)
    if result["usable"]:
        print("This data can be trained on.")
