"""The verb that shows why an image got its label."""

from functools import cache
from typing import Any

import numpy as np

from tailmean._api import outputs
from tailmean._api.models import load, only_one, positives_of
from tailmean._api.run_data import data_of, run_of
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError, needing_pytorch
from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest
from tailmean._core.progress import say, warn
from tailmean._dataset.inputs import iter_inputs
from tailmean._dataset.listing.frames import Table
from tailmean._dataset.split import sample, used_rows
from tailmean._model.card import Card
from tailmean._model.explaining import in_cells, patches, regions
from tailmean._model.model import Model, runner_of
from tailmean._report.explanation import explanation_page
from tailmean._store import shards

_NEAREST = 6
_SEARCHED = 20_000
"""The most training images among which the nearest are sought."""


def explain(
    model: PathLike,
    image: PathLike,
    out: PathLike | None = None,
    *,
    positive: str | None = None,
    data: PathLike | Table | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Show why one image got its label.

    Parameters
    ----------
    model : path or Model
        A run folder, a model folder, or a loaded model.
    image : path
        One image.
    out : path, optional
        Where to write one self-contained HTML page.
    positive : str, optional
        Of several labels, the one to explain. The default is the most probable.
    data : path, DataFrame or Dataset, optional
        Where the run's training data now is, if it has moved.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". The default is a CUDA device if there is one.

    Returns
    -------
    dict
        `out`, `path`, `label`, `confidence`, `novelty` and `unfamiliar`; each family's vote in
        `families`; in `regions`, a 7×7 grid of how much each cell adds to the label's log odds;
        in `patches`, a finer one where the model's head on the patches gave it, or else None; and
        the `nearest` training images, where the run's data is at hand. With several labels, `label`
        is the one that is explained, `confidence` its probability, `threshold` the probability
        from which it is given, and `labels` are those that the image gets.

    Examples
    --------
    >>> tailmean.explain("runs/a", "cell.png", "why.html")["label"]
    'monocyte'
    """
    path = None if out is None else outputs.writable(out, "a page", outputs.PAGE_MARK, image)
    inputs = iter_inputs(as_path(image, "image"))
    name, opener = next(inputs)
    if next(inputs, None):
        raise InputError(f"explain takes one image, and {image} holds several. Name one of them.")
    loaded = load(model, device=device)
    runner = runner_of(loaded)
    card = runner.card
    if positive is not None and not card.per_label:
        raise InputError("--positive picks one of several labels, and this model gives one class.")
    asked = None
    if positive is not None:
        asked = only_one(positives_of(loaded, positive, "--positive"), "explain").index
    opener = cache(opener)  # The page shows the picture too.
    prepared = runner.prepare(opener)
    ((found, decision, _),) = runner.answer([prepared])
    if decision.misfit:
        warn(f"The image does not fit the model. {decision.misfit}")
    manifest, nearest = _nearest(loaded, found.features, data)
    label = int(runner.ensemble.task.main_answers(found.logits)) if asked is None else asked
    said = _of_one_label if card.per_label else _of_the_class
    fine = patches(loaded, prepared.pixels, found, label)
    coarse = regions(loaded, prepared.pixels, label) if fine is None else in_cells(fine)
    result = {
        "out": None if path is None else str(path),
        "path": name,
        "label": card.classes[label],
        "confidence": decision.probabilities[card.classes[label]],
        "novelty": decision.novelty,
        "unfamiliar": decision.unfamiliar,
        "families": [
            {"name": family.name, "weight": family.weight, **said(card, vote, label)}
            for family, vote in zip(card.families, found.votes, strict=True)
        ],
        "regions": coarse.tolist(),
        "patches": None if fine is None else fine.tolist(),
        "nearest": nearest,
    }
    if card.per_label:
        result |= {"labels": list(decision.labels), "threshold": card.per_label.thresholds[label]}
    if path:
        with outputs.writing(path) as file:
            file.write(explanation_page(result, opener(card.scale), manifest))
    return result


def _of_the_class(card: Card, logits: Floats, _: int) -> dict[str, Any]:
    """One family's vote, from its logits [class]."""
    task = card.calibration.task
    return {
        "label": card.classes[int(task.answers(logits))],
        "confidence": float(task.confidence(logits)),
    }


def _of_one_label(card: Card, logits: Floats, label: int) -> dict[str, Any]:
    calibration, name = card.calibration, card.classes[label]
    is_given = calibration.task.answers(calibration.margins(logits))[label]
    return {
        "label": name if is_given else f"not {name}",
        "confidence": float(calibration.task.probabilities(logits)[label]),
    }


def _nearest(
    model: Model, features: Floats, data: PathLike | Table | None
) -> tuple[Manifest | None, list[dict[str, Any]]]:
    runner = runner_of(model)
    try:
        run = run_of(as_path(model, "model"))
        if runner.card.history.provisional:
            raise InputError("Its run has not ended.")
        with needing_pytorch("Finding them"):
            from tailmean._jobs.workspace import Workspace
            from tailmean._model.saving import lead_features
            from tailmean._results.fold import fold_results
        manifest = run.manifest if data is None and run.data.exists() else data_of(run, data)
        workspace = Workspace(run, manifest, shards.cache_root(), runner.device)
        (fold,) = fold_results(run)
        sources = fold.fold.sources
        used = used_rows(manifest, sources, run.recipe.splitting)
        rows = sample(manifest.domains, used, _SEARCHED // len(sources))
        known = lead_features(runner.ensemble, workspace, fold, run.recipe.combining.combiner, rows)
    except InputError as error:
        if data is not None:
            raise
        say(f"Note: The nearest training images are not shown. {error}")
        return None, []
    similarity = known @ features[: known.shape[1]]
    places = np.argsort(-similarity, kind="stable")[:_NEAREST]
    return manifest, [
        {
            "path": manifest.paths[row],
            "label": manifest.label_in_words(row),
            "domain": manifest.domain_names[manifest.domains[row]],
            "similarity": float(each),
        }
        for each, row in zip(similarity[places], rows[places], strict=True)
    ]
