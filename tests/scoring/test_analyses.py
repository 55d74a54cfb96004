import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from tailmean._scoring import analyses
from tailmean._scoring.metrics import standard_error
from tailmean._task.one_class import ONE_CLASS


def test_selection_weighs_domains_equally():
    logits = np.eye(2)[[0] * 9 + [1]]
    assert ONE_CLASS.selection_score(logits, np.zeros(10, int), np.array([0] * 9 + [1])) == 0.5


def test_one_value_has_no_standard_error():
    assert (standard_error([0.5]), standard_error([1.0, 3.0])) == (None, 1.0)


def test_calibration_undoes_overconfidence():
    rng = np.random.default_rng(0)
    honest = rng.normal(0, 2, (8000, 4))
    labels = (honest + rng.gumbel(size=honest.shape)).argmax(1)
    calibration = ONE_CLASS.calibrate(3 * honest, labels)
    assert calibration.temperature == pytest.approx(3, rel=0.05)


def test_perfect_validation_does_not_make_the_model_certain():
    calibration = ONE_CLASS.calibrate(np.eye(2)[[0, 1] * 10], np.array([0, 1] * 10))
    assert 0.9 < calibration.probabilities(np.eye(2)).max() < 0.99


def test_the_loss_is_exactly_bias_plus_variance():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(0, 3, (5, 50, 7)), rng.integers(7, size=50)
    loss, bias, variance = analyses.bias_variance(ONE_CLASS, logits, labels)
    centre, members = softmax(logits.mean(0), -1), softmax(logits, -1)
    assert variance == pytest.approx(rel_entr(centre, members).sum(-1).mean(), abs=1e-12)
    assert loss == pytest.approx(bias + variance, abs=1e-12)
    assert analyses.bias_variance(ONE_CLASS, logits[:1], labels)[2] == pytest.approx(0, abs=1e-12)


def test_rank_correlation_needs_points_that_vary():
    assert analyses.spearman([1, 2, 3, 4], [1, 10, 1000, 100]) == pytest.approx(0.8)
    assert analyses.spearman([1, 2], [1, 2]) is None
    assert analyses.spearman([1, 2, 3], [5, 5, 5]) is None


def test_accuracy_by_size_is_the_mean_over_subsets():
    logits = np.array([[[3.0, 0]], [[0, 1]], [[0, 1]]])
    assert analyses.accuracy_by_size(ONE_CLASS, logits, np.array([0])) == pytest.approx(
        [1 / 3, 2 / 3, 1]
    )


def test_coverage_and_reliability():
    confidence, right = np.array([0.6, 0.9, 0.5, 0.8]), np.array([0, 1, 0, 1])
    kept = analyses.accuracy_by_coverage(confidence, right, np.array([0.5, 0.75, 1]))
    assert kept == pytest.approx([1, 2 / 3, 0.5])
    assert analyses.reliability(confidence, right, bins=2)[2] == pytest.approx((0.55 + 0.15) / 2)
