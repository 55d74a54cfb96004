"""What `check` found, as a person reads it."""

from tailmean._cli.printing import Result, print_table
from tailmean._core.manifest import Problem
from tailmean._core.text import count
from tailmean._dataset.checks.findings import tell
from tailmean._report.table import Table


def _title(result: Result, classes: str) -> str:
    title = f"{result['images']:,} images, {classes}"
    if result["groups"] < result["images"]:
        title += f", {result['groups']:,} groups"
    return title


def _of_classes(result: Result) -> Table:
    domains = result["domains"]
    rows = [(c, *(str(d["per_class"][c]) for d in domains.values())) for c in result["classes"]]
    rows.append(("all", *(str(d["images"]) for d in domains.values())))
    title = _title(result, f"{len(result['classes'])} classes")
    return Table(title, ("class", *domains), tuple(rows))


def _of_labels(result: Result) -> Table:
    domains = result["domains"].values()
    keys = {"present": "per_class", "absent": "absent"}
    if any(any(domain["unknown"].values()) for domain in domains):
        keys["unknown"] = "unknown"
    rows = [
        (name, *(" / ".join(str(d[key][name]) for key in keys.values()) for d in domains))
        for name in result["classes"]
    ]
    rows.append(("no label", *(str(domain["without_label"]) for domain in domains)))
    rows.append(("all", *(str(domain["images"]) for domain in domains)))
    title = _title(result, count(len(result["classes"]), "label"))
    return Table(f"{title}: {' / '.join(keys)}", ("label", *result["domains"]), tuple(rows))


def show(result: Result) -> None:
    print(result["reading"])
    print_table(_of_labels(result) if result["task"] == "labels" else _of_classes(result))
    problems = [
        Problem(p["kind"], p["path"], p["message"], p["severity"]) for p in result["problems"]
    ]
    for paragraph in tell(problems):
        print(paragraph)
    if result["usable"]:
        print("This data can be trained on.")
