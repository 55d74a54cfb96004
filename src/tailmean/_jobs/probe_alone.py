"""The job behind a provisional model: a probe on a few of the images, and no training step."""

from dataclasses import dataclass, replace
from typing import ClassVar

from tailmean._core.job import FirstLook, Fold
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.recipe import Combining, Family, Recipe
from tailmean._core.tensors import prefixed
from tailmean._dataset.split import limit_within, source_classes
from tailmean._jobs.job import Job
from tailmean._jobs.probe import fit_head
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import keep_colour
from tailmean._store.job import JobFolder

_IMAGES, _IMAGES_A_CLASS = 500, 10
"""It takes whichever is more. So it is there about as soon, however large the data is."""


@dataclass(frozen=True, kw_only=True)
class ProbeAlone(Job):
    """It is the one member of a `FirstLook`."""

    kind: str = "alone"
    is_a_member: ClassVar[bool] = True

    @property
    def title(self) -> str:
        return "probe"

    def reads(self, workspace: Workspace, family: Family) -> list[Rows]:
        return [self.data(workspace).rows]

    def images_fitted(self, workspace: Workspace) -> int:
        return self.images_scored(workspace)

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        features, data = self.features(workspace), self.data(workspace)
        head, _ = fit_head(features, data, self.family, augmented=False)
        net = features.backbone.branch(len(data.classes), 0, workspace.device)
        net.load_head(head)
        if not self.family.augmenting.colour:
            keep_colour(net)
        weights = prefixed("sma", net.state_dict())
        self._finish(workspace, folder, {"sma": for_inference(net)}, weights)


def probe_alone(manifest: Manifest, fold: Fold, recipe: Recipe) -> ProbeAlone:
    """For the sources of `fold`. Its recipe has the lead family alone, and fewer images."""
    images = max(_IMAGES, _IMAGES_A_CLASS * len(source_classes(manifest, fold)))
    limits = limit_within(manifest, [fold], images), recipe.splitting.source_images
    plain = recipe.without_extras()
    splitting = replace(
        plain.splitting, source_images=min(filter(None, limits), default=0), trials=1
    )
    return ProbeAlone(
        fold=FirstLook(sources=fold.sources),
        recipe=replace(plain, families=(recipe.lead,), splitting=splitting, combining=Combining()),
        family=recipe.lead,
    )
