import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from tailmean._task.one_class import ONE_CLASS
from tailmean._training.probe import fit_probe, fit_ridge


def accuracy_with(prior_of):
    """Three images a class in 100 dimensions, which a probe alone learns poorly from."""
    generator = torch.Generator().manual_seed(0)
    centres, labels = 0.3 * torch.randn(4, 100, generator=generator), np.arange(1012) % 4
    x = centres[labels] + torch.randn(1012, 100, generator=generator)
    weight, bias, _ = fit_probe(
        ONE_CLASS, x[:12], labels[:12], np.zeros(12, int), 4, 0, prior=prior_of(centres)
    )
    return ((x @ weight.T + bias).argmax(1).numpy() == labels)[12:].mean()


def test_a_good_prior_helps_and_a_meaningless_one_does_little_harm():
    plain = accuracy_with(lambda _: None)
    assert accuracy_with(lambda centres: centres) > plain + 0.1
    assert accuracy_with(torch.randn_like) > plain - 0.1


def test_the_probe_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    x = (7 * (np.eye(3, 5)[labels] + rng.normal(size=(200, 5))) + 3).astype(np.float32)
    weight, bias, _ = fit_probe(ONE_CLASS, torch.from_numpy(x), labels, np.zeros(200, int), 3, 0.1)
    theirs = LogisticRegression(C=1 / (0.1 * 200 * x.var(0).mean()), tol=1e-8, max_iter=999)
    ours = (torch.from_numpy(x) @ weight.T + bias).softmax(1)
    np.testing.assert_allclose(ours, theirs.fit(x, labels).predict_proba(x), atol=5e-3)


def test_the_ridge_probe_is_a_sum_of_balanced_ridge_regressions():
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    rng = np.random.default_rng(0)
    labels, domains = rng.choice(3, 200, p=[0.6, 0.3, 0.1]), np.arange(200) // 150
    features = (rng.normal(size=(200, 2, 5)) + labels[:, None, None]) * np.arange(1, 6)
    weight, bias = fit_ridge(
        ONE_CLASS, torch.tensor(features).float(), labels, domains, 3, class_balanced=True
    )
    found = features.reshape(200, -1) @ weight.numpy().T + bias.numpy()

    importance = 1 / np.bincount(3 * domains + labels)[3 * domains + labels] / 6
    expected = 0
    for part in features.transpose(1, 0, 2):
        x = StandardScaler().fit(part, sample_weight=importance).transform(part)
        expected += Ridge(alpha=2).fit(x, np.eye(3)[labels], importance).predict(x) - 1 / 3
    np.testing.assert_allclose(found / found.std(), expected / expected.std(), atol=1e-3)
