import subprocess
import sys

import numpy as np
import promises_kept
import pytest

from tailmean._scoring import guarantees


def threshold_of(scores, groups, level, unsure=0):
    """The last so many rows are unsure, and the others positive."""
    positive = np.arange(len(scores)) < len(scores) - unsure
    return guarantees.sensitivity_threshold(scores, groups, positive, ~positive, level)


def for_accuracy(confidence, right):
    return guarantees.accuracy_threshold(confidence, right, np.arange(len(right)), 0.9)


@pytest.mark.parametrize(("level", "need"), [(0.95, 19), (0.9, 9), (0.99, 99), (0.5, 1)])
def test_the_positives_that_a_sensitivity_needs(level, need):
    assert guarantees.needed_for_sensitivity(level) == need
    scores = np.linspace(0.1, 0.4, need)
    threshold = threshold_of(scores, np.arange(need), level)
    assert threshold == pytest.approx(0.1, rel=1e-3)
    assert threshold < 0.1


@pytest.mark.parametrize("images_a_group", [1, 10])
def test_a_rule_for_sensitivity_misses_no_more_than_it_says(images_a_group):
    """The scores are uniform, so a threshold is the share that it misses."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(39), images_a_group)
    missed = [threshold_of(rng.random(39)[groups], groups, 0.95) for _ in range(3000)]
    assert 0.047 < np.mean(missed) < 0.052


def test_the_answers_that_an_accuracy_needs():
    assert guarantees.needed_for_accuracy(0.9) == 45
    confidence = np.linspace(0.5, 1, 45)
    assert for_accuracy(confidence, confidence > 0) == 0
    assert for_accuracy(confidence[1:], confidence[1:] > 0) is None


def test_a_rule_for_accuracy_holds_nine_times_in_ten():
    """An answer is right as often as its confidence says, so 0.8 is the lowest that holds."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(50):
        confidence = rng.uniform(0.5, 1, 3000)
        found = for_accuracy(confidence, rng.random(3000) < confidence)
        thresholds.append(1 if found is None else found)
    assert np.mean(np.array(thresholds) < 0.8) <= 0.1
    assert np.median(thresholds) < 0.95


def test_answers_of_equal_confidence_stand_or_fall_together():
    right = np.arange(60) < 40
    assert for_accuracy(np.ones(60), right) is None


def test_an_unsure_row_is_a_positive_only_where_that_costs():
    scores = np.linspace(0.2, 0.4, 19)
    assert threshold_of(np.r_[scores, 0.01], np.arange(20), 0.95, unsure=1) < 0.01
    assert threshold_of(np.r_[scores[1:], 0.9], np.arange(19), 0.95, unsure=1) is None


def test_one_pair_among_single_images_costs_little():
    assert guarantees.worth(np.r_[0, np.arange(59)]) > 55


@pytest.mark.parametrize("unsure", [0, 0.1])
def test_the_promises_hold_for_images_under_uneven_patients_and_repeated_tries(unsure):
    assert promises_kept.missed(promises_kept.uneven, unsure, 50)[0] <= 0.05
    assert promises_kept.promised(promises_kept.uneven, unsure, True, 20)[1] <= 0.1
    assert promises_kept.covered(promises_kept.uneven, 60, unsure, 300) >= 0.95


def test_trying_again_spends_no_confidence():
    assert promises_kept.promised(promises_kept.single, 0, True, 100)[1] <= 0.1


@pytest.mark.parametrize("patients", [promises_kept.single, promises_kept.varied])
def test_sixty_labels_of_a_good_model_give_a_rule(patients):
    assert min(promises_kept.bought(patients, 60, 0.95, 0.9, 40)) >= 0.8


def test_the_arithmetic_of_a_site_needs_no_torch():
    modules = "tailmean._scoring.drift, tailmean._site.audit, tailmean._site.promises"
    program = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
