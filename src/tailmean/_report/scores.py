"""The lines and tables that follow from the result of `evaluate` or `explain`."""

import shlex

from tailmean._core.text import count, either, not_new, percent, some
from tailmean._model.promise_text import how_made
from tailmean._report import label_lines
from tailmean._report.summary import Summary, and_kappa, task_in, with_interval
from tailmean._report.table import Table

_LISTED = 20


def verdict(result: Summary) -> list[str]:
    """The most important first."""
    several = task_in(result).several
    if several:
        lines = label_lines.opening(result)
    else:
        lines = _of_a_sample(result) or [*_unscored(result), _score(result, "images")]
    learned = result["seen_in_training"]
    if learned is None:
        lines.append("This model cannot tell whether it was trained on any of them.")
    elif learned or result["leaked"]:
        lines.append(f"Left out {not_new(learned, result['leaked'])}.")
    else:
        lines.append("The model has learned from none of these files.")
    if result["skipped"]:
        lines.append("Some files could not be read, and are in no figure.")
    if result["groups"] < result["images"]:
        lines.append(f"Intervals resample {result['groups']:,} groups, not the images.")
    if whole := result["by_group"]:
        lines.append(label_lines.whole_groups(whole) if several else _whole_groups(whole))
    if result["promise"]:
        lines += _promise(result["promise"])
    if point := result["operating_point"]:
        sensitivity = with_interval(point["sensitivity"], point["sensitivity_interval"])
        specificity = with_interval(point["specificity"], point["specificity_interval"])
        lines.append(
            f"With predict --positive {shlex.quote(point['positive'])} --threshold "
            f"{point['threshold']:.9g}, sensitivity is {sensitivity} and specificity "
            f"{specificity}% of the {point['per']}s. The threshold was chosen on "
            f"{point['images']:,} of these images, so check it on others."
        )
    return lines


def _promise(check: Summary) -> list[str]:
    """Each of several labels has a promise of its own."""
    each = [check | own | {"covers": [name]} for name, own in check.get("per_label", {}).items()]
    lines = [line for own in each or [check] for line in _verdict_on(own)]
    lines.insert(len(lines) if each else 1, how_made(check["rule"]))
    if check["to_person"] is None:
        per = check["rule"]["per"]
        lines.append(f"To check it, draw a random sample with tailmean label --per {per}.")
    return lines


def _verdict_on(check: Summary) -> list[str]:
    rule, per = check["rule"], check["per"]
    allowed = f"{100 * (1 - (rule['sensitivity'] or rule['accuracy'])):g}%"
    sought = either(check["covers"] or ())
    promise = f"The promise to miss at most {allowed} of the {rule['per']}s with {sought}"
    missed = f"It missed {check['missed']:,} of {count(check['positives'], per)} that have it"
    if rule["accuracy"]:
        promise = f"The promise that at most {allowed} of the answers without review are wrong"
        missed = f"{check['missed']:,} of those {check['positives']:,} were wrong"
    verdicts = {True: "was kept", False: "was NOT kept", None: f"is unchecked: {check['doubt']}"}
    lines = [f"{promise} {verdicts[check['kept']]}."]
    if check["interval"] is None:
        return lines
    low, high = map(percent, check["interval"])
    lines.append(
        f"{missed} (95% interval: {low} to {high}%), and {percent(check['to_person'])}% of all "
        f"{per}s need a person."
    )
    if check["unanswered"]:
        lines.append(f"{check['unanswered']:,} more lack an answer, and may have been missed.")
    return lines


def _of_a_sample(result: Summary) -> list[str]:
    """Nothing, unless a file of labels has drawn images that got none of the model's classes."""
    images, labelled = result["images"], sum(each["images"] for each in result["classes"].values())
    if labelled == images:
        return []
    low, high = map(percent, result["interval"])
    kinds = {
        "without an answer": result["unanswered"],
        "of a class that the model lacks": images - labelled - result["unanswered"],
    }
    wrong = " and ".join(f"{size:,} {kind}" for kind, size in kinds.items() if size)
    return [
        f"Accuracy {percent(result['accuracy'])}% (95% interval: {low} to {high}%) on "
        f"{count(images)}.",
        f"That takes {wrong} for errors. The other rates are of the remaining {labelled:,}."
        f"{and_kappa(result)}",
    ]


def _unscored(result: Summary) -> list[str]:
    """An accuracy says nothing about the classes that it leaves out, so they come before it."""
    if not (classes := result["left_out"]):
        return []
    images = sum(classes.values())
    total = images + result["images"] + (result["seen_in_training"] or 0) + result["leaked"]
    return [
        f"No figure counts {images:,} of {count(total)}, whose classes the model lacks.",
        f"No one class of the model matches {some(list(classes))}, so it cannot be right on those "
        "images. If only the names differ, add --alias theirs=ours.",
    ]


def _whole_groups(whole: Summary) -> str:
    if not whole["mixed"]:
        return f"With one answer for each group: {_score(whole, 'groups')}"
    present = {name: each for name, each in whole["classes"].items() if each["images"]}
    name = min(present, key=lambda name: present[name]["sensitivity"])
    found = with_interval(present[name]["sensitivity"], present[name]["interval"])
    return (
        f"Whole groups have no accuracy, since the images differ in class in {whole['mixed']:,} of "
        f"{whole['groups']:,}. The class that is found least often is {name}: in {found}% of the "
        f"{count(present[name]['images'], 'group')} with it."
    )


def _score(scores: Summary, unit: str) -> str:
    low, high = map(percent, scores["interval"])
    return (
        f"Accuracy {percent(scores['accuracy'])}% (95% interval: {low} to {high}%); balanced "
        f"accuracy {percent(scores['balanced_accuracy'])}% on {scores[unit]:,} {unit}."
        f"{and_kappa(scores)}"
    )


def class_tables(result: Summary) -> list[Table]:
    """Of the images, and of whole groups where the data has them."""
    if task_in(result).several:
        return label_lines.tables(result)
    listed = ", ".join(f"{name} ({size})" for name, size in result["left_out"].items())
    note = f"Left out, as no one class of the model matches: {listed}." if listed else ""
    ordered = task_in(result).ordered
    tables = [_class_table("By class (%)", result, "images", note, ordered)]
    if whole := result["by_group"]:
        note = "A group's answer follows the mean of its images' probabilities."
        if whole["mixed"]:
            note = (
                "A group has each class that any of its images has, and gets each class that any "
                "of them gets."
            )
        tables.append(
            _class_table("By class, for whole groups (%)", whole, "groups", note, ordered)
        )
    return tables


def _class_table(title: str, result: Summary, unit: str, note: str, ordered: bool) -> Table:
    """Of many classes without an order, the weakest come first."""
    classes = list(result["classes"].items())
    if len(classes) > _LISTED and not ordered:
        classes.sort(key=lambda item: item[1]["sensitivity"] if item[1]["images"] else 2)
    rows = tuple(
        (
            name,
            f"{each['images']:,}",
            with_interval(each["sensitivity"], each["interval"]),
            percent(each["specificity"]),
            percent(each["precision"]),
            "–" if each["auroc"] is None else f"{each['auroc']:.3f}",
        )
        for name, each in classes
    )
    header = ("class", unit, "sensitivity (95% interval)", "specificity", "precision", "AUROC")
    return Table(title, header, rows, note)


def part_tables(result: Summary) -> list[Table]:
    """By domain, by split and by group, where the data has them."""
    task, tables = task_in(result), []
    right = "all known labels right" if task.several else "accuracy"
    for part in ("domain", "split", "group"):
        scores = list(result[f"per_{part}"].items())
        note = ""
        if part == "group" and len(scores) > _LISTED:
            note = f"The {_LISTED} weakest of {len(scores):,}. --json lists all."
            scores = sorted(scores, key=lambda item: item[1])[:_LISTED]
        if scores and part == "group":
            rows = tuple(
                (name, f"{result['group_sizes'][name]:,}", percent(score)) for name, score in scores
            )
            tables.append(Table("By group (%)", ("group", "images", right), rows, note))
        elif scores:
            pairs = tuple((name, percent(score)) for name, score in scores)
            tables.append(Table(f"By {part} (%)", (part, task.headline_metric.noun), pairs))
    return tables


def vote_table(result: Summary) -> Table:
    rows = tuple(
        (each["name"], f"{each['weight']:.2f}", each["label"], percent(each["confidence"]))
        for each in result["families"]
    )
    share = f"probability of {result['label']}" if "labels" in result else "confidence"
    return Table("Each family's vote", ("family", "weight", "label", f"{share} (%)"), rows)


def opening(result: Summary) -> list[str]:
    guess = f"{result['label']}, with a confidence of {percent(result['confidence'])}%"
    if "labels" in result:
        guess = ", ".join(result["labels"]) or "that no label applies"
    lines = [f"The model says {guess}."]
    if result["unfamiliar"]:
        lines = [
            "This image is unlike the training images, so do not trust the model here.",
            f"Its guess is {guess}.",
        ]
    if "labels" in result:
        lines.append(
            f"What follows is about {result['label']}, which has a probability of "
            f"{percent(result['confidence'])}% and is given from {percent(result['threshold'])}% "
            "on. --positive picks another label."
        )
    if len({each["label"] for each in result["families"]}) > 1:
        lines.append("Its kinds of network, the families, give different answers.")
    return lines
