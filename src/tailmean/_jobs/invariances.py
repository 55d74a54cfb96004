"""The job that asks a fold's training images which augmentations would falsify their labels."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from tailmean._core.hardware import seed_torch
from tailmean._core.logits import Floats
from tailmean._dataset.split import sample
from tailmean._features.augment import ASSUMING, names_of, pixel_augmentation
from tailmean._jobs.job import Job, OnStep
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import keep_colour
from tailmean._scoring.invariance import has_a_direction, hides_the_class
from tailmean._store.job import JobFolder
from tailmean._training.inference import quarters, run_over

_IMAGES, _PER_CLASS = 400, 40


@dataclass(frozen=True, kw_only=True)
class Invariances(Job):
    """Its state's `refuted` lists any of `mirror`, `turn` and `colour`."""

    kind: str = "invariances"
    images_at_most: ClassVar[float] = 5 * _IMAGES

    def _run(self, workspace: Workspace, folder: JobFolder, on_step: OnStep) -> None:
        refuted = self._refuted(workspace) if self.backbone(workspace).trunk.empty else []
        folder.commit({"status": "done", "refuted": refuted, "seconds": folder.seconds()})

    def _refuted(self, workspace: Workspace) -> list[str]:
        data, augmenting = self.data(workspace), self.recipe.family.augmenting
        per_class = max(_PER_CLASS, _IMAGES // len(data.classes))
        rows = sample(data.labels, data.split.training, per_class)
        labels, names = data.labels[rows], names_of(augmenting.augment, augmenting)
        net = for_inference(self.backbone(workspace).branch(2, 0, workspace.device))

        def described(change: Callable[[Tensor], Tensor]) -> Floats:
            plain, describe = self.features(workspace).plain, quarters(net)
            return run_over([lambda x: describe(change(x))], plain, rows)[0].numpy()

        seed_torch(self.hyper.seed, workspace.device)
        colours = tuple(ASSUMING["colour"].intersection(names))
        recolour = pixel_augmentation(dataclasses.replace(augmenting, augment=colours), ())
        recoloured = described(recolour)
        keep_colour(net)
        plain = described(torch.nn.Identity())
        found = {
            "mirror": has_a_direction(plain, described(lambda x: x.flip(2)), labels),
            "turn": has_a_direction(plain, described(lambda x: x.rot90(1, (1, 2))), labels),
            "colour": hides_the_class(plain, recoloured, labels, data.domains[rows]),
        }
        return [name for name, refuted in found.items() if refuted]
