"""What `predict`, `adapt` and `calibrate` found at a site, as a person reads it."""

from pathlib import Path

from tailmean._cli.following import typed
from tailmean._cli.printing import Result, print_table
from tailmean._core.progress import say, warn
from tailmean._core.text import HOW_TO_AUDIT, count, percent, some
from tailmean._model.promise_text import promised, what_is_right
from tailmean._report import label_lines
from tailmean._report.summary import with_interval
from tailmean._report.table import Table

_SCORED_ON = {
    "audit": ("On the audit's {}", "They were drawn at random, and taught the model nothing."),
    "cross-validation": (
        "On the {} that you gave",
        "Each is scored by a fit that did not see its group. These are the site's figures only if "
        "the images are a random sample of it.",
    ),
}


def predictions(result: Result) -> None:
    from tailmean._site.watching import sentences  # It imports torch.

    predicted = f"Predicted {count(result['images'] - result['unreadable'])}"
    say(f"{predicted}: {result['out']}" if result["out"] else f"{predicted}.")
    if result["unreadable"]:
        say(f"{result['unreadable']:,} could not be read; their rows say why.")
    if result["unfamiliar"]:
        say(f"{percent(result['unfamiliar'])}% are unfamiliar: unlike any training image.")
    say(f"{result['to_review']:,} are marked for review.")
    if "flagged" in result:
        say(
            f"{result['flagged']:,} of {count(result['groups'], 'group')} are flagged for a person."
        )
    said = sentences(result)
    if result["drift"] and result["drift"]["drifted"]:
        warn(said.pop(0))
    if not result["estimate_reliable"] and not result["audit"]:
        said.append(HOW_TO_AUDIT)
    say(" ".join(said))
    if result["to_label"] or result["audit"]:
        say(
            f"To label: {count(len(result['to_label']), 'row')} whose to_label is true, and "
            f"{len(result['audit']):,} whose audit is."
        )


def adaptation(result: Result) -> None:
    if result["scored_on"]:
        print_table(_before_and_after(result))
    learned = count(result["images"])
    if result["method"] == "ridge":
        print(f"Learned from {learned}, by a ridge regression.")
    elif result["sources"]:
        print(f"Trained on {learned} of the site, and {result['sources']:,} of the sources.")
    else:
        print(f"Trained on {learned} of the site.")
    if missing := result.get("without_labels"):
        lack, kind = f"No label for {some(missing)}", "class"
        if "task" in result:
            lack, kind = f"The images do not show {some(missing)} both present and absent", "label"
        effect = f"What was taken for such a {kind} still is."
        if result["method"] == "train":
            effect = f"How well such a {kind} is found here is unknown."
        print(f"{lack}. {effect}")
    if result["helped"] is None:
        print(f"Whether that helps is unknown. {HOW_TO_AUDIT}")
    elif not result["helped"] and not result["harm"]:
        print("These images show no gain, and no clear loss. More labels may show either.")
    if result["out"]:
        print(f"Saved: {typed(Path(result['out']))}")


def _before_and_after(result: Result) -> Table:
    both = result["before"], result["after"]
    images = both[0]["images"]
    title, note = _SCORED_ON[result["scored_on"]]
    rows: list[tuple[str, ...]]
    if "task" in result:
        rows = [*label_lines.change_rows(*both)]
    else:
        accuracies = (with_interval(s["accuracy"], s["interval"]) for s in both)
        rows = [("accuracy", f"{images:,}", *accuracies)]
    if "kappa" in both[0]:
        labelled = sum(each["images"] for each in both[0]["classes"].values())
        rows.append(("quadratic kappa", f"{labelled:,}", *(percent(s["kappa"]) for s in both)))
    for name in both[0]["classes"]:
        each = [scores["classes"][name] for scores in both]
        found = (with_interval(one["sensitivity"], one["interval"]) for one in each)
        rows.append((f"{name} found", f"{each[0]['images']:,}", *found))
    if both[0]["unanswered"]:
        note += f" {_unanswered(both[0])}"
    title = f"{title.format(count(images))} (%, with 95% intervals)"
    return Table(title, ("", "images", "before", "after"), tuple(rows), note)


def _unanswered(audit: Result) -> str:
    return f"{audit['unanswered']:,} of them have no answer, and count against the model."


def calibration(result: Result) -> None:
    rule, audit = result["rule"], result["audit"]
    print(promised(rule, result["covers"], result.get("task")))
    per = rule["per"]
    print(f"That holds for {per}s that are drawn as the sample was. predict says if they drift.")
    review = with_interval(result["to_review"], result["to_review_interval"])
    print(f"\nOn the sample's {count(audit['images'])} (%, with 95% intervals):")
    if rule["sensitivity"]:
        to_person = with_interval(result["to_person"], result["to_person_interval"])
        print(f"  {per}s that need a person, for that label or for review: {to_person}")
    print(f"  images sent to review: {review}")
    print(f"  accuracy of all answers: {with_interval(audit['accuracy'], audit['interval'])}")
    if meaning := what_is_right(result.get("task")):
        print(meaning.strip())
    if audit["unanswered"]:
        print(f"{_unanswered(audit)} Answering them may send fewer images to review.")
    if result["trade_off"]:
        print_table(_price(result))
    print(f"Saved: {typed(Path(result['out']))}")


def _price(result: Result) -> Table:
    per, sensitivity = result["rule"]["per"], result["rule"]["sensitivity"]
    rows = tuple(
        (f"{100 * each['sensitivity']:g}", percent(each["to_person"]))
        for each in result["trade_off"]
    )
    note = ""
    if result["to_person"] >= sensitivity:
        note = (
            f"On this sample the rule saves no work: to pick {100 * sensitivity:g}% of the {per}s "
            "by lot would keep the same promise."
        )
    header = ("sensitivity", f"{per}s that need a person")
    return Table("The price of each promise that this sample can make (%)", header, rows, note)
