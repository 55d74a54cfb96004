import pytest

import tailmean
from tailmean._core.sizing import sized_settings
from tailmean._store.run import RunFolder


@pytest.mark.parametrize(
    ("images", "side", "steps", "size"),
    [(50, 32, 120, 96), (640, 150, 200, 96), (640, 256, 200, 128), (10**6, 2000, 400, 96)],
)
def test_the_length_and_the_size_follow_the_data(images, side, steps, size):
    chosen = sized_settings(images, side, 1)
    assert (chosen["steps"], chosen["image_size"]) == (steps, size)


@pytest.mark.parametrize("other", [{"probe": False}, {"tuned_blocks": 2}])
def test_summaries_that_cannot_be_had_are_refused(tuned, sites, tmp_path, other):
    with pytest.raises(tailmean.InputError, match="summarise needs a plain ViT"):
        tailmean.train(sites, tmp_path / "run", summarise=True, **tuned | other)


@pytest.mark.usefixtures("no_page")
def test_a_run_keeps_them_and_typed_settings_come_first(tuned, backbones, sites, tmp_path):
    settings = {key: value for key, value in tuned.items() if key != "batch_size"}
    settings |= {"families": "cnn", "cnn.backbone": backbones["convnext"], "steps": 2, "members": 1}
    first = tailmean.train(sites, tmp_path / "run", **settings)
    cnn = RunFolder(first).recipe.families[1]
    assert (cnn.training.steps, cnn.encoder.image_size, cnn.sampling.batch_size) == (2, 96, 8)
    assert tailmean.train(sites, first, **settings).summary == first.summary


@pytest.mark.usefixtures("no_page")
def test_a_setting_decides_which_family_is_sized_and_not_its_name(
    tuned, backbones, sites, tmp_path
):
    settings = {key: value for key, value in tuned.items() if key != "batch_size"}
    settings |= {"families": "cnn,mine", "steps": 2, "members": 1}
    for name, sized in (("cnn", False), ("mine", True)):
        settings[name] = {"backbone": backbones["convnext"], "sized_by_data": sized}
    _, cnn, mine = RunFolder(tailmean.train(sites, tmp_path / "run", **settings)).recipe.families
    assert (cnn.sampling.batch_size, mine.sampling.batch_size) == (16, 8)
