"""One command per verb: flags in, a call, and printing."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import tailmean
from tailmean._cli import options as o
from tailmean._cli import printing
from tailmean._core.errors import InputError
from tailmean._core.progress import say
from tailmean._core.settings import typed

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


@app.callback()
def _main(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("Stopped. What is done is saved: run the same command again to resume.")
        raise Exit(130) from None


def _show(result: dict[str, Any], as_json: bool, plain: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        plain(result)


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the data and the run go.")] = Path("tailmean-demo"),
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Do the whole job on built-in data, without a download."""
    with _resumable():
        run = tailmean.demo(out, device=device)
    images = out / "digits" / run.results[0]["target"]
    _show(run.summary, as_json, lambda summary: printing.run(summary, run.path, images))


@app.command()
def check(
    data: o.Data,
    alias: o.Aliases = None,
    skip_unreadable: o.SkipUnreadable = False,
    as_json: o.Json = False,
) -> None:
    """Show what is in the data, and what is wrong with it."""
    result = tailmean.check(data, aliases=o.aliases(alias), skip_unreadable=skip_unreadable)
    _show(result, as_json, printing.check)
    if not result["usable"]:
        errors = [p["message"] for p in result["problems"] if p["severity"] == "error"]
        raise InputError(f"This data cannot be trained on yet. {errors[0]}")


@app.command()
@o.with_training_flags
def train(
    shared: dict[str, Any],
    combiner: Annotated[
        str | None, Option(help="The method to save, such as eoa (the default), vote or enm.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Train an ensemble and save it. The same command resumes."""
    with _resumable():
        run = tailmean.train(**shared | typed({"combiner": combiner}))
    _show(run.summary, as_json, lambda summary: printing.run(summary, run.path))


@app.command()
@o.with_training_flags
def benchmark(
    shared: dict[str, Any],
    protocol: Annotated[
        str, Option(help="leave-one-out, single-source or in-domain.")
    ] = "leave-one-out",
    source: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="For single-source: only this one. Repeatable."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the jobs, and estimate time and disk.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Measure how a model would do in a domain that it has not seen."""
    with _resumable():
        run = tailmean.benchmark(protocol=protocol, source=source or (), dry_run=dry_run, **shared)
    _show(
        run.summary, as_json, printing.dry_run if dry_run else lambda s: printing.run(s, run.path)
    )


@app.command()
def predict(
    model: o.ModelPath,
    images: Annotated[
        Path, Argument(help="An image, a folder, a CSV with a path column, or an .npz.")
    ],
    out: Annotated[
        Path | None, Option(help="The CSV to write. By default standard output.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column per class.")
    ] = False,
    review: Annotated[
        float | None, Option(metavar="FRACTION", help="Mark this share of least certain images.")
    ] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Label images."""
    with tempfile.TemporaryDirectory() as folder:
        # Standard output is the JSON object's alone, so without --out the rows go inside it.
        inside = Path(folder) / "rows.csv" if as_json and out is None else None
        result = tailmean.predict(
            model, images, inside or out, probabilities=probabilities, review=review, device=device
        )
        if inside:
            result |= {"out": None, "csv": inside.read_text("utf-8")}
    _show(result, as_json, printing.predictions)


@app.command()
def evaluate(
    model: o.ModelPath,
    data: o.Data,
    alias: o.Aliases = None,
    skip_unreadable: o.SkipUnreadable = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Score a model on labelled data."""
    result = tailmean.evaluate(
        model, data, aliases=o.aliases(alias), skip_unreadable=skip_unreadable, device=device
    )
    _show(result, as_json, printing.evaluation)


@app.command()
def report(
    run: Annotated[Path, Argument(help="A run folder, or a folder of DomainBed runs.")],
    out: Annotated[Path | None, Option(help="Where to write it.")] = None,
    format: Annotated[str | None, Option(help="html, md, latex, csv or domainbed.")] = None,
    selection: Annotated[
        str, Option(help="For DomainBed runs: training-domain, leave-one-out or oracle.")
    ] = "training-domain",
    as_json: o.Json = False,
) -> None:
    """Turn saved logits into a page or a table. It runs no network."""
    result = tailmean.report(run, out, format=format, selection=selection)
    if as_json and "protocol" in result:  # For our runs it is the object in results.json.
        result = {key: value for key, value in result.items() if key not in ("out", "text")}
    _show(result, as_json, printing.report)


@app.command()
def collapse(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="The new model folder.")],
    method: Annotated[str, Option(help="soup or distill.")] = "soup",
    greedy: Annotated[
        bool, Option("--greedy", help="Keep only members that help on validation.")
    ] = False,
    backbone: Annotated[str | None, Option(help="The student's, if not the members' own.")] = None,
    steps: Annotated[int | None, Option(help="The student's training steps.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data now is.")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Turn an ensemble into one network."""
    with _resumable():
        result = tailmean.collapse(
            model, out, method=method, greedy=greedy, backbone=backbone, steps=steps, data=data,
            device=device,
        )  # fmt: skip
    _show(result, as_json, printing.collapse)


@app.command()
def export(
    model: o.ModelPath,
    out: Annotated[Path, Option(help="The file to write.")] = Path("model.onnx"),
    as_json: o.Json = False,
) -> None:
    """Write the model as one ONNX file."""
    _show(tailmean.export(model, out), as_json, printing.export)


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
