import hashlib
from pathlib import Path

import numpy as np
import pytest

from tailmean._core.manifest import Manifest, short_digests
from tailmean._core.tensors import under
from tailmean._model.known_groups import known_by_id, known_rows, of_training, with_taught
from tailmean._model.parts import Parts
from tailmean._store import migration

CLASSES = ("benign", "malignant")


def data(ids, labels, sites=("data",), content="a"):
    """The rows are dealt to the sites in equal runs."""
    return Manifest(
        root=Path(),
        paths=tuple(map(str, range(len(ids)))),
        digests=tuple(
            hashlib.sha256(f"{content}{i}".encode()).hexdigest() for i in range(len(ids))
        ),
        labels=np.array(labels),
        domains=np.arange(len(ids)) * len(sites) // len(ids),
        groups=np.arange(len(ids)),
        classes=CLASSES,
        domain_names=sites,
        group_names=tuple(map(str, ids)),
    )


def remembered(manifest):
    return of_training(manifest, np.arange(len(manifest)), CLASSES)


def known(memory, manifest):
    return known_rows(memory, manifest, manifest.labels)


def test_equal_runs_keep_equal_digests_and_other_runs_unrelated_ones():
    first, again, other = (
        remembered(data(["MRN-481516", "7"], [0, 1], content=each)).trained.tolist()
        for each in "aab"
    )
    assert first == again
    assert not set(first) & set(other)


def test_nothing_is_kept_about_the_class_of_an_id_that_is_no_count():
    benign, malignant = (remembered(data(["MRN-481516"], [label])) for label in (0, 1))
    np.testing.assert_equal(vars(benign), vars(malignant))


def test_counts_are_the_same_patients_at_their_own_site_whatever_their_classes():
    ids = [f"{site}/{number}" for site in ("north", "south") for number in range(10)]
    memory = remembered(data(ids, [0, 1] * 10, ("north", "south")))
    assert known(memory, data(range(10), [1, 0] * 5, ("North",))).all()
    assert not known(memory, data(range(10), [1, 0] * 5, ("spain",))).any()


def test_one_patient_with_a_new_class_is_no_sign_of_another_site():
    memory = remembered(data(range(10), [0] * 10))
    assert known(memory, data([3, 50, 51], [1, 1, 0])).tolist() == [True, False, False]


@pytest.mark.parametrize(("changing", "joined"), [(0.05, True), (0.5, False)])
def test_classes_tell_returning_patients_from_a_site_that_counts_anew(changing, joined):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=40)
    memory = remembered(data(range(40), labels))
    later = (data(range(40), labels ^ (rng.random(40) < changing)) for _ in range(10))
    assert [known(memory, each).all() for each in later] == [joined] * 10


def test_the_digests_of_format_3_get_a_salt_and_stay_known():
    plain = short_digests([hashlib.sha256(b"anna").hexdigest()])
    stored = {f"memory/taught_{key}": plain for key in ("digests", "labels", "logits", "features")}
    _, weights = migration.model({"format": 3}, stored | {"memory/taught_groups": plain})
    before = Parts.restored(under("parts", weights)).groups
    after = with_taught(before, ["Ben", ""], np.arange(3))
    ids = ["Anna", "ben", "carl", ""]
    assert known_by_id(before, ids).tolist() == [True, False, False, False]
    assert known_by_id(after, ids).tolist() == [True, True, False, False]
    assert plain[0] not in after.taught.tolist()
