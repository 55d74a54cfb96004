"""Scores, intervals, calibration and probes with several labels, of which some are unknown."""

import numpy as np
import pytest
import torch
from scipy.special import expit, ndtr
from sklearn.metrics import average_precision_score, roc_auc_score

from tailmean._core.recipe import Sampling
from tailmean._features.batches import Sampler
from tailmean._model.decision import Rule, Watch
from tailmean._scoring.intervals import paired_gain, score_interval
from tailmean._scoring.merit import Answers, merit_of
from tailmean._task.several_labels import SEVERAL_LABELS as TASK
from tailmean._task.several_labels import auroc, average_precision
from tailmean._training.probe import fit_probe, fit_ridge

SHARES = np.array([0.5, 0.3, 0.1, 0.03])


def drawn(rows, seed=0, gap=1.5, unknown=0.0):
    """Logits, whose AUROC is ndtr(gap / sqrt(2)) for each label, and labels."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((rows, 4)) < SHARES).astype(int)
    logits = gap * labels + rng.normal(size=labels.shape)
    return logits, np.where(rng.random(labels.shape) < unknown, -1, labels)


def test_the_metrics_are_scikit_learns_on_the_known_rows_even_with_ties():
    logits, labels = drawn(300, unknown=0.3)
    logits = logits.round()
    known = [(y[y >= 0], x[y >= 0]) for x, y in zip(logits.T, labels.T, strict=True)]
    for ours, theirs in ((auroc, roc_auc_score), (average_precision, average_precision_score)):
        assert ours(logits, labels) == pytest.approx(np.mean([theirs(*each) for each in known]))


def test_a_label_that_is_unknown_or_never_varies_is_named_and_in_no_mean():
    logits, labels = drawn(100)
    labels[:, 2], labels[:, 3] = -1, 0
    assert auroc(logits, labels) == auroc(logits[:, :2], labels[:, :2])
    assert TASK.details([(logits, labels)], "abcd")["unscored"] == ["c", "d"]
    assert auroc(logits[:, 2:], labels[:, 2:]) is None
    domains = np.arange(100) // 50
    labels[50:] = 0
    assert TASK.selection_score(logits, labels, domains) == auroc(logits[:50], labels[:50])


def test_the_logits_of_unknown_labels_change_nothing():
    logits, labels = drawn(200, unknown=0.4)
    other = np.where(labels < 0, -logits, logits)
    for use in (TASK.losses, TASK.contributions, TASK.right, average_precision):
        np.testing.assert_allclose(use(logits, labels), use(other, labels))
    x = torch.tensor(logits, requires_grad=True)
    TASK.on_tensors.losses(x, torch.from_numpy(labels), 0.1).sum().backward()
    np.testing.assert_array_equal(x.grad == 0, labels < 0)


@pytest.mark.parametrize(("rows", "gap"), [(40, 1.5), (40, 4.0), (400, 1.5)])
def test_the_interval_holds_the_true_auroc_and_is_not_much_wider(rows, gap):
    samples = [drawn(rows, seed, gap, unknown=0.2) for seed in range(200)]
    low, high = np.transpose(
        [
            score_interval(TASK.contributions(x, y), np.arange(rows), TASK.hidden_variance(y))
            for x, y in samples
        ]
    )
    truth = ndtr(gap / np.sqrt(2))
    assert ((low <= truth) & (truth <= high)).mean() >= 0.93
    if rows == 400:
        assert np.median(high - low) < 5.5 * np.std([auroc(*each) for each in samples])


def test_equal_models_are_seldom_told_apart():
    apart = []
    for seed in range(200):
        logits, labels = drawn(60, seed)
        noise = np.random.default_rng([seed, 1]).normal(size=(2, *logits.shape))
        first, second = (TASK.contributions(logits + each, labels) for each in noise)
        _, low, high = paired_gain([first - second], [np.arange(60)])
        apart.append(not low <= 0 <= high)
    assert np.mean(apart) < 0.1


def test_each_label_gets_its_own_calibration_and_is_given_as_often_as_it_occurs():
    logits, labels = drawn(6000, unknown=0.2)
    later, truth = drawn(6000, 1)
    loud, shift = np.array([1, 3, 0.5, 2]), np.array([2, -1, 0, 5])
    calibration = TASK.calibrate(loud * logits + shift, labels)
    true = expit(1.5 * later - 1.5**2 / 2 + np.log(SHARES / (1 - SHARES)))
    assert np.abs(calibration.probabilities(loud * later + shift) - true).mean(0).max() < 0.02
    given = calibration.answers(loud * later + shift).mean(0)
    np.testing.assert_allclose(given, truth.mean(0), rtol=0.25)


@pytest.mark.parametrize("rows", [1, 5, 20])
def test_a_tiny_validation_set_gives_sane_values(rows):
    later, _ = drawn(1000, 99)
    for seed in range(10):
        logits, labels = drawn(rows, seed)
        labels[:, 1], labels[:, 3] = -1, 0
        calibration = TASK.calibrate(logits, labels)
        own = calibration.per_label
        assert 0.3 < min(own.slopes) <= max(own.slopes) < 3
        assert 0.1 < min(own.thresholds) <= max(own.thresholds) < 0.8
        assert rows < 20 or calibration.answers(later)[:, 3].mean() < 0.1


def test_a_label_that_the_model_cannot_see_is_not_given_to_every_image():
    logits, labels = drawn(500, gap=0)
    assert TASK.calibrate(logits, labels).answers(drawn(500, 1, gap=0)[0])[:, 2:].mean() < 0.15


def test_a_rule_decides_alike_on_arrays_and_tensors():
    logits = np.log([[3, 1 / 3], [1 / 3, 1 / 9], [1 / 9, 1 / 99]], dtype=np.float32)
    rule = Rule(
        task=TASK,
        least_confidence=0,
        most_novelty=1,
        thresholds=[0.5, 0.2],
        watched=[Watch(TASK.positive(["a", "b"], "b"), 0.05)],
    )
    for kind in (np.asarray, torch.from_numpy):
        ruling = rule.apply(kind(logits), kind(np.zeros(3)))
        assert ruling.label.tolist() == [[1, 1], [0, 0], [0, 0]]
        assert ruling.review.tolist() == [False, True, False]
        np.testing.assert_allclose(ruling.confidence, [0.5, 0.825, 0.945], rtol=1e-5)


def test_a_family_is_judged_by_how_it_ranks_and_not_by_its_offsets():
    logits, labels = drawn(400, unknown=0.2)
    plain, shifted = (merit_of(TASK, [Answers(logits + b, labels)]) for b in (0, [3, -2, 0, 9]))
    assert shifted == pytest.approx(plain)
    assert (
        plain.skill(400) > 0.2 > 0.02 > merit_of(TASK, [Answers(logits[::-1], labels)]).skill(400)
    )


def test_balanced_batches_show_a_rare_label_and_no_row_without_a_known_one():
    _, labels = drawn(1000)
    labels[:100] = -1
    sampler = Sampler(TASK, np.arange(1000), labels, np.zeros(1000, int), Sampling(batch_size=4096))
    rows, _ = sampler.draw(0, 0)
    assert rows.min() >= 100
    assert labels[rows, 3].mean() > 1 / 8


@pytest.mark.parametrize("fit", [fit_ridge, fit_probe])
def test_a_probe_learns_each_label_where_it_is_known(fit):
    """The last label is unknown at one site, whose images all score high on it."""
    features, truth = drawn(1200, gap=3)
    labels, domains = drawn(1200, unknown=0.3)[1], np.arange(1200) % 2
    labels[domains == 1, 3] = -1
    x = torch.from_numpy(np.c_[features, 3.0 * domains]).float()
    if fit is fit_ridge:
        weight, bias = fit(TASK, x[:, None], labels, domains, 4, class_balanced=True)
    else:
        weight, bias, _ = fit(TASK, x, labels, domains, 4, 0.0, class_balanced=True)
    assert auroc((x @ weight.T + bias).numpy(), truth) > 0.96
    assert abs(weight[3, 4]) < 0.2 * weight[3, 3]
