"""The job that asks a fold's training images which augmentations would falsify their labels."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tailmean._core.hardware import seed_torch
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._dataset.split import sample
from tailmean._features.augment import COLOUR, names_of, pixel_augmentation
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import keep_colour
from tailmean._scoring.invariance import (
    UPRIGHT,
    colour_tells,
    has_a_direction,
    hides_the_class,
    swaps_two_classes,
)
from tailmean._store.job import JobFolder
from tailmean._training.inference import quarters, run_over

_IMAGES, _PER_CLASS = 400, 40
"""A sample keeps the test a small part of a run, however large the data is."""
Describe = Callable[[Tensor], Tensor]
ColourTest = Callable[[Floats, Rows, Rows], bool]
"""From the plain images' descriptions, their labels and their domains."""


@dataclass(frozen=True, kw_only=True)
class Invariances(Job):
    """Its state's `refuted` lists any of `mirror`, `turn` and `colour`."""

    kind: str = "invariances"

    def images_scored(self, workspace: Workspace) -> int:
        """Each image of its sample plain, mirrored, turned and recoloured."""
        return 4 * min(_IMAGES, super().images_scored(workspace))

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        refuted = self._refuted(workspace) if self.backbone(workspace).trunk.empty else []
        folder.commit({"status": "done", "refuted": refuted, "seconds": folder.seconds()})

    def _refuted(self, workspace: Workspace) -> list[str]:
        data, pretrained = self.data(workspace), self.family.encoder.pretrained
        strata = workspace.task.strata(data.labels)
        training = data.split.training[strata[data.split.training] >= 0]
        per_class = max(_PER_CLASS, _IMAGES // len(data.classes))
        if pretrained:
            rows = sample(strata, training, per_class)
            describe, colour = self._by_features(workspace, rows)
        else:  # Pixels show less than features do, and cost less.
            rows = sample(strata, training, 3 * per_class)
            describe, colour = self._by_pixels(workspace, rows)
        plain, labels = self._over(workspace, rows, describe), strata[rows]

        mirrored = self._over(workspace, rows, lambda x: describe(x.flip(2)))
        turned = self._over(workspace, rows, lambda x: describe(x.rot90(1, (1, 2))))
        mirror = has_a_direction(plain, mirrored, labels)
        # A turn need not change the class to do harm: things that have an up keep it at any site.
        if pretrained:
            mirror = mirror and swaps_two_classes(plain, mirrored, labels)
            turn = has_a_direction(plain, turned, labels, UPRIGHT)
        else:  # Edges alone know too little to say which class a mirrored image is of.
            turn = has_a_direction(plain, turned, labels)
        found = {
            "mirror": mirror,
            "turn": turn,
            "colour": colour(plain, labels, data.domains[rows]),
        }
        return [name for name, refuted in found.items() if refuted]

    def _over(self, workspace: Workspace, rows: Rows, describe: Describe) -> Floats:
        return run_over([describe], self.features(workspace).plain, rows)[0].numpy()

    def _by_features(self, workspace: Workspace, rows: Rows) -> tuple[Describe, ColourTest]:
        augmenting = self.family.augmenting
        net = for_inference(self.backbone(workspace).branch(2, 0, workspace.device))
        seed_torch(self.hyper.seed, workspace.device)
        colours = tuple(COLOUR.intersection(names_of(augmenting.augment, augmenting)))
        recolour = pixel_augmentation(dataclasses.replace(augmenting, augment=colours), ())
        describe = quarters(net)
        recoloured = self._over(workspace, rows, lambda x: describe(recolour(x)))
        keep_colour(net)
        return describe, lambda plain, *known: hides_the_class(plain, recoloured, *known)

    def _by_pixels(self, workspace: Workspace, rows: Rows) -> tuple[Describe, ColourTest]:
        """A network that starts from scratch has no features to ask."""
        hues = self._over(workspace, rows, _hues)
        return _edges, lambda _, *known: colour_tells(hues, *known)


def _channels(images: Tensor) -> Tensor:
    return images.cpu().permute(0, 3, 1, 2) / 255


def _edges(images: Tensor) -> Tensor:
    """How strong they are in four directions and 16 places, whichever side is the bright one."""
    x = _channels(images).mean(1)
    a, b, c, d = x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]
    steps = torch.stack([(a - b + c - d) / 2, (a + b - c - d) / 2, a - d, b - c], 1)
    return F.normalize(F.adaptive_avg_pool2d(steps.abs(), 4).flatten(1))


def _hues(images: Tensor) -> Tensor:
    """In nine places. Brightness is left out, so a grey picture has none."""
    x = _channels(images)
    return F.adaptive_avg_pool2d(x - x.roll(1, 1), 3).flatten(1)
