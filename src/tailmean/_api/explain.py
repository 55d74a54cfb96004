"""The verb that shows why an image got its label."""

from typing import Any

import numpy as np
import torch

from tailmean._api import outputs
from tailmean._api.models import load
from tailmean._api.runs import data_of, run_of
from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest
from tailmean._core.progress import say
from tailmean._dataset.inputs import iter_inputs
from tailmean._dataset.split import sample, source_rows
from tailmean._jobs.workspace import Workspace
from tailmean._model.explaining import regions
from tailmean._model.model import Model
from tailmean._model.saving import main_features
from tailmean._report.explanation import explanation_page
from tailmean._results.fold import fold_results
from tailmean._store import shards

_NEAREST, _SEARCHED = 6, 20_000


def explain(
    model: PathLike,
    image: PathLike,
    out: PathLike | None = None,
    *,
    data: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """The regions that decided one image's label, each family's vote, and, for a run whose data is
    at hand or at `data`, the nearest training images. `out` gets one self-contained page."""
    path = None if out is None else outputs.writable(out, "a page", outputs.PAGE_MARK, image)
    inputs = iter_inputs(as_path(image, "image"))
    name, opener = next(inputs)
    if next(inputs, None):
        raise InputError(f"explain takes one image, and {image} holds several. Name one of them.")
    loaded, picture = load(model, device=device), opener()
    card, pixels = loaded._card, loaded._resize(picture)
    found = loaded._run(np.stack([pixels]))
    label, novelty = int(found.logits.argmax()), float(found.novelty)
    votes = [each.softmax(0).max(0) for each in found.votes[0]]
    manifest, nearest = _nearest(loaded, found.features[0], data)
    result = {
        "out": None if path is None else str(path),
        "path": name,
        "label": card.classes[label],
        "confidence": float(found.logits.softmax(1).max()),
        "novelty": novelty if card.familiar else None,
        "unfamiliar": card.familiar and novelty > card.familiar.limit,
        "families": [
            {"name": f.name, "weight": f.weight, "label": card.classes[i], "confidence": float(p)}
            for f, (p, i) in zip(card.families, votes, strict=True)
        ],
        "regions": regions(loaded, pixels, label).tolist(),
        "nearest": nearest,
    }
    if path:
        with outputs.writing(path) as file:
            file.write(explanation_page(result, picture, manifest))
    return result


def _nearest(
    model: Model, features: torch.Tensor, data: PathLike | None
) -> tuple[Manifest | None, list[dict[str, Any]]]:
    try:
        run = run_of(as_path(model, "model"))
        manifest = run.manifest if data is None and run.data.exists() else data_of(run, data)
        workspace = Workspace(run, manifest, shards.cache_root(), model._device)
        (fold,) = fold_results(run)
        sources = fold.fold.sources
        rows = sample(manifest.domains, source_rows(manifest, sources), _SEARCHED // len(sources))
        known = main_features(model._ensemble, workspace, fold, run.recipe.wanted.combiner, rows)
    except InputError as error:
        if data is not None:
            raise
        say(f"Note: The nearest training images are not shown. {error}")
        return None, []
    similarity, places = (known @ features[: known.shape[1]]).topk(min(_NEAREST, len(rows)))
    return manifest, [
        {
            "path": manifest.paths[row],
            "label": manifest.classes[manifest.labels[row]],
            "domain": manifest.domain_names[manifest.domains[row]],
            "similarity": float(each),
        }
        for each, row in zip(similarity, rows[places.numpy()], strict=True)
    ]
