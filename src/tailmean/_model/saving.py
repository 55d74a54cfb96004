"""From a fold's finished jobs to a model that stands alone."""

import copy
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch

from tailmean._core.errors import TailmeanError
from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest, Rows, short_digests
from tailmean._core.tensors import under
from tailmean._dataset.split import Split, sample
from tailmean._features.pixels import Pictures
from tailmean._jobs.job import Job
from tailmean._jobs.soup import why_no_soup
from tailmean._jobs.workspace import Workspace
from tailmean._model import known_groups
from tailmean._model.baseline import with_baseline
from tailmean._model.card import Card, FamilyCard
from tailmean._model.ensemble import Ensemble
from tailmean._model.familiar import summarise
from tailmean._model.history import Origin
from tailmean._model.networks import Networks, Weights, family_weights
from tailmean._model.outputs import NetworkOutputs, Outputs
from tailmean._model.parts import Files
from tailmean._model.training_history import history_of
from tailmean._nets.build import Backbone
from tailmean._nets.classical import KINDS
from tailmean._nets.encoders.terms import origin_of
from tailmean._nets.kernels import int8
from tailmean._results.fold import FoldResults
from tailmean._results.predictor import Predictor
from tailmean._results.summary import expected_of
from tailmean._scoring import drift
from tailmean._scoring.drift import Baseline
from tailmean._training.inference import run_over

_SUMMARISED = 2600
"""About how many training images are clustered: enough for the most centres that a model keeps."""
_BASELINE_OF_ONE, _BASELINE_OF_ALL = 200, 600
"""The most images of one source, and of all, that are read again for the baseline."""
_DECODED_AT_ONCE = 32


def make_ensemble(
    workspace: Workspace, fold: FoldResults, method: str, *, remembering: bool = True
) -> Ensemble:
    if method not in fold.names:
        reasons = "; ".join(f"{job.label}: {why}" for job, why in fold.diverged.items())
        raise TailmeanError(f"There is no {method} model to save ({reasons}).")
    (predictor,) = fold.predictors(method)
    families, weights = [], []
    for job, share in zip(_jobs_of(fold, method), predictor.shares, strict=True):
        backbone, parts = job.backbone(workspace), share.predictor.parts
        families.append(
            FamilyCard(
                name=share.name,
                weight=share.weight,
                factor=share.factor,
                architecture=backbone.architecture,
                members=[track if track in KINDS else "network" for _, track in parts],
            )
        )
        members = [under(t, workspace.run.job(o.job).tensors("weights")) for o, t in parts]
        combiner = share.predictor.combiner.state_dict()
        weights.append(family_weights(_trunk_weights(backbone), members, combiner))
    no_soup = why_no_soup(fold.recipe)
    if any(track in KINDS for _, track in predictor.parts):
        no_soup = "A soup needs networks, and these members are not."
    calibration = fold.calibration(predictor)
    card = Card(
        task=fold.task.name,
        classes=fold.classes,
        aliases=fold.recipe.naming.aliases,
        families=families,
        combiner=predictor.combiner_name,
        temperature=calibration.temperature,
        threshold=calibration.threshold,
        per_label=calibration.per_label,
        scale=workspace.manifest.scale,
        no_soup=no_soup,
    )
    ensemble = Ensemble(card, Networks(card, weights))
    if not remembering:
        return ensemble
    origins = {
        family.name: Origin(*origin_of(job.family.encoder.backbone, family.architecture.revision))
        for job, family in zip(_jobs_of(fold, method), families, strict=True)
    }
    history = history_of(fold, method, origins, expected_of(fold, method))
    return _remembering(ensemble.with_card(history=history), workspace, fold, method)


def _trunk_weights(backbone: Backbone) -> Weights:
    """Of the float32 trunk that is nearest to the one that the members were validated behind."""
    trunk = backbone.trunk
    if backbone.architecture.trunk_precision in int8.PRECISIONS:
        trunk = copy.deepcopy(trunk)
        int8.round_weights(trunk)
    return trunk.state_dict()


def _remembering(
    ensemble: Ensemble, workspace: Workspace, fold: FoldResults, method: str
) -> Ensemble:
    """With a summary of its training features, a baseline, and every source file's digest.

    The features come from the cache. On blood cells, int8 moved an image's novelty by under a
    tenth, to either side, and the limit by 2%, so a second pass in float32 would gain nothing.
    """
    manifest = workspace.manifest
    split = _jobs_of(fold, method)[0].data(workspace).split
    training, validation = (
        sample(manifest.domains, rows, most // len(fold.fold.sources) + 1)
        for rows, most in ((split.training, _SUMMARISED), (split.validation, _SUMMARISED // 4))
    )
    known, new = (
        lead_features(ensemble, workspace, fold, method, r) for r in (training, validation)
    )
    centres, familiar = summarise(known, new)
    (predictor,) = fold.predictors(method)
    novelties = dict(zip(validation.tolist(), centres.novelty(new).tolist(), strict=True))
    baseline = _baseline(ensemble.card, manifest, split, predictor, novelties)
    digests = short_digests(manifest.digests)
    seen = np.r_[split.training, split.validation, split.leaked_validation]
    fitted = [
        cast(Job, outcome.job).data(workspace).split.training for outcome, _ in predictor.parts
    ]
    if fold.recipe.splitting.retrain:
        fitted.append(split.validation)
    validated = np.setdiff1d(digests[split.validation], digests[np.concatenate(fitted)])
    ensemble = ensemble.with_card(familiar=familiar).with_parts(
        centres=centres,
        files=Files(learned=np.unique(digests[seen]), validated=validated),
        groups=known_groups.of_training(manifest, seen, fold.classes),
    )
    return with_baseline(ensemble, baseline)


def _baseline(
    card: Card,
    manifest: Manifest,
    split: Split,
    predictor: Predictor,
    novelties: Mapping[int, float],
) -> Baseline:
    """Of each source, its validation images first: only they show how the model sees new ones."""
    in_sources = np.r_[split.training, split.validation]
    sources, sizes = np.unique(manifest.domains[in_sources], return_counts=True)
    each = min(_BASELINE_OF_ONE, _BASELINE_OF_ALL // len(sources) + 1)
    shuffle = np.random.default_rng(0).permutation
    order = np.r_[shuffle(list(novelties)), shuffle(split.training)]
    rows = np.concatenate([order[manifest.domains[order] == source][:each] for source in sources])
    pictures = Pictures(manifest, card.resize)
    batches = np.array_split(rows, len(rows) // _DECODED_AT_ONCE + 1)
    measures = np.stack([drift.measure(p) for batch in batches for p in pictures[batch].numpy()])
    calibration = card.calibration
    answers = calibration.task.main_answers(calibration.applied(predictor.logits["validation"]))
    labels = dict(zip(predictor.rows["validation"].tolist(), answers.tolist(), strict=True))
    measures[:, drift.NOVELTY] = [novelties.get(row, np.nan) for row in rows.tolist()]
    measures[:, drift.LABEL] = [labels.get(row, np.nan) for row in rows.tolist()]
    if calibration.task.several:
        given = np.full((len(manifest), len(card.classes)), np.nan, np.float32)
        given[predictor.rows["validation"]] = calibration.answers(predictor.logits["validation"])
        measures = np.c_[measures, given[rows]]
    sites = np.searchsorted(sources, manifest.domains[rows])
    return Baseline(measures=measures, groups=manifest.groups[rows], sites=sites, sizes=sizes)


def lead_features(
    ensemble: Ensemble, workspace: Workspace, fold: FoldResults, method: str, rows: Rows
) -> Floats:
    """[row, width] for rows of the run's own data, whose trunk outputs are at hand."""
    lead = ensemble.networks.behind_trunks(workspace.device).lead
    plain = _jobs_of(fold, method)[0].features(workspace).plain
    plain.fill(rows)
    return run_over([lambda x: lead(x)[1]], plain, rows)[0].numpy()


def cached_outputs(
    ensemble: Ensemble, workspace: Workspace, fold: FoldResults, method: str, rows: Rows
) -> Outputs:
    """Likewise, all that the model has to say."""
    net = ensemble.networks.behind_trunks(workspace.device)
    stores = [job.features(workspace) for job in _jobs_of(fold, method)]
    for store in stores:
        store.plain.fill(rows)
    size = min(store.plain.batch for store in stores)
    batches = [
        net.outputs(ensemble.card, [store.plain[rows[start : start + size]] for store in stores])
        for start in range(0, len(rows), size)
    ]
    columns = (torch.cat(column).cpu().numpy() for column in zip(*batches, strict=True))
    return ensemble.outputs(NetworkOutputs(*columns))


def _jobs_of(fold: FoldResults, method: str) -> list[Job]:
    """One job of each family in the method's model, the lead's first."""
    (predictor,) = fold.predictors(method)
    return [cast(Job, share.predictor.parts[0][0].job) for share in predictor.shares]
