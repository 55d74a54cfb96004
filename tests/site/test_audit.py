import numpy as np
import pytest

from tailmean._site.audit import harm

LABELS = np.repeat([0, 1], [40, 20])


def answers(first, second):
    """So many of each class are found."""
    return np.r_[np.arange(40) >= first, np.arange(20) < second].astype(int)


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ((30, 14), (38, 7), "it finds 7 of the 20 images of 'malignant', where it found 14"),
        ((36, 18), (33, 16), "it is right on 49 of the 60 images, where it was on 54"),
        ((36, 5), (38, 0), "it finds 0 of the 20 images of 'malignant', where it found 5"),
        ((36, 18), (35, 18), None),
        ((40, 2), (33, 18), None),
    ],
)
def test_harm_is_a_clear_loss_without_a_clear_gain(before, after, found):
    changed = answers(*before), answers(*after)
    assert harm(["benign", "malignant"], *changed, LABELS, np.arange(60)) == found


def test_one_patients_images_are_one_piece_of_evidence():
    groups = np.r_[np.arange(47), np.full(7, 47), np.arange(54, 60)]
    assert harm(["benign", "malignant"], answers(30, 14), answers(30, 7), LABELS, groups) is None
