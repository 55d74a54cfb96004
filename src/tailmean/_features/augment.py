"""Named augmentations. Each takes a whole batch [N, 3, H, W] in 0..1 on its device, draws its
parameters per image, and never reads a value back."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tailmean._core.errors import unknown
from tailmean._core.recipe import Augmenting

Augmentation = Callable[[Tensor], Tensor]
_CROP_DRAWS = 10


def _uniform(x: Tensor, low: float, high: float) -> Tensor:
    """[N, 1, 1, 1]"""
    return torch.empty(len(x), 1, 1, 1, device=x.device).uniform_(low, high)


def _sometimes(x: Tensor, changed: Tensor, probability: float) -> Tensor:
    return torch.where(_uniform(x, 0, 1) < probability, changed, x)


def _luma(x: Tensor) -> Tensor:
    return (0.299 * x[:, :1]).add_(x[:, 1:2], alpha=0.587).add_(x[:, 2:], alpha=0.114)


def _warp(x: Tensor, *matrix: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample through the 2x3 `matrix`, given row by row, from output to input coordinates."""
    a, b, c, d, e, f = (entry.view(-1, 1, 1) for entry in matrix)
    u, v = ((torch.arange(n, device=x.device) * 2 + 1) / n - 1 for n in (x.shape[3], x.shape[2]))
    grid = torch.stack([a * u + (b * v[:, None] + c), d * u + (e * v[:, None] + f)], dim=-1)
    if x.device.type == "mps":  # Apple's GPUs lack `border` and `bicubic`.
        return F.grid_sample(x, grid, padding_mode="reflection", align_corners=False)
    return F.grid_sample(x, grid, mode, padding_mode="border", align_corners=False)


def crop(x: Tensor) -> Tensor:
    """A random resized crop of 70-100% of the area, with an aspect ratio of 3/4 to 4/3.

    As in torchvision, it is the first of ten draws that fits, or else the whole picture.
    """
    area = torch.empty(len(x), _CROP_DRAWS, 1, 1, device=x.device).uniform_(0.7, 1)
    ratio = (torch.empty_like(area).uniform_(-1, 1) * math.log(4 / 3)).exp()
    widths, heights = (area * ratio).sqrt(), (area / ratio).sqrt()
    fits = (widths <= 1) & (heights <= 1)
    first = fits & (fits.cumsum(1) == 1)
    width, height = (1 + ((side - 1) * first).sum(1, keepdim=True) for side in (widths, heights))
    left, top = _uniform(x, -1, 1) * (1 - width), _uniform(x, -1, 1) * (1 - height)
    zero = torch.zeros_like(width)
    # The picture has been resized once already, and a second bilinear pass would blur it.
    return _warp(x, width, zero, left, zero, height, top, mode="bicubic").clamp_(0, 1)


def _affine(x: Tensor, degrees: float, zoom: float, shear: float, shift: float) -> Tensor:
    angle = _uniform(x, -1, 1) * math.radians(degrees)
    scale = _uniform(x, -zoom, zoom).exp()
    wide = scale * _uniform(x, -zoom / 2, zoom).exp()
    cos, sin, slant = angle.cos(), angle.sin(), _uniform(x, -shear, shear)
    left, top = _uniform(x, -shift, shift), _uniform(x, -shift, shift)
    return _warp(x, wide * cos, wide * (slant - sin), left, scale * sin, scale * cos, top)


def affine(x: Tensor) -> Tensor:
    return _affine(x, degrees=12, zoom=0.35, shear=0.2, shift=0.15)


def rotate(x: Tensor) -> Tensor:
    return _affine(x, degrees=25, zoom=0, shear=0, shift=0)


def shift(x: Tensor) -> Tensor:
    return _affine(x, degrees=0, zoom=0, shear=0, shift=0.25)


def flip(x: Tensor) -> Tensor:
    return _sometimes(x, x.flip(3), 0.5)


def turn(x: Tensor) -> Tensor:
    """By a multiple of 90 degrees, or of 180 where the picture is no square."""
    if x.shape[2] == x.shape[3]:
        x = _sometimes(x, x.rot90(1, (2, 3)), 0.5)
    return _sometimes(x, x.flip(2, 3), 0.5)


def zoom(x: Tensor) -> Tensor:
    """By up to 1.5 either way, with a little rotation, stretch and shift."""
    angle, scale = _uniform(x, -1, 1) * math.radians(15), _uniform(x, -0.4, 0.4).exp()
    cos, sin, wide = angle.cos(), angle.sin(), scale * _uniform(x, -0.12, 0.12).exp()
    left, top = _uniform(x, -0.15, 0.15), _uniform(x, -0.15, 0.15)
    return _warp(x, wide * cos, -wide * sin, left, scale * sin, scale * cos, top)


def recolour(x: Tensor) -> Tensor:
    """A gamma for each channel, then a mix of the channels: another stain or another sensor."""
    noise = torch.randn(len(x), 3, 4, device=x.device)
    x = x.clamp(min=1e-4) ** (_uniform(x, -0.5, 0.5) + 0.2 * noise[..., 3:, None]).exp()
    mix = torch.eye(3, device=x.device) + noise[..., :3] * _uniform(x, 0, 0.3)[:, 0]
    return (mix @ x.flatten(2)).view(x.shape)


def jitter(x: Tensor) -> Tensor:
    """Brightness, contrast, saturation and hue, each by up to 0.3."""
    x = (x * _uniform(x, 0.7, 1.3)).clamp_(0, 1)
    x = torch.lerp(_luma(x).mean((2, 3), keepdim=True), x, _uniform(x, 0.7, 1.3)).clamp_(0, 1)
    x = torch.lerp(_luma(x), x, _uniform(x, 0.7, 1.3)).clamp_(0, 1)
    # Hue turns colours about the grey axis (Rodrigues' formula): one product, no trip to HSV.
    angle = _uniform(x, -0.3, 0.3).view(-1, 1, 1) * 2 * math.pi
    eye = torch.eye(3, device=x.device)
    cross = (eye.roll(1, 0) - eye.roll(-1, 0)) / math.sqrt(3)
    turn = angle.cos() * eye + angle.sin() * cross + (1 - angle.cos()) / 3
    return (turn @ x.flatten(2)).view(x.shape).clamp_(0, 1)


def grey(x: Tensor) -> Tensor:
    return _sometimes(x, _luma(x), 0.1)


def invert(x: Tensor) -> Tensor:
    return _sometimes(x, 1 - x, 0.5)


def _filter(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Convolve each image with its own kernels."""
    padded = F.pad(x, [weight.shape[-1] // 2] * 4, mode="replicate")
    return F.conv2d(padded.reshape(1, -1, *padded.shape[2:]), weight, groups=groups).view(x.shape)


def randconv(x: Tensor) -> Tensor:
    """Random convolutions (Xu et al. 2021): new colours and textures on the same shapes.

    As in Pro-RandConv (Choi et al. 2023), a Gaussian window of random width shapes the kernel,
    and the result is standardised and squashed. It is then blended with the image.
    """
    offsets = torch.arange(-2, 3, device=x.device) ** 2
    window = (-(offsets + offsets[:, None]) / (2 * _uniform(x, 0.2, 1.6) ** 2)).exp()
    weight = torch.randn(len(x), 9, 5, 5, device=x.device) * window
    y = _filter(x, weight.view(-1, 3, 5, 5), len(x))
    y = F.instance_norm(y) * torch.randn(len(x), 3, 1, 1, device=x.device)
    y = (y + 0.5 * torch.randn(len(x), 3, 1, 1, device=x.device)).sigmoid()
    return torch.lerp(x, y, _uniform(x, -0.5, 2).clamp(0, 1))


def blur(x: Tensor) -> Tensor:
    offsets = torch.arange(-3, 4, device=x.device) ** 2
    kernel = (-(offsets + offsets[:, None]) / (2 * _uniform(x, 0.1, 1.8) ** 2)).exp()
    kernel = kernel / kernel.sum((2, 3), keepdim=True)
    return _filter(x, kernel.repeat_interleave(3, 0, output_size=3 * len(x)), 3 * len(x))


def soften(x: Tensor) -> Tensor:
    return _sometimes(x, blur(x), 0.4)


def noise(x: Tensor) -> Tensor:
    return (x + torch.randn_like(x) * _uniform(x, 0, 0.1)).clamp_(0, 1)


def _distance(x: Tensor, axis: int, centre: Tensor | float) -> Tensor:
    position = torch.linspace(-1, 1, x.shape[axis], device=x.device)
    return ((position if axis == 3 else position[:, None]) - centre).abs()


def erase(x: Tensor) -> Tensor:
    """A rectangle in the image's mean colour."""
    across, down = (_distance(x, a, _uniform(x, -1, 1)) < _uniform(x, 0.1, 0.4) for a in (3, 2))
    return torch.where(across & down, x.mean((2, 3), keepdim=True), x)


def clutter(x: Tensor) -> Tensor:
    """Parts of the batch's other images crowd in from the left and the right."""
    if len(x) < 2:
        return x
    one, zero = torch.ones(len(x), device=x.device), torch.zeros(len(x), device=x.device)
    result = x
    for side in (-1, 1):
        offset = side * _uniform(x, 0.9, 1.4)
        neighbour = _warp(x.roll(side, 0), one, zero, -offset, zero, one, zero)
        nearer = _distance(x, 3, offset) < _distance(x, 3, 0.0)
        result = torch.where(nearer & (_uniform(x, 0, 1) < 0.6), neighbour, result)
    return result


# In the order in which they apply: shape, then colour, then the camera's faults.
AUGMENTATIONS: dict[str, Augmentation] = {
    f.__name__: f
    for f in (
        flip,
        turn,
        clutter,
        crop,
        affine,
        zoom,
        rotate,
        shift,
        erase,
        invert,
        randconv,
        recolour,
        jitter,
        grey,
        blur,
        soften,
        noise,
    )
}
COLOUR = {"invert", "randconv", "recolour", "jitter", "grey"}
ASSUMING = {"mirror": {"flip"}, "turn": {"turn"}, "colour": {*COLOUR, "clutter"}}
"""The augmentations that take each invariance for granted. Clutter brings in other colours."""


def names_of(
    specs: Iterable[str], augmenting: Augmenting, refuted: Collection[str] = ()
) -> list[str]:
    """The augmentations that `specs` name, and that the recipe and the data allow."""
    names = {name.strip() for spec in specs for name in spec.split("+")} - {"none"}
    if misspelt := names - AUGMENTATIONS.keys():
        raise unknown("augmentation", min(misspelt), [*AUGMENTATIONS, "none"])
    if not augmenting.flip:
        names -= {"flip", "turn"}
    if not augmenting.colour:
        names -= COLOUR
    for invariance in refuted:
        names -= ASSUMING[invariance]
    return [name for name in AUGMENTATIONS if name in names]


def pixel_augmentation(
    augmenting: Augmenting, own: Sequence[str], refuted: Collection[str] = ()
) -> Augmentation:
    """From uint8 [N, H, W, 3] to floats in 0..255 of that shape. Each of `own` gets its share of
    the images, beside the recipe's common augmentations. Only those can be `refuted`: a member's
    own is a bet on the unseen domain, which the sources cannot judge."""
    allowed = names_of(augmenting.augment, augmenting, refuted)
    shares = [names_of([*allowed, spec], augmenting) for spec in own or ["none"]]
    common = set(shares[0]).intersection(*shares)

    def apply(images: Tensor) -> Tensor:
        x = images.permute(0, 3, 1, 2).contiguous() / 255
        first = int(torch.randint(len(shares), ()))
        for name, augmentation in AUGMENTATIONS.items():
            if name in common:
                x = augmentation(x)
                continue
            for i, share in enumerate(shares):
                part = slice((i + first) % len(shares), None, len(shares))
                if name in share and len(x[part]):
                    x[part] = augmentation(x[part])
        return x.mul_(255).permute(0, 2, 3, 1)

    return apply
