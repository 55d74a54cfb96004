"""From a fold's finished jobs to a model that stands alone."""

from tailmean._core.errors import TailmeanError
from tailmean._core.tensors import under
from tailmean._jobs.job import Job
from tailmean._jobs.soup import why_no_soup
from tailmean._jobs.workspace import Workspace
from tailmean._model.ensemble import Card, Ensemble
from tailmean._nets.classical import KINDS
from tailmean._results.fold import FoldResults


def make_ensemble(workspace: Workspace, fold: FoldResults, method: str) -> Ensemble:
    if method not in fold.names:
        reasons = "; ".join(f"{job.label}: {why}" for job, why in fold.diverged.items())
        raise TailmeanError(f"There is no {method} model to save ({reasons}).")
    (predictor,) = fold.predictors(method)
    job = predictor.parts[0][0].job
    assert isinstance(job, Job)
    backbone = job.backbone(workspace)
    calibration = fold.calibration(predictor)
    kinds = [track if track in KINDS else "network" for _, track in predictor.parts]
    card = Card(
        classes=fold.classes,
        aliases=fold.recipe.naming.aliases,
        architecture=backbone.architecture,
        members=kinds,
        combiner=predictor.combiner_name,
        temperature=calibration.temperature,
        threshold=calibration.threshold,
        no_soup="A soup needs networks, and these members are not."
        if "network" not in kinds
        else why_no_soup(fold.recipe),
    )
    members = [
        under(track, workspace.run.job(outcome.job).tensors("weights"))
        for outcome, track in predictor.parts
    ]
    return Ensemble(card, backbone.trunk.state_dict(), members, predictor.combiner.state_dict())
