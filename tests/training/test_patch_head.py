"""The head on the patches, with several labels."""

from types import SimpleNamespace

import numpy as np
import torch

from tailmean._core.recipe import Training
from tailmean._nets.patches import PatchBranch, pooled
from tailmean._task.several_labels import SEVERAL_LABELS
from tailmean._training.patches import PatchTrainer

LABELS = 8


def batch(size):
    """Each label is in a fifth of the images, and there shows in two patches of 100."""
    labels, tokens = (torch.rand(size, LABELS) < 0.2).long(), torch.randn(size, 100, 32)
    for i in range(LABELS):
        tokens[:, 2 * i : 2 * i + 2, i::LABELS] += 4 * labels[:, i, None, None]
    return SimpleNamespace(inputs=tokens, labels=labels)


def test_it_finds_every_label_and_its_bias_keeps_the_other_images_below_even_odds():
    net = PatchBranch([], torch.nn.Identity(), 32, LABELS, prefix=0)
    batches = SimpleNamespace(stored_at=lambda _: batch(16))
    trainer = PatchTrainer(SEVERAL_LABELS, net, batches, Training(steps=300))
    for step in range(1, 301):
        trainer.update(batch(16), step)
    new = batch(500)
    logits, labels = pooled(net.patch_logits(new.inputs)).numpy(), new.labels.numpy()
    assert min(each.score for each in SEVERAL_LABELS.by_class(logits, labels).values()) > 0.95
    assert np.median(logits[labels == 0]) < -1
