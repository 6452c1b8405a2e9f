"""Image perturbations, and the distance by which they move the features."""

import torch
from torch.nn import functional


def blur_images(images: torch.Tensor, sigma: float) -> torch.Tensor:
    """Applies a 3 x 3 Gaussian with reflected borders, in the images' own precision."""
    taps = torch.exp(-torch.arange(-1.0, 2, device=images.device).square() / (2 * sigma**2))
    kernel = torch.outer(taps, taps) / taps.sum() ** 2
    with torch.autocast(images.device.type, enabled=False):
        padded = functional.pad(images, (1, 1, 1, 1), "reflect")
        return functional.conv2d(padded, kernel.expand(3, 1, 3, 3), groups=3)


def compute_cosine_distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Half the squared distance of the unit vectors, in fp64: exactly 0 for equal features."""
    # The result stays on the device, to avoid a host sync. MPS has no fp64.
    a, b = ((x.cpu() if x.is_mps else x).double() for x in (first, second))
    difference = a / a.norm(dim=1, keepdim=True) - b / b.norm(dim=1, keepdim=True)
    return difference.square().sum(dim=1) / 2
