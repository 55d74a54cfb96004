import numpy as np
import pytest
from scipy.special import expit

from tailmean._scoring.mixing import (
    COVERAGE,
    Answers,
    HeldOutSource,
    earned_weight,
    expectation,
    factors,
    fit_weights,
    validation_loss,
)
from tailmean._task.one_class import ONE_CLASS


def trial(strengths, rng, rows=300):
    labels = rng.integers(4, size=rows)
    logits = [s * np.eye(4)[labels] + rng.normal(size=(rows, 4)) for s in strengths]
    return HeldOutSource(
        ONE_CLASS, np.stack([each / ONE_CLASS.spread(each) for each in logits]), labels
    )


def test_weights_follow_the_evidence_and_shrink_where_there_is_little():
    rng = np.random.default_rng(0)
    trials = [trial([2, 0.3], rng) for _ in range(8)]
    none, little, much = (fit_weights(trials[:n], [1, 1])[0] for n in (0, 1, 8))
    assert none == 0.5 < little < much < 1
    assert fit_weights([trial([2, 2], rng, 5000)], [1, 1]) == pytest.approx([0.5, 0.5], abs=0.05)


def test_names_that_mean_nothing_have_little_say():
    rng = np.random.default_rng(0)
    knowing, blind = (
        ONE_CLASS.skill(t.logits[0], t.labels) for t in (trial([9], rng), trial([0], rng))
    )
    assert (knowing, blind) == pytest.approx((1, 0), abs=0.05)
    for trials in ([], [trial([2, 2, 0], rng) for _ in range(2)]):
        assert 0 < fit_weights(trials, [1, 1, 0.1])[2] < 0.06
        assert fit_weights(trials, [1, 1, knowing])[2] > 0.1


def loss_of(strength, rows, loudness=1):
    source = trial([strength], np.random.default_rng(0), rows)
    return validation_loss(ONE_CLASS, [Answers(loudness * source.logits[0], source.labels)])


def test_a_family_earns_by_its_loss_beside_the_leads():
    many = 10**6
    earned = [earned_weight(loss, 0.4, many) for loss in (0, 0.2, 0.4, 0.6, 0.8, 9)]
    assert earned == pytest.approx([2, 1.5, 1, 0.5, 0, 0], abs=1e-3)
    assert earned_weight(0.8, 0.4, 10) == pytest.approx(0.5)  # Ten images drop no such family.
    assert earned_weight(0.4, 0.4, many, prior=0.1) == 0


def test_98_against_79_percent_earns_nothing_and_loudness_does_not_count():
    strong, weak = loss_of(3.5, 500), loss_of(1.85, 500)
    assert earned_weight(weak, strong, 500) == 0
    assert loss_of(1.85, 500, loudness=30) == pytest.approx(weak)


def test_families_that_are_both_nearly_always_right_stay_near_equals():
    assert earned_weight(loss_of(6, 20_000), loss_of(9, 20_000), 20_000) > 0.9


def test_a_louder_family_has_no_more_say():
    logits = np.random.default_rng(0).normal(size=(50, 3))
    assert factors(ONE_CLASS, [0.5, 0.5], [logits, 10 * logits]) == pytest.approx([0.5, 0.05])


@pytest.mark.parametrize("sources", [2, 4])
def test_the_interval_covers_a_further_site(sources):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        *seen, new = expit(rng.normal(1.5, 0.6, sources + 1))
        logits = [np.eye(2)[(rng.random(300) > p).astype(int)][None] for p in seen]
        _, low, high = expectation(
            [HeldOutSource(ONE_CLASS, each, np.zeros(300, int)) for each in logits], [1.0]
        )
        covered.append(low <= new <= high)
    assert COVERAGE - 0.03 < np.mean(covered) < 0.99
