from dataclasses import replace

import numpy as np
import pytest
from toy import manifest_of

from tailmean import InputError
from tailmean._core.job import Fold
from tailmean._core.manifest import VALIDATION
from tailmean._core.recipe import Splitting
from tailmean._dataset.folds import check_fold, rehearsals
from tailmean._dataset.limit import limit_for
from tailmean._dataset.split import fold_data, make_split, unused_images, used_rows

LABELS = np.repeat([0, 1, 2], [170, 24, 6])
SITES = manifest_of(np.tile(LABELS, 3), np.repeat([0, 1, 2], 200))
FOLD = Fold(name="f", sources=("d0", "d1"), targets=("d2",))


def used(manifest, limit):
    return used_rows(manifest, ["d0"], Splitting(source_images=limit))


def test_each_class_has_a_few_images_and_then_its_own_share():
    counts = {n: np.bincount(SITES.labels[used(SITES, n)]).tolist() for n in (12, 46, 100, 0)}
    assert counts == {12: [4, 4, 4], 46: [36, 5, 5], 100: [83, 12, 5], 0: [170, 24, 6]}


def test_a_higher_limit_keeps_the_images_of_a_lower_one():
    assert set(used(SITES, 31)) < set(used(SITES, 32)) < set(used(SITES, 150))


def test_the_users_own_validation_images_get_their_share():
    splits = tuple(VALIDATION * (row % 2) for row in range(len(SITES)))
    manifest = replace(SITES, splits=splits, labels=np.arange(len(SITES)) // 2 % 2)
    assert manifest.declared(used(manifest, 50), VALIDATION).sum() == pytest.approx(25, abs=1)


def test_every_fold_and_rehearsal_keeps_to_the_same_images_and_scores_all_the_unseen():
    splitting = Splitting(source_images=40)
    data = fold_data(SITES, FOLD, splitting, 0)
    assert (len(data.sources), len(data.split.unseen)) == (80, 200)
    assert unused_images(SITES, [FOLD], splitting) == 320
    assert set(data.varied) == set(data.sources)
    for rehearsal in rehearsals(replace(FOLD, name="train"), 4).values():
        assert set(fold_data(SITES, rehearsal, splitting, 0).rows) == set(data.sources)


def test_the_unseen_labels_choose_no_image():
    labels = SITES.labels.copy()
    labels[400:] = labels[400:][::-1]
    one, other = (
        make_split(each, FOLD, Splitting(source_images=40), 0)
        for each in (SITES, replace(SITES, labels=labels))
    )
    assert one.training.tolist() == other.training.tolist()


def test_an_image_that_is_not_used_still_keeps_its_patient_out_of_the_scores():
    idle = np.setdiff1d(np.arange(200), used(SITES, 40))[0]
    groups = SITES.groups.copy()
    groups[599] = groups[idle]
    split = make_split(replace(SITES, groups=groups), FOLD, Splitting(source_images=40), 0)
    assert split.leaked_unseen.tolist() == [599]


def test_the_in_domain_test_images_are_the_same_under_a_limit():
    pooled = Fold(name="p", sources=SITES.domain_names, targets=("in-domain",), repeat=0)
    whole, limited = (make_split(SITES, pooled, Splitting(source_images=n), 0) for n in (0, 40))
    assert whole.unseen.tolist() == limited.unseen.tolist()
    assert not set(limited.unseen) & {*limited.training, *limited.validation}


def test_a_limit_that_loses_a_class_is_refused():
    with pytest.raises(InputError, match="source_images=2 leaves d0 no image of some classes"):
        check_fold(replace(FOLD, sources=("d0",)), SITES, Splitting(source_images=2))


@pytest.mark.parametrize(
    ("sizes", "total", "limit"),
    [([50, 50], 100, 0), ([10, 500, 500], 210, 100), ([300], 299, 299), ([5, 5, 5], 2, 1)],
)
def test_small_sources_leave_their_room_to_large_ones(sizes, total, limit):
    assert limit_for(sizes, total) == limit
