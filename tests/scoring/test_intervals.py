import numpy as np
import pytest
from coverage_of_intervals import covered
from scipy.stats import binomtest

from tailmean._scoring.intervals import paired_gain, share_interval


@pytest.mark.parametrize("kind", ["accuracy", "difference"])
def test_intervals_cover_the_truth_in_grouped_samples(kind):
    assert 0.93 <= covered(kind, groups=40, accuracy=0.8, alike=0.3, trials=1000) <= 0.97


def test_copies_of_an_image_do_not_narrow_the_interval():
    right = np.arange(40) % 4 > 0
    copied = share_interval(np.repeat(right, 10), np.repeat(np.arange(40), 10))
    assert copied == pytest.approx(share_interval(right, np.arange(40)))


def test_folds_that_score_the_same_images_count_once():
    gaps, groups = np.random.default_rng(0).integers(-1, 2, 50).astype(float), np.arange(50)
    assert paired_gain([gaps] * 3, [groups] * 3) == pytest.approx(paired_gain([gaps], [groups]))


def test_a_perfect_score_on_few_groups_stays_in_doubt():
    assert share_interval(np.ones(500, bool), np.arange(500) % 5)[0] < 0.6
    assert share_interval(np.ones(9, bool), np.zeros(9, int)) == [0, 1]


def test_the_paired_interval_weighs_domains_equally():
    samples = [np.repeat([1.0, 0], 200), np.zeros(90)]
    gain, low, high = paired_gain(samples, [np.arange(400), 400 + np.arange(90)])
    assert gain == 0.25
    assert (high - low) / 2 == pytest.approx(1.96 * 0.025 / 2, rel=0.1)


@pytest.mark.parametrize("right", [0, 45, 60])
def test_the_exact_interval_of_independent_images_is_clopper_and_pearsons(right):
    expected = binomtest(right, 60).proportion_ci(method="exact")
    assert share_interval(np.arange(60) < right, np.arange(60), exact=True) == pytest.approx(
        expected
    )
