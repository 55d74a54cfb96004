"""One command per verb: flags in, a call, and printing."""

import json
import tempfile
from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import tailmean
from tailmean._cli import checking, printing
from tailmean._cli import options as o
from tailmean._core.errors import InputError
from tailmean._core.progress import ignore, say
from tailmean._core.settings import typed

app = Typer(
    help="Image classifiers that hold up in a domain they have never seen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


Shown = tuple[printing.Result, Callable[[printing.Result], None]]
"""A verb's result, and how a person reads it."""
_RESUMABLE = ("demo", "train", "benchmark", "collapse", "download")


def _version(asked: bool) -> None:
    if asked:
        print(tailmean.__version__)
        raise Exit


_VERSION = Option("--version", callback=_version, is_eager=True, help="Print the version.")


@app.callback()
def _main(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def _command(verb: Callable[..., Shown]) -> None:
    """Adds `--json`, of which `verb` is told only if it asks."""
    own = dict(signature(verb).parameters)

    def run(**flags: Any) -> None:
        try:
            result, plain = verb(**{name: flags[name] for name in own})
        except KeyboardInterrupt:
            if verb.__name__ in _RESUMABLE:
                say("Stopped. What is done is saved: run the same command again to resume.")
            raise Exit(130) from None
        print(json.dumps(result, indent=1)) if flags["as_json"] else plain(result)
        if result.get("usable") is False:
            errors = [p["message"] for p in result["problems"] if p["severity"] == "error"]
            raise InputError(f"This data cannot be trained on yet. {errors[0]}")

    flag = Parameter("as_json", Parameter.POSITIONAL_OR_KEYWORD, default=False, annotation=o.Json)
    app.command()(o.posing_as(verb, run, [*(own | {"as_json": flag}).values()]))


@_command
def demo(
    out: Annotated[Path, Option(help="Where the data and the run go.")] = Path("tailmean-demo"),
    device: o.Device = None,
) -> Shown:
    """Do the whole job on built-in data, without a download."""
    run = tailmean.demo(out, device=device)
    images = run.path.parent / "digits" / run.results[0]["target"]
    return run.summary, lambda summary: printing.demo(summary, run.path, images)


@_command
def check(
    data: o.Data,
    column: o.Columns = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    layout: o.Layout = None,
    alias: o.Aliases = None,
    skip_unreadable: o.Skip = False,
    labels: Annotated[bool, Option("--labels", help="Rank labels that look wrong.")] = False,
    backbone: Annotated[str | None, Option(help="For --labels, if not the default's.")] = None,
    image_size: Annotated[int | None, Option(help="For --labels: pixels a side.")] = None,
    device: o.Device = None,
) -> Shown:
    """Show what is in the data, and what is wrong with it."""
    return tailmean.check(**o.arguments(locals())), checking.show


@_command
@o.with_training_flags
def train(
    shared: dict[str, Any],
    combiner: Annotated[
        str | None, Option(help="The method to save, such as eoa (the default), vote or enm.")
    ] = None,
) -> Shown:
    """Train an ensemble and save it. The same command resumes."""
    run = tailmean.train(**shared | typed({"combiner": combiner}))
    return run.summary, lambda summary: printing.run(summary, run.path)


@_command
@o.with_training_flags
def benchmark(
    shared: dict[str, Any],
    protocol: Annotated[
        str, Option(help="leave-one-out, single-source or in-domain.")
    ] = "leave-one-out",
    source: Annotated[
        list[str] | None, Option(metavar="NAME", help="For single-source: this one. Repeatable.")
    ] = None,
    shots: Annotated[
        str | None, Option(metavar="0,1,5", help="Also adapt on so many labels a class.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the jobs, and their cost.")] = False,
) -> Shown:
    """Measure how a model would do in a domain that it has not seen."""
    run = tailmean.benchmark(
        protocol=protocol, source=source or (), shots=shots, dry_run=dry_run, **shared
    )
    return run.summary, printing.dry_run if dry_run else lambda s: printing.run(s, run.path)


@_command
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
    threshold: Annotated[
        float | None, Option(help="Answer --positive from this probability on.")
    ] = None,
    positive: o.Positive = None,
    column: o.Columns = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> Shown:
    """Label images, and say which are unfamiliar."""
    given = o.arguments(locals())
    with tempfile.TemporaryDirectory() as folder:
        # Standard output is the JSON object's alone, so without --out the rows go inside it.
        inside = Path(folder) / "rows.csv" if given.pop("as_json") and out is None else None
        given["out"] = inside or out
        result = tailmean.predict(**given)
        if inside:
            result |= {"out": None, "csv": inside.read_text("utf-8")}
    return result, lambda result: printing.predictions(result, model, bool(to_label))


@_command
def adapt(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="The new model folder.")],
    data: Annotated[
        Path | None,
        Argument(metavar="[LABELLED]", help="Labelled images, or corrected predictions."),
    ] = None,
    unlabelled: Annotated[
        Path | None, Option(metavar="IMAGES", help="A site's images, in place of LABELLED.")
    ] = None,
    column: o.Columns = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    layout: o.Layout = None,
    alias: o.Aliases = None,
    skip_unreadable: o.Skip = False,
    device: o.Device = None,
) -> Shown:
    """Fit a model to a new site, from a few labels or from none."""
    return tailmean.adapt(**o.arguments(locals())), printing.adaptation


@_command
def evaluate(
    model: o.ModelPath,
    data: o.Data,
    out: Annotated[Path | None, Option(help="A page to write.")] = None,
    sensitivity: Annotated[
        float | None, Option(metavar="FRACTION", help="Find the threshold for this sensitivity.")
    ] = None,
    positive: o.Positive = None,
    images: o.Images = True,
    column: o.Columns = None,
    root: o.Root = None,
    group_pattern: o.GroupPattern = None,
    layout: o.Layout = None,
    alias: o.Aliases = None,
    skip_unreadable: o.Skip = False,
    device: o.Device = None,
) -> Shown:
    """Score a model on labelled data."""
    return tailmean.evaluate(**o.arguments(locals())), printing.evaluation


@_command
def explain(
    model: o.ModelPath,
    image: Annotated[Path, Argument(help="One image.")],
    out: Annotated[Path | None, Option(help="A page to write.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data now is.")] = None,
    device: o.Device = None,
) -> Shown:
    """Show why an image got its label."""
    return tailmean.explain(**locals()), printing.explanation


@_command
def report(
    run: Annotated[Path, Argument(help="A run folder, or a folder of DomainBed runs.")],
    out: Annotated[Path | None, Option(help="Where to write it.")] = None,
    format: Annotated[str | None, Option(help="html, md, latex, csv or domainbed.")] = None,
    selection: Annotated[
        str, Option(help="For DomainBed runs: training-domain, leave-one-out or oracle.")
    ] = "training-domain",
    images: o.Images = True,
) -> Shown:
    """Turn saved logits into a page or a table. It runs no network."""
    result = tailmean.report(run, out, format=format, selection=selection, images=images)
    hidden = ("out", "text") if "protocol" in result else ()  # Ours is the object in results.json.
    return {k: v for k, v in result.items() if k not in hidden}, lambda _: printing.report(result)


@_command
def collapse(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="The new model folder.")],
    method: Annotated[str, Option(help="soup or distill.")] = "soup",
    greedy: Annotated[bool, Option("--greedy", help="Keep only members that help.")] = False,
    backbone: Annotated[str | None, Option(help="The student's, if not the members' own.")] = None,
    steps: Annotated[int | None, Option(help="The student's training steps.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data now is.")] = None,
    device: o.Device = None,
) -> Shown:
    """Turn an ensemble into one network."""
    return tailmean.collapse(**locals()), printing.collapse


@_command
def export(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="The file to write.")] = Path("model.onnx"),
    novelty: Annotated[bool, Option("--novelty", help="Add novelty and unfamiliar.")] = False,
) -> Shown:
    """Write the model as one ONNX file."""
    return tailmean.export(**locals()), printing.export


@_command
def serve(
    model: o.ModelPath,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    device: o.Device = None,
) -> Shown:
    """Answer for uploaded images over HTTP, and show a page to drop them on."""
    return tailmean.serve(**locals()), ignore


@_command
def download(
    name: Annotated[str, Argument(help="Such as mnist, cifar10 or domainnet.")],
    out: Annotated[Path, Option(help="The folder to put it in.")] = Path("data"),
) -> Shown:
    """Fetch a public data set, or say where to get it."""
    return {"out": str(tailmean.download(name, out))}, printing.report


@_command
def cache(
    clear: Annotated[bool, Option("--clear", help="Empty it. No run is harmed.")] = False,
) -> Shown:
    """Show or clear the cache of decoded images and trunk outputs."""
    return tailmean.cache(clear=clear), printing.cache
