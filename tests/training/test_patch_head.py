"""The head on the patches, with several labels."""

from types import SimpleNamespace

import numpy as np
import torch

from tailmean._core.recipe import Training
from tailmean._nets.patches import PatchBranch, pooled
from tailmean._task.several_labels import SEVERAL_LABELS, auroc
from tailmean._training.patches import PatchTrainer


def batch(size):
    """Each of two rare labels shows in two patches of 100."""
    labels, tokens = (torch.rand(size, 2) < 0.1).long(), torch.randn(size, 100, 16)
    for label in range(2):
        tokens[:, 2 * label : 2 * label + 2, label] += 6 * labels[:, label, None]
    return SimpleNamespace(inputs=tokens, labels=labels)


def test_it_finds_rare_labels_and_its_bias_keeps_the_other_images_below_even_odds():
    net = PatchBranch([], torch.nn.Identity(), 16, 2, prefix=0)
    batches = SimpleNamespace(stored_at=lambda _: batch(16))
    trainer = PatchTrainer(SEVERAL_LABELS, net, batches, Training(steps=300))
    for step in range(1, 301):
        trainer.update(batch(16), step)
    new = batch(500)
    logits, labels = pooled(net.patch_logits(new.inputs)).numpy(), new.labels.numpy()
    assert auroc(logits, labels) > 0.95
    assert np.median(logits[labels == 0]) < -1.5
