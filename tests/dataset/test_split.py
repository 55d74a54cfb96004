import numpy as np
import pytest
from data_files import write_images
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from toy import manifest_of

from tailmean import InputError
from tailmean._core.job import Fold, derive_seed
from tailmean._core.recipe import Sampling, Splitting
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset
from tailmean._dataset.split import domainbed_holdout, fold_labels, make_split
from tailmean._features.batches import Sampler
from tailmean._task.one_class import ONE_CLASS


def test_the_paper_split_is_domainbeds():
    sizes = [2048, 2344, 1670, 3929]
    manifest = manifest_of(np.zeros(sum(sizes), int), np.repeat(range(4), sizes))
    assert (derive_seed(0, 0), derive_seed(1, 3)) == (894182419, 1739848239)
    first, last = (
        domainbed_holdout(manifest, "d0", 0, 0.2),
        domainbed_holdout(manifest, "d3", 1, 0.2),
    )
    assert (first[:3].tolist(), len(first)) == ([548, 677, 1997], 409)
    assert (last[:3] - sum(sizes[:3])).tolist() == [2181, 1642, 2965]
    fold = Fold(name="f", sources=("d3",), targets=("d0",))
    split = make_split(manifest, fold, Splitting(split="domainbed", trials=2), 1)
    assert set(split.validation) == set(last)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 40)), min_size=12),
    st.booleans(),
)
def test_no_group_straddles_a_split_and_every_class_is_trained_on(rows, pooled):
    manifest = manifest_of(*np.array(rows).T)
    fold = Fold(name="f", sources=manifest.domain_names, targets=(), repeat=0 if pooled else None)
    try:
        split = make_split(manifest, fold, Splitting(), 0)
    except InputError:
        assume(False)
    parts = (split.training, split.validation, split.unseen)
    assert sorted(np.concatenate(parts)) == list(range(len(rows)))
    assert sum(len(set(manifest.groups[part])) for part in parts) == len(set(manifest.groups))
    assert set(manifest.labels[split.training]) == set(manifest.labels)
    assert set(manifest.domains[split.training]) == set(manifest.domains)


@pytest.mark.parametrize(("every_class", "found"), [(True, 3), (False, 1)])
def test_each_class_of_two_large_groups_is_validated(every_class, found):
    groups = np.repeat(range(6), 10)
    manifest = manifest_of(groups // 2, np.zeros(60, int), groups)
    splitting = Splitting(validate_every_class=every_class)
    split = make_split(manifest, Fold(name="f", sources=("d0",), targets=()), splitting, 0)
    assert len(set(manifest.labels[split.validation])) == found
    assert set(manifest.labels[split.training]) == {0, 1, 2}


def test_the_shares_are_met():
    manifest = manifest_of(np.tile(range(5), 200), np.repeat([0, 1], 500))
    fold = Fold(name="f", sources=("d0",), targets=("d1",))
    assert (
        np.bincount(manifest.labels[make_split(manifest, fold, Splitting(), 0).validation]).tolist()
        == [20] * 5
    )
    pooled = [
        make_split(
            manifest, Fold(name="f", sources=("d0", "d1"), targets=(), repeat=r), Splitting(), 0
        )
        for r in (0, 1)
    ]
    assert [len(part) for part in vars(pooled[0]).values()] == [800, 100, 100, 0, 0]
    assert set(pooled[0].unseen) != set(pooled[1].unseen)


def test_many_tiny_classes_still_give_a_fifth():
    manifest = manifest_of(np.repeat(range(100), 2), np.zeros(200, int))
    split = make_split(manifest, Fold(name="f", sources=("d0",), targets=()), Splitting(), 0)
    assert 35 <= len(split.validation) <= 45


def test_one_group_cannot_be_split():
    manifest = manifest_of([0, 1] * 10, [0] * 20, [0] * 20)
    with pytest.raises(InputError, match="one group"):
        make_split(manifest, Fold(name="f", sources=("d0",), targets=()), Splitting(), 0)


def test_a_class_of_the_unseen_domain_alone_gets_no_output():
    manifest = manifest_of([0, 2, 0, 1, 2], [0, 0, 1, 1, 1])
    classes, labels = fold_labels(manifest, Fold(name="f", sources=("d0",), targets=("d1",)))
    assert (classes, labels.tolist()) == (("c0", "c2"), [0, 1, 0, -1, 1])


def test_batches_are_balanced_over_domains_however_small_one_is():
    domains = np.repeat([0, 1, 2], [500, 3, 40])
    sampler = Sampler(
        ONE_CLASS, np.arange(543), np.zeros(543, int), domains, Sampling(batch_size=8)
    )
    rows, _ = sampler.draw(seed=1, step=5)
    assert domains[rows].tolist() == [0] * 8 + [1] * 8 + [2] * 8
    assert (sampler.draw(1, 5)[0] == rows).all()
    assert (sampler.draw(1, 6)[0] != rows).any()


def test_a_batch_is_bounded_with_many_domains_and_visits_them_all():
    domains = np.repeat(range(40), 5)
    sampler = Sampler(
        ONE_CLASS, np.arange(200), np.zeros(200, int), domains, Sampling(batch_size=32)
    )
    draws = [sampler.draw(0, step)[0] for step in range(60)]
    assert {len(rows) for rows in draws} == {192}
    assert set(domains[np.concatenate(draws)]) == set(range(40))


@pytest.mark.parametrize(("balanced", "share"), [(False, 0.05), (True, 0.5)])
def test_class_balanced_sampling_is_a_setting(balanced, share):
    labels = np.repeat([0, 1], [95, 5])
    recipe = Sampling(batch_size=4000, class_balanced=balanced)
    rows, _ = Sampler(ONE_CLASS, np.arange(100), labels, np.zeros(100, int), recipe).draw(0, 0)
    assert labels[rows].mean() == pytest.approx(share, abs=0.03)


def test_an_unreadable_image_shifts_no_other_in_domainbeds_split(tmp_path):
    paths = [f"{d}/{c}/{i:02}.png" for d in ("a", "b") for c in ("x", "y") for i in range(20)]
    write_images(tmp_path, paths)

    def held_out():
        manifest = read_dataset(tmp_path, Reading(skip_unreadable=True)).manifest
        return {
            manifest.paths[r] for name in "ab" for r in domainbed_holdout(manifest, name, 0, 0.2)
        }

    whole, broken = held_out(), {"a/x/03.png", "a/x/04.png", "b/y/00.png"}
    for path in broken:
        (tmp_path / path).write_bytes(b"")
    assert held_out() == whole - broken
