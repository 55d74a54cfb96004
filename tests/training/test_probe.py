import numpy as np
import torch

from tailmean._training.probe import fit_probe


def accuracy_with(prior_of):
    """Three images a class in 100 dimensions, which a probe alone learns poorly from."""
    generator = torch.Generator().manual_seed(0)
    centres, labels = 0.3 * torch.randn(4, 100, generator=generator), np.arange(1012) % 4
    x = centres[labels] + torch.randn(1012, 100, generator=generator)
    weight, bias, _ = fit_probe(
        x[:12], labels[:12], np.zeros(12, int), 4, 0, prior=prior_of(centres)
    )
    return ((x @ weight.T + bias).argmax(1).numpy() == labels)[12:].mean()


def test_a_good_prior_helps_and_a_meaningless_one_does_little_harm():
    plain = accuracy_with(lambda _: None)
    assert accuracy_with(lambda centres: centres) > plain + 0.1
    assert accuracy_with(torch.randn_like) > plain - 0.1
