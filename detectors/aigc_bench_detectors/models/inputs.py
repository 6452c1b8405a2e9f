"""Preprocessors that convert an image to a network's input."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from aigc_bench import InputRule
from aigc_bench.sdk import crop_centre

if TYPE_CHECKING:
    import torch

SIZE = 224
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True)
class ResizeToSquare:
    """Resizes to a square, ignoring the aspect ratio."""

    preserves_input: ClassVar[bool] = True

    size: int = SIZE
    kernel: Image.Resampling = Image.Resampling.BILINEAR

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        return np.asarray(image.resize((self.size, self.size), self.kernel))

    def describe(self) -> InputRule:
        description = f"the whole image, resized to {self.size} x {self.size} px"
        return InputRule(description=description, smallest_side=self.size)


@dataclass(frozen=True)
class ResizeAndCrop:
    """Scales the short side to `short_side`, if given, and takes the centre square.

    An image smaller than the square is upscaled to it.
    """

    preserves_input: ClassVar[bool] = True

    size: int = SIZE
    short_side: int | None = None
    kernel: Image.Resampling = Image.Resampling.BILINEAR

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        image, short = limit_aspect_ratio(image), min(image.size)
        target = max(self.short_side or short, self.size)
        size = image.width * target // short, image.height * target // short
        resized = image.resize(size, self.kernel)
        return np.asarray(crop_centre(resized, (self.size, self.size), like_torchvision=True))

    def describe(self) -> InputRule:
        scaled = f"the short side scaled to {self.short_side} px, then " if self.short_side else ""
        return InputRule(
            description=f"{scaled}the centre {self.size} px{'' if scaled else ', with no resize'}",
            smallest_side=self.short_side or self.size,
            crop_side=None if self.short_side else self.size,
            crop_fraction=self.short_side and min(1, self.size / self.short_side),
        )


def limit_aspect_ratio(image: Image.Image) -> Image.Image:
    """Crops to an aspect ratio of at most 8, which bounds the size after upscaling."""
    max_side = 8 * min(image.size)
    return crop_centre(image, (max_side, max_side), like_torchvision=True)


@dataclass(frozen=True)
class KeepNativeSize:
    """The whole image, as it is."""

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        return np.asarray(image)

    def describe(self) -> InputRule:
        return InputRule(description="the whole image, with no resize")


def stack_arrays(arrays: Sequence[Any]) -> "torch.Tensor":
    """Stacks the result of `batch.prepared`: arrays, or under a white-box attack tensors."""
    import torch

    if isinstance(arrays[0], torch.Tensor):
        return torch.stack(list(arrays))
    return torch.from_numpy(np.stack(arrays))


def apply_grouped_by_shape(function: Callable[[Any], Any], arrays: Sequence[Any]) -> "torch.Tensor":
    """Calls `function` on one stacked tensor for each shape, and restores the input order."""
    import torch

    groups = defaultdict(list)
    for index, array in enumerate(arrays):
        groups[array.shape].append(index)
    rows: dict[int, torch.Tensor] = {}
    for indices in groups.values():
        outputs = torch.as_tensor(function(stack_arrays([arrays[i] for i in indices])))
        rows.update(zip(indices, outputs, strict=True))
    return torch.stack([rows[index] for index in range(len(arrays))])


def score_grouped_by_shape(score: Callable[[Any], Any], arrays: Sequence[Any]) -> list[float]:
    return apply_grouped_by_shape(score, arrays).tolist()
