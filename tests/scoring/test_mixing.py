import numpy as np
import pytest
from scipy.special import expit

from tailmean._scoring.mixing import COVERAGE, HeldOutSource, expectation, fit_weights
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
