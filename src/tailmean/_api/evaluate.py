"""The verb that scores a model on labelled data."""

from collections.abc import Mapping
from typing import Any

from tailmean._api import outputs
from tailmean._api.data import how_to_read, labelled
from tailmean._api.models import load, positive_class
from tailmean._core.arguments import PathLike, as_fraction
from tailmean._core.errors import InputError
from tailmean._model.evaluation import Evaluation
from tailmean._store.run import fingerprint


def evaluate(
    model: PathLike,
    data: PathLike,
    out: PathLike | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    root: PathLike | None = None,
    layout: str | None = None,
    group_pattern: str | None = None,
    sensitivity: float | None = None,
    positive: str | None = None,
    images: bool = True,
    device: str | None = None,
) -> dict[str, Any]:
    """The model's scores on labelled data: overall, and by class, domain and group.

    `out` gets one self-contained page, with pictures of mistakes unless `images` is false. Of two
    classes, `sensitivity` finds the threshold at which that share of the `positive` ones is found.
    """
    wanted = as_fraction(sensitivity, "--sensitivity")
    if wanted is None and positive is not None:
        raise InputError("--positive names the class that --sensitivity is for. Give both.")
    path = None if out is None else outputs.writable(out, "a page", outputs.PAGE_MARK, data)
    loaded = load(model, device=device)
    target = None if wanted is None else (positive_class(loaded, positive, "--sensitivity"), wanted)
    dataset = labelled(
        data, aliases, how_to_read(columns, root, layout, skip_unreadable, group_pattern)
    )
    evaluation = Evaluation(loaded, dataset.manifest)
    result = evaluation.summary(dataset.group_names) | {
        "operating_point": target and evaluation.at_sensitivity(*target),
        "fingerprints": {
            "model": loaded._ensemble.fingerprint,
            "data": fingerprint(dataset.manifest)[:16],
        },
        "out": None if path is None else str(path),
    }
    if path:
        from tailmean._report.evaluation import evaluation_page

        with outputs.writing(path) as file:
            file.write(evaluation_page(evaluation, result, images=images))
    return result
