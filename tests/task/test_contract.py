"""What holds for every task."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy.special import logit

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
    by_row = task.losses(logits, labels, 0.1).reshape(len(labels), -1).sum(1)
    np.testing.assert_allclose(on_tensors.losses(x, y, 0.1), by_row)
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


def test_balanced_classes_count_alike(task, labels):
    columns = (each.reshape(len(labels), -1).T for each in (labels, task.balance(labels)))
    for values, weights in zip(*columns, strict=True):
        np.testing.assert_allclose(np.bincount(values, weights), 1)


def test_contributions_have_the_criterion_for_their_mean(task, logits, labels):
    criterion = task.criterion(logits, labels)
    assert task.headline_metric.score(logits, labels) == criterion
    assert task.contributions(logits, labels).mean() == pytest.approx(criterion)


def test_each_class_is_scored_on_the_rows_that_have_it(task, logits, labels):
    counts = Counter(index for own in task.classes_of(labels) for index in own)
    assert {i: each.images for i, each in task.by_class(logits, labels).items()} == counts
    for stratum, own in zip(task.strata(labels), task.classes_of(labels), strict=True):
        assert stratum in own or not own


def test_log_odds_are_those_of_the_probability(task, logits):
    np.testing.assert_allclose(task.log_odds(logits, 2), logit(task.probabilities(logits)[:, 2]))


def test_a_regression_on_the_contrasts_is_centred_and_finds_the_classes(task, logits, labels):
    importance = torch.from_numpy(task.row_balance(labels) / task.row_balance(labels).sum())
    domains = np.arange(len(labels)) % 2
    contrasts = task.on_tensors.contrasts(torch.from_numpy(labels), 4, importance, domains)
    np.testing.assert_allclose(importance @ contrasts, 0, atol=1e-12)
    weights = (contrasts.T * importance).numpy() @ logits
    assert weights.argmax(1).tolist() == [0, 1, 2, 3]


def test_as_many_images_go_to_review_as_there_are_errors(task, logits, labels):
    calibration = task.calibrate(logits, labels)
    errors = (1 - calibration.right(logits, labels)).sum()
    assert (calibration.confidence(logits) < calibration.threshold).sum() == round(errors) > 0


def test_calibration_does_not_depend_on_loudness(task, logits, labels):
    quiet, loud = (task.calibrate(k * logits, labels).probabilities(k * logits) for k in (1, 3))
    np.testing.assert_allclose(quiet, loud, atol=1e-3)
    assert task.spread(3 * logits) == pytest.approx(3 * task.spread(logits))
