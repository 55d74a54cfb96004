"""Validation sets for several labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tailmean._core.errors import InputError
from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.recipe import Splitting
from tailmean._dataset.folds import check_fold, make_folds
from tailmean._dataset.split import fold_data, make_split

BOTH = Fold(name="f", sources=("d0", "d1"), targets=())
ONE = Fold(name="f", sources=("d0",), targets=("d1",))


def manifest_of(labels, group_size=1):
    """Its first half is one domain, and the second another."""
    rows = np.arange(len(labels))
    return Manifest(
        root=Path(),
        paths=tuple(map(str, rows)),
        digests=tuple(map(str, rows)),
        labels=np.array(labels, np.int64),
        domains=2 * rows // len(rows),
        groups=rows // group_size,
        classes=tuple(f"label{i}" for i in range(len(labels[0]))),
        domain_names=("d0", "d1"),
        task="labels",
    )


def drawn(seed, group_size=1):
    """Three common labels with some unknown, six that two groups have, and one that two lack."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((600, 10)) < [0.6, 0.3, 0.1, *[0] * 6, 1]).astype(int)
    labels[:, :3][rng.random((600, 3)) < 0.2] = -1
    for label in range(3, 10):
        rows = group_size * rng.choice(600 // group_size, 2, replace=False)
        labels[rows, label] = 1 - labels[rows, label]
    return manifest_of(labels, group_size)


@pytest.mark.parametrize("group_size", [1, 5])
@pytest.mark.parametrize("seed", range(5))
def test_rare_labels_are_on_both_sides_and_groups_on_one(seed, group_size):
    manifest = drawn(seed, group_size)
    split = make_split(manifest, BOTH, Splitting(validation_share=0.2), seed)
    training, validation = manifest.labels[split.training], manifest.labels[split.validation]
    assert len(training) + len(validation) == len(manifest)
    assert set(manifest.groups[split.training]).isdisjoint(manifest.groups[split.validation])
    for side in (training, validation):
        assert (side == 1).any(0).all()
        assert (side == 0).any(0).all()
    assert np.bincount(manifest.domains[split.validation]) == pytest.approx([60, 60], abs=3)
    shares = (validation == 1).sum(0) / (manifest.labels == 1).sum(0)
    assert shares[:3] == pytest.approx(0.2, abs=0.02 * group_size)


def test_a_label_of_one_group_is_trained_on():
    manifest = manifest_of([[row < 4, row % 2] for row in range(40)], 4)
    for trial in range(10):
        assert 0 in make_split(manifest, BOTH, Splitting(), trial).training


def test_the_unseen_domains_labels_change_nothing_that_a_job_knows():
    manifest = drawn(0)
    other = replace(manifest, labels=np.r_[manifest.labels[:300], np.ones((300, 10), int)])
    one, two = (fold_data(each, ONE, Splitting(), 0) for each in (manifest, other))
    assert one.classes == two.classes
    assert len(one.classes) == (manifest.labels[:300] == 1).any(0).sum() < 10
    assert np.array_equal(one.split.validation, two.split.validation)
    assert np.array_equal(one.labels, two.labels)
    assert (one.labels[300:] == -1).all()


def test_domainbeds_split_and_the_in_domain_one_work():
    manifest = drawn(0)
    assert len(make_split(manifest, BOTH, Splitting(split="domainbed"), 0).validation) == 120
    (fold,) = make_folds("in-domain", manifest, 1)
    split = make_split(manifest, fold, Splitting(), 0)
    assert [len(split.unseen), len(split.validation)] == pytest.approx([60, 60], abs=5)
    assert (manifest.labels[split.training] == 1).any(0).all()


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ([[1, 0], [1, -1]], [[1, 0], [0, 1]], "d0 has no label that is present in one image and"),
        ([[1, 0], [0, 0]], [[-1, 0], [-1, 1]], "'d1' shares no class with d0"),
        ([[1, 0], [0, 0]], [[1, 0], [1, 1]], "'d1' has no label that is .* cannot be scored"),
    ],
)
def test_a_fold_that_cannot_be_trained_or_scored_is_refused(source, target, message):
    with pytest.raises(InputError, match=message):
        check_fold(ONE, manifest_of(source * 10 + target * 10), Splitting())
