"""From a fold's finished jobs to a model that stands alone."""

from tailmean._core.errors import TailmeanError
from tailmean._core.recipe import MAIN
from tailmean._core.tensors import under
from tailmean._jobs.job import Job
from tailmean._jobs.soup import why_no_soup
from tailmean._jobs.workspace import Workspace
from tailmean._model.ensemble import Card, Ensemble, FamilyCard, family_weights
from tailmean._nets.classical import KINDS
from tailmean._results.family import Share
from tailmean._results.fold import FoldResults


def make_ensemble(workspace: Workspace, fold: FoldResults, method: str) -> Ensemble:
    if method not in fold.names:
        reasons = "; ".join(f"{job.label}: {why}" for job, why in fold.diverged.items())
        raise TailmeanError(f"There is no {method} model to save ({reasons}).")
    (predictor,) = fold.predictors(method)
    families, weights = [], []
    for name, weight, factor, own in predictor.mixed or [Share(MAIN, 1.0, 1.0, predictor)]:
        job = own.parts[0][0].job
        assert isinstance(job, Job)
        backbone = job.backbone(workspace)
        kinds = [track if track in KINDS else "network" for _, track in own.parts]
        families.append(
            FamilyCard(
                name=name, weight=weight, factor=factor, architecture=backbone.architecture,
                members=kinds,
            )
        )  # fmt: skip
        members = [under(t, workspace.run.job(o.job).tensors("weights")) for o, t in own.parts]
        weights += [family_weights(backbone.trunk.state_dict(), members, own.combiner.state_dict())]
    calibration, networks = fold.calibration(predictor), "network" in families[0].members
    card = Card(
        classes=fold.classes,
        aliases=fold.recipe.naming.aliases,
        families=families,
        combiner=predictor.combiner_name,
        temperature=calibration.temperature,
        threshold=calibration.threshold,
        no_soup=why_no_soup(fold.recipe)
        if networks
        else "A soup needs networks, and these members are not.",
    )
    return Ensemble(card, weights)
