"""The head on the patches, with several labels."""

from types import SimpleNamespace

import numpy as np
import torch

from tailmean._core.recipe import Training
from tailmean._nets.patches import PatchBranch, pooled
from tailmean._task.several_labels import SEVERAL_LABELS
from tailmean._training.patches import PatchTrainer

LABELS, WIDTH = 8, 64


def test_it_finds_rare_labels_and_its_bias_keeps_the_other_images_below_even_odds():
    """Each label is in a tenth of the images, and there shows in two patches of 100."""
    tokens, labels = torch.randn(1500, 100, WIDTH), (torch.rand(1500, LABELS) < 0.1).long()
    for i, direction in enumerate(torch.linalg.qr(torch.randn(WIDTH, LABELS))[0].T):
        tokens[:, 2 * i : 2 * i + 2] += 6 * labels[:, i, None, None] * direction
    shares, rng = SEVERAL_LABELS.row_balance(labels[:1000].numpy()), np.random.default_rng(0)

    def batch(_):
        rows = rng.choice(1000, 16, p=shares / shares.sum())
        return SimpleNamespace(inputs=tokens[rows], labels=labels[rows])

    net = PatchBranch([], torch.nn.Identity(), WIDTH, LABELS, prefix=0)
    trainer = PatchTrainer(SEVERAL_LABELS, net, SimpleNamespace(stored_at=batch), Training())
    for step in range(1, Training().steps + 1):
        trainer.update(batch(step), step)
    logits, truth = pooled(net.patch_logits(tokens[1000:])).numpy(), labels[1000:].numpy()
    assert min(each.score for each in SEVERAL_LABELS.by_class(logits, truth).values()) > 0.95
    assert np.median(logits[truth == 0]) < -1
