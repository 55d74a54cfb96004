"""One command per verb: flags in, a call, and printing."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import tailmean
from tailmean._cli import checking, following, printing, site
from tailmean._cli import options as o
from tailmean._cli.bare_labels import CheckCommand
from tailmean._core.errors import InputError
from tailmean._core.progress import say

app = Typer(
    help="Image classifiers that hold up in a domain they have never seen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        print(tailmean.__version__)
        raise Exit


_VERSION = Option("--version", callback=_version, is_eager=True, help="Print the version.")


@app.callback()
def _main(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def _print_json(result: printing.Result) -> None:
    print(json.dumps(result, indent=1))


def _show(result: printing.Result, as_json: bool, plain: Callable[[printing.Result], None]) -> None:
    """`plain` prints it for a person."""
    if as_json:
        _print_json(result)
    else:
        plain(result)


def _show_run(run: "tailmean.Run", as_json: bool, dry_run: bool) -> None:
    if dry_run:
        _show(run.summary, as_json, printing.dry_run)
    else:
        _show(run.summary, as_json, lambda summary: printing.run(summary, run.path))


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. What is done is saved: run the same command again to resume.")
        raise


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the data and the run go.")] = Path("tailmean-demo"),
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Do the whole job on built-in data, without a download."""
    with _resumable():
        run = tailmean.demo(out, device=device)
    images = run.path.parent / "digits" / run.results[0]["target"]
    _show(run.summary, as_json, lambda summary: printing.run(summary, run.path, images))


@app.command(cls=CheckCommand)
def check(
    data: o.Data,
    column: o.Columns = None,
    labels: o.Labels = None,
    separator: o.Separator = None,
    blank: o.Blank = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    layout: o.Layout = None,
    alias: o.Aliases = None,
    grades: o.Grades = None,
    skip_unreadable: o.Skip = False,
    write: Annotated[
        Path | None, Option(metavar="FILE", help="Save what was read, as a CSV table to correct.")
    ] = None,
    wrong_labels: Annotated[
        bool, Option("--wrong-labels", help="Rank labels that look wrong. So does --labels alone.")
    ] = False,
    backbone: Annotated[
        str | None, Option(help="For --wrong-labels, if not the default's.")
    ] = None,
    image_size: Annotated[int | None, Option(help="For --wrong-labels: pixels a side.")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Show what is in the data, and what is wrong with it."""
    result = tailmean.check(
        data,
        aliases=o.aliases(alias),
        grades=grades,
        columns=o.columns(column),
        labels=labels,
        separator=separator,
        blank=blank,
        root=root,
        group_pattern=group_pattern,
        layout=layout,
        skip_unreadable=skip_unreadable,
        write=write,
        wrong_labels=wrong_labels,
        backbone=backbone,
        image_size=image_size,
        device=device,
    )
    _show(result, as_json, checking.show)
    if not result["usable"]:
        errors = [p["message"] for p in result["problems"] if p["severity"] == "error"]
        raise InputError(f"This data cannot be trained on yet. {errors[0]}")


@app.command()
def train(
    data: o.Data,
    out: o.RunOut = None,
    preset: o.Preset = None,
    backbone: o.Backbone = None,
    members: o.Members = None,
    steps: o.Steps = None,
    image_size: o.ImageSize = None,
    batch_size: o.BatchSize = None,
    seed: o.Seed = None,
    holdout: o.Holdout = None,
    device: o.Device = None,
    ray: o.Ray = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    alias: o.Aliases = None,
    grades: o.Grades = None,
    skip_unreadable: o.Skip = False,
    column: o.Columns = None,
    labels: o.Labels = None,
    separator: o.Separator = None,
    blank: o.Blank = None,
    root: o.Root = None,
    layout: o.Layout = None,
    group_pattern: o.GroupPattern = None,
    images: o.Images = True,
    combiner: Annotated[
        str | None, Option(help="The method to save, such as eoa (the default), vote or enm.")
    ] = None,
    time: o.Time = None,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Train an ensemble and save it. The same command resumes."""
    settings = o.settings(
        assignments,
        alias,
        preset=preset,
        backbone=backbone,
        members=members,
        steps=steps,
        image_size=image_size,
        batch_size=batch_size,
        seed=seed,
        grades=grades,
        combiner=combiner,
        time=time,
    )
    with _resumable():
        run = tailmean.train(
            data,
            out,
            holdout=holdout or (),
            device=device,
            ray=ray,
            config=config,
            columns=o.columns(column),
            labels=labels,
            separator=separator,
            blank=blank,
            root=root,
            group_pattern=group_pattern,
            layout=layout,
            skip_unreadable=skip_unreadable,
            images=images,
            dry_run=dry_run,
            **settings,
        )
    _show_run(run, as_json, dry_run)


@app.command()
def benchmark(
    data: o.Data,
    out: o.RunOut = None,
    preset: o.Preset = None,
    backbone: o.Backbone = None,
    members: o.Members = None,
    steps: o.Steps = None,
    image_size: o.ImageSize = None,
    batch_size: o.BatchSize = None,
    seed: o.Seed = None,
    holdout: o.Holdout = None,
    device: o.Device = None,
    ray: o.Ray = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    alias: o.Aliases = None,
    grades: o.Grades = None,
    skip_unreadable: o.Skip = False,
    column: o.Columns = None,
    labels: o.Labels = None,
    separator: o.Separator = None,
    blank: o.Blank = None,
    root: o.Root = None,
    layout: o.Layout = None,
    group_pattern: o.GroupPattern = None,
    images: o.Images = True,
    protocol: Annotated[
        str, Option(help="leave-one-out, single-source or in-domain.")
    ] = "leave-one-out",
    source: Annotated[
        list[str] | None, Option(metavar="NAME", help="For single-source: this one. Repeatable.")
    ] = None,
    shots: Annotated[
        str | None, Option(metavar="0,1,5", help="Also adapt on so many labels a class.")
    ] = None,
    time: o.Time = None,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Measure how a model would do in a domain that it has not seen."""
    settings = o.settings(
        assignments,
        alias,
        preset=preset,
        backbone=backbone,
        members=members,
        steps=steps,
        image_size=image_size,
        batch_size=batch_size,
        seed=seed,
        grades=grades,
        time=time,
    )
    with _resumable():
        run = tailmean.benchmark(
            data,
            out,
            holdout=holdout or (),
            device=device,
            ray=ray,
            config=config,
            columns=o.columns(column),
            labels=labels,
            separator=separator,
            blank=blank,
            root=root,
            group_pattern=group_pattern,
            layout=layout,
            skip_unreadable=skip_unreadable,
            images=images,
            protocol=protocol,
            source=source or (),
            shots=shots,
            dry_run=dry_run,
            **settings,
        )
    _show_run(run, as_json, dry_run)


@app.command()
def search(
    data: o.Data,
    ranges: Annotated[
        list[str],
        Option("--range", metavar="KEY=RANGE", help="log:LOW:HIGH, uniform:LOW:HIGH or A,B,C."),
    ],
    out: o.RunOut = None,
    draws: Annotated[int, Option(help="Draws of the settings, in each trial.")] = 20,
    trials: Annotated[int, Option(help="Repeats, each with its own split and draws.")] = 3,
    selection: Annotated[
        list[str] | None, Option(help="training-domain, leave-one-out or oracle. By default all.")
    ] = None,
    preset: o.Preset = None,
    backbone: o.Backbone = None,
    steps: o.Steps = None,
    image_size: o.ImageSize = None,
    batch_size: o.BatchSize = None,
    seed: o.Seed = None,
    device: o.Device = None,
    ray: o.Ray = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    alias: o.Aliases = None,
    grades: o.Grades = None,
    skip_unreadable: o.Skip = False,
    column: o.Columns = None,
    labels: o.Labels = None,
    separator: o.Separator = None,
    blank: o.Blank = None,
    root: o.Root = None,
    layout: o.Layout = None,
    group_pattern: o.GroupPattern = None,
    as_json: o.Json = False,
) -> None:
    """Draw settings at random, and select among them as DomainBed does."""
    settings = o.settings(
        assignments,
        alias,
        preset=preset,
        backbone=backbone,
        steps=steps,
        image_size=image_size,
        batch_size=batch_size,
        seed=seed,
        grades=grades,
    )
    with _resumable():
        result = tailmean.search(
            data,
            out,
            ranges=o.ranges(ranges),
            draws=draws,
            trials=settings.pop("trials", trials),
            selection=selection or (),
            device=device,
            ray=ray,
            config=config,
            columns=o.columns(column),
            labels=labels,
            separator=separator,
            blank=blank,
            root=root,
            group_pattern=group_pattern,
            layout=layout,
            skip_unreadable=skip_unreadable,
            **settings,
        )
    _show(result, as_json, printing.report)


@app.command()
def predict(
    model: o.ModelPath,
    images: Annotated[Path, Argument(help="An image, a folder, a table of paths, or an .npz.")],
    out: Annotated[Path | None, Option(help="The CSV to write, or else standard output.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="A column per class.")] = False,
    review: Annotated[
        float | None, Option(metavar="FRACTION", help="Mark this share of least certain images.")
    ] = None,
    to_label: Annotated[
        int | None, Option(metavar="N", help="Mark the N images most worth labelling, for adapt.")
    ] = None,
    audit: Annotated[
        int | None, Option(metavar="M", help="Draw M images at random, to measure the accuracy.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="Answer --positive from this probability on.")
    ] = None,
    positive: o.Positive = None,
    per: o.Per = "image",
    column: o.Columns = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Classify images, and say which need review and whether they have drifted."""
    columns = o.columns(column)
    with tempfile.TemporaryDirectory() as folder:
        # Standard output is the JSON object's alone, so without --out the rows go inside it.
        inside = Path(folder) / "rows.csv" if as_json and out is None else None
        result = tailmean.predict(
            model,
            images,
            inside or out,
            probabilities=probabilities,
            review=review,
            to_label=to_label,
            audit=audit,
            threshold=threshold,
            positive=positive,
            per=per,
            columns=columns,
            root=root,
            group_pattern=group_pattern,
            device=device,
        )
        if inside:
            result |= {"out": None, "csv": inside.read_text("utf-8")}
    if as_json:
        _print_json(result)
        return
    site.predictions(result)
    if not (result["to_label"] or result["audit"]):
        return
    column_of_answers, what = "column 'answer'", "their true classes under 'answer'"
    if "task" in result:
        column_of_answers = "columns answer_<name>"
        what = "true, false or ? under each answer_<name>"
    if not out:
        say(f"Save the rows, or repeat this with --out. Then fill in their {column_of_answers}.")
        return
    command = following.with_labels(
        "adapt" if result["to_label"] else "evaluate",
        model,
        images,
        out,
        columns=columns,
        root=root,
        group_pattern=group_pattern,
        device=device,
        positive=positive if result["to_label"] else None,
    )
    say(f"Next: type {what}, then run: {command}")


@app.command()
def label(
    model: o.ModelPath,
    images: Annotated[Path, Argument(help="A site's images: a folder, a table, or an .npz.")],
    out: Annotated[Path, Option(help="The file of labels. The same command resumes.")],
    to_label: Annotated[int, Option(metavar="N", help="Images to learn from, in rounds.")] = 40,
    audit: Annotated[
        int | None,
        Option(metavar="M", help="Images at random, to measure on: 60, or as --sensitivity needs."),
    ] = None,
    positive: o.Positive = None,
    sensitivity: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Audit until calibrate can promise this for --positive."),
    ] = None,
    per: o.Per = "image",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    column: o.Columns = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Label a new site's images in a page on this machine."""
    columns = o.columns(column)
    with _resumable():
        result = tailmean.label(
            model,
            images,
            out,
            to_label=to_label,
            audit=audit,
            positive=positive,
            sensitivity=sensitivity,
            per=per,
            port=port,
            columns=columns,
            root=root,
            group_pattern=group_pattern,
            device=device,
        )
    if as_json:
        _print_json(result)
        return
    print(f"{result['answered']:,} of {result['total']:,} images are answered.")
    if plan := result["plan"]:
        print(plan["message"])
        if not plan["enough"]:
            print("Repeat this with a lower --sensitivity, or when the site has more images.")
            return
    if not result["to_learn"] and not result["audited"]:
        print("None has a label, so there is nothing to learn from or to measure on.")
        return
    verb = "adapt" if result["to_learn"] else "calibrate" if plan else "evaluate"
    command = following.with_labels(
        verb,
        model,
        images,
        out,
        columns=columns,
        root=root,
        group_pattern=group_pattern,
        device=device,
        positive=None if verb == "evaluate" else positive,
        rule=(sensitivity, per) if verb == "calibrate" and sensitivity else None,
    )
    print(f"Next: {command}")


@app.command()
def adapt(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="The new model folder.")],
    data: Annotated[
        list[Path] | None,
        Argument(
            metavar="[LABELLED]...", help="Labelled images, or files of labels, oldest first."
        ),
    ] = None,
    method: Annotated[
        str, Option(help="train, ridge, or auto, which goes by the number of labels.")
    ] = "auto",
    sources: Annotated[
        Path | None,
        Option(metavar="DATA", help="The model's training data, if its run does not know where."),
    ] = None,
    positive: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="A class, or labels A,B, that must not be found less often."),
    ] = None,
    unlabelled: Annotated[
        Path | None, Option(metavar="IMAGES", help="A site's images, in place of LABELLED.")
    ] = None,
    column: o.Columns = None,
    labels: o.Labels = None,
    separator: o.Separator = None,
    blank: o.Blank = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    layout: o.Layout = None,
    alias: o.Aliases = None,
    skip_unreadable: o.Skip = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Fit a model to a new site, from some labels or from none."""
    result = tailmean.adapt(
        model,
        data or None,
        out,
        method=method,
        sources=sources,
        positive=positive,
        unlabelled=unlabelled,
        aliases=o.aliases(alias),
        columns=o.columns(column),
        labels=labels,
        separator=separator,
        blank=blank,
        root=root,
        group_pattern=group_pattern,
        layout=layout,
        skip_unreadable=skip_unreadable,
        device=device,
    )
    _show(result, as_json, site.adaptation)
    if result["harm"]:
        raise InputError(
            f"By the {result['scored_on']} the new model is worse: {result['harm']}. Nothing was "
            "written. Keep the old model, or check the answers and label more."
        )


@app.command()
def calibrate(
    model: o.ModelPath,
    data: Annotated[
        Path, Argument(metavar="LABELLED", help="A file of labels, or a labelled random sample.")
    ],
    out: Annotated[Path, Option(help="The new model folder.")],
    sensitivity: Annotated[
        float | None,
        Option(metavar="FRACTION", help="This share of --positive is found, or sent to review."),
    ] = None,
    positive: o.Positive = None,
    accuracy: Annotated[
        float | None,
        Option(metavar="FRACTION", help="This share of the answers without review is right."),
    ] = None,
    per: o.Per = "image",
    column: o.Columns = None,
    labels: o.Labels = None,
    separator: o.Separator = None,
    blank: o.Blank = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    layout: o.Layout = None,
    alias: o.Aliases = None,
    skip_unreadable: o.Skip = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Give a model a rule for review that holds at its site."""
    result = tailmean.calibrate(
        model,
        data,
        out,
        sensitivity=sensitivity,
        positive=positive,
        accuracy=accuracy,
        per=per,
        aliases=o.aliases(alias),
        columns=o.columns(column),
        labels=labels,
        separator=separator,
        blank=blank,
        root=root,
        group_pattern=group_pattern,
        layout=layout,
        skip_unreadable=skip_unreadable,
        device=device,
    )
    _show(result, as_json, site.calibration)


@app.command()
def evaluate(
    model: o.ModelPath,
    data: o.Data,
    out: Annotated[Path | None, Option(help="A page to write.")] = None,
    sensitivity: Annotated[
        float | None, Option(metavar="FRACTION", help="Find the threshold for this sensitivity.")
    ] = None,
    positive: o.Positive = None,
    per: Annotated[
        str | None, Option(metavar="image|group", help="What to count, if not as the rule does.")
    ] = None,
    images: o.Images = True,
    column: o.Columns = None,
    labels: o.Labels = None,
    separator: o.Separator = None,
    blank: o.Blank = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    layout: o.Layout = None,
    alias: o.Aliases = None,
    skip_unreadable: o.Skip = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Score a model on labelled data."""
    result = tailmean.evaluate(
        model,
        data,
        out,
        aliases=o.aliases(alias),
        columns=o.columns(column),
        labels=labels,
        separator=separator,
        blank=blank,
        root=root,
        group_pattern=group_pattern,
        layout=layout,
        skip_unreadable=skip_unreadable,
        sensitivity=sensitivity,
        positive=positive,
        per=per,
        images=images,
        device=device,
    )
    _show(result, as_json, printing.evaluation)


@app.command()
def explain(
    model: o.ModelPath,
    image: Annotated[Path, Argument(help="One image.")],
    out: Annotated[Path | None, Option(help="A page to write.")] = None,
    positive: Annotated[str | None, Option(help="Of several labels, the one to explain.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data now is.")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Show why an image got its label."""
    result = tailmean.explain(model, image, out, positive=positive, data=data, device=device)
    _show(result, as_json, printing.explanation)


@app.command()
def report(
    run: Annotated[
        list[Path],
        Argument(help="A run folder, a folder of DomainBed runs, logs, or predictions files."),
    ],
    out: Annotated[Path | None, Option(help="Where to write it.")] = None,
    format: Annotated[str | None, Option(help="html, md, latex, csv or domainbed.")] = None,
    selection: Annotated[
        str, Option(help="For DomainBed runs: training-domain, leave-one-out or oracle.")
    ] = "training-domain",
    images: o.Images = True,
    as_json: o.Json = False,
) -> None:
    """Turn a run into a page or a table, or logged answers into a page. It runs no network."""
    result = tailmean.report(run, out, format=format, selection=selection, images=images)
    if as_json and "protocol" in result:  # For a run of ours, it is the object in results.json.
        result = {key: value for key, value in result.items() if key not in ("out", "text")}
    _show(result, as_json, printing.report_of_answers if "periods" in result else printing.report)


@app.command()
def collapse(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="The new model folder.")],
    method: Annotated[str, Option(help="soup or distill.")] = "soup",
    greedy: Annotated[bool, Option("--greedy", help="Keep only members that help.")] = False,
    backbone: Annotated[str | None, Option(help="The student's, if not the members' own.")] = None,
    steps: Annotated[int | None, Option(help="The student's training steps.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data now is.")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Turn an ensemble into one network."""
    with _resumable():
        result = tailmean.collapse(
            model,
            out,
            method=method,
            greedy=greedy,
            backbone=backbone,
            steps=steps,
            data=data,
            device=device,
        )
    _show(result, as_json, printing.collapse)


@app.command()
def export(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="A new folder, or an .onnx file.")] = Path("model.onnx"),
    novelty: Annotated[bool, Option("--novelty", help="Add novelty and unfamiliar.")] = False,
    bits: Annotated[
        int | None, Option(metavar="8|16|32", help="Store a folder's weights in so many bits.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Write a model that needs no PyTorch: a folder for the runtime, or one ONNX file."""
    _show(tailmean.export(model, out, novelty=novelty, bits=bits), as_json, printing.export)


@app.command()
def serve(
    model: o.ModelPath,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that it goes by, as behind a proxy.")
    ] = None,
    log: Annotated[
        Path | None, Option(metavar="FILE.jsonl", help="Append each answer, without its picture.")
    ] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Answer for uploaded images over HTTP, and show a page to drop them on."""
    result = tailmean.serve(
        model, host=host, port=port, allow_host=allow_host, log=log, device=device
    )
    if as_json:
        _print_json(result)


@app.command()
def download(
    name: Annotated[str, Argument(help="Such as mnist, cifar10 or domainnet.")],
    out: Annotated[Path, Option(help="The folder to put it in.")] = Path("data"),
    as_json: o.Json = False,
) -> None:
    """Fetch a public data set, or say where to get it."""
    with _resumable():
        path = tailmean.download(name, out)
    _show({"out": str(path)}, as_json, printing.report)


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Empty it. No run is harmed.")] = False,
    as_json: o.Json = False,
) -> None:
    """Show or clear the cache of decoded images and trunk outputs."""
    _show(tailmean.cache(clear=clear), as_json, printing.cache)
