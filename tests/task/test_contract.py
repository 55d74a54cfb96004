"""What holds for every task."""

import numpy as np
import pytest
import torch

from tailmean._task.table import TASKS


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param]


@pytest.fixture
def logits():
    return np.random.default_rng(0).normal(0, 2, (400, 4))


@pytest.fixture
def labels(task, logits):
    return task.answers(logits + np.random.default_rng(1).gumbel(size=logits.shape))


def test_arrays_and_tensors_agree(task, logits, labels):
    on_tensors, x, y = task.on_tensors, torch.from_numpy(logits), torch.from_numpy(labels)
    np.testing.assert_allclose(on_tensors.probabilities(x), task.probabilities(logits))
    np.testing.assert_allclose(np.exp(task.log_probabilities(logits)), task.probabilities(logits))
    np.testing.assert_array_equal(on_tensors.answers(x), task.answers(logits))
    np.testing.assert_allclose(on_tensors.confidence(x), task.confidence(logits))
    np.testing.assert_allclose(on_tensors.losses(x, y, 0.1), task.losses(logits, labels, 0.1))
    back = on_tensors.logits_of(3 * on_tensors.probabilities(x), 3)
    np.testing.assert_allclose(on_tensors.probabilities(back), task.probabilities(logits))


def test_slopes_are_the_derivative_of_the_loss(task, logits, labels):
    x, y = torch.tensor(logits, requires_grad=True), torch.from_numpy(labels)
    task.on_tensors.losses(x, y, 0.1).sum().backward()
    torch.testing.assert_close(task.on_tensors.slopes(x, y, 0.1), x.grad)


def test_its_own_answers_are_right_and_noise_has_no_skill(task, logits, labels):
    own = task.answers(logits)
    assert {metric.score(logits, own) for metric in task.metrics.values()} == {1}
    assert (task.skill(logits, own), task.criterion(logits, own)) == (1, 1)
    assert task.skill(logits[::-1], labels) == pytest.approx(0, abs=0.1)


def test_balanced_strata_count_alike(task, labels):
    totals = np.bincount(task.strata(labels), task.balance(labels))
    np.testing.assert_allclose(totals[totals > 0], 1)


def test_calibration_does_not_depend_on_loudness(task, logits, labels):
    quiet, loud = (task.calibrate(k * logits, labels).probabilities(k * logits) for k in (1, 3))
    np.testing.assert_allclose(quiet, loud, atol=1e-3)
    assert task.spread(3 * logits) == pytest.approx(3 * task.spread(logits))
