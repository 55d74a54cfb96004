import pytest
import torch

from tailmean import InputError
from tailmean._core.recipe import Augmenting
from tailmean._features import augment
from tailmean._features.tokens import token_augmentation


@pytest.mark.parametrize("name", augment.AUGMENTATIONS)
def test_each_augmentation_varies_by_image_and_stays_in_range(name):
    torch.manual_seed(0)
    images = torch.rand(1, 3, 16, 16).repeat(64, 1, 1, 1)
    before = images.clone()
    result = augment.AUGMENTATIONS[name](images)
    assert torch.equal(images, before)
    assert result.shape == images.shape
    slack = 2 if name == "recolour" else 1e-5  # It is not clipped: that would lose detail.
    assert -slack <= result.min() <= result.max() <= 1 + slack
    assert result.std(0).max() > 0.01
    kinds = {"flip": 2, "turn": 4, "grey": 2, "invert": 2}.get(name)
    distinct = len(result.unique(dim=0))
    assert distinct == kinds if kinds else distinct > 16


@pytest.mark.parametrize("name", sorted(augment.AUGMENTATIONS.keys() - {"clutter"}))
def test_an_image_stays_itself_and_takes_nothing_from_its_batch(name):
    waves = torch.linspace(0, 3, 32).sin() * torch.linspace(0, 3, 32).sin()[:, None]
    images = torch.stack([waves, 1 - waves]).repeat(16, 1, 1)[:, None].repeat(1, 3, 1, 1)
    others = torch.cat([images[:1], torch.rand(31, 3, 32, 32)])
    results = []
    for batch in (images, others):
        torch.manual_seed(1)
        results.append(augment.AUGMENTATIONS[name](batch))
    torch.testing.assert_close(results[0][0], results[1][0])
    pairs = torch.stack([images.flatten(2), results[0].flatten(2)], 2).flatten(0, 1)
    assert torch.stack([torch.corrcoef(pair)[0, 1].abs() for pair in pairs]).median() > 0.6


def test_a_flip_mirrors_left_and_right():
    images = torch.rand(16, 3, 4, 4)
    result = augment.flip(images)
    mirrored = (result != images).flatten(1).any(1)
    assert 0 < mirrored.sum() < 16
    assert torch.equal(result[mirrored], images[mirrored].flip(3))


def test_a_crop_keeps_70_to_100_percent_of_the_area():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 1, 64)
    images = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.zeros(64, 64)])
    result = augment.crop(images.repeat(200, 1, 1, 1))
    width, height = (result.amax((2, 3)) - result.amin((2, 3)))[:, :2].T
    assert 0.69 < (width * height).min() < 0.72
    assert 0.95 < (width * height).max() <= 1
    assert 0.74 < (width / height).min() < (width / height).max() < 1.35


def test_jitter_leaves_grey_grey():
    result = augment.jitter(torch.rand(8, 1, 4, 4).repeat(1, 3, 1, 1))
    assert result.std(1).max() < 1e-5


def test_flips_and_colour_changes_can_be_turned_off():
    recipe = Augmenting(augment=("flip", "jitter", "grey"), flip=False, colour=False)
    images = torch.randint(256, (6, 8, 8, 3), dtype=torch.uint8)
    result = augment.pixel_augmentation(recipe, ["randconv+invert"])(images)
    torch.testing.assert_close(result, images.float())


def test_the_huge_cnn_gets_an_even_share_of_each_augmentation():
    images = torch.full((12, 8, 8, 3), 128, dtype=torch.uint8)
    result = augment.pixel_augmentation(Augmenting(augment=()), ["noise", "none", "none"])(images)
    assert (result.flatten(1).std(1) > 0).sum() == 4


def test_an_unknown_augmentation_lists_the_known():
    with pytest.raises(InputError, match="Did you mean 'randconv'"):
        augment.names_of(["blur+randcov"], Augmenting())


def test_token_dropout_keeps_the_prefix_and_distinct_patches():
    tokens = torch.arange(22.0).view(1, 22, 1).repeat(5, 1, 4)
    recipe = Augmenting(token_keep=0.5, token_noise=0, token_style=0)
    kept = token_augmentation(2, recipe, 16)(tokens)[..., 0].round()
    assert kept[:, :2].tolist() == [[0, 1]] * 5
    assert [len(row.unique()) for row in kept] == [12] * 5


def test_a_change_of_style_moves_tokens_only_where_the_domains_differ():
    tokens = torch.ones(8, 5, 2)
    tokens[4:, :, 0] = 3
    moved = token_augmentation(1, Augmenting(token_noise=0), 4)(tokens)
    assert moved[:4, 0, 0].std() > 0
    torch.testing.assert_close(moved[..., 1], torch.ones(8, 2))


def test_the_sources_refute_common_augmentations_but_not_a_members_own():
    images = torch.randint(256, (16, 8, 8, 3), dtype=torch.uint8)
    recipe, refuted = Augmenting(augment=("flip", "randconv", "clutter")), ["mirror", "colour"]
    plain, own = (
        augment.pixel_augmentation(recipe, [spec], refuted)(images) for spec in ("none", "jitter")
    )
    torch.testing.assert_close(plain, images.float())
    assert (own - images).abs().mean() > 5


def test_crops_are_as_large_and_nearly_as_sharp_as_torchvisions():
    from PIL import Image, ImageFilter
    from torchvision.transforms import RandomResizedCrop
    from torchvision.transforms.functional import to_tensor

    ramp = (torch.arange(64) + 0.5) / 64
    places = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.zeros(64, 64)])
    ours = augment.crop(places.repeat(2000, 1, 1, 1))
    widths, heights = ours[:, 0, 0, 48] - ours[:, 0, 0, 16], ours[:, 1, 48, 0] - ours[:, 1, 16, 0]
    theirs = RandomResizedCrop(224, (0.7, 1))
    boxes = [
        theirs.get_params(torch.zeros(1, 227, 227), theirs.scale, theirs.ratio) for _ in range(2000)
    ]
    area = sum(height * width for _, _, height, width in boxes) / 2000 / 227**2
    assert (4 * widths * heights).mean().item() == pytest.approx(area, abs=0.01)

    noise = torch.randint(256, (227, 227, 3), dtype=torch.uint8).numpy()
    picture = Image.fromarray(noise).filter(ImageFilter.GaussianBlur(0.8))
    resized = to_tensor(picture.resize((224, 224), Image.Resampling.BILINEAR))
    crops = (
        augment.crop(resized.repeat(30, 1, 1, 1)),
        torch.stack([to_tensor(theirs(picture)) for _ in range(30)]),
    )
    ours, expected = (each.diff().abs().mean().item() for each in crops)
    assert ours == pytest.approx(expected, rel=0.08)
