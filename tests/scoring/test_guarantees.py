import numpy as np
import pytest

from tailmean._scoring import guarantees


@pytest.mark.parametrize(("level", "need"), [(0.95, 19), (0.9, 9), (0.99, 99), (0.5, 1)])
def test_the_positives_that_a_sensitivity_needs(level, need):
    assert guarantees.groups_for_sensitivity(level) == need
    scores = np.linspace(0.1, 0.4, need)
    threshold = guarantees.sensitivity_threshold(scores, np.arange(need), level)
    assert threshold == pytest.approx(0.1, rel=1e-3)
    assert threshold < 0.1


@pytest.mark.parametrize("images_a_group", [1, 10])
def test_a_rule_for_sensitivity_misses_no_more_than_it_says(images_a_group):
    """The scores are uniform, so a threshold is the share that it misses."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(39), images_a_group)
    missed = [
        guarantees.sensitivity_threshold(rng.random(39)[groups], groups, 0.95) for _ in range(3000)
    ]
    assert 0.047 < np.mean(missed) < 0.052


def test_the_answers_that_an_accuracy_needs():
    assert guarantees.groups_for_accuracy(0.9) == 22
    confidence = np.linspace(0.5, 1, 22)
    assert guarantees.accuracy_threshold(confidence, confidence > 0, 0.9) == 0
    assert guarantees.accuracy_threshold(confidence[1:], confidence[1:] > 0, 0.9) is None


def test_a_rule_for_accuracy_holds_nine_times_in_ten():
    """An answer is right as often as its confidence says, so 0.8 is the lowest that holds."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(500):
        confidence = rng.uniform(0.5, 1, 300)
        found = guarantees.accuracy_threshold(confidence, rng.random(300) < confidence, 0.9)
        thresholds.append(1 if found is None else found)
    assert np.mean(np.array(thresholds) < 0.8) <= 0.1
    assert np.median(thresholds) < 0.95


def test_answers_of_equal_confidence_stand_or_fall_together():
    right = np.arange(60) < 40
    assert guarantees.accuracy_threshold(np.ones(60), right, 0.9) is None
