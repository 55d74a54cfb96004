"""A program that takes a model through a new site while torch cannot be imported.

Its argument is a folder of class folders. A stand-in takes the networks' place.
"""

import importlib
import io
import json
import pkgutil
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class NoTorch:
    @staticmethod
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError("torch is blocked", name=name)


def import_all(package, but=()):
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if module.name not in but:
            importlib.import_module(f"{package}.{module.name}")


class Engine:
    """Its features are a picture's mean colour, and it takes every picture for the first class."""

    threads = 1

    def caching(self):
        return nullcontext(self)

    def __call__(self, pixels):
        from tailmean._model.outputs import NetworkOutputs

        features = pixels.mean((1, 2), dtype=np.float32)
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        logits = np.tile(np.float32([1, 0]), (len(pixels), 1))
        return NetworkOutputs(logits, logits[:, None], features, logits[:, None])


def main(site):
    from tailmean._core.architecture import Architecture
    from tailmean._core.scale import EACH_IMAGE
    from tailmean._dataset.listing.entries import Reading
    from tailmean._model.baseline import with_baseline
    from tailmean._model.card import Card, FamilyCard, Promise
    from tailmean._model.ensemble import Ensemble
    from tailmean._model.familiar import summarise
    from tailmean._model.runner import Runner
    from tailmean._model.taught import Taught
    from tailmean._site import adapting, audit, promises
    from tailmean._site.origin import site_images
    from tailmean._site.pool import Pool
    from tailmean._site.predictions import Asked, write_predictions
    from tailmean._site.seen import Seen, baseline_from

    shape = {"image_size": 8, "mean": (), "std": (), "interpolation": "bilinear"}
    architecture = Architecture(name="none", options={}, tuned_blocks=0, **shape)
    card = Card(
        task="class",
        classes=["blue", "red"],
        aliases={},
        families=[FamilyCard(name="main", architecture=architecture, members=["network"])],
        combiner="eoa",
        temperature=1,
        threshold=0.5,
        scale=EACH_IMAGE,
        no_soup=None,
    )
    model = Ensemble(card, SimpleNamespace(engine=lambda *_: Engine()))
    cpu = SimpleNamespace(type="cpu")
    seen = Seen.of(Runner(model, cpu).answers(site_images(site, Reading())[0]))
    rows = np.arange(len(seen.misfit))
    labels, teaches = rows * 2 // len(rows), rows % 3 == 0
    centres, familiar = summarise(seen.outputs.features[teaches], seen.outputs.features)
    model = model.with_card(familiar=familiar).with_parts(centres=centres)

    model = adapting.unlabelled(model, seen.outputs)
    taught = Taught.of(seen.only(teaches).outputs, rows[teaches], labels[teaches])
    model = adapting.with_labels(model, taught, ["anna"])
    drawn, sample = seen.only(~teaches), audit.Sample(labels[~teaches], rows[~teaches])
    before, after = (
        audit.scores(model.task, card.classes, outputs.logits, sample)["accuracy"]
        for outputs in (drawn.outputs, drawn.by(model))
    )
    threshold = promises.for_sensitivity(
        sample, drawn.ruled_by(model), model.card.positive("red"), 0.9
    )
    model = model.with_card(promise=Promise(positive="red", sensitivity=0.9, threshold=threshold))
    model = with_baseline(model, baseline_from(seen, rows, model, teaches))

    inputs, origin = site_images(site, Reading())
    asked, pool = Asked(to_label=2, audit=2), Pool(model, origin)
    found = write_predictions(
        Runner(model, cpu), inputs, origin, io.StringIO(), asked, pool, lambda _: None
    )
    print(json.dumps({"before": before, "after": after, **found}))


if __name__ == "__main__":
    sys.meta_path.insert(0, NoTorch)
    import_all("tailmean._site")
    import_all("tailmean._server")
    import_all("tailmean._model", but=("networks", "saving", "shots", "onnx_file"))
    main(Path(sys.argv[1]))
