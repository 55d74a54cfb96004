import numpy as np
from toy import manifest_of

from tailmean._core.job import Fold
from tailmean._core.recipe import Splitting
from tailmean._dataset.folds import rehearsals
from tailmean._dataset.split import fold_data, varied_rows


def test_large_data_gets_a_bounded_number_of_views_which_its_rehearsals_share():
    manifest = manifest_of(np.arange(8000) % 2, np.arange(8000) // 2000)
    *sources, target = manifest.domain_names
    fold = Fold(name="train", sources=tuple(sources), targets=(target,))
    rows = varied_rows(manifest, fold, Splitting())
    assert np.bincount(manifest.domains[rows], minlength=4).tolist() == [400, 400, 400, 0]
    for rehearsal in rehearsals(fold, 4).values():
        assert set(varied_rows(manifest, rehearsal, Splitting())) < set(rows)


def test_a_small_share_of_validation_still_has_enough_shifted_images():
    manifest = manifest_of(np.arange(20_000) % 2, np.zeros(20_000, int))
    fold = Fold(name="train", sources=manifest.domain_names, targets=())
    scored = fold_data(manifest, fold, Splitting(validation_share=0.02), 0).scored
    assert len(scored["shifted"]) == 200
    assert set(scored["shifted"]) < set(scored["validation"])
