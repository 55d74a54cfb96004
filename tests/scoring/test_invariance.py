import numpy as np
import pytest

from tailmean._scoring.invariance import swaps_two_classes


@pytest.mark.parametrize(("moved", "swaps"), [((9, 9), True), ((2, 2), False), ((50, 0), False)])
def test_a_swap_counts_from_a_small_share_of_both_classes(moved, swaps):
    labels = np.arange(150) // 50
    plain = np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.05, (150, 3))
    mirrored = plain.copy()
    mirrored[: moved[0]] = np.eye(3)[1]
    mirrored[50 : 50 + moved[1]] = np.eye(3)[0]
    assert swaps_two_classes(plain, mirrored, labels) == swaps
