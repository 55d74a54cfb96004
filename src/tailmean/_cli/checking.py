"""What `check` found, as a person reads it."""

from collections import Counter

from tailmean._cli.printing import Result, print_table
from tailmean._report.table import Table

_OF_A_KIND = 20


def show(result: Result) -> None:
    print(result["reading"])
    domains, kinds = result["domains"], Counter[str]()
    rows = [(c, *(str(d["per_class"][c]) for d in domains.values())) for c in result["classes"]]
    rows.append(("all", *(str(d["images"]) for d in domains.values())))
    title = f"{result['images']:,} images, {len(result['classes'])} classes"
    if result["groups"] < result["images"]:
        title += f", {result['groups']:,} groups"
    print_table(Table(title, ("class", *domains), tuple(rows)))
    for problem in result["problems"]:
        kinds[problem["kind"]] += 1
        if kinds[problem["kind"]] > _OF_A_KIND and problem["severity"] != "error":
            if kinds[problem["kind"]] == _OF_A_KIND + 1:
                print(f"There are more of the kind {problem['kind']}. --json lists all.")
            continue
        where = "" if problem["path"] in problem["message"] else f" ({problem['path']})"
        print(f"{problem['severity'].capitalize()}: {problem['message']}{where}")
    if result["usable"]:
        print("This data can be trained on.")
