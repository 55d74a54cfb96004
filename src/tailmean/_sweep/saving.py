"""From a fold's finished jobs to a model that stands alone."""

from tailmean._core.errors import TailmeanError
from tailmean._model.ensemble import Card, Ensemble
from tailmean._model.soup import why_no_soup
from tailmean._nets.small_cnn import widened
from tailmean._store.atomic import under
from tailmean._sweep.methods import FoldMethods
from tailmean._sweep.workspace import Workspace


def make_ensemble(workspace: Workspace, fold: FoldMethods, method: str) -> Ensemble:
    if method not in (*fold.names, "vote"):
        reasons = "; ".join(f"{job.label}: {why}" for job, why in fold.diverged.items())
        raise TailmeanError(f"There is no {method} model to save ({reasons}).")
    (predictor,) = fold.predictors(method)
    job = predictor.parts[0][0].job
    backbone = workspace.backbone(job.kind)
    architecture = backbone.architecture
    if job.kind == "hcnn":
        architecture = widened(architecture, len(fold.classes), job.index)
    calibration = fold.calibration(predictor)
    classical = job.kind == "ent"
    card = Card(
        classes=fold.classes,
        aliases=fold.recipe.naming.aliases,
        architecture=architecture,
        members=[track if classical else "network" for _, track in predictor.parts],
        combiner=predictor.combiner_name,
        temperature=calibration.temperature,
        threshold=calibration.threshold,
        no_soup="A soup needs networks, and these members are not."
        if classical
        else why_no_soup(fold.recipe),
    )
    members = [
        under(track, workspace.run.job(outcome.job).tensors("weights"))
        for outcome, track in predictor.parts
    ]
    return Ensemble(card, backbone.trunk.state_dict(), members, predictor.combiner.state_dict())
