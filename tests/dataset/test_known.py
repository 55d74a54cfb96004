from pathlib import Path

import numpy as np
import pytest

from tailmean._core.manifest import Manifest
from tailmean._dataset.known import (
    DOMAIN_NET,
    KNOWN,
    OFFICE_HOME,
    PACS,
    TERRA_INCOGNITA,
    count_problems,
    recognise,
)


def manifest(domains, images=8, classes=2):
    rows = np.arange(images)
    return Manifest(
        root=Path("/data"),
        paths=("a.jpg",) * images,
        digests=("0" * 32,) * images,
        labels=rows % classes,
        domains=rows % len(domains),
        groups=rows,
        classes=tuple(map(str, range(classes))),
        domain_names=tuple(domains),
    )


@pytest.mark.parametrize("known", KNOWN, ids=lambda known: known.name)
def test_a_complete_copy_is_recognised_without_a_warning(known):
    data = manifest(known.domains, known.images, known.classes)
    assert recognise(data) is known
    assert count_problems(data) == []
    assert list(known.domains) == sorted(known.domains)
    schedule = (15_000, 1_000) if known is DOMAIN_NET else (5_000, 300)
    assert (known.steps, known.checkpoint_every) == schedule


@pytest.mark.parametrize("real", ["Real_World", "RealWorld", "real world"])
def test_spelling_of_a_folder_does_not_matter(real):
    assert recognise(manifest(["Art", "Clipart", "Product", real])) is OFFICE_HOME


@pytest.mark.parametrize("domains", [PACS.domains[:3], (*PACS.domains, "mine"), ("a", "b")])
def test_other_domains_are_not_recognised(domains):
    assert recognise(manifest(domains)) is None
    assert count_problems(manifest(domains)) == []


@pytest.mark.parametrize(("images", "classes"), [(9_990, 7), (9_991, 8)])
def test_another_count_is_a_warning_with_both_counts(images, classes):
    (problem,) = count_problems(manifest(PACS.domains, images, classes))
    assert problem.severity == "warning"
    assert "9,991 images in 7 classes" in problem.message
    assert f"{images:,} in {classes}" in problem.message


def test_todays_terra_incognita_is_not_sent_back_for_another_download():
    (problem,) = count_problems(manifest(TERRA_INCOGNITA.domains, 24_330, 10))
    assert "fetch it again" not in problem.message


def test_real_pacs_has_the_published_folders_and_count(shared):
    assert tuple(sorted(p.name for p in (shared / "pacs").iterdir() if p.is_dir())) == PACS.domains
    assert len(list((shared / "pacs").glob("*/*/*"))) == PACS.images
