import numpy as np
import pytest

from tailmean._scoring.merit import Answers, merit_of, weight_by_skill
from tailmean._task.one_class import ONE_CLASS


def answers(strength, rows, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    return Answers(strength * np.eye(classes)[labels] + rng.normal(size=(rows, classes)), labels)


def merit(strength, rows, classes=4, seed=0):
    return merit_of(ONE_CLASS, [answers(strength, rows, classes, seed)])


def test_98_against_79_percent_earns_nothing_and_the_other_way_round_most():
    strong, weak = merit(3.5, 500), merit(1.85, 500)
    assert weight_by_skill(weak, strong, 500) == 0
    assert weight_by_skill(strong, weak, 500) > 2


def test_families_that_are_both_nearly_always_right_stay_near_equals():
    assert weight_by_skill(merit(6, 20_000), merit(9, 20_000), 20_000) > 0.9


@pytest.mark.parametrize("rows", [40, 200])
def test_a_family_at_chance_seldom_earns_anything_on_a_hard_task(rows):
    earned = [
        weight_by_skill(merit(0, rows, 2, seed), merit(0.8, rows, 2, seed + 1000), rows)
        for seed in range(60)
    ]
    assert np.mean(np.array(earned) > 0) < 0.06


def test_loudness_changes_neither_the_skill_nor_the_calibrated_logits():
    logits, labels = answers(1.5, 300)
    quiet, loud = (merit_of(ONE_CLASS, [Answers(f * logits, labels)]) for f in (1, 30))
    assert loud.skill(300) == pytest.approx(quiet.skill(300))
    assert 30 * loud.sharpness == pytest.approx(quiet.sharpness)


def test_noise_is_quiet_on_the_common_scale():
    assert merit(0, 2000).sharpness < 0.05 * merit(2, 2000).sharpness
